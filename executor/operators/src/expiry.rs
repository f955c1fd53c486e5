//! Frees state by time.

use arrow::array::RecordBatch;
use rillway_connector::EventTime;
use rillway_planner::operation::Release;
use rillway_state::Table;

use crate::{Result, Tick};

/// Removes and returns some of the rows that `time` has reached, or `None` once there are none.
///
/// No watermark reaches a row without a time, so those are freed by the end of the stream, after all others.
pub(crate) fn expire(table: &mut Table, time: i64) -> Result<Option<RecordBatch>> {
    match table.expire(time)? {
        None if time == EventTime::MAX.0 => Ok(table.drain()?),
        due => Ok(due),
    }
}

/// Removes all rows that `release` frees at `tick`, as [`expire`] does, for an operator that yields nothing for them.
pub(crate) fn free(table: &mut Table, release: Release, tick: &Tick) -> Result<()> {
    while let Some(time) = tick.frees(release)
        && expire(table, time)?.is_some()
    {}
    Ok(())
}

/// Removes all rows that `time` has reached. Rows without a time stay, even once the stream has ended.
pub(crate) fn forget(table: &mut Table, time: i64) -> Result<()> {
    while table.expire(time)?.is_some() {}
    Ok(())
}
