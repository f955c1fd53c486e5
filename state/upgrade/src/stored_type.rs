//! An Arrow type as JSON. Arrow's own text leaves out, or cannot read back, parts of nested types.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Plain(String),
    Nested(Box<Nested>),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Nested {
    List(Part),
    LargeList(Part),
    FixedSizeList(Part, i32),
    Map(Part, bool),
    Struct(Vec<Part>),
}

#[derive(Serialize, Deserialize)]
struct Part {
    name: String,
    #[serde(rename = "type", with = "crate::stored_type")]
    kind: DataType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_required: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

impl Part {
    fn of(field: &FieldRef) -> Self {
        let (name, kind) = (field.name().clone(), field.data_type().clone());
        Self { name, kind, is_required: !field.is_nullable(), metadata: field.metadata().clone().into_iter().collect() }
    }

    fn field(self) -> FieldRef {
        Arc::new(Field::new(self.name, self.kind, !self.is_required).with_metadata(self.metadata.into_iter().collect()))
    }
}

pub(crate) fn serialize<S: Serializer>(kind: &DataType, serializer: S) -> Result<S::Ok, S::Error> {
    let nested = match kind {
        DataType::List(item) => Nested::List(Part::of(item)),
        DataType::LargeList(item) => Nested::LargeList(Part::of(item)),
        DataType::FixedSizeList(item, length) => Nested::FixedSizeList(Part::of(item), *length),
        DataType::Map(entry, is_sorted) => Nested::Map(Part::of(entry), *is_sorted),
        DataType::Struct(fields) => Nested::Struct(fields.iter().map(Part::of).collect()),
        plain => return Stored::Plain(plain.to_string()).serialize(serializer),
    };
    Stored::Nested(Box::new(nested)).serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DataType, D::Error> {
    Ok(match Stored::deserialize(deserializer)? {
        Stored::Plain(text) => text.parse().map_err(D::Error::custom)?,
        Stored::Nested(nested) => match *nested {
            Nested::List(item) => DataType::List(item.field()),
            Nested::LargeList(item) => DataType::LargeList(item.field()),
            Nested::FixedSizeList(item, length) => DataType::FixedSizeList(item.field(), length),
            Nested::Map(entry, is_sorted) => DataType::Map(entry.field(), is_sorted),
            Nested::Struct(fields) => DataType::Struct(fields.into_iter().map(Part::field).collect()),
        },
    })
}
