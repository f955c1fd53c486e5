//! Reading types from the JSON that Spark writes for them.

use arrow::datatypes::{DataType, Field};
use serde_json::Value;

use super::ddl::{Parsed, struct_of, whole_type};
use super::{array_of, map_of};

/// As in DDL, everything may be null. The JSON parser bounds the nesting.
pub(super) fn parse(text: &str) -> Parsed<DataType> {
    data_type(&serde_json::from_str(text).map_err(|error| error.to_string())?)
}

fn data_type(value: &Value) -> Parsed<DataType> {
    if let Some(name) = value.as_str() {
        return whole_type(name);
    }
    match (value["type"].as_str(), value["fields"].as_array()) {
        (Some("array"), _) => Ok(array_of(data_type(&value["elementType"])?)),
        (Some("map"), _) => Ok(map_of(data_type(&value["keyType"])?, data_type(&value["valueType"])?)),
        (Some("struct"), Some(fields)) => {
            let field = |field: &Value| {
                Ok(Field::new(field["name"].as_str().ok_or("a field has no name")?, data_type(&field["type"])?, true))
            };
            struct_of(fields.iter().map(field).collect::<Parsed<_>>()?)
        }
        _ => Err("expected the name of a type, an array, a map or a struct".to_owned()),
    }
}
