//! Reading CSV and text.

use arrow::datatypes::DataType::{Float64, Int64, Utf8};
use rillway_connector::{OnError, Scan};
use rillway_formats::{Format, ReadFormat};

use crate::fixture::{Pairs, Reader, assert_mentions, drain, list, options, rows, scan_all, schema, utf16};

const CLEAN: &str = "id,full_name,amount\n1,Zoë,2.5\n2,,-3\n";
const ROWS: [&str; 2] = ["1|Zoë|2.5", "2|∅|-3.0"];
const HEADER: Pairs = &[("header", "true")];

fn sales(pairs: Pairs) -> Reader {
    Reader::new(Format::Csv, pairs, schema(&[("id", Int64), ("full_name", Utf8), ("amount", Float64)]))
}

#[test]
fn files_as_people_save_them_read_like_a_clean_one() {
    let variants: [Vec<u8>; _] = [
        CLEAN.into(),
        format!("\u{feff}{CLEAN}").into(),
        utf16(&format!("\u{feff}Ventes 😀\r\n{}", CLEAN.replace(',', "\t")), u16::to_le_bytes),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replacen('\n', "\r", 2).into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\n\n  \n,,\n").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replace(',', ";").into(),
        CLEAN.replace(',', "|").into(),
        CLEAN.replace(',', ", ").into(),
        format!("sep=:\n{}", CLEAN.replace(',', ":")).into(),
        CLEAN.replace("id,full_name", " ID ,Full Name").into(),
        CLEAN.replace("2.5", " 25e-1 ").replace("1,", "+01.0,").into(),
        format!("Sales of 2024,,\nExported by: Ann\n\n{CLEAN}").into(),
        CLEAN.replace("2,,", "\u{feff}id,full_name,amount\n2,,").into(),
        "amount,note,id,full_name\n2.5,x,1,Zoë\n-3,\"y,\n\",2,\n".into(),
        "\"id\",\"full_name\",\"amount\"\n\"1\",\"Zoë\",\"2.5\"\n\"\",\"\",\"\"\n\"2\",\"\",\"-3\"\n".into(),
    ];
    for variant in variants {
        assert_eq!(sales(HEADER).rows(&variant), ROWS);
        assert_eq!(sales(&[]).rows(&variant), ROWS);
    }
    assert!(sales(HEADER).rows("").is_empty() && sales(HEADER).rows("id,full_name,amount").is_empty());
}

#[test]
fn without_a_header_fields_are_the_columns_in_order() {
    for text in ["1,Zoë,2.5\n2,,-3\n", "1;Zoë;2.5\n2;;-3", "1,Zoë,2.5,\n2,,-3,\n"] {
        assert_eq!(sales(&[]).rows(text), ROWS);
    }
}

#[test]
fn a_header_is_never_silently_data() {
    let words = |pairs| Reader::new(Format::Csv, pairs, schema(&[("word", Utf8)]));
    words(&[]).refuses("word\na\n", &["in line 1", "header = true"]);
    assert_eq!(words(&[("header", "false")]).rows("word\na\n"), ["word", "a"]);
    assert_eq!(words(HEADER).rows("word\nword\n"), ["word"]);
    let pairs = Reader::new(Format::Csv, &[], schema(&[("code", Utf8), ("name", Utf8)]));
    pairs.refuses("code,label\na,b\n", &["in line 1", "header = true"]);
    sales(&[("header", "false")]).refuses(CLEAN, &["in line 1", "header = true"]);
}

#[test]
fn data_is_never_silently_a_header_or_a_title() {
    sales(HEADER).refuses("1,Zoë,2.5\n", &["in line 1", "names no declared column"]);
    sales(HEADER).refuses(format!("7,,1\n{CLEAN}"), &["in line 1", "skip_lines = 1"]);
    assert_eq!(sales(&[("header", "true"), ("skip_lines", "1")]).rows(format!("7,,1\n{CLEAN}")), ROWS);
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    let cases: [(&[u8], &[&str]); _] = [
        (b"id,full_name,amt\n", &["column `amount`", "allow_missing_columns"]),
        (b"id,full_name,amount,id\n", &["column `id`", "2 times"]),
        (b"id,full_name,amount\n1,a\n", &["in line 2", "has 2 fields, but the header has 3"]),
        (b"id,full_name,amount\n1,a,2,5\n", &["in line 2", "has 4 fields"]),
        (b"id,full_name,amount\n1,a,2,\n", &["in line 2", "separator at its end"]),
        (b"id,full_name,amount\n1;a;2\n", &["delimiter = ';'"]),
        (b"id,full_name,amount\n1,\"a,2\n2,b,3\n", &["in line 2", "never closed"]),
        (b"id,full_name,amount\n1,\"a,2\n2,\"b\",3\n", &["in line 2", "not closed"]),
        (b"id,full_name,amount\n1,\"a\\\"b\",2\n", &["escape ="]),
        (b"id,full_name,amount\n1,\"a\nb\",2\n2,Zo\xeb,3\n", &["in line 4", "encoding = 'windows-1252'"]),
        (b"id,full_name,amount\n1,a,2\namount,id,full_name\n", &["in line 3", "another order"]),
        (b"id;full_name;amount\n1;a;2,5\n", &["in line 2, column `amount`", "decimal_separator = ','"]),
        (b"{\"id\":1}\n", &["format = 'json'"]),
        (b"PK\x03\x04", &["Excel"]),
    ];
    for (text, expected) in cases {
        sales(HEADER).refuses(text, expected);
    }
    sales(&[("header", "true"), ("delimiter", ",")]).refuses(CLEAN.replace(',', "\t"), &["delimiter = '\\t'"]);
}

#[test]
fn each_cure_works() {
    let with = |key, value| sales(&[("header", "true"), (key, value)]);
    assert_eq!(with("encoding", "latin1").rows(b"\xe9\nid,full_name,amount\n1,Zo\xeb\x80,2\n"), ["1|Zoë€|2.0"]);
    assert_eq!(with("escape", "\\").rows("id,full_name,amount\n1,\"a\\\",\\\\\\b\",2\n"), ["1|a\",\\\\b|2.0"]);
    assert_eq!(with("match_columns", "position").rows("a,b,c\n1,x,2\n"), ["1|x|2.0"]);
    assert_eq!(with("trim", "true").rows("id,full_name,amount\n1, a ,2\n2,\" b\",3"), ["1|a|2.0", "2| b|3.0"]);
    assert_eq!(with("keep_empty_rows", "true").rows("id,full_name,amount\n,,\n\n"), ["∅|∅|∅"]);
    let (rows, findings) = with("allow_missing_columns", "true").read("id,full_name,amt\n1,a,2\n");
    assert_eq!(rows, ["1|a|∅"]);
    assert_eq!(findings.unknown_keys, [("amt".to_owned(), 1), ("amount (missing)".to_owned(), 1)].into());
}

#[test]
fn quotes_set_text_apart_from_null() {
    let text = "1,NA,NA\n2,\"NA\",\"NA\"\n3,\"\",\"\"\n4,\"a\"\"\r\nb\",\n5,5\" disk,";
    let expected = ["1|∅|∅", "2|NA|∅", "3||∅", "4|a\"\r\nb|∅", "5|5\" disk|∅"];
    assert_eq!(sales(&[("null_value", "NA")]).rows(text), expected);
}

#[test]
fn the_lines_after_an_open_quote_are_read_though_one_is_not_utf8() {
    let (good, findings) = sales(&[]).read(b"1,a,1\n2,\"b,2\n3,c,3\n4,\xe9,4\n5,e,5\n");
    assert_eq!(good, ["1|a|1.0", "3|c|3.0", "5|e|5.0"]);
    assert_eq!(Vec::from_iter(findings.kept.iter().map(|bad| bad.place.as_str())), ["in line 2", "in line 4"]);
}

#[test]
fn the_lines_that_an_oversized_open_quote_takes_in_are_not_skipped_as_one() {
    for ending in ["\n", "\r\n", "\r"] {
        let text = format!("1,a,1\n2,\"b,2\n{}", "3,c,3\n".repeat(40)).replace('\n', ending);
        let reader = sales(&[("max_record_bytes", "64"), ("header", "false")]);
        let scan = Scan { columns: vec![0], report: rillway_connector::Report::new(OnError::Skip), ..Scan::default() };
        let error = reader.decode(text.as_bytes(), 4096, &scan).unwrap_err();
        assert_mentions(&error.to_string(), &["lines, so it is not skipped"]);
    }
}

#[test]
fn only_wanted_columns_are_decoded() {
    let batches = sales(&[]).decode(b"1,a,x\n2,b,y\n", 5, &Scan { columns: vec![1], ..Scan::default() }).unwrap();
    assert_eq!(rows(&batches), ["a", "b"]);
}

#[test]
fn text_keeps_every_line() {
    let lines = Reader::new(Format::Text, &[], schema(&[]));
    assert_eq!(lines.rows("\u{feff}a b\r\n\n \nlast"), ["a b", "", " ", "last"]);
    assert_eq!(lines.rows("a\rb\r"), ["a", "b"]);
}

#[test]
fn a_first_line_from_a_stream_gives_its_row_at_once() {
    let json = Reader::new(Format::Json, &[], schema(&[("id", Int64)]));
    for (reader, line) in
        [(Reader::new(Format::Text, &[], schema(&[])), "a\n"), (sales(&[]), "1,a,2\n"), (json, "{}\n")]
    {
        let mut decoder = reader.0.decoder("in", &scan_all(reader.0.schema(), OnError::Fail));
        decoder.push(line.as_bytes()).unwrap();
        decoder.flush().unwrap();
        assert_eq!(rows(&drain(&mut decoder).unwrap()).len(), 1, "{line}");
        assert!(!decoder.has_partial_record());
        decoder.push(&line.as_bytes()[..1]).unwrap();
        assert!(decoder.has_partial_record());
    }
}

#[test]
fn wrong_columns_and_options_are_refused_up_front() {
    let refusal = |format, pairs, ty| {
        let mut options = options(pairs);
        let made = ReadFormat::new(format, &mut options, schema(&[("a", ty)]), "UTC");
        made.and_then(|_| options.finish()).unwrap_err().to_string()
    };
    assert_mentions(&refusal(Format::Csv, &[], list(Int64)), &["ARRAY<BIGINT>", "`a`"]);
    assert_mentions(&refusal(Format::Text, &[], Int64), &["one STRING column"]);
    assert_mentions(&refusal(Format::Csv, &[("delimiter", "ab")], Int64), &["`delimiter`"]);
    assert_mentions(&refusal(Format::Json, HEADER, Int64), &["unknown option `header`"]);
    assert_mentions(&refusal(Format::Json, &[("rest_column", "a")], Int64), &["STRING column"]);
}
