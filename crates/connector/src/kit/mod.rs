//! Tests that a [`Source`](crate::Source) or a [`Sink`](crate::Sink) keeps its contract, and the steps to write more.

mod process;
mod samples;
mod sink;
mod sink_crashes;
mod source;
mod source_crashes;

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};

pub use self::samples::{batch, changes, fails_with, publish, texts};
pub use self::sink::{check_exactly_once, check_sink, commit, context, numbered, stage};
pub use self::source::{check_source, read};
pub use self::source_crashes::{check_lossy_recovery, check_recovery};

/// Each row as its values joined by `|`, with `NULL` for a null.
///
/// # Panics
///
/// If Arrow cannot display a column.
pub fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns: Vec<_> = columns.map(|column| column.expect("the column can be displayed")).collect();
        let row = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

/// Asserts that two lists have the same rows in any order, and names those that differ.
fn assert_rows(found: &[String], expected: &[String], what: &str) {
    let mut surplus = BTreeMap::<_, i64>::new();
    for (row, count) in found.iter().map(|row| (row, 1)).chain(expected.iter().map(|row| (row, -1))) {
        *surplus.entry(row).or_default() += count;
    }
    let lost = Vec::from_iter(surplus.iter().filter(|(_, count)| **count < 0).map(|(row, _)| *row));
    let extra = surplus.iter().filter(|(_, count)| **count > 0).map(|(row, _)| *row);
    let (repeated, unexpected): (Vec<_>, Vec<_>) = extra.partition(|row| expected.contains(row));
    let faults = [("lost", lost), ("repeated", repeated), ("never committed", unexpected)];
    let faults = faults.iter().filter(|(_, rows)| !rows.is_empty()).map(|(fault, rows)| format!("{fault} {rows:?}"));
    let faults = Vec::from_iter(faults).join(", ");
    assert!(faults.is_empty(), "{what}: {faults}");
}
