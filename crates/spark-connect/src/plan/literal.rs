//! Literals as syntax trees of the same type and value.

use datafusion::sql::sqlparser::ast::{Expr, Interval, Value};
use rillway_time::{Zone, parse_timestamp, write_date, write_rfc3339, write_timestamp};

use super::syntax::{call, cast, null, number, text, typed};
use super::types::to_arrow;
use super::{Error, Result, required};
use crate::proto::arm_name;
use crate::proto::expression::Literal;
use crate::proto::expression::literal::{Decimal, LiteralType};

pub(super) fn literal(value: &Literal, zone: &str) -> Result<Expr> {
    let each = |values: &[Literal]| values.iter().map(|value| literal(value, zone)).collect::<Result<Vec<_>>>();
    Ok(match required(value.literal_type.as_ref(), "a literal")? {
        LiteralType::Null(ty) => match to_arrow(ty, zone)? {
            ty if ty.is_null() => null(),
            ty => cast(null(), &ty),
        },
        LiteralType::Binary(bytes) => Expr::value(Value::HexStringLiteral(
            Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02X}"))).concat(),
        )),
        LiteralType::Boolean(truth) => Expr::value(Value::Boolean(*truth)),
        LiteralType::Byte(whole) => number(format!("{whole}Y")),
        LiteralType::Short(whole) => number(format!("{whole}S")),
        LiteralType::Integer(whole) => number(whole),
        LiteralType::Long(whole) => number(format!("{whole}L")),
        LiteralType::Float(real) => {
            typed("FLOAT", as_in_java((*real).into(), &format!("{real:?}"), &format!("{real:E}")))
        }
        LiteralType::Double(real) => double(*real),
        LiteralType::Decimal(value) => decimal(value)?,
        LiteralType::String(value) => text(value),
        LiteralType::Date(days) => typed("DATE", written(|out| write_date(*days, out))),
        LiteralType::Timestamp(micros) => typed("TIMESTAMP", instant(*micros, zone)),
        LiteralType::TimestampNtz(micros) => typed("TIMESTAMP_NTZ", instant(*micros, "UTC")),
        LiteralType::DayTimeInterval(micros) => typed("INTERVAL DAY TO SECOND", format!("{micros} microseconds")),
        LiteralType::YearMonthInterval(months) => interval(format!("{months} months")),
        LiteralType::CalendarInterval(it) => {
            interval(format!("{} months {} days {} microseconds", it.months, it.days, it.microseconds))
        }
        LiteralType::Array(array) => match (&array.element_type, call("array", each(&array.elements)?)) {
            (Some(item), values) => cast(values, &arrow::datatypes::DataType::new_list(to_arrow(item, zone)?, true)),
            (None, values) => values,
        },
        LiteralType::Map(map) => {
            call("map_from_arrays", [call("array", each(&map.keys)?), call("array", each(&map.values)?)])
        }
        other => return Err(Error::unsupported(format!("a literal of the kind {}", arm_name(other)))),
    })
}

pub(super) fn double(real: f64) -> Expr {
    typed("DOUBLE", as_in_java(real, &format!("{real:?}"), &format!("{real:E}")))
}

/// The text names a column that has no alias.
fn as_in_java(real: f64, plain: &str, scientific: &str) -> String {
    match scientific.split_once('E') {
        None => plain.replace("inf", "Infinity"),
        Some(_) if real == 0.0 || (1e-3..1e7).contains(&real.abs()) => plain.to_owned(),
        Some((digits, power)) => format!("{digits}{}E{power}", if digits.contains('.') { "" } else { ".0" }),
    }
}

/// It has the precision and the scale that the client gives, or more if its digits need them.
fn decimal(value: &Decimal) -> Result<Expr> {
    let unfit = || Error::invalid(format!("{} does not fit a DECIMAL, which has at most 38 digits", value.value));
    let (digits, power) = value.value.split_once(['e', 'E']).unwrap_or((&value.value, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let unscaled: i128 = format!("{whole}{fraction}").parse().map_err(|_| unfit())?;
    let own_scale = fraction.len() as i64 - i64::from(power.parse::<i32>().map_err(|_| unfit())?);
    let scale = own_scale.max(value.scale.unwrap_or(0).into()).max(0);
    let length = i64::from(unscaled.unsigned_abs().checked_ilog10().unwrap_or(0)) + 1 + scale - own_scale;
    match length.max(scale).max(value.precision.unwrap_or(0).into()) {
        precision @ ..=38 => Ok(typed(format!("DECIMAL({precision},{scale})"), &value.value)),
        _ => Err(unfit()),
    }
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// The wall clock of `zone`, unless it shows that time twice.
fn instant(micros: i64, zone: &str) -> String {
    let local = Zone::parse(zone).ok().map(|zone| (written(|out| write_timestamp(micros, &zone, out)), zone));
    match local {
        Some((text, zone)) if parse_timestamp(text.as_bytes(), &zone) == Some(micros) => text,
        _ => written(|out| write_rfc3339(micros, out)),
    }
}

fn interval(length: String) -> Expr {
    Expr::Interval(Interval {
        value: Box::new(text(length)),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}
