//! Runs of like JSON lines are decoded together, and must read as each line does alone.

use arrow::datatypes::DataType::{Float64, Int16, Int64, Timestamp, Utf8};
use arrow::datatypes::TimeUnit::Microsecond;
use proptest::prelude::*;
use proptest::{collection, sample};
use rillway_connector::{OnError, Scan};
use rillway_formats::{Format, ReadFormat};

use crate::fixture::{Reader, list, options, rows, scan_all, schema, seeded, timestamp};

const KEYS: [&str; 9] = ["n", "small", "a rather long name for a key", "at", "local", "x", "list", "unwanted", "other"];

fn reader(zone: &str, pairs: &[(&str, &str)]) -> Reader {
    let kinds = [Int64, Int16, Utf8, timestamp(), Timestamp(Microsecond, None), Float64, list(Int64), Utf8];
    let columns = schema(&Vec::from_iter(KEYS.into_iter().zip(kinds)));
    Reader(ReadFormat::new(Format::Json, &mut options(pairs), columns, zone).unwrap())
}

fn instant() -> impl Strategy<Value = String> {
    r#""(2024-02-29|2026-03-08|1969-12-31)[T ](0[0-9]|23):[0-5][0-9]:[0-5][0-9](\.[0-9]{0,12})?Z?""#
}

fn values() -> impl Strategy<Value = Vec<String>> {
    vec![
        "-?[1-9][0-9]{0,17}".boxed(),
        "-?[1-9][0-9]{0,3}".boxed(),
        r#""([a-eé ]{0,55}|a\\nb)""#.boxed(),
        instant().boxed(),
        instant().boxed(),
        r"[1-9]\.[0-9]{1,3}".boxed(),
        r"\[(1(,2)?)?\]".boxed(),
        r#""[a-e]{0,20}""#.boxed(),
        r#"true|7|\{"a":\[\]\}"#.boxed(),
    ]
}

/// One byte of the text is replaced by one of these.
const PATCHES: [&[u8]; 16] =
    [b"", b"6", b"9", b"0", b"\"", b"\\", b"\n", b"\r", b" ", b"[", b"}", b",", b".", b"+01:00\"", b"N", b"\xff"];

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn a_run_reads_as_its_lines_do_alone(
        keys in sample::subsequence(Vec::from_iter(0..KEYS.len()), 1..=KEYS.len()).prop_shuffle(),
        repeats_a_key in prop::bool::weighted(0.1),
        lines in collection::vec((values(), 0..60_usize), 30..90),
        patches in collection::vec((any::<sample::Index>(), sample::select(PATCHES.to_vec())), 0..12),
        (space, ending) in (sample::select(vec!["", " "]), sample::select(vec!["\n", "\r\n"])),
        zone in sample::select(vec!["UTC", "America/New_York"]),
    ) {
        let keys = [&keys, &keys[..repeats_a_key.into()]].concat();
        let line = |(values, null): &(Vec<String>, usize)| {
            let value = |key: usize| if key == *null { "null" } else { values[key].as_str() };
            let members = keys.iter().map(|&key| format!("\"{}\":{space}{}", KEYS[key], value(key)));
            format!("{{{}}}{ending}", Vec::from_iter(members).join(&format!(",{space}")))
        };
        let mut text = String::from_iter(lines.iter().map(line)).into_bytes();
        for (at, patch) in patches {
            let at = at.index(text.len());
            text.splice(at..=at, patch.iter().copied());
        }
        let reader = reader(zone, &[]);
        // Chunks of 50 bytes are too short for a run.
        let [together, alone] = [usize::MAX, 50].map(|chunk| {
            let scan = Scan { columns: (0..7).collect(), ..scan_all(reader.0.schema(), OnError::Keep) };
            (rows(&reader.decode(&text, chunk, &scan).unwrap()), scan.report.take())
        });
        prop_assert_eq!(together, alone);
    }
}

/// `odd` in the middle of a run of `usual`.
fn amid(usual: &str, odd: &str) -> String {
    let run = format!("{usual}\n").repeat(40);
    format!("{run}{odd}\n{run}")
}

#[test]
fn an_impossible_instant_in_a_run_is_refused_with_its_line() {
    for odd in ["2023-02-29T00:00:00", "2024-01-01T24:00:00", "2024-01-01T00:60:00", "2024-01-01T00:00:60"] {
        let text = amid(r#"{"at":"2024-01-01T00:00:00"}"#, &format!(r#"{{"at":"{odd}"}}"#));
        reader("UTC", &[]).refuses(text, &["line 41", "`at`", odd]);
    }
}

#[test]
fn a_run_keeps_to_the_options_and_limits() {
    let text = amid(r#"{"at":"2024-01-02T00:00:00"}"#, r#"{"at":"1900-01-01T00:00:00"}"#);
    let read = reader("UTC", &[("null_value", "1900-01-01T00:00:00")]).rows(text);
    assert_eq!(read[40], "∅|∅|∅|∅|∅|∅|∅|∅");

    reader("UTC", &[]).refuses(amid(r#"{"small":1}"#, r#"{"small":32768}"#), &["line 41", "`small`"]);
    let long = format!(r#"{{"unwanted":"{}"}}"#, "a".repeat(2000));
    reader("UTC", &[("max_record_bytes", "1024")]).refuses(amid(r#"{"unwanted":"a"}"#, &long), &["line 41", "1024"]);
}

#[test]
fn a_value_in_a_run_cannot_go_on_in_the_next_line() {
    let (read, findings) = reader("UTC", &[]).read(amid(r#"{"list":[1]}"#, "{\"list\":[1,\n2]}"));
    assert_eq!((read.len(), findings.skipped), (80, 2));
}

#[test]
fn runs_fill_batches_to_their_size_and_no_further() {
    let (reader, text) = (reader("UTC", &[]), String::from_iter((0..20_000).map(|n| format!("{{\"n\":{n}}}\n"))));
    let scan = Scan { columns: vec![0], ..Scan::default() };
    let batches = reader.decode(text.as_bytes(), usize::MAX, &scan).unwrap();
    assert_eq!(Vec::from_iter(batches.iter().map(|batch| batch.num_rows())), [8192, 8192, 3616]);
    assert_eq!(rows(&batches), Vec::from_iter((0..20_000).map(|n| n.to_string())));
}
