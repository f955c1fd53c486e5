//! Values in PostgreSQL's text form, and those that a column could not hold.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};
use rillway_connector::Result;
use rillway_time::{Date, MICROS_PER_DAY};
use tokio_postgres::types::{ToSql, Type};

use crate::types::Kind;

/// 24 November 4714 BC, where PostgreSQL's dates and timestamps begin, and the last day of 5874897, in days since 1970.
const DAYS: std::ops::RangeInclusive<i64> = -2_440_588..=2_145_042_905;

/// The values as a column of `kind` reads them, whatever the session's settings are.
pub(crate) fn text(array: &ArrayRef, kind: Kind) -> Result<StringArray> {
    Ok(match array.data_type() {
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>();
            each(array, |row, out| dated(Date::from_days(days.value(row)), format_args!(""), out))
        }
        DataType::Timestamp(_, zone) => {
            let (micros, zone) =
                (array.as_primitive::<TimestampMicrosecondType>(), zone.as_ref().map_or("", |_| "+00"));
            each(array, |row, out| {
                let time = micros.value(row).rem_euclid(MICROS_PER_DAY);
                let (seconds, fraction) = (time / 1_000_000, time % 1_000_000);
                let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
                let time = format_args!(" {hour:02}:{minute:02}:{second:02}.{fraction:06}{zone}");
                dated(Date::from_micros(micros.value(row)), time, out)
            })
        }
        DataType::Binary => each(array, |row, out| {
            out.write_str("\\x")?;
            array.as_binary::<i32>().value(row).iter().try_for_each(|byte| write!(out, "{byte:02x}"))
        }),
        DataType::List(_) => {
            let (lists, items) = (array.as_list::<i32>(), text(array.as_list::<i32>().values(), kind)?);
            each(array, |row, out| {
                out.write_char('{')?;
                for (number, item) in (lists.value_offsets()[row]..lists.value_offsets()[row + 1]).enumerate() {
                    out.write_str(if number == 0 { "" } else { "," })?;
                    match items.is_valid(item as usize).then(|| items.value(item as usize)) {
                        Some(item) => write!(out, "\"{}\"", item.replace('\\', "\\\\").replace('"', "\\\"")),
                        None => out.write_str("NULL"),
                    }?;
                }
                out.write_char('}')
            })
        }
        // The shortest digits of a FLOAT, read as a DOUBLE, would be another number.
        DataType::Float32 if kind == Kind::Float(8) => text(&cast(array, &DataType::Float64)?, kind)?,
        _ => cast(array, &DataType::Utf8)?.as_string::<i32>().clone(),
    })
}

fn each(array: &ArrayRef, write: impl Fn(usize, &mut StringBuilder) -> std::fmt::Result) -> StringArray {
    let mut out = StringBuilder::new();
    for row in 0..array.len() {
        // Writing to a builder cannot fail.
        let is_written = array.is_valid(row) && write(row, &mut out).is_ok();
        out.append_option(is_written.then_some(""));
    }
    out.finish()
}

/// PostgreSQL has no year 0: the one before 1 is 1 BC.
fn dated(date: Date, time: std::fmt::Arguments<'_>, out: &mut StringBuilder) -> std::fmt::Result {
    let (year, era) = if date.year() > 0 { (date.year(), "") } else { (1 - date.year(), " BC") };
    write!(out, "{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}

/// Rows in the text format of `COPY`.
pub(crate) fn copy_lines(columns: &[StringArray], rows: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(columns.iter().map(|column| column.value_data().len().min(1 << 20) + rows).sum());
    for row in 0..rows {
        for (number, column) in columns.iter().enumerate() {
            if column.is_null(row) {
                out.extend_from_slice(b"\\N");
            } else {
                for &byte in column.value(row).as_bytes() {
                    match byte {
                        b'\\' => out.extend_from_slice(b"\\\\"),
                        b'\n' => out.extend_from_slice(b"\\n"),
                        b'\r' => out.extend_from_slice(b"\\r"),
                        b'\t' => out.extend_from_slice(b"\\t"),
                        _ => out.push(byte),
                    }
                }
            }
            out.push(if number + 1 == columns.len() { b'\n' } else { b'\t' });
        }
    }
    out
}

/// Columns as the parameters of [`unnest`].
pub(crate) struct Parameters<'a>(Vec<Vec<Option<&'a str>>>);

impl<'a> Parameters<'a> {
    pub(crate) fn new(columns: &'a [StringArray]) -> Self {
        Self(columns.iter().map(|column| column.iter().collect()).collect())
    }

    pub(crate) fn typed(&self) -> Vec<(&(dyn ToSql + Sync), Type)> {
        self.0.iter().map(|column| (column as _, Type::TEXT_ARRAY)).collect()
    }
}

/// The rows of `width` parameters, as the table `s` with the text columns `c0`, `c1` and so on.
pub(crate) fn unnest(width: usize) -> String {
    let (arrays, names): (Vec<_>, Vec<_>) = (0..width).map(|at| (format!("${}", at + 1), format!("c{at}"))).unzip();
    format!("unnest({}) AS s({})", arrays.join(", "), names.join(", "))
}

/// For each value, why a column of `kind` would refuse it or cut it, if that can be told without asking. It is
/// empty where every value of the array's type fits.
pub(crate) fn misfits(array: &ArrayRef, kind: Kind) -> Result<Vec<Option<&'static str>>> {
    const RANGE: &str = "is out of the column's range";
    fn judge<T>(values: impl IntoIterator<Item = Option<T>>, fits: impl Fn(T) -> bool) -> Vec<Option<&'static str>> {
        values.into_iter().map(|value| (!value.is_none_or(&fits)).then_some(RANGE)).collect()
    }
    let below = |digits: i32| 10_u128.checked_pow(digits.max(0) as u32).unwrap_or(u128::MAX);
    Ok(match (array.data_type(), kind) {
        (DataType::List(_), _) => {
            let (lists, items) = (array.as_list::<i32>(), misfits(array.as_list::<i32>().values(), kind)?);
            let first = |ends: &[i32]| items.get(ends[0] as usize..ends[1] as usize)?.iter().find_map(|item| *item);
            lists
                .offsets()
                .windows(2)
                .enumerate()
                .map(|(row, ends)| first(ends).filter(|_| lists.is_valid(row)))
                .collect()
        }
        (DataType::Utf8, _) => array.as_string::<i32>().iter().map(|text| text_misfit(text?, kind)).collect(),
        (DataType::Date32, _) => judge(array.as_primitive::<Date32Type>(), |days| DAYS.contains(&days.into())),
        (DataType::Timestamp(..), _) => judge(array.as_primitive::<TimestampMicrosecondType>(), |micros| {
            DAYS.contains(&micros.div_euclid(MICROS_PER_DAY))
        }),
        (DataType::Decimal128(_, places), Kind::Numeric(Some((precision, scale)))) => {
            let bound = below(precision - scale + i32::from(*places));
            judge(array.as_primitive::<Decimal128Type>(), |value| value.unsigned_abs() < bound)
        }
        (ty, Kind::Numeric(Some((precision, scale)))) if ty.is_integer() => {
            let (values, bound) = (cast(array, &DataType::Int64)?, below(precision - scale));
            judge(values.as_primitive::<Int64Type>(), |value| u128::from(value.unsigned_abs()) < bound)
        }
        (ty, Kind::Integer(room)) if ty.is_integer() && ty.primitive_width() > Some(room) => {
            let (values, bound) = (cast(array, &DataType::Int64)?, 1_i64 << (8 * room - 1));
            judge(values.as_primitive::<Int64Type>(), |value| (-bound..bound).contains(&value))
        }
        _ => Vec::new(),
    })
}

fn text_misfit(text: &str, kind: Kind) -> Option<&'static str> {
    match kind {
        _ if text.contains('\0') => Some("has the character U+0000, which PostgreSQL's text cannot hold"),
        // The server would drop trailing spaces to make it fit.
        Kind::Text(Some(most)) | Kind::Padded(Some(most)) if text.len() > most && text.chars().count() > most => {
            Some("is longer than the column allows")
        }
        Kind::Uuid if !is_uuid(text) => Some("is no UUID of the form 123e4567-e89b-12d3-a456-426614174000"),
        _ => None,
    }
}

fn is_uuid(text: &str) -> bool {
    let fits =
        |(at, byte): (usize, u8)| if [8, 13, 18, 23].contains(&at) { byte == b'-' } else { byte.is_ascii_hexdigit() };
    text.len() == 36 && text.bytes().enumerate().all(fits)
}
