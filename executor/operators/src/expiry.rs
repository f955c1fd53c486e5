//! Frees state by time.

use arrow::array::RecordBatch;
use rillway_connector::EventTime;
use rillway_state::Table;

use crate::Result;
use crate::chunk::concat;

/// Removes and returns some of the rows that `time` has reached, or `None` once there are none.
///
/// No watermark reaches a row without a time, so those are freed by the end of the stream, after all others.
pub(crate) fn expire(table: &mut Table, time: i64) -> Result<Option<RecordBatch>> {
    let due = table.expire(time)?;
    if due.is_some() || time != EventTime::MAX.0 || table.store().rows() == 0 {
        return Ok(due);
    }
    let untimed = concat(&table.spec().schema, &table.store().scan().collect::<Result<Vec<_>, _>>()?)?;
    table.delete(untimed.columns())?;
    Ok(Some(untimed))
}
