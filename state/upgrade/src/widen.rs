//! Which types can take over the values of which.

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float32Type};

/// How the values of one type go into another, from the most faithful way to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Widening {
    /// Whatever is computed from a value stays as it was.
    Exact,
    /// A value stays, but what is computed from it gets more digits.
    Finer,
    /// Two values may become one, or a value may differ from the one that the source now gives.
    Rounded,
}

/// How `from` widens to `to`, if it does.
pub(crate) fn widening(from: &DataType, to: &DataType) -> Option<Widening> {
    use DataType as T;
    let inner = |from: &T, to: &T| match (from, widening(from, to)?) {
        // Floats are only proved one column at a time.
        (T::Float32, Widening::Finer) => Some(Widening::Rounded),
        (_, widening) => Some(widening),
    };
    match (from, to) {
        _ if from == to => Some(Widening::Exact),
        (T::Null, _) => Some(Widening::Exact),
        (T::Dictionary(_, from), _) => inner(from, to),
        (_, T::Dictionary(_, to)) => inner(from, to),
        (T::Utf8 | T::LargeUtf8 | T::Utf8View, T::Utf8 | T::LargeUtf8 | T::Utf8View)
        | (T::Binary | T::LargeBinary | T::BinaryView, T::Binary | T::LargeBinary | T::BinaryView) => {
            Some(Widening::Exact)
        }
        _ if from.is_integer() && to.is_signed_integer() => {
            (from.primitive_width() < to.primitive_width()).then_some(Widening::Exact)
        }
        (T::Int8 | T::Int16 | T::Int32 | T::Float32, T::Float64) => Some(Widening::Finer),
        (T::Int64, T::Float64) => Some(Widening::Rounded),
        (_, T::Decimal128(_, 0..)) if from.is_integer() => Some(Widening::Finer),
        (T::Decimal128(digits, scale), T::Decimal128(more, finer)) if more >= digits && finer >= scale => {
            Some(if finer == scale { Widening::Exact } else { Widening::Finer })
        }
        (T::List(from) | T::LargeList(from), T::List(to) | T::LargeList(to)) | (T::Map(from, _), T::Map(to, _)) => {
            inner(from.data_type(), to.data_type())
        }
        (T::Struct(from), T::Struct(to)) if from.len() == to.len() => {
            from.iter().zip(to).try_fold(Widening::Exact, |worst, (from, to)| {
                Some(worst.max(inner(from.data_type(), to.data_type()).filter(|_| from.name() == to.name())?))
            })
        }
        _ => None,
    }
}

/// `column` as `to`, or what is wrong with one of its values. Rows are found by a column that `identifies` them.
pub(crate) fn widened(column: &ArrayRef, to: &DataType, identifies: bool) -> Result<ArrayRef, String> {
    if column.data_type() == to {
        return Ok(column.clone());
    }
    // A source that parses text will give 0.1, and one that widens a binary FLOAT 0.10000000149011612.
    let is_ambiguous = |value: &f32| value.is_finite() && value.to_string().parse() != Ok(f64::from(*value));
    if let Some(floats) = column.as_primitive_opt::<Float32Type>().filter(|_| identifies)
        && let Some(value) = floats.iter().flatten().find(is_ambiguous)
    {
        return Err(format!(
            "rows are found by it, and it holds the FLOAT {value}, which as a DOUBLE may be {value} or {}. Keep it a FLOAT",
            f64::from(value)
        ));
    }
    cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|error| format!("a stored value does not fit {} ({error}). Choose a wider type", spelled(to)))
}

/// A type as SQL spells it.
pub(crate) fn spelled(kind: &DataType) -> String {
    use DataType as T;
    match kind {
        T::Int8 => "TINYINT".to_owned(),
        T::Int16 => "SMALLINT".to_owned(),
        T::Int32 => "INT".to_owned(),
        T::Int64 => "BIGINT".to_owned(),
        T::Float32 => "FLOAT".to_owned(),
        T::Float64 => "DOUBLE".to_owned(),
        T::Date32 => "DATE".to_owned(),
        T::Utf8 | T::LargeUtf8 | T::Utf8View => "STRING".to_owned(),
        T::Decimal128(digits, scale) => format!("DECIMAL({digits}, {scale})"),
        T::Timestamp(_, Some(zone)) => format!("TIMESTAMP in {zone}"),
        T::Timestamp(_, None) => "TIMESTAMP_NTZ".to_owned(),
        T::Dictionary(_, values) => spelled(values),
        T::List(item) | T::LargeList(item) => format!("ARRAY<{}>", spelled(item.data_type())),
        T::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{}: {}", field.name(), spelled(field.data_type())));
            format!("STRUCT<{}>", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string().to_uppercase(),
    }
}
