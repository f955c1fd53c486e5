//! The text of the values in an array of any scalar type.

use std::cell::RefCell;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type,
    IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit, UInt64Type,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use rillway_connector::{Error, Result};
use rillway_time::{MICROS_PER_DAY, Pattern, Zone};

use super::digits;
use crate::values::{TimeSpelling, strict_cast};

/// How values are spelled.
#[derive(Debug, Clone)]
pub(crate) struct Style {
    time: TimeSpelling,
    /// The pattern of timestamps without a zone.
    local_format: Option<Pattern>,
    has_java_numbers: bool,
    pub(crate) writes_nulls: bool,
}

impl Style {
    pub(super) fn new(time: TimeSpelling) -> Self {
        Self { local_format: time.timestamp_format.clone(), time, has_java_numbers: false, writes_nulls: false }
    }

    /// The spellings of Spark's `to_json`.
    pub(crate) fn spark(mut time: TimeSpelling, writes_nulls: bool) -> Result<Self> {
        let compile = |text| Pattern::compile(text).map(Some).map_err(|error| Error::Invalid(error.to_string()));
        time.timestamp_format = time.timestamp_format.or(compile("yyyy-MM-dd'T'HH:mm:ss.SSSXXX")?);
        Ok(Self { time, local_format: compile("yyyy-MM-dd'T'HH:mm:ss.SSS")?, has_java_numbers: true, writes_nulls })
    }
}

/// What was written for a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    /// A number or a boolean, which JSON leaves bare.
    Literal,
    Text,
}

/// An array in one of the few forms that every scalar type is brought to.
pub(crate) enum Cells<'a> {
    Text(StringArray),
    /// Numbers that are text already.
    Digits(StringArray),
    Binary(BinaryArray),
    Boolean(BooleanArray),
    Signed(ScalarBuffer<i64>),
    Unsigned(ScalarBuffer<u64>),
    Float(ScalarBuffer<f32>, &'a Style),
    Double(ScalarBuffer<f64>, &'a Style),
    Decimal(ScalarBuffer<i128>, i8, &'a Style),
    Date(ScalarBuffer<i32>),
    /// Microseconds, and whether they are instants.
    Timestamp(ScalarBuffer<i64>, bool),
    /// Microseconds as a count of a unit that is this power of ten larger.
    Count(ScalarBuffer<i64>, i8),
    Patterned {
        micros: ScalarBuffer<i64>,
        pattern: &'a Pattern,
        zone: &'a Zone,
        scratch: RefCell<String>,
    },
}

impl<'a> Cells<'a> {
    pub(crate) fn new(array: &ArrayRef, style: &'a Style) -> Result<Self> {
        use DataType::*;
        let patterned = |micros, pattern, zone| Self::Patterned { micros, pattern, zone, scratch: RefCell::default() };
        let strings = |array: ArrayRef| array.as_string::<i32>().clone();
        Ok(match array.data_type() {
            Dictionary(_, values) => return Self::new(&strict_cast(array, values)?, style),
            RunEndEncoded(_, values) => return Self::new(&strict_cast(array, values.data_type())?, style),
            Null => Self::Text(strings(new_null_array(&Utf8, array.len()))),
            Utf8 | LargeUtf8 | Utf8View => Self::Text(strings(strict_cast(array, &Utf8)?)),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
                Self::Binary(strict_cast(array, &Binary)?.as_binary().clone())
            }
            Boolean => Self::Boolean(array.as_boolean().clone()),
            UInt64 => Self::Unsigned(values::<UInt64Type>(array)?),
            ty if ty.is_integer() => Self::Signed(values::<Int64Type>(array)?),
            Float16 | Float32 => Self::Float(values::<Float32Type>(array)?, style),
            Float64 => Self::Double(values::<Float64Type>(array)?, style),
            Decimal128(_, scale) => {
                Self::Decimal(array.as_primitive::<Decimal128Type>().values().clone(), *scale, style)
            }
            Decimal32(..) | Decimal64(..) | Decimal256(..) => Self::Digits(strings(strict_cast(array, &Utf8)?)),
            Date32 | Date64 => {
                let days = values::<Date32Type>(array)?;
                let micros = || days.iter().map(|&day| i64::from(day).saturating_mul(MICROS_PER_DAY)).collect();
                match &style.time.date_format {
                    Some(pattern) => patterned(micros(), pattern, &Zone::UTC),
                    None => Self::Date(days),
                }
            }
            Timestamp(unit, zone) => {
                let micros = match unit {
                    TimeUnit::Nanosecond => values::<Int64Type>(array)?.iter().map(|at| at.div_euclid(1000)).collect(),
                    _ => values::<Int64Type>(&strict_cast(array, &Timestamp(TimeUnit::Microsecond, zone.clone()))?)?,
                };
                match (zone, &style.time.timestamp_format, &style.local_format, style.time.unit) {
                    (Some(_), Some(pattern), ..) => patterned(micros, pattern, &style.time.zone),
                    (None, _, Some(pattern), _) => patterned(micros, pattern, &Zone::UTC),
                    (.., Some(unit)) => Self::Count(micros, unit),
                    _ => Self::Timestamp(micros, zone.is_some()),
                }
            }
            Interval(_) | Duration(_) => Self::Text(intervals(array)?),
            _ => {
                let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
                let texts = (0..array.len()).map(|row| formatter.value(row).try_to_string().map(Some));
                Self::Text(texts.collect::<Result<_, _>>()?)
            }
        })
    }

    /// Appends a value that is not null, with no quotes or escapes.
    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) -> Written {
        match self {
            Self::Digits(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Self::Boolean(flags) => out.extend_from_slice(if flags.value(row) { b"true" } else { b"false" }),
            Self::Signed(values) => digits::number(values[row], out),
            Self::Unsigned(values) => digits::number(values[row], out),
            Self::Float(values, _) if !values[row].is_finite() => return not_finite(values[row].into(), out),
            Self::Double(values, _) if !values[row].is_finite() => return not_finite(values[row], out),
            Self::Float(values, style) if style.has_java_numbers => digits::java_float(values[row], out),
            Self::Double(values, style) if style.has_java_numbers => digits::java_float(values[row], out),
            Self::Float(values, _) => digits::number(values[row], out),
            Self::Double(values, _) => digits::number(values[row], out),
            Self::Decimal(values, scale, style) if style.has_java_numbers => {
                digits::java_decimal(values[row], *scale, out)
            }
            Self::Decimal(values, scale, _) => digits::decimal(values[row], *scale, out),
            Self::Count(micros, unit) => {
                // A fraction of the unit is written only where there is one, so nothing is lost.
                let (mut value, mut scale) = (i128::from(micros[row]), *unit);
                while scale > 0 && value % 10 == 0 {
                    (value, scale) = (value / 10, scale - 1);
                }
                digits::decimal(value, scale, out);
            }
            _ => {
                self.write_text(row, out);
                return Written::Text;
            }
        }
        Written::Literal
    }

    fn write_text(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Text(texts) => out.extend_from_slice(texts.value(row).as_bytes()),
            Self::Binary(values) => out.extend_from_slice(BASE64_STANDARD.encode(values.value(row)).as_bytes()),
            Self::Date(days) => rillway_time::write_date(days[row], out),
            Self::Timestamp(micros, is_zoned) => {
                rillway_time::write_rfc3339(micros[row], out);
                out.pop_if(|_| !is_zoned);
            }
            Self::Patterned { micros, pattern, zone, scratch } => {
                let mut text = scratch.borrow_mut();
                text.clear();
                pattern.format(micros[row], zone, &mut text);
                out.extend_from_slice(text.as_bytes());
            }
            _ => unreachable!("`write` takes the literals"),
        }
    }
}

fn not_finite(value: f64, out: &mut Vec<u8>) -> Written {
    out.extend_from_slice(match value {
        f64::INFINITY => b"Infinity",
        f64::NEG_INFINITY => b"-Infinity",
        _ => b"NaN",
    });
    Written::Text
}

fn values<T: ArrowPrimitiveType>(array: &ArrayRef) -> Result<ScalarBuffer<T::Native>> {
    Ok(strict_cast(array, &T::DATA_TYPE)?.as_primitive::<T>().values().clone())
}

fn intervals(array: &ArrayRef) -> Result<StringArray> {
    let texts: Vec<String> = match array.data_type() {
        DataType::Interval(IntervalUnit::YearMonth) => {
            values::<IntervalYearMonthType>(array)?.iter().map(|&months| digits::interval(Some(months), None)).collect()
        }
        DataType::Duration(unit) => {
            let nanos: i128 = [1_000_000_000, 1_000_000, 1_000, 1][*unit as usize];
            let counts = values::<Int64Type>(array)?;
            counts.iter().map(|&count| digits::interval(None, Some(i128::from(count) * nanos / 1000))).collect()
        }
        _ => Vec::from_iter(values::<IntervalMonthDayNanoType>(array)?.iter().map(|value| {
            let micros = i128::from(value.days) * i128::from(MICROS_PER_DAY) + i128::from(value.nanoseconds / 1000);
            let months = (value.months != 0).then_some(value.months);
            digits::interval(months, (micros != 0).then_some(micros))
        })),
    };
    Ok(texts.into())
}
