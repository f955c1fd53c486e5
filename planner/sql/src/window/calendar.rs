//! Windows that follow the calendar of a time zone.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, TimestampMicrosecondArray};
use chrono::{DateTime, Datelike, NaiveDate, NaiveTime, TimeDelta, TimeZone};
use datafusion::common::Result;
use rillway_time::Zone;

use super::kernels::{out_of_range, windows};
use crate::error::refuse;

/// Periods are counted from 1970-01-01, and weeks from the Monday before it.
#[derive(Debug, Clone, Copy)]
enum Period {
    Days { count: i32, first: i32 },
    Months(i32),
}

#[derive(Debug)]
pub(super) struct Calendar {
    period: Period,
    zone: Tz,
}

impl Calendar {
    pub(super) fn new(length: &str, zone: &str) -> Result<Self> {
        let lower = length.to_ascii_lowercase();
        let words: Vec<_> = lower.split_whitespace().collect();
        let period = match words[..] {
            [count, unit] => count.parse::<u16>().ok().filter(|count| *count > 0).map(i32::from).and_then(|count| {
                match unit.strip_suffix('s').unwrap_or(unit) {
                    "day" => Some(Period::Days { count, first: 0 }),
                    "week" => Some(Period::Days { count: 7 * count, first: -3 }),
                    "month" => Some(Period::Months(count)),
                    "quarter" => Some(Period::Months(3 * count)),
                    "year" => Some(Period::Months(12 * count)),
                    _ => None,
                }
            }),
            _ => None,
        };
        let Some(period) = period else {
            refuse!("a calendar window is 1 to 65535 days, weeks, months, quarters or years, not '{length}'")
        };
        let Some(zone) = Zone::parse(zone).ok().and_then(|zone| zone.to_string().parse().ok()) else {
            refuse!("unknown time zone '{zone}' for a calendar window. Use a name such as 'America/New_York'")
        };
        Ok(Self { period, zone })
    }

    pub(super) fn windows(&self, times: &TimestampMicrosecondArray) -> Result<ArrayRef> {
        let (mut starts, mut ends) = (Vec::with_capacity(times.len()), Vec::with_capacity(times.len()));
        // Neighbouring rows nearly always share a window, and finding one takes several look-ups in the zone.
        let (mut start, mut end) = (0, 0);
        for time in times {
            if let Some(time) = time.filter(|time| !(start..end).contains(time)) {
                (start, end) = self.window(time).map_or_else(out_of_range, Ok)?;
            }
            starts.push(start);
            ends.push(end);
        }
        windows(times.data_type(), starts.into(), ends.into(), times.nulls().cloned())
    }

    fn window(&self, time: i64) -> Option<(i64, i64)> {
        let instant = DateTime::from_timestamp_micros(time).filter(|instant| instant.year().abs() < 200_000)?;
        let date = instant.with_timezone(&self.zone).date_naive();
        let index = match self.period {
            Period::Days { count, first } => (date.to_epoch_days() - first).div_euclid(count),
            Period::Months(count) => ((date.year() - 1970) * 12 + date.month0() as i32).div_euclid(count),
        };
        let end = self.start_of(index + 1)?;
        // Clocks that go back across midnight show the old date again after the new one has begun.
        if time >= end { Some((end, self.start_of(index + 2)?)) } else { Some((self.start_of(index)?, end)) }
    }

    /// The first instant of a period: its midnight, or where the clocks skip that, the moment that they land on.
    fn start_of(&self, index: i32) -> Option<i64> {
        let date = match self.period {
            Period::Days { count, first } => NaiveDate::from_epoch_days(index * count + first)?,
            Period::Months(count) => {
                let months = index * count;
                NaiveDate::from_ymd_opt(1970 + months.div_euclid(12), months.rem_euclid(12) as u32 + 1, 1)?
            }
        };
        let midnight = date.and_time(NaiveTime::MIN);
        let mut minutes = (0..=24 * 60).filter_map(|minute| midnight.checked_add_signed(TimeDelta::minutes(minute)));
        Some(minutes.find_map(|local| self.zone.from_local_datetime(&local).earliest())?.timestamp_micros())
    }
}
