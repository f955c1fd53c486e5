//! Assigns batches of times to windows of a fixed length.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, TimestampMicrosecondArray};
use arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
    TimestampMicrosecondType,
};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use rillway_time::{MICROS_PER_DAY, format_duration, parse_duration};

use super::function::window_fields;
use super::{MAX_WINDOWS_AT_ONCE, MAX_WINDOWS_PER_ROW};
use crate::error::{Error, refuse};

type Times = TimestampMicrosecondArray;

/// Windows of one size that start at `offset` plus each multiple of `slide`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Grid {
    size: i64,
    slide: i64,
    /// The offset, brought into `0..slide`.
    phase: i64,
}

impl Grid {
    pub(super) fn new(size: i64, slide: i64, offset: i64) -> Result<Self> {
        let [size_text, slide_text, offset_text] = [size, slide, offset].map(format_duration);
        if size <= 0 {
            refuse!("the length of a window must be positive, not {size_text}");
        } else if slide <= 0 {
            refuse!("the slide of a window must be positive, not {slide_text}");
        } else if slide > size {
            refuse!("the slide ({slide_text}) must not be longer than the window ({size_text})");
        } else if offset.unsigned_abs() >= slide.unsigned_abs() {
            refuse!("the offset of a window ({offset_text}) must be shorter than its slide ({slide_text})");
        } else if (size - 1) / slide >= MAX_WINDOWS_PER_ROW {
            refuse!(
                "a window of {size_text} with a slide of {slide_text} puts each row in more than \
                 {MAX_WINDOWS_PER_ROW} windows. Use a longer slide"
            );
        }
        Ok(Self { size, slide, phase: offset.rem_euclid(slide) })
    }

    /// How long before `time` the latest window that holds it starts.
    fn lead(self, time: i64) -> i64 {
        let lead = time.rem_euclid(self.slide) - self.phase;
        if lead < 0 { lead + self.slide } else { lead }
    }

    /// After this check no bound of a row that has a time can overflow.
    fn check_range(self, times: &Times) -> Result<()> {
        let safe = (i64::MIN + self.size)..=(i64::MAX - self.size);
        let all_safe = times.values().iter().fold(true, |all, time| all & safe.contains(time));
        if all_safe || times.iter().flatten().all(|time| safe.contains(&time)) { Ok(()) } else { out_of_range() }
    }
}

pub(super) fn out_of_range<T>() -> Result<T> {
    refuse!("a window reaches beyond the range of TIMESTAMP. Filter out the row with that time")
}

/// Builds windows whose bounds are null wherever the window is.
pub(super) fn windows(
    time: &DataType,
    starts: ScalarBuffer<i64>,
    ends: ScalarBuffer<i64>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef> {
    let bound = |values| Arc::new(Times::new(values, nulls.clone()).with_data_type(time.clone())) as ArrayRef;
    Ok(Arc::new(StructArray::try_new(window_fields(time), vec![bound(starts), bound(ends)], nulls.clone())?))
}

pub(super) fn tumbling(times: &Times, grid: Grid) -> Result<ArrayRef> {
    grid.check_range(times)?;
    let starts: ScalarBuffer<_> = times.values().iter().map(|time| time.wrapping_sub(grid.lead(*time))).collect();
    let ends = starts.iter().map(|start| start.wrapping_add(grid.size)).collect();
    windows(times.data_type(), starts, ends, times.nulls().cloned())
}

pub(super) fn sliding(times: &Times, grid: Grid) -> Result<ArrayRef> {
    grid.check_range(times)?;
    let most = times.len().saturating_mul(((grid.size - 1) / grid.slide + 1) as usize);
    if most > MAX_WINDOWS_AT_ONCE {
        refuse!(
            "a batch of {} rows falls into more than {MAX_WINDOWS_AT_ONCE} windows. Use a longer slide",
            times.len()
        );
    }
    let mut starts = Vec::with_capacity(most);
    let counts = times.iter().map(|time| {
        let Some(time) = time else { return 0 };
        let lead = grid.lead(time);
        let count = (grid.size - lead - 1) / grid.slide + 1;
        starts.extend((0..count).rev().map(|earlier| time - lead - earlier * grid.slide));
        count as usize
    });
    let offsets = OffsetBuffer::from_lengths(counts);
    let ends = starts.iter().map(|start| start + grid.size).collect();
    let values = windows(times.data_type(), starts.into(), ends, None)?;
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, values, times.nulls().cloned())?))
}

/// Each row's own session; null where it has no time or no positive gap.
pub(super) fn sessions(times: &Times, gap: &ColumnarValue) -> Result<ArrayRef> {
    let gaps = micros(&gap.to_array(if matches!(gap, ColumnarValue::Scalar(_)) { 1 } else { times.len() })?)?;
    let positive = match gaps.iter().all(|gap| *gap > 0) {
        true => None,
        false => Some(gaps.iter().cycle().take(times.len()).map(|gap| *gap > 0).collect()),
    };
    let nulls = NullBuffer::union(times.nulls(), positive.as_ref());
    let mut ends = Vec::with_capacity(times.len());
    for (row, (time, gap)) in times.values().iter().zip(gaps.iter().cycle()).enumerate() {
        let (end, overflowed) = time.overflowing_add(*gap);
        if overflowed && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            return out_of_range();
        }
        ends.push(end);
    }
    windows(times.data_type(), times.values().clone(), ends.into(), nulls)
}

/// Reads durations from strings or intervals. A null is 0.
pub(super) fn micros(lengths: &ArrayRef) -> Result<Vec<i64>> {
    match lengths.data_type() {
        DataType::Null => Ok(vec![0; lengths.len()]),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            let texts = cast(lengths, &DataType::Utf8)?;
            // Rows share a few spellings, and parsing allocates.
            let mut parsed = HashMap::new();
            let mut read = |text| match parsed.get(text) {
                Some(micros) => Ok(*micros),
                None => {
                    let micros = parse_duration(text).map_err(|error| Error::new(format!("in a window, {error}")))?;
                    Ok(*parsed.entry(text).or_insert(micros))
                }
            };
            texts.as_string::<i32>().iter().map(|text| text.map_or(Ok(0), &mut read)).collect()
        }
        DataType::Duration(_) => {
            let lengths = cast(lengths, &DataType::Duration(TimeUnit::Microsecond))?;
            Ok(lengths.as_primitive::<DurationMicrosecondType>().iter().map(Option::unwrap_or_default).collect())
        }
        DataType::Interval(_) => {
            let lengths = cast(lengths, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let lengths = lengths.as_primitive::<IntervalMonthDayNanoType>();
            lengths.iter().map(|length| interval_micros(length.unwrap_or_default())).collect()
        }
        other => refuse!(
            "the length of a window is a string such as '10 seconds' or an interval, not {}",
            rillway_functions::type_name(other)
        ),
    }
}

fn interval_micros(interval: IntervalMonthDayNano) -> Result<i64> {
    if interval.months != 0 {
        refuse!("months and years have no fixed length. Use calendar_window() for a window of them");
    }
    let days = i64::from(interval.days).checked_mul(MICROS_PER_DAY);
    days.and_then(|days| days.checked_add(interval.nanoseconds / 1_000)).map_or_else(out_of_range, Ok)
}

pub(super) fn last_instants(windows: &StructArray) -> Result<ArrayRef> {
    let ends = windows.column_by_name("end").and_then(|ends| ends.as_primitive_opt::<TimestampMicrosecondType>());
    let Some(ends) = ends else { refuse!("window_time() takes a window") };
    let instants = ends.values().iter().map(|end| end.saturating_sub(1)).collect();
    let nulls = NullBuffer::union(windows.nulls(), ends.nulls());
    Ok(Arc::new(Times::new(instants, nulls).with_data_type(ends.data_type().clone())))
}
