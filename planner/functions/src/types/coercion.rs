//! Which types Spark's ANSI mode converts to which without being asked.

use arrow::datatypes::{DataType, Field, IntervalUnit};

use super::{DURATION, INTERVAL, TIMESTAMP_NTZ, array_of, map_of, map_parts};

/// The one Arrow type that stands for this type's Spark type. `timestamp` is the session's `TIMESTAMP`.
pub(crate) fn canonical(ty: &DataType, timestamp: &DataType) -> DataType {
    use DataType::*;
    if let Some((key, value)) = map_parts(ty) {
        return map_of(canonical(key, timestamp), canonical(value, timestamp));
    }
    match ty {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            Decimal128(p.saturating_add((*s).min(0).unsigned_abs()).min(38), (*s).clamp(0, 38))
        }
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Timestamp(_, Some(_)) => timestamp.clone(),
        Timestamp(_, None) => TIMESTAMP_NTZ,
        Duration(_) => DURATION,
        Interval(IntervalUnit::YearMonth) => INTERVAL,
        Dictionary(_, values) => canonical(values, timestamp),
        List(item) | LargeList(item) | FixedSizeList(item, _) => array_of(canonical(item.data_type(), timestamp)),
        Struct(fields) => Struct(
            fields
                .iter()
                .map(|field| Field::new(field.name(), canonical(field.data_type(), timestamp), true))
                .collect(),
        ),
        other => other.clone(),
    }
}

/// The precision and scale of the decimal type that holds every value of an exact numeric type.
pub(crate) fn exact_digits(ty: &DataType) -> Option<(i32, i32)> {
    Some(match ty {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (20, 0),
        DataType::Decimal128(precision, scale) => ((*precision).into(), (*scale).into()),
        _ => return None,
    })
}

/// A decimal type, cut to 38 digits.
pub(crate) fn decimal(precision: i32, scale: i32) -> DataType {
    DataType::Decimal128(precision.clamp(1, 38) as u8, scale.clamp(0, 38) as i8)
}

pub(crate) fn is_datetime(ty: &DataType) -> bool {
    matches!(ty, DataType::Date32 | DataType::Timestamp(..))
}

pub(crate) fn is_interval(ty: &DataType) -> bool {
    matches!(ty, DataType::Interval(_) | DataType::Duration(_))
}

/// The type in which values of two canonical types are compared, or kept together.
pub(crate) fn common_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    if let Some((left, right)) = map_parts(left).zip(map_parts(right)) {
        return Some(map_of(common_type(left.0, right.0)?, common_type(left.1, right.1)?));
    }
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Utf8, other) | (other, Utf8) => match other {
            _ if other.is_integer() => Int64,
            _ if other.is_numeric() => Float64,
            Boolean | Binary | Date32 | Timestamp(..) => other.clone(),
            _ => return None,
        },
        _ if left.is_integer() && right.is_integer() => {
            std::cmp::max_by_key(left, right, |ty| ty.primitive_width()).clone()
        }
        _ if left.is_numeric() && right.is_numeric() => match exact_digits(left).zip(exact_digits(right)) {
            Some(((p1, s1), (p2, s2))) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(38 - whole);
                decimal(whole + scale, scale)
            }
            None => Float64,
        },
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (time @ Timestamp(_, Some(_)), Timestamp(..)) | (Timestamp(..), time @ Timestamp(_, Some(_))) => time.clone(),
        _ if is_interval(left) && is_interval(right) => DURATION,
        (List(left), List(right)) => array_of(common_type(left.data_type(), right.data_type())?),
        (Struct(left), Struct(right)) if left.len() == right.len() => {
            let fields = left.iter().zip(right).map(|(left, right)| {
                Some(Field::new(left.name(), common_type(left.data_type(), right.data_type())?, true))
            });
            Struct(fields.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

pub(crate) fn common_type_of<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
    types.into_iter().try_fold(DataType::Null, |common, ty| common_type(&common, ty))
}

/// Whether a function that wants `to` takes an argument of type `from`.
pub(crate) fn is_implicit(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        (Utf8, other) | (other, Utf8) => !other.is_nested(),
        (List(from), List(to)) => is_implicit(from.data_type(), to.data_type()),
        _ if from.is_nested() => common_type(from, to).as_ref() == Some(to),
        _ => {
            (from.is_numeric() && to.is_numeric())
                || (is_datetime(from) && is_datetime(to))
                || (is_interval(from) && is_interval(to))
        }
    }
}
