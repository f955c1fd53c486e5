//! Sliding windows by panes: the slices of time that no window's edge cuts.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::min;
use arrow::datatypes::TimestampMicrosecondType;
use rillway_planner::operation::Release;
use rillway_planner::plan::{MAX_WINDOWS_AT_ONCE, Windows};

use crate::chunk::{batch, keep, take_columns, times};
use crate::{Error, Result, Tick};

/// The time up to which windows had closed before this epoch.
pub(super) fn closed_until(release: Release, tick: &Tick) -> i64 {
    if let Release::Watermark { lag } = release { tick.previous_watermark.minus(lag).0 } else { i64::MIN }
}

/// How many of `times` miss a window, where the last closed one ends at `last_closed`, and the earliest that does not.
pub(super) fn count_late(times: &TimestampMicrosecondArray, last_closed: i64) -> (u64, Option<i64>) {
    match min(times) {
        Some(earliest) if earliest < last_closed => {
            let all = || times.iter().flatten();
            (all().filter(|&time| time < last_closed).count() as u64, all().filter(|&time| time >= last_closed).min())
        }
        earliest => (0, earliest),
    }
}

/// Replaces the time in `column` with the start of its pane.
pub(super) fn into_panes(rows: &RecordBatch, column: usize, windows: Windows) -> Result<RecordBatch> {
    let timed = times(rows, column);
    let rows = if timed.null_count() > 0 { keep(rows, |row| timed.is_valid(row))? } else { rows.clone() };
    let (times, pane) = (times(&rows, column), gcd(windows.size, windows.slide));
    let starts = times.unary::<_, TimestampMicrosecondType>(|time| {
        time.saturating_sub(time.saturating_sub(windows.offset).rem_euclid(pane))
    });
    let mut columns = rows.columns().to_vec();
    columns[column] = Arc::new(starts.with_data_type(times.data_type().clone()));
    batch(rows.schema_ref(), columns, rows.num_rows())
}

/// Yields each pane once for each open window that holds it, with the window's end in `column`.
pub(super) fn into_windows(panes: &RecordBatch, column: usize, windows: Windows, closed: i64) -> Result<RecordBatch> {
    let open = |&start: &i64| {
        let span = windows.last_end(start.saturating_add(windows.size)).saturating_sub(start.max(closed));
        (span.max(0) as u64).div_ceil(windows.slide as u64)
    };
    let may_exceed = panes.num_rows().saturating_mul((windows.size / windows.slide + 1) as usize) > MAX_WINDOWS_AT_ONCE;
    if may_exceed && times(panes, column).values().iter().map(open).sum::<u64>() > MAX_WINDOWS_AT_ONCE as u64 {
        return Err(Error::Failed(format!(
            "the groups of one epoch fall into more than {MAX_WINDOWS_AT_ONCE} windows. Use a longer slide, more \
             partitions, or a lower max_rows_per_epoch"
        )));
    }
    let (mut picks, mut ends) = (Vec::new(), Vec::new());
    for (pane, &start) in times(panes, column).values().iter().enumerate() {
        let mut end = windows.last_end(start.saturating_add(windows.size));
        while end > start.max(closed) {
            picks.push(pane as u32);
            ends.push(end);
            end = end.saturating_sub(windows.slide);
        }
    }
    let mut columns = take_columns(panes.columns(), &picks)?;
    columns[column] =
        Arc::new(TimestampMicrosecondArray::from(ends).with_data_type(columns[column].data_type().clone()));
    batch(panes.schema_ref(), columns, picks.len())
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
