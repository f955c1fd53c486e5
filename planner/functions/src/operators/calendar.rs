//! Arithmetic on dates, timestamps and intervals.

use arrow::array::ArrayRef;
use arrow::datatypes::*;
use datafusion::common::Result;
use rillway_time::{Date, MICROS_PER_DAY, Zone};

use super::numeric::Arithmetic::{self, *};
use super::numeric::Operands;
use crate::cast::OnFailure;
use crate::function::{Args, Call, Library, Typed};
use crate::types::{DURATION, INTERVAL, INTERVAL_DAY, common_type, is_datetime, is_interval};

type Micros = TimestampMicrosecondType;
type Span = DurationMicrosecondType;
type Period = IntervalMonthDayNanoType;

pub(super) fn register(library: &mut Library, name: &'static str, operator: Arithmetic, on_failure: OnFailure) {
    library.add(
        name,
        move |call| typing(operator, call),
        move |args| evaluate(&Operands { args, operator, on_failure }),
    );
    if matches!(operator, Add | Multiply) {
        let swapped_typing = move |call: &Call<'_>| {
            let [left, right] = call.types else { return None };
            let (mut wanted, result) = typing(operator, &call.with_types(&[right.clone(), left.clone()]))?;
            wanted.reverse();
            Some((wanted, result))
        };
        library.add(name, swapped_typing, move |args| {
            let args = &Args { values: args.values.iter().rev().cloned().collect(), ..*args };
            evaluate(&Operands { args, operator, on_failure })
        });
    }
}

fn typing(operator: Arithmetic, call: &Call<'_>) -> Option<Typed> {
    use DataType::*;
    let [left, right] = call.types else { return None };
    let timestamp = if let Timestamp(..) = left { left } else { &call.session.timestamp };
    let literal_or_span = |ty: &DataType| if *ty == INTERVAL { INTERVAL } else { DURATION };
    let (left, right, result) = match (operator, left, right) {
        (Add | Subtract, Date32, Int8 | Int16 | Int32 | Int64 | Null) => (Date32, Int32, Date32),
        (Add | Subtract, Date32, Interval(_)) => (Date32, INTERVAL, Date32),
        (Add | Subtract, Date32 | Timestamp(..) | Utf8 | Null, _) if is_interval(right) => {
            (timestamp.clone(), literal_or_span(right), timestamp.clone())
        }
        (Add, Timestamp(..), Null) => (left.clone(), DURATION, left.clone()),
        (Subtract, ..) if is_datetime(left) || is_datetime(right) => match common_type(left, right)? {
            Date32 => (Date32, Date32, INTERVAL_DAY),
            common => (common.clone(), common, DURATION),
        },
        (Add | Subtract, ..) if is_interval(left) && is_interval(right) => {
            let common = if left == right { literal_or_span(left) } else { DURATION };
            (common.clone(), common.clone(), common)
        }
        (Divide, ..) if is_interval(left) && is_interval(right) => (DURATION, DURATION, Float64),
        (Multiply | Divide, ..) if is_interval(left) => (literal_or_span(left), Float64, literal_or_span(left)),
        _ => return None,
    };
    Some((vec![left, right], result))
}

fn evaluate(operands: &Operands<'_>) -> Result<ArrayRef> {
    use DataType::*;
    let Operands { args, operator, .. } = *operands;
    let (left, right) = (args.values[0].data_type(), args.values[1].data_type());
    let zone = if let Timestamp(_, None) = left { &Zone::UTC } else { &args.session.zone };
    let sign: i32 = if operator == Subtract { -1 } else { 1 };
    let signed = |period: IntervalMonthDayNano| if sign < 0 { period.checked_neg() } else { Some(period) };
    let scale = |value: f64, by: f64| if operator == Divide { value / by } else { value * by };
    let whole = |value: f64| (value.abs() < i64::MAX as f64).then_some(value.round() as i64);
    match (left, right) {
        (Date32, Int32) => {
            operands.apply::<Date32Type, Int32Type, Date32Type>(|a, b| a.checked_add(b.checked_mul(sign)?))
        }
        (Date32, Date32) => operands.apply::<Date32Type, Date32Type, IntervalDayTimeType>(|a, b| {
            Some(IntervalDayTime::new(a.checked_sub(b)?, 0))
        }),
        (Date32, _) => operands.apply::<Date32Type, Period, Date32Type>(|day, period| {
            let period = signed(period)?;
            let days = i64::from(period.days) + (period.nanoseconds / 1000).div_euclid(MICROS_PER_DAY);
            (Date::from_days(day).add_months(period.months)?.days() + days).try_into().ok()
        }),
        (Timestamp(..), Timestamp(..)) => {
            operands.apply::<Micros, Micros, Span>(|a, b| zone.to_local(a).checked_sub(zone.to_local(b)))
        }
        (Timestamp(..), Duration(_)) => operands.apply::<Micros, Span, Micros>(|at, span| {
            let span = span.checked_mul(sign.into())?;
            shift(at, 0, span / MICROS_PER_DAY, span % MICROS_PER_DAY, zone)
        }),
        (Timestamp(..), _) => operands.apply::<Micros, Period, Micros>(|at, period| {
            let period = signed(period)?;
            shift(at, period.months, period.days.into(), period.nanoseconds / 1000, zone)
        }),
        (Duration(_), Float64) => operands.apply::<Span, Float64Type, Span>(|span, by| whole(scale(span as f64, by))),
        (Duration(_), _) if operator == Divide => {
            operands.apply::<Span, Span, Float64Type>(|a, b| (b != 0).then(|| a as f64 / b as f64))
        }
        (Duration(_), _) => operands.apply::<Span, Span, Span>(|a, b| a.checked_add(b.checked_mul(sign.into())?)),
        (_, Float64) => operands.apply::<Period, Float64Type, Period>(|period, by| {
            let months = whole(scale(period.months.into(), by))?.try_into().ok()?;
            let days = scale(period.days.into(), by);
            let micros = whole(days.fract() * MICROS_PER_DAY as f64 + scale((period.nanoseconds / 1000) as f64, by))?;
            Some(IntervalMonthDayNano::new(months, whole(days.trunc())?.try_into().ok()?, micros.checked_mul(1000)?))
        }),
        _ => operands.apply::<Period, Period, Period>(|a, b| a.checked_add(signed(b)?)),
    }
}

/// Moves an instant by months and days on the wall clock, and then by elapsed time.
pub(crate) fn shift(at: i64, months: i32, days: i64, micros: i64, zone: &Zone) -> Option<i64> {
    if months == 0 && days == 0 {
        return at.checked_add(micros);
    }
    let local = zone.to_local(at);
    let month_days = match months {
        0 => 0,
        _ => Date::from_micros(local).add_months(months)?.days() - local.div_euclid(MICROS_PER_DAY),
    };
    let moved = local.checked_add(month_days.checked_add(days)?.checked_mul(MICROS_PER_DAY)?)?;
    zone.to_utc_near(moved, at)?.checked_add(micros)
}
