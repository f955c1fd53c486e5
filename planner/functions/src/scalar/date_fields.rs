//! The clock, the fields of dates and times, and their conversion to and from numbers.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use rillway_time::{Date, MICROS_PER_DAY, MICROS_PER_SECOND};

use super::date_text::zone;
use crate::cast::{OnFailure, cast};
use crate::clock::processing_time;
use crate::function::*;
use crate::types::{DURATION, TIMESTAMP_NTZ, is_interval};

const HOUR: i64 = 3600 * MICROS_PER_SECOND;
const MINUTE: i64 = 60 * MICROS_PER_SECOND;

type DateField = fn(Date) -> i32;

/// Each field's functions, and its names in `date_part`.
const DATE_FIELDS: [(&str, &str, DateField); 10] = [
    ("year", "year y years yr yrs", Date::year),
    ("quarter", "quarter qtr", |date| date.month().div_ceil(3) as i32),
    ("month", "month mon mons months", |date| date.month() as i32),
    ("day dayofmonth", "day d days", |date| date.day() as i32),
    ("dayofweek", "dayofweek dow", |date| (date.weekday() as i32 + 1) % 7 + 1),
    ("weekday", "", |date| date.weekday() as i32),
    ("dayofyear", "doy", |date| date.day_of_year() as i32),
    ("weekofyear", "week w weeks", |date| thursday(date).day_of_year().div_ceil(7) as i32),
    ("", "yearofweek", |date| thursday(date).year()),
    ("", "dayofweek_iso dow_iso", |date| date.weekday() as i32 + 1),
];

/// Each field's function, its names in `date_part`, its unit, and the next larger unit.
const TIME_FIELDS: [(&str, &str, i64, i64); 3] = [
    ("hour", "hour h hours hr hrs", HOUR, MICROS_PER_DAY),
    ("minute", "minute m min mins minutes", MINUTE, HOUR),
    ("second", "second s sec seconds secs", MICROS_PER_SECOND, MINUTE),
];

/// An ISO week belongs to the year of its Thursday.
fn thursday(date: Date) -> Date {
    Date::from_days((date.days() + 3 - i64::from(date.weekday())) as i32)
}

pub(super) fn register(library: &mut Library) {
    clock(library);
    epochs(library);
    constructors(library);
    for (names, _, field) in DATE_FIELDS.into_iter().filter(|(names, ..)| !names.is_empty()) {
        define!(library, names, |day: Day| -> Int { field(Date::from_days(day)) });
    }
    for (name, _, unit, cycle) in TIME_FIELDS {
        define!(library, name, args, [], |at: Instant| -> Int {
            (args.session.zone.to_local(at).rem_euclid(cycle) / unit) as i32
        });
        define!(library, name, |local: Local| -> Int { (local.rem_euclid(cycle) / unit) as i32 });
    }
    library.add("date_part datepart extract", part_typing, date_part).check_text(0, part);
}

#[derive(Clone, Copy)]
enum Part {
    Date(DateField),
    Time { unit: i64, cycle: i64 },
}

fn part(name: &str) -> Result<Part> {
    let is_among = |names: &str| !name.is_empty() && names.split(' ').any(|known| known.eq_ignore_ascii_case(name));
    let date = DATE_FIELDS.iter().find(|field| is_among(field.1)).map(|field| Part::Date(field.2));
    let time = TIME_FIELDS.iter().find(|field| is_among(field.1)).map(|&(.., unit, cycle)| Part::Time { unit, cycle });
    date.or(time).ok_or_else(|| {
        exec_datafusion_err!(
            "'{name}' is not a field. Use YEAR, QUARTER, MONTH, WEEK, DAY, DOW, DOY, HOUR, MINUTE or SECOND"
        )
    })
}

fn part_typing(call: &Call<'_>) -> Option<Typed> {
    let (name, of_interval) = (call.text(0)?, is_interval(call.types.get(1)?));
    let result = match part(name) {
        Ok(Part::Time { unit: MICROS_PER_SECOND, .. }) => DataType::Decimal128(8, 6),
        Ok(Part::Time { .. }) if of_interval => DataType::Int8,
        _ if of_interval && !DATE_FIELDS[3].1.split(' ').any(|day| day.eq_ignore_ascii_case(name)) => return None,
        _ => DataType::Int32,
    };
    let source = match &call.types[1] {
        _ if of_interval => DURATION,
        DataType::Utf8 => call.session.timestamp.clone(),
        _ => TIMESTAMP_NTZ,
    };
    Some((vec![DataType::Utf8, source], result))
}

fn date_part(args: &Args<'_>) -> Result<ArrayRef> {
    let part = part(Column::<Str>::new(&args.values[0])?.get(0).unwrap_or_default())?;
    let of_interval = is_interval(args.values[1].data_type());
    let source =
        cast(&args.values[1], if of_interval { &DURATION } else { &TIMESTAMP_NTZ }, OnFailure::Error, args.session)?;
    let values = vec![arrow::compute::cast(&source, &DataType::Int64)?];
    let is_seconds = args.result.is_decimal();
    let wide = &Args { values, result: if is_seconds { args.result } else { &DataType::Decimal128(10, 0) }, ..*args };
    let parts: Result<ArrayRef> = each_row!(wide, |micros: Long| -> Decimal {
        i128::from(match part {
            Part::Date(_) if of_interval => micros / MICROS_PER_DAY,
            Part::Date(field) => field(Date::from_micros(micros)).into(),
            Part::Time { unit, cycle } => {
                (if of_interval { micros % cycle } else { micros.rem_euclid(cycle) })
                    / if is_seconds { 1 } else { unit }
            }
        })
    });
    cast(&parts?, args.result, OnFailure::Error, args.session)
}

fn clock(library: &mut Library) {
    let now = |args: &Args<'_>| {
        let now = TimestampMicrosecondArray::from(vec![processing_time().unwrap_or(args.session.installed_at)]);
        let now: ArrayRef = Arc::new(now.with_data_type(args.session.timestamp.clone()));
        cast(&now, args.result, OnFailure::Error, args.session)
    };
    library.add("now current_timestamp", |call| Some((vec![], call.session.timestamp.clone())), now).volatile();
    library.add("localtimestamp", |_| Some((vec![], TIMESTAMP_NTZ)), now).volatile();
    library.add("current_date curdate today", |_| Some((vec![], DataType::Date32)), now).volatile();
    library.add("current_unix_timestamp", |_| Some((vec![], DataType::Int64)), now).volatile();
    // Only the form without arguments reads the clock. The others must stay foldable, and fit to be join keys.
    library
        .add("unix_timestamp", |_| Some((vec![], DataType::Int64)), now)
        .lowering(|args, functions| functions.call("current_unix_timestamp", args));
    library.add(
        "current_timezone",
        |_| Some((vec![], DataType::Utf8)),
        |args| ScalarValue::from(args.session.zone.to_string()).to_array(),
    );
}

pub(super) fn in_range<T>(value: Option<T>, function: &str) -> Result<T> {
    value
        .ok_or_else(|| exec_datafusion_err!("{function} overflows the range of dates. Check the unit of its arguments"))
}

fn epochs(library: &mut Library) {
    for (from, to, unit) in [
        ("timestamp_seconds", "unix_seconds", MICROS_PER_SECOND),
        ("timestamp_millis", "unix_millis", 1000),
        ("timestamp_micros", "unix_micros", 1),
    ] {
        define!(library, from, |count: Long| -> Instant { in_range(count.checked_mul(unit), from)? });
        define!(library, to, |at: Instant| -> Long { at.div_euclid(unit) });
    }
    library.add(
        "timestamp_seconds",
        |call| match call.types {
            [ty] if ty.is_numeric() && !ty.is_integer() => Some((vec![ty.clone()], call.session.timestamp.clone())),
            _ => None,
        },
        |args| cast(&args.values[0], args.result, OnFailure::Error, args.session),
    );
    define!(library, "unix_date", |day: Day| -> Int { day });
    define!(library, "date_from_unix_date", |days: Int| -> Day { days });
}

fn make_date(year: i32, month: i32, day: i32) -> Result<Date> {
    Date::new(year, month as u32, day as u32)
        .ok_or_else(|| exec_datafusion_err!("there is no date with year {year}, month {month} and day {day}"))
}

/// A 60th second is the next minute.
fn make_local(date: Date, hour: i32, minute: i32, micros: i128) -> Result<i64> {
    let start = date.at(hour as u32, minute as u32, 0, 0).filter(|_| (0..=MINUTE.into()).contains(&micros));
    start.and_then(|start| start.checked_add(micros as i64)).ok_or_else(|| {
        exec_datafusion_err!("there is no time with hour {hour}, minute {minute} and second {}", micros as f64 / 1e6)
    })
}

fn constructors(library: &mut Library) {
    define!(library, "make_date", |year: Int, month: Int, day: Int| -> Day {
        in_range(i32::try_from(make_date(year, month, day)?.days()).ok(), "make_date")?
    });
    define!(library, "make_timestamp_ntz", |y: Int, mo: Int, d: Int, h: Int, mi: Int, s: Decimal| -> Local {
        make_local(make_date(y, mo, d)?, h, mi, s)?
    });
    define!(library, "make_timestamp", args, [], |y: Int, mo: Int, d: Int, h: Int, mi: Int, s: Decimal| -> Instant {
        in_range(args.session.zone.to_utc(make_local(make_date(y, mo, d)?, h, mi, s)?), args.name)?
    });
    define!(library, "make_timestamp", args, [zones = Memo::new(zone)], |y: Int,
                                                                         mo: Int,
                                                                         d: Int,
                                                                         h: Int,
                                                                         mi: Int,
                                                                         s: Decimal,
                                                                         name: Str|
     -> Instant {
        in_range(zones.get(name)?.to_utc(make_local(make_date(y, mo, d)?, h, mi, s)?), args.name)?
    });
    let micros =
        |hours: i32, minutes: i32, micros: i128| (i128::from(hours) * 60 + i128::from(minutes)) * 60_000_000 + micros;
    define!(library, "make_ym_interval", args, [], |years: Int, months: Int| -> crate::function::Period {
        let months = years.checked_mul(12).and_then(|whole| whole.checked_add(months));
        arrow::datatypes::IntervalMonthDayNano::new(in_range(months, args.name)?, 0, 0)
    })
    .defaults(0, [0, 0]);
    define!(library, "make_dt_interval", args, [], |days: Int, hours: Int, minutes: Int, seconds: Decimal| -> Span {
        let total = i128::from(days) * i128::from(MICROS_PER_DAY) + micros(hours, minutes, seconds);
        in_range(i64::try_from(total).ok(), args.name)?
    })
    .defaults(0, [0; 4]);
    define!(library, "make_interval", |y: Int, mo: Int, w: Int, d: Int, h: Int, mi: Int, s: Decimal| -> Period {
        let period = || {
            let (months, days) = (y.checked_mul(12)?.checked_add(mo)?, w.checked_mul(7)?.checked_add(d)?);
            Some(IntervalMonthDayNano::new(months, days, (micros(h, mi, s) * 1000).try_into().ok()?))
        };
        in_range(period(), "make_interval")?
    })
    .defaults(0, [0; 7]);
}
