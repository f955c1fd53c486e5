//! Spark Connect's types and Arrow's.

use std::fmt::Write;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema, TimeUnit};
use rillway_functions::{parse_ddl_type, type_name, with_zone};

use super::{Error, Kind as ErrorKind, Result, required};
use crate::proto::data_type::{self, Kind};
use crate::proto::{self, arm_name};

/// As deep as DDL may nest.
pub(super) const MAX_NESTING: usize = 64;
/// The first and last units of an interval, as Spark numbers them.
const DAY: i32 = 0;
const SECOND: i32 = 3;

/// Reads DDL, such as `a INT, b STRING` or `array<int>`, or Spark's JSON.
pub(crate) fn parse(text: &str, zone: &str) -> Result<DataType> {
    parse_ddl_type(text).map(|ty| with_zone(ty, zone)).map_err(|error| {
        let message = error.message().into_owned();
        let class = if message.contains("is not a type") { "UNSUPPORTED_DATATYPE" } else { "PARSE_SYNTAX_ERROR" };
        Error { kind: ErrorKind::Parse, class: Some(class), message }
    })
}

/// Whatever the message says, every part of the result may be null, as in a declaration of SQL.
pub(crate) fn to_arrow(ty: &proto::DataType, zone: &str) -> Result<DataType> {
    Ok(with_zone(nested(Some(ty), 0)?, zone))
}

fn nested(ty: Option<&proto::DataType>, depth: usize) -> Result<DataType> {
    if depth > MAX_NESTING {
        return Err(Error::invalid(format!("a type may nest at most {MAX_NESTING} deep")));
    }
    Ok(match required(ty.and_then(|ty| ty.kind.as_ref()), "a type")? {
        Kind::Null(_) => DataType::Null,
        Kind::Binary(_) => DataType::Binary,
        Kind::Boolean(_) => DataType::Boolean,
        Kind::Byte(_) => DataType::Int8,
        Kind::Short(_) => DataType::Int16,
        Kind::Integer(_) => DataType::Int32,
        Kind::Long(_) => DataType::Int64,
        Kind::Float(_) => DataType::Float32,
        Kind::Double(_) => DataType::Float64,
        Kind::Decimal(it) => {
            parse(&format!("DECIMAL({}, {})", it.precision.unwrap_or(10), it.scale.unwrap_or(0)), "UTC")?
        }
        Kind::String(it) if !matches!(it.collation.as_str(), "" | "UTF8_BINARY") => {
            return Err(Error::unsupported(format!("the collation {}", it.collation)));
        }
        Kind::String(_) | Kind::Char(_) | Kind::VarChar(_) => DataType::Utf8,
        Kind::Date(_) => DataType::Date32,
        Kind::Timestamp(_) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Kind::TimestampNtz(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
        Kind::CalendarInterval(_) | Kind::YearMonthInterval(_) => DataType::Interval(IntervalUnit::MonthDayNano),
        Kind::DayTimeInterval(_) => DataType::Duration(TimeUnit::Microsecond),
        Kind::Array(array) => DataType::new_list(nested(array.element_type.as_deref(), depth + 1)?, true),
        Kind::Map(map) => {
            let key = Field::new("key", nested(map.key_type.as_deref(), depth + 1)?, false);
            let value = Field::new("value", nested(map.value_type.as_deref(), depth + 1)?, true);
            DataType::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), false)
        }
        Kind::Struct(members) => {
            let field =
                |it: &data_type::StructField| Ok(Field::new(&it.name, nested(it.data_type.as_ref(), depth + 1)?, true));
            DataType::Struct(members.fields.iter().map(field).collect::<Result<_>>()?)
        }
        Kind::Unparsed(text) => parse(&text.data_type_string, "UTC")?,
        other => return Err(Error::unsupported(format!("the type {}", arm_name(other)))),
    })
}

/// A type that Spark lacks is given as the nearest that holds its values, or else as a string.
pub(crate) fn to_proto(ty: &DataType) -> proto::DataType {
    use DataType::*;
    let boxed = |field: &Field| Some(Box::new(to_proto(field.data_type())));
    let days_to =
        |end| Kind::DayTimeInterval(data_type::DayTimeInterval { start_field: Some(DAY), end_field: Some(end) });
    let kind = match (ty, entry(ty)) {
        (_, Some((key, value))) => Kind::Map(Box::new(data_type::Map {
            key_type: boxed(key),
            value_type: boxed(value),
            value_contains_null: value.is_nullable(),
        })),
        (Null, _) => Kind::Null(<_>::default()),
        (Boolean, _) => Kind::Boolean(<_>::default()),
        (Int8, _) => Kind::Byte(<_>::default()),
        (Int16 | UInt8, _) => Kind::Short(<_>::default()),
        (Int32 | UInt16, _) => Kind::Integer(<_>::default()),
        (Int64 | UInt32 | UInt64, _) => Kind::Long(<_>::default()),
        (Float16 | Float32, _) => Kind::Float(<_>::default()),
        (Float64, _) => Kind::Double(<_>::default()),
        (&(Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale)), _) => {
            Kind::Decimal(data_type::Decimal { precision: Some(precision.into()), scale: Some(scale.into()) })
        }
        (Binary | LargeBinary | BinaryView | FixedSizeBinary(_), _) => Kind::Binary(<_>::default()),
        (Date32 | Date64, _) => Kind::Date(<_>::default()),
        (Timestamp(_, Some(_)), _) => Kind::Timestamp(<_>::default()),
        (Timestamp(_, None), _) => Kind::TimestampNtz(<_>::default()),
        (Duration(_), _) => days_to(SECOND),
        (Interval(IntervalUnit::DayTime), _) => days_to(DAY),
        (Interval(_), _) => Kind::CalendarInterval(<_>::default()),
        (List(item) | LargeList(item) | FixedSizeList(item, _), _) => {
            Kind::Array(Box::new(data_type::Array { element_type: boxed(item), contains_null: item.is_nullable() }))
        }
        (Struct(fields), _) => return struct_of(fields),
        (Dictionary(_, values), _) => return to_proto(values),
        _ => Kind::String(data_type::String { collation: "UTF8_BINARY".to_owned() }),
    };
    proto::DataType { kind: Some(kind) }
}

pub(crate) fn schema_to_proto(schema: &Schema) -> proto::DataType {
    struct_of(schema.fields())
}

fn struct_of(fields: &Fields) -> proto::DataType {
    let fields = fields.iter().map(|field| data_type::StructField {
        name: field.name().clone(),
        data_type: Some(to_proto(field.data_type())),
        nullable: field.is_nullable(),
        metadata: None,
    });
    proto::DataType { kind: Some(Kind::Struct(data_type::Struct { fields: fields.collect() })) }
}

/// The key and the value of a map.
pub(super) fn entry(ty: &DataType) -> Option<(&Field, &Field)> {
    let DataType::Map(entries, _) = ty else { return None };
    let DataType::Struct(pair) = entries.data_type() else { return None };
    Some((pair.first()?, pair.get(1)?))
}

/// What `printSchema` prints, down to `levels` of nesting.
pub(crate) fn tree_string(schema: &Schema, levels: Option<usize>) -> String {
    let mut text = "root\n".to_owned();
    branches(&DataType::Struct(schema.fields().clone()), 0, levels.unwrap_or(usize::MAX), &mut text);
    text
}

fn branches(ty: &DataType, level: usize, levels: usize, text: &mut String) {
    let parts: Vec<(&str, &Field, Option<&str>)> = match (ty, entry(ty)) {
        _ if level >= levels => return,
        (_, Some((key, value))) => vec![("key", key, None), ("value", value, Some("valueContainsNull"))],
        (DataType::List(item), _) => vec![("element", item, Some("containsNull"))],
        (DataType::Struct(fields), _) => {
            fields.iter().map(|it| (it.name().as_str(), &**it, Some("nullable"))).collect()
        }
        _ => return,
    };
    for (name, field, flag) in parts {
        let spelled = type_name(field.data_type()).to_lowercase();
        let kind = match spelled.split('<').next().unwrap_or_default() {
            "tinyint" => "byte",
            "smallint" => "short",
            "int" => "integer",
            "bigint" => "long",
            other => other,
        };
        let flag = flag.map(|flag| format!(" ({flag} = {})", field.is_nullable())).unwrap_or_default();
        let _ = writeln!(text, " |{}-- {name}: {kind}{flag}", "    |".repeat(level));
        branches(field.data_type(), level + 1, levels, text);
    }
}
