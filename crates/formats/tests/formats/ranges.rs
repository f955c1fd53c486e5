//! Cutting a file and decoding its parts.

use arrow::datatypes::DataType::Utf8;
use proptest::prelude::*;
use proptest::{collection, sample};
use rillway_connector::OnError;
use rillway_formats::{Boundary, Format, Preamble};

use crate::fixture::{Pairs, Reader, assert_mentions, drain, rows, scan_all, schema, seeded, utf16};

fn pairs(format: Format, options: Pairs) -> Reader {
    Reader::new(format, options, schema(&[("a", Utf8), ("b", Utf8)]))
}

/// Decodes `step` records at a time, and expects what one pass gives: the same rows, and the same lines in errors.
fn check_parts(reader: &Reader, file: &[u8], step: u64, chunk: usize) {
    let expected = reader.read(file);
    let preamble = reader.0.preamble("in", file, true).unwrap().unwrap();
    let preamble: Preamble = serde_json::from_str(&serde_json::to_string(&preamble).unwrap()).unwrap();
    let scan = scan_all(reader.0.schema(), OnError::Keep);
    let (mut offset, mut lines, mut found) = (preamble.bytes() as usize, preamble.lines(), Vec::new());
    while offset < file.len() {
        let mut splitter = preamble.splitter();
        file[offset..].chunks(chunk).for_each(|chunk| splitter.push(chunk, step));
        let boundary = splitter.boundary();
        let end = if boundary.records == step { offset + boundary.bytes as usize } else { file.len() };
        let mut decoder = reader.0.decoder_at("in", &scan, &preamble, offset as u64);
        decoder.push(&file[offset..end]).unwrap();
        assert!(splitter.has_partial_record() || !decoder.has_partial_record());
        decoder.finish().unwrap();
        if decoder.wants_lines_before() {
            decoder.set_lines_before(lines);
        }
        let part = rows(&drain(&mut decoder).unwrap());
        // The lines that an open quote took in are read one by one, though they were counted as one record.
        let has_open_quote = expected.1.kept.iter().any(|record| record.reason.contains(" closed"));
        assert!(has_open_quote || part.len() as u64 <= boundary.records + u64::from(splitter.has_partial_record()));
        found.extend(part);
        (offset, lines) = (end, lines + boundary.lines);
    }
    assert_eq!((found, scan.report.take()), expected);
}

fn soup(start: &'static str, parts: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    (collection::vec(sample::select(parts), 0..40), any::<bool>()).prop_map(move |(parts, is_wide)| {
        let text = format!("\u{feff}{start}{}", parts.concat());
        if is_wide { utf16(&text, u16::to_le_bytes) } else { text.into() }
    })
}

const CSV: &[&str] = &["x,y\n", "\"x\ny\",é\r\n", ",", "\"", "\"\"", "\n", "\r", " ", "\\", "😀"];
const JSON: &[&str] = &["{\"a\":\"}\"}\n", "{\"b\":\n{\"c\":\"\\\"\"}}", "{", "}", "[", "]", ",", "\"", "\n", " ", "é"];

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn csv_parts_add_up(file in soup("a,b\n", CSV), backslash: bool, step in 1..4_u64, chunk in 1..9_usize) {
        let escape = if backslash { "\\" } else { "\"" };
        check_parts(&pairs(Format::Csv, &[("header", "true"), ("escape", escape)]), &file, step, chunk);
    }

    #[test]
    fn json_line_parts_add_up(file in soup("{}\n", JSON), step in 1..4_u64, chunk in 1..9_usize) {
        check_parts(&pairs(Format::Json, &[]), &file, step, chunk);
    }

    #[test]
    fn json_array_parts_add_up(file in soup("[{},\n", JSON), step in 1..4_u64, chunk in 1..9_usize) {
        check_parts(&pairs(Format::Json, &[]), &file, step, chunk);
    }

    #[test]
    fn text_parts_add_up(file in soup("\n", CSV), step in 1..4_u64, chunk in 1..9_usize) {
        check_parts(&Reader::new(Format::Text, &[], schema(&[])), &file, step, chunk);
    }

    #[test]
    fn no_start_of_a_file_causes_a_panic(
        file in collection::vec(sample::select(&b"ab,;\"\n\r {}[:\0\xff\xfe\xd8sep="[..]), 0..24),
    ) {
        let titled = pairs(Format::Csv, &[("header", "true"), ("skip_lines", "1")]);
        for reader in [pairs(Format::Csv, &[]), titled, pairs(Format::Json, &[])] {
            prop_assert!(!matches!(reader.0.preamble("in", &file, true), Ok(None)));
            prop_assert!(reader.decode(&file, 3, &scan_all(reader.0.schema(), OnError::Keep)).is_ok());
        }
    }
}

#[test]
fn the_splitter_counts_records_and_not_lines() {
    let file = b"Title\na,b\n1,\"x\ny\"\n\n,\n2,z\n3,\"cut\n";
    let preamble = pairs(Format::Csv, &[("header", "true")]).0.preamble("in", file, true).unwrap().unwrap();
    assert_eq!((preamble.bytes(), preamble.lines(), preamble.terminator()), (10, 2, None));
    let mut splitter = preamble.splitter();
    splitter.push(&file[10..], u64::MAX);
    assert_eq!(splitter.boundary(), Boundary { bytes: 15, lines: 5, records: 2 });
    assert!(splitter.has_partial_record());
}

#[test]
fn a_bad_record_is_reported_even_if_its_line_base_never_comes() {
    let format = pairs(Format::Json, &[]).0;
    let preamble = format.preamble("in", b"{}\n", false).unwrap().unwrap();
    assert_eq!(preamble.terminator(), Some(b'\n'));
    let mut decoder = format.decoder_at("in", &scan_all(format.schema(), OnError::Fail), &preamble, 300);
    decoder.push(b"{}\n{\n").unwrap();
    assert_mentions(&drain(&mut decoder).unwrap_err().to_string(), &["in line 2 after byte 300"]);
}
