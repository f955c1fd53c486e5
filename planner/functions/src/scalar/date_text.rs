//! Dates and timestamps to and from text.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{self, Date32, Int64, Utf8};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use rillway_time::{MICROS_PER_SECOND, Pattern, Zone};

use super::date_fields::in_range;
use crate::cast::{OnFailure, cast, is_castable};
use crate::function::{Args, Call, Instant, Library, Local, Long, Memo, Str, define, each_row};
use crate::types::{TIMESTAMP_NTZ, is_datetime};

const DEFAULT_PATTERN: &str = "yyyy-MM-dd HH:mm:ss";

pub(super) fn zone(name: &str) -> Result<Zone> {
    Zone::parse(name).map_err(|error| exec_datafusion_err!("{error}"))
}

pub(super) fn pattern(text: &str) -> Result<Pattern> {
    Pattern::compile(text).map_err(|error| exec_datafusion_err!("{error}"))
}

/// Writes instants by a pattern. Neighbouring rows mostly have the same text, so the last one is kept.
struct Writer {
    pattern: Pattern,
    resolution: Option<i64>,
    text: String,
    /// The wall clock readings that `text` is right for.
    holds_for: Range<i64>,
}

impl Writer {
    fn memo() -> Memo<Self> {
        Memo::new(|text| {
            let pattern = pattern(text)?;
            Ok(Self { resolution: pattern.resolution(), pattern, text: String::new(), holds_for: 0..0 })
        })
    }

    #[inline]
    fn write(&mut self, at: i64, zone: &Zone) -> &str {
        let local = self.resolution.map(|span| (zone.to_local(at), span));
        if !local.is_some_and(|(local, _)| self.holds_for.contains(&local)) {
            self.text.clear();
            self.pattern.format(at, zone, &mut self.text);
            self.holds_for = local.map_or(0..0, |(local, span)| {
                let past = local.rem_euclid(span);
                local.saturating_sub(past)..local.saturating_add(span - past)
            });
        }
        &self.text
    }
}

pub(super) fn date_format(args: &Args<'_>) -> Result<ArrayRef> {
    let mut memo = Writer::memo();
    each_row!(args, |at: Instant, text: Str| -> Str { memo.get(text)?.write(at, &args.session.zone) })
}

pub(super) fn register(library: &mut Library) {
    library
        .add("date_format", |call| Some((vec![call.session.timestamp.clone(), Utf8], Utf8)), date_format)
        .check_text(1, pattern);
    define!(library, "from_unixtime", args, [memo = Writer::memo()], |at: Long, text: Str| -> Str {
        memo.get(text)?.write(in_range(at.checked_mul(MICROS_PER_SECOND), args.name)?, &args.session.zone)
    })
    .defaults(1, [DEFAULT_PATTERN])
    .check_text(1, pattern);
    for (name, text) in [("dayname", "E"), ("monthname", "MMM")] {
        define!(library, name, args, [memo = Writer::memo()], |at: Local| -> Str {
            memo.get(text)?.write(at, &Zone::UTC)
        });
    }
    for (names, on_failure, to) in [
        ("to_timestamp to_timestamp_ltz", OnFailure::Error, None),
        ("try_to_timestamp", OnFailure::Null, None),
        ("to_timestamp_ntz", OnFailure::Error, Some(TIMESTAMP_NTZ)),
        ("to_date", OnFailure::Error, Some(Date32)),
        ("try_to_date", OnFailure::Null, Some(Date32)),
    ] {
        let typing = move |call: &Call<'_>| {
            let to = to.clone().unwrap_or_else(|| call.session.timestamp.clone());
            match call.types {
                [from] if is_castable(from, &to) => Some((vec![from.clone()], to)),
                [from, ..] => Some((source_types(from, call.types.len())?, to)),
                [] => None,
            }
        };
        library.add(names, typing, move |args| convert(args, args.result, on_failure)).check_text(1, pattern);
    }
    for name in ["unix_timestamp", "to_unix_timestamp"] {
        let seconds = |args: &Args<'_>| {
            let values = vec![convert(args, &args.session.timestamp, OnFailure::Error)?];
            let args = &Args { values, ..*args };
            each_row!(args, |at: Instant| -> Long { at / MICROS_PER_SECOND })
        };
        library
            .add(name, |call| Some((source_types(call.types.first()?, 2)?, Int64)), seconds)
            .defaults(1, [DEFAULT_PATTERN])
            .check_text(1, pattern);
    }
}

/// The types of a value and its optional pattern. What is not a date or timestamp already is read as text.
fn source_types(value: &DataType, count: usize) -> Option<Vec<DataType>> {
    [if is_datetime(value) { value.clone() } else { Utf8 }, Utf8].get(..count).map(<[_]>::to_vec)
}

fn convert(args: &Args<'_>, to: &DataType, on_failure: OnFailure) -> Result<ArrayRef> {
    if args.values.len() == 1 || *args.values[0].data_type() != Utf8 {
        return cast(&args.full(0)?, to, on_failure, args.session);
    }
    let is_local = *to == TIMESTAMP_NTZ;
    let args =
        &Args { values: args.values.clone(), result: if is_local { to } else { &args.session.timestamp }, ..*args };
    let mut patterns = Memo::new(pattern);
    let parsed: Result<ArrayRef> = each_row!(args, |text: Str, layout: Str| -> Instant {
        let pattern = patterns.get(layout)?;
        let at = if is_local { pattern.parse_local(text) } else { pattern.parse(text, &args.session.zone) };
        if at.is_none() && on_failure == OnFailure::Error {
            return exec_err!(
                "'{text}' is not a time of the pattern '{layout}'. Correct either, or use try_to_timestamp to get NULL"
            );
        }
        at
    });
    cast(&parsed?, to, on_failure, args.session)
}
