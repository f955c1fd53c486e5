//! Casts between types without parts. A value that has no result becomes null.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, PrimitiveArray};
use arrow::compute::cast as arrow_cast;
use arrow::datatypes::*;
use datafusion::common::Result;
use rillway_time::{MICROS_PER_DAY, MICROS_PER_SECOND, parse_date, parse_local_timestamp, parse_timestamp};

use super::number::{
    decimal_to_double, double_to_decimal, fits, parse_decimal, parse_float, power_of_ten, rescale, trim,
};
use crate::session::Session;
use crate::types::{DURATION, INTERVAL};

type Micros = TimestampMicrosecondType;

fn map<A: ArrowPrimitiveType, B: ArrowPrimitiveType>(
    array: &ArrayRef,
    to: &DataType,
    convert: impl Fn(A::Native) -> Option<B::Native>,
) -> ArrayRef {
    Arc::new(array.as_primitive::<A>().unary_opt::<_, B>(convert).with_data_type(to.clone()))
}

fn parse<B: ArrowPrimitiveType>(array: &ArrayRef, to: &DataType, read: impl Fn(&str) -> Option<B::Native>) -> ArrayRef {
    let values: PrimitiveArray<B> = array.as_string::<i32>().iter().map(|text| read(trim(text?))).collect();
    Arc::new(values.with_data_type(to.clone()))
}

/// The types are canonical, and Spark casts between them.
pub(super) fn convert(array: &ArrayRef, to: &DataType, session: &Session) -> Result<ArrayRef> {
    use DataType::*;
    let (from, zone) = (array.data_type(), &session.zone);
    let via = |middle: ArrayRef| if middle.data_type() == to { Ok(middle) } else { convert(&middle, to, session) };
    let step = |middle: &DataType| via(convert(array, middle, session)?);
    Ok(match (from, to) {
        (Utf8, _) => from_text(array, to, session)?,
        (Boolean, _) => via(arrow_cast(array, &Int8)?)?,
        (Decimal128(..), Boolean) => {
            Arc::new(BooleanArray::from_unary(array.as_primitive::<Decimal128Type>(), |value| value != 0))
        }
        (_, Boolean) => arrow_cast(array, to)?,
        (Float32, _) => via(arrow_cast(array, &Float64)?)?,
        (Float64, Float32) => map::<Float64Type, Float32Type>(array, to, |value| Some(value as f32)),
        _ if from.is_integer() && (to.is_integer() || to.is_floating()) => arrow_cast(array, to)?,
        (Int8 | Int16 | Int32, _) => step(&Int64)?,
        (_, Int8 | Int16 | Int32) => step(&Int64)?,
        (_, Float32) => step(&Float64)?,

        (Int64, &Decimal128(p, s)) => {
            map::<Int64Type, Decimal128Type>(array, to, |value| fits(rescale(value.into(), s.into())?, p))
        }
        (Int64, _) => map::<Int64Type, Micros>(array, to, |seconds| Some(seconds.saturating_mul(MICROS_PER_SECOND))),
        (Float64, Int64) => map::<Float64Type, Int64Type>(array, to, truncate),
        (Float64, &Decimal128(p, s)) => {
            map::<Float64Type, Decimal128Type>(array, to, |value| fits(double_to_decimal(value, s.into())?, p))
        }
        (Float64, _) => map::<Float64Type, Micros>(array, to, |seconds| truncate(seconds * 1e6)),
        (&Decimal128(_, s), Int64) => {
            map::<Decimal128Type, Int64Type>(array, to, |value| (value / power_of_ten(s.into())?).try_into().ok())
        }
        (&Decimal128(_, s), Float64) => {
            map::<Decimal128Type, Float64Type>(array, to, |value| Some(decimal_to_double(value, s.into())))
        }
        (&Decimal128(_, old), &Decimal128(p, s)) => {
            map::<Decimal128Type, Decimal128Type>(array, to, |value| fits(rescale(value, (s - old).into())?, p))
        }
        (&Decimal128(_, s), _) => map::<Decimal128Type, Micros>(array, to, |value| {
            let shift = 6 - i32::from(s);
            if shift < 0 { value / power_of_ten(-shift)? } else { rescale(value, shift)? }.try_into().ok()
        }),

        (Timestamp(..), Int64) => map::<Micros, Int64Type>(array, to, |at| Some(at.div_euclid(MICROS_PER_SECOND))),
        (Timestamp(..), Float64) => map::<Micros, Float64Type>(array, to, |at| Some(at as f64 / 1e6)),
        (Timestamp(..), Decimal128(..)) => via(map::<Micros, Decimal128Type>(array, &Decimal128(38, 6), widen))?,
        (Timestamp(_, zoned), Date32) => map::<Micros, Date32Type>(array, to, |at| {
            Some(if zoned.is_some() { zone.to_local(at) } else { at }.div_euclid(MICROS_PER_DAY) as i32)
        }),
        (Timestamp(_, Some(_)), _) => map::<Micros, Micros>(array, to, |at| Some(zone.to_local(at))),
        (Timestamp(_, None), _) => map::<Micros, Micros>(array, to, |local| zone.to_utc(local)),
        (Date32, _) => map::<Date32Type, Micros>(array, to, |days| {
            let local = i64::from(days).checked_mul(MICROS_PER_DAY)?;
            if matches!(to, Timestamp(_, None)) { Some(local) } else { zone.to_utc(local) }
        }),
        _ => via(from_interval(array, to))?,
    })
}

fn widen(micros: i64) -> Option<i128> {
    Some(micros.into())
}

fn truncate(value: f64) -> Option<i64> {
    (value >= i64::MIN as f64 && value <= i64::MAX as f64).then_some(value as i64)
}

/// One step from an interval type towards `to`.
fn from_interval(array: &ArrayRef, to: &DataType) -> ArrayRef {
    match array.data_type() {
        DataType::Duration(_) if to.is_numeric() => {
            map::<DurationMicrosecondType, Decimal128Type>(array, &DataType::Decimal128(38, 6), widen)
        }
        DataType::Duration(_) => map::<DurationMicrosecondType, IntervalMonthDayNanoType>(array, &INTERVAL, |span| {
            Some(IntervalMonthDayNano::new(0, (span / MICROS_PER_DAY) as i32, span % MICROS_PER_DAY * 1000))
        }),
        DataType::Interval(IntervalUnit::DayTime) if to.is_numeric() => {
            map::<IntervalDayTimeType, Int64Type>(array, &DataType::Int64, |span| Some(span.days.into()))
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            map::<IntervalDayTimeType, DurationMicrosecondType>(array, &DURATION, |span| {
                i64::from(span.days).checked_mul(MICROS_PER_DAY)?.checked_add(i64::from(span.milliseconds) * 1000)
            })
        }
        _ => map::<IntervalMonthDayNanoType, DurationMicrosecondType>(array, &DURATION, |period| {
            let days = i64::from(period.days).checked_mul(MICROS_PER_DAY).filter(|_| period.months == 0)?;
            days.checked_add(period.nanoseconds / 1000)
        }),
    }
}

fn from_text(array: &ArrayRef, to: &DataType, session: &Session) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match to {
        Boolean => {
            let is_among = |text: &str, words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
            let read = |text| {
                let yes = is_among(text, ["true", "t", "yes", "y", "1"]);
                (yes || is_among(text, ["false", "f", "no", "n", "0"])).then_some(yes)
            };
            Arc::new(array.as_string::<i32>().iter().map(|text| read(trim(text?))).collect::<BooleanArray>())
        }
        Int8 => parse::<Int8Type>(array, to, |text| text.parse().ok()),
        Int16 => parse::<Int16Type>(array, to, |text| text.parse().ok()),
        Int32 => parse::<Int32Type>(array, to, |text| text.parse().ok()),
        Int64 => parse::<Int64Type>(array, to, |text| text.parse().ok()),
        Float32 => parse::<Float32Type>(array, to, parse_float),
        Float64 => parse::<Float64Type>(array, to, parse_float),
        &Decimal128(p, s) => parse::<Decimal128Type>(array, to, |text| fits(parse_decimal(text, s.into())?, p)),
        Date32 => parse::<Date32Type>(array, to, |text| parse_date(text.as_bytes())),
        Timestamp(_, None) => parse::<Micros>(array, to, |text| parse_local_timestamp(text.as_bytes())),
        Timestamp(..) => parse::<Micros>(array, to, |text| parse_timestamp(text.as_bytes(), &session.zone)),
        _ => arrow_cast(array, to)?,
    })
}
