//! Spark's types as Arrow types, and their names.

mod coercion;
mod ddl;
mod json;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, IntervalUnit, TimeUnit};
use rillway_time::Zone;

pub(crate) use coercion::{
    canonical, common_type, common_type_of, decimal, exact_digits, is_datetime, is_implicit, is_interval,
};
pub use ddl::parse_ddl_type;

pub(crate) const TIMESTAMP_NTZ: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// The type of interval literals, which have months, days and a time.
pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
/// The difference of two dates.
pub(crate) const INTERVAL_DAY: DataType = DataType::Interval(IntervalUnit::DayTime);
/// The difference of two timestamps.
pub(crate) const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

pub(crate) fn item_field(item: DataType) -> FieldRef {
    Arc::new(Field::new("item", item, true))
}

pub(crate) fn array_of(item: DataType) -> DataType {
    DataType::List(item_field(item))
}

/// Arrow forbids null keys, so `key` is the one field that is not nullable.
pub(crate) fn entry_fields(key: DataType, value: DataType) -> Fields {
    vec![Field::new("key", key, false), Field::new("value", value, true)].into()
}

pub(crate) fn map_of(key: DataType, value: DataType) -> DataType {
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry_fields(key, value)), false)), false)
}

/// The key and value types of a map.
pub(crate) fn map_parts(ty: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = ty else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type(), fields.get(1)?.data_type()))
}

/// Gives every `TIMESTAMP` in a type, at any depth, this time zone. `TIMESTAMP_NTZ` stays as it is.
pub fn with_zone(ty: DataType, zone: &str) -> DataType {
    let field =
        |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(with_zone(field.data_type().clone(), zone)));
    match ty {
        // Arrow does not know all of Java's spellings, such as `Z` and `PST`.
        DataType::Timestamp(unit, Some(_)) => {
            let name = Zone::parse(zone).map_or_else(|_| zone.to_owned(), |zone| zone.to_string());
            DataType::Timestamp(unit, Some(name.into()))
        }
        DataType::List(item) => DataType::List(field(&item)),
        DataType::LargeList(item) => DataType::LargeList(field(&item)),
        DataType::Map(entries, sorted) => DataType::Map(field(&entries), sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other,
    }
}

/// A type as Spark spells it, such as `ARRAY<DECIMAL(10,2)>`. A type that Spark lacks has Arrow's spelling.
pub fn type_name(ty: &DataType) -> String {
    use DataType::*;
    if let Some((key, value)) = map_parts(ty) {
        return format!("MAP<{}, {}>", type_name(key), type_name(value));
    }
    match ty {
        Null => "VOID",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BINARY",
        Date32 | Date64 => "DATE",
        Timestamp(_, Some(_)) => "TIMESTAMP",
        Timestamp(_, None) => "TIMESTAMP_NTZ",
        Duration(_) => "INTERVAL DAY TO SECOND",
        Interval(IntervalUnit::DayTime) => "INTERVAL DAY",
        Interval(_) => "INTERVAL",
        Dictionary(_, values) => return type_name(values),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => return format!("DECIMAL({p},{s})"),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            return format!("ARRAY<{}>", type_name(item.data_type()));
        }
        Struct(fields) => {
            let fields: Vec<_> = fields
                .iter()
                .map(|field| format!("{}: {}", quoted(field.name()), type_name(field.data_type())))
                .collect();
            return format!("STRUCT<{}>", fields.join(", "));
        }
        other => return other.to_string(),
    }
    .to_owned()
}

fn quoted(name: &str) -> String {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(ddl::is_word_character);
    if plain { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}
