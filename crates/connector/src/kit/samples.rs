//! Small batches, and shorthands for the tests of a sink.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::{commit, stage};
use crate::{OpenSink, Result};

/// A batch of these columns, all nullable.
///
/// # Panics
///
/// If there are none, or their lengths differ.
pub fn batch(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> RecordBatch {
    let columns = columns.into_iter().map(|(name, array)| (name, array, true));
    RecordBatch::try_from_iter_with_nullable(columns).expect("the columns make a batch")
}

/// A column of these strings.
pub fn texts(values: &[&str]) -> ArrayRef {
    Arc::new(StringArray::from(values.to_vec()))
}

/// A changelog of `id`, `name` and `_op`.
pub fn changes(rows: &[(Option<i64>, &str, &str)]) -> RecordBatch {
    batch([
        ("id", Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.0))) as ArrayRef),
        ("name", texts(&Vec::from_iter(rows.iter().map(|row| row.1)))),
        ("_op", texts(&Vec::from_iter(rows.iter().map(|row| row.2)))),
    ])
}

/// Stages `rows` as the epoch `id`, and publishes that as the commit `id`.
pub async fn publish(sink: &dyn OpenSink, id: u64, rows: &RecordBatch) -> Result<()> {
    sink.publish(&commit(id, [stage(sink, id, std::slice::from_ref(rows)).await?])).await
}

/// The message of a failure.
///
/// # Panics
///
/// If `result` is no failure, or its message lacks `part`.
#[track_caller]
pub fn fails_with<T>(result: Result<T>, part: &str) -> String {
    let Err(error) = result else { panic!("it worked, and should have said {part:?}") };
    let message = error.to_string();
    assert!(message.contains(part), "{message:?} lacks {part:?}");
    message
}
