//! Types and names as users know them, and casts between types.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;

/// `array` as `ty`. A value that does not fit is an error, where Arrow's plain cast would make it null.
pub(crate) fn strict_cast(array: &ArrayRef, ty: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == ty {
        return Ok(Arc::clone(array));
    }
    cast_with_options(array, ty, &CastOptions { safe: false, ..CastOptions::default() })
}

/// What a job calls the type.
pub(crate) fn sql_name(ty: &DataType) -> String {
    match ty {
        DataType::Boolean => "BOOLEAN".into(),
        DataType::Int8 => "TINYINT".into(),
        DataType::Int16 => "SMALLINT".into(),
        DataType::Int32 => "INT".into(),
        DataType::Int64 => "BIGINT".into(),
        DataType::Float32 => "FLOAT".into(),
        DataType::Float64 => "DOUBLE".into(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "STRING".into(),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => "BINARY".into(),
        DataType::Date32 => "DATE".into(),
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP".into(),
        DataType::Timestamp(_, None) => "TIMESTAMP_NTZ".into(),
        DataType::Interval(_) | DataType::Duration(_) => "INTERVAL".into(),
        DataType::List(item) | DataType::LargeList(item) => format!("ARRAY<{}>", sql_name(item.data_type())),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(pair) => {
                format!("MAP<{}>", Vec::from_iter(pair.iter().map(|side| sql_name(side.data_type()))).join(", "))
            }
            _ => "MAP".into(),
        },
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{}: {}", field.name(), sql_name(field.data_type())));
            format!("STRUCT<{}>", Vec::from_iter(fields).join(", "))
        }
        other => other.to_string(),
    }
}

/// The field called exactly `name`, or else the first one called so in another letter case, and whether it is exact.
pub(crate) fn find_name(fields: &Fields, name: &str) -> Option<(usize, bool)> {
    let folded = |text: &'_ str| text.chars().flat_map(char::to_lowercase).collect::<String>();
    if let Some(index) = fields.iter().position(|field| field.name() == name) {
        return Some((index, true));
    }
    let is_same = |other: &str| match name.is_ascii() && other.is_ascii() {
        true => name.eq_ignore_ascii_case(other),
        false => folded(name) == folded(other),
    };
    fields.iter().position(|field| is_same(field.name())).map(|index| (index, false))
}
