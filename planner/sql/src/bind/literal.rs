//! The values and types of literals.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::Value;
use rillway_time::{Zone, parse_date, parse_duration, parse_local_timestamp, parse_timestamp};

use crate::error::{Error, Result, refuse};

pub(super) fn value(value: &Value) -> Result<ScalarValue> {
    Ok(match value {
        Value::Null => ScalarValue::Null,
        Value::Boolean(truth) => ScalarValue::from(*truth),
        Value::Number(text, _) => number(text)?,
        Value::SingleQuotedString(text) => ScalarValue::from(text.as_str()),
        Value::HexStringLiteral(digits) => ScalarValue::Binary(Some(bytes(digits)?)),
        Value::Placeholder(name) => refuse!(@"UNBOUND_SQL_PARAMETER", "the parameter {name} has no value"),
        other => refuse!("{other} is not a literal of Spark SQL"),
    })
}

/// `text` holds the sign, so that the least INT is an INT.
pub(super) fn number(text: &str) -> Result<ScalarValue> {
    let lower = text.to_ascii_lowercase();
    let digits = lower.trim_end_matches(|c: char| !c.is_ascii_digit() && c != '.');
    let whole = !digits.contains(['.', 'e']);
    let double = || digits.parse().ok().filter(|number: &f64| number.is_finite()).map(ScalarValue::from);
    let value = match &lower[digits.len()..] {
        "" if whole => {
            let small = digits.parse::<i32>().map(ScalarValue::from);
            small.or_else(|_| digits.parse::<i64>().map(ScalarValue::from)).ok().or_else(|| decimal(digits))
        }
        "" if digits.contains('e') => double(),
        "" | "bd" => decimal(digits),
        "y" => digits.parse::<i8>().ok().map(ScalarValue::from),
        "s" => digits.parse::<i16>().ok().map(ScalarValue::from),
        "l" => digits.parse::<i64>().ok().map(ScalarValue::from),
        "f" => digits.parse().ok().filter(|number: &f32| number.is_finite()).map(ScalarValue::from),
        "d" => double(),
        _ => refuse!("{text} is not a number. The suffixes are Y, S, L, F, D and BD"),
    };
    value.ok_or_else(|| Error::new(format!("the number {text} does not fit its type. Use a wider one, such as DOUBLE")))
}

fn decimal(text: &str) -> Option<ScalarValue> {
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let scale = i32::try_from(fraction.len()).ok()?.checked_sub(exponent.parse().ok()?)?;
    let unscaled: i128 = format!("{whole}{fraction}").parse().ok()?;
    let unscaled = unscaled.checked_mul(10i128.checked_pow(scale.min(0).unsigned_abs())?)?;
    let scale = u8::try_from(scale.max(0)).ok()?;
    let precision = (unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1).max(scale);
    (precision <= 38).then_some(ScalarValue::Decimal128(Some(unscaled), precision, scale as i8))
}

fn bytes(digits: &str) -> Result<Vec<u8>> {
    let nibbles: Option<Vec<_>> = digits.chars().map(|digit| digit.to_digit(16).map(|value| value as u8)).collect();
    let Some(nibbles) = nibbles else { refuse!("X'{digits}' must hold only the digits 0 to 9 and A to F") };
    Ok(nibbles.rchunks(2).rev().map(|pair| pair.iter().fold(0, |byte, nibble| byte * 16 + nibble)).collect())
}

/// `DATE '…'`, `TIMESTAMP '…'` or `TIMESTAMP_NTZ '…'`. A program's syntax trees give other types in this form too.
pub(super) fn typed(data_type: DataType, text: &str) -> Result<ScalarValue> {
    let value = match &data_type {
        DataType::Timestamp(TimeUnit::Microsecond, Some(name)) => {
            let zone = Zone::parse(name).map_err(|error| Error::new(error.to_string()))?;
            parse_timestamp(text.as_bytes(), &zone)
                .map(|micros| ScalarValue::TimestampMicrosecond(Some(micros), Some(name.clone())))
        }
        DataType::Timestamp(..) => {
            parse_local_timestamp(text.as_bytes()).map(|micros| ScalarValue::TimestampMicrosecond(Some(micros), None))
        }
        DataType::Float32 => text.parse::<f32>().ok().map(ScalarValue::from),
        DataType::Float64 => text.parse::<f64>().ok().map(ScalarValue::from),
        DataType::Decimal128(..) => Some(ScalarValue::try_from_string(text.to_owned(), &data_type)?),
        DataType::Duration(_) => parse_duration(text).ok().map(|micros| ScalarValue::DurationMicrosecond(Some(micros))),
        _ => parse_date(text.as_bytes()).map(|days| ScalarValue::Date32(Some(days))),
    };
    let example = if data_type == DataType::Date32 { "2024-12-31" } else { "2024-12-31 23:59:59" };
    let name = rillway_functions::type_name(&data_type);
    value.ok_or_else(|| Error::new(format!("'{text}' is not a {name}. Write it like '{example}'")))
}
