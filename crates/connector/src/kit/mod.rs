//! Tests that a [`Source`](crate::Source) or a [`Sink`](crate::Sink) keeps its contract, and the steps to write more.

mod sink;
mod source;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};

pub use self::sink::{check_sink, commit, context, numbered, stage};
pub use self::source::{check_source, read};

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
