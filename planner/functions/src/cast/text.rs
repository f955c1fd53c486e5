//! Any value as text.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::datatypes::*;
use datafusion::common::Result;
use rillway_time::{MICROS_PER_DAY, Zone, write_date, write_timestamp};

use super::number::{write_decimal, write_float, write_plain};
use super::{OnFailure, cast};
use crate::function::{Emit, Str};
use crate::nested::{Lists, struct_field};
use crate::session::Session;

/// One value for an error message.
pub(crate) fn show(array: &ArrayRef, row: usize, session: &Session) -> String {
    const LONGEST: usize = 200;
    let value = array.slice(row.min(array.len() - 1), 1);
    let Ok(text) = cast(&value, &DataType::Utf8, OnFailure::Null, session) else { return "?".to_owned() };
    let text = text.as_string::<i32>().iter().flatten().next().unwrap_or("NULL");
    let mut shown: String = text.chars().take(LONGEST).collect();
    if shown.len() < text.len() {
        shown.push('…');
    }
    if value.data_type().is_string() { format!("'{shown}'") } else { shown }
}

fn each(array: &ArrayRef, mut write: impl FnMut(usize, &mut Vec<u8>)) -> Result<ArrayRef> {
    let (mut builder, mut text) = (StringBuilder::with_capacity(array.len(), 0), Vec::new());
    for row in 0..array.len() {
        if array.is_null(row) {
            builder.append_null();
            continue;
        }
        text.clear();
        write(row, &mut text);
        Emit::<Str>::emit(&*String::from_utf8_lossy(&text), &mut builder)?;
    }
    Ok(Arc::new(builder.finish()))
}

fn primitive<T: ArrowPrimitiveType>(array: &ArrayRef, write: impl Fn(T::Native, &mut Vec<u8>)) -> Result<ArrayRef> {
    let values = array.as_primitive::<T>().values();
    each(array, |row, out| write(values[row], out))
}

/// The array's type is canonical.
pub(super) fn to_text(array: &ArrayRef, session: &Session) -> Result<ArrayRef> {
    let texts = |array: &ArrayRef| -> Result<StringArray> {
        Ok(cast(array, &DataType::Utf8, OnFailure::Error, session)?.as_string().clone())
    };
    match array.data_type() {
        DataType::Float32 => primitive::<Float32Type>(array, write_float),
        DataType::Float64 => primitive::<Float64Type>(array, write_float),
        &DataType::Decimal128(_, scale) => primitive::<Decimal128Type>(array, |v, out| write_decimal(v, scale, out)),
        DataType::Date32 => primitive::<Date32Type>(array, write_date),
        DataType::Timestamp(_, zoned) => {
            let zone = if zoned.is_some() { &session.zone } else { &Zone::UTC };
            primitive::<TimestampMicrosecondType>(array, |at, out| write_timestamp(at, zone, out))
        }
        DataType::Duration(_) => primitive::<DurationMicrosecondType>(array, write_duration),
        DataType::Interval(IntervalUnit::DayTime) => primitive::<IntervalDayTimeType>(array, |span, out| {
            write_plain(format_args!("INTERVAL '{}' DAY", span.days), out);
        }),
        DataType::Binary => each(array, |row, out| out.extend_from_slice(array.as_binary::<i32>().value(row))),
        DataType::List(_) => {
            let lists = Lists::of(array)?;
            let items = texts(&lists.values)?;
            each(array, |row, out| enclose(b"[]", lists.range(row), out, |at, out| element(&items, at, out)))
        }
        DataType::Map(..) => {
            let map = Lists::of(array)?;
            let (keys, values) = (texts(&map.field(0)?)?, texts(&map.field(1)?)?);
            let entry = |at, out: &mut Vec<u8>| {
                element(&keys, at, out);
                out.extend_from_slice(b" -> ");
                element(&values, at, out);
            };
            each(array, |row, out| enclose(b"{}", map.range(row), out, entry))
        }
        DataType::Struct(fields) => {
            let columns = (0..fields.len()).map(|at| texts(&struct_field(array.as_struct(), at)?));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            each(array, |row, out| enclose(b"{}", 0..columns.len(), out, |at, out| element(&columns[at], row, out)))
        }
        _ => Ok(arrow::compute::cast(array, &DataType::Utf8)?),
    }
}

fn enclose(brackets: &[u8; 2], parts: Range<usize>, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    out.push(brackets[0]);
    for at in parts.clone() {
        if at > parts.start {
            out.extend_from_slice(b", ");
        }
        write(at, out);
    }
    out.push(brackets[1]);
}

fn element(texts: &StringArray, at: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(if texts.is_null(at) { "null" } else { texts.value(at) }.as_bytes());
}

fn write_duration(micros: i64, out: &mut Vec<u8>) {
    let (days, time) = ((micros / MICROS_PER_DAY).abs(), (micros % MICROS_PER_DAY).abs());
    write_plain(format_args!("INTERVAL '{}{days}", if micros < 0 { "-" } else { "" }), out);
    let start = out.len();
    write_timestamp(time, &Zone::UTC, out);
    out.drain(start..start + "1970-01-01".len());
    out.extend_from_slice(b"' DAY TO SECOND");
}
