//! Checks a query's call of a window function, and picks what computes it.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use super::calendar::Calendar;
use super::function::{Kind, bound_type};
use super::kernels::{Grid, micros};
use crate::error::refuse;

/// A call in the form that runs.
pub(crate) struct Resolved {
    /// Gives a window, or if `slides`, a list of them.
    pub(crate) call: Expr,
    pub(crate) slides: bool,
    /// Holds for the rows that are in a window.
    pub(crate) has_window: Expr,
}

pub(crate) fn resolve(kind: Kind, args: &[Expr], schema: &DFSchema, zone: &str) -> Result<Resolved> {
    let Some((time, rest)) = args.split_first() else { refuse!("{}() needs a time and a length", kind.name()) };
    let time = timestamp(time, schema, zone)?;
    let mut has_window = time.clone().is_not_null();
    let mut slides = false;
    let call = match (kind, rest) {
        (Kind::Window, [size, more @ ..]) if more.len() <= 2 => {
            let size = constant_length(size)?;
            let slide = more.first().map_or(Ok(size), constant_length)?;
            let offset = more.get(1).map_or(Ok(0), constant_length)?;
            Grid::new(size, slide, offset)?;
            slides = slide < size;
            match slides {
                true => Kind::Sliding.call(vec![time, lit(size), lit(slide), lit(offset)]),
                false => Kind::Tumbling.call(vec![time, lit(size), lit(offset)]),
            }
        }
        (Kind::Calendar, [length, more @ ..]) if more.len() <= 1 => {
            let local = matches!(time.get_type(schema)?, DataType::Timestamp(_, None));
            if local && !more.is_empty() {
                refuse!("a TIMESTAMP_NTZ is local already. Leave the zone out of calendar_window()");
            }
            let zone = more.first().map_or(Ok(if local { "UTC" } else { zone }), constant_text)?;
            let length = constant_text(length)?;
            Calendar::new(length, zone)?;
            Kind::Calendar.call(vec![time, lit(length), lit(zone)])
        }
        (Kind::Session, [gap @ Expr::Literal(..)]) => match constant_length(gap)? {
            ..=0 => refuse!("the gap of a session window must be positive"),
            gap => Kind::Session.call(vec![time, lit(ScalarValue::DurationMicrosecond(Some(gap)))]),
        },
        (Kind::Session, [gap]) => {
            micros(&arrow::array::new_empty_array(&gap.get_type(schema)?))?;
            let call = Kind::Session.call(vec![time, gap.clone()]);
            has_window = call.clone().is_not_null();
            call
        }
        (Kind::Session, _) => refuse!("session_window() takes a time and a gap"),
        (Kind::Calendar, _) => refuse!("calendar_window() takes a time, a length and optionally a zone"),
        _ => refuse!("window() takes a time, a length, and optionally a slide and an offset"),
    };
    Ok(Resolved { call, slides, has_window })
}

fn timestamp(time: &Expr, schema: &DFSchema, zone: &str) -> Result<Expr> {
    let time = time.clone().unalias();
    Ok(match time.get_type(schema)? {
        DataType::Timestamp(TimeUnit::Microsecond, _) => time,
        DataType::Timestamp(_, zone) => cast(time, DataType::Timestamp(TimeUnit::Microsecond, zone)),
        DataType::Date32 | DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Null => {
            cast(time, DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())))
        }
        other if bound_type(&other).is_some() => Kind::Time.call(vec![time]),
        other => refuse!(
            "the time of a window must be a TIMESTAMP, not {}. Convert it, as with timestamp_millis()",
            rillway_functions::type_name(&other)
        ),
    })
}

fn constant_length(length: &Expr) -> Result<i64> {
    match length {
        Expr::Literal(value, _) if !value.is_null() => Ok(micros(&value.to_array()?)?.into_iter().sum()),
        _ => refuse!("the length, slide and offset of a window must be literals, such as '10 seconds'"),
    }
}

fn constant_text(text: &Expr) -> Result<&str> {
    match text.as_literal().and_then(ScalarValue::try_as_str) {
        Some(Some(text)) => Ok(text),
        _ => refuse!("the length and zone of a calendar window must be string literals, such as '1 day'"),
    }
}
