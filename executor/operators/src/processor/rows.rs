//! Arrow rows to and from users' types.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{self as types, DataType, Fields, SchemaRef, TimeUnit};
use arrow::json::ReaderBuilder;
use arrow::util::display::array_value_to_string;
use serde::de::value::{Error as Mismatch, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use crate::{Error, Result};

/// Reads each row of `rows` as a struct with fields named like its columns, a tuple, or the value of its only column.
pub fn read_rows<T: DeserializeOwned>(rows: &RecordBatch) -> Result<Vec<T>> {
    let read = |row| {
        read_row(rows.schema_ref().fields(), rows.columns(), row).map_err(|error| Error::Failed(error.to_string()))
    };
    (0..rows.num_rows()).map(read).collect()
}

/// Makes a batch of structs whose fields are named like the columns of `schema`.
pub fn write_rows<T: Serialize>(schema: &SchemaRef, rows: &[T]) -> Result<RecordBatch> {
    let mut decoder = ReaderBuilder::new(Arc::clone(schema))
        .with_strict_mode(true)
        .with_batch_size(rows.len().max(1))
        .build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(Arc::clone(schema))))
}

pub(super) fn read_row<T: DeserializeOwned>(fields: &Fields, columns: &[ArrayRef], row: usize) -> Result<T, Mismatch> {
    T::deserialize(Row { fields, columns, row })
}

#[derive(Clone, Copy)]
struct Row<'a> {
    fields: &'a Fields,
    columns: &'a [ArrayRef],
    row: usize,
}

/// One value, with the name of its column for messages.
#[derive(Clone, Copy)]
struct Cell<'a> {
    name: &'a str,
    column: &'a dyn Array,
    row: usize,
}

impl<'a> Row<'a> {
    fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        self.fields.iter().zip(self.columns).map(move |(field, column)| Cell {
            name: field.name(),
            column,
            row: self.row,
        })
    }

    fn only(self) -> Option<Cell<'a>> {
        self.cells().next().filter(|_| self.columns.len() == 1)
    }
}

/// Methods that go to the row's only cell if it has just one, and otherwise read it as a map.
macro_rules! of_only_cell {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
            match self.only() {
                Some(cell) => cell.$method(visitor),
                None => self.deserialize_map(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Row<'_> {
    type Error = Mismatch;

    of_only_cell!(deserialize_any deserialize_option deserialize_str deserialize_string deserialize_seq);
    forward_to_deserialize_any!(bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf identifier);

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_map(MapDeserializer::new(self.cells().map(|cell| (cell.name, cell))))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        // Columns match in any letter case, as they do in SQL.
        let field = |column: &str| {
            names.iter().find(|name| **name == column).or(names.iter().find(|name| name.eq_ignore_ascii_case(column)))
        };
        visitor.visit_map(MapDeserializer::new(
            self.cells().map(|cell| (field(cell.name).copied().unwrap_or(cell.name), cell)),
        ))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Mismatch> {
        SeqDeserializer::new(self.cells()).deserialize_any(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        self.deserialize_tuple(length, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        self.only()
            .ok_or_else(|| Mismatch::custom("an enum is read from one column"))?
            .deserialize_enum(name, variants, visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }
}

impl<'a> Cell<'a> {
    fn is_null(self) -> bool {
        self.column.is_null(self.row) || *self.column.data_type() == DataType::Null
    }

    fn text(self) -> Result<String, Mismatch> {
        array_value_to_string(self.column, self.row).map_err(Mismatch::custom)
    }

    fn items(self, values: &'a ArrayRef, offsets: &[i32]) -> impl Iterator<Item = Self> + use<'a> {
        (offsets[self.row] as usize..offsets[self.row + 1] as usize).map(move |row| Self {
            column: values,
            row,
            ..self
        })
    }

    fn fields(self) -> Option<Row<'a>> {
        let fields = self.column.as_struct_opt().filter(|_| !self.is_null())?;
        Some(Row { fields: fields.fields(), columns: fields.columns(), row: self.row })
    }

    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let Self { column, row, .. } = self;
        macro_rules! value {
            ($kind:ident) => {
                column.as_primitive::<types::$kind>().value(row)
            };
        }
        if let Some(fields) = self.fields() {
            return fields.deserialize_map(visitor);
        }
        match column.data_type() {
            _ if self.is_null() => {
                visitor.visit_unit().map_err(|_: Mismatch| Mismatch::custom("it is null. Read it as an Option"))
            }
            DataType::Boolean => visitor.visit_bool(column.as_boolean().value(row)),
            DataType::Int8 => visitor.visit_i8(value!(Int8Type)),
            DataType::Int16 => visitor.visit_i16(value!(Int16Type)),
            DataType::Int32 => visitor.visit_i32(value!(Int32Type)),
            DataType::Int64 => visitor.visit_i64(value!(Int64Type)),
            DataType::UInt64 => visitor.visit_u64(value!(UInt64Type)),
            DataType::Float32 => visitor.visit_f32(value!(Float32Type)),
            DataType::Float64 => visitor.visit_f64(value!(Float64Type)),
            DataType::Date32 => visitor.visit_i32(value!(Date32Type)),
            DataType::Timestamp(TimeUnit::Microsecond, _) => visitor.visit_i64(value!(TimestampMicrosecondType)),
            DataType::Utf8 => visitor.visit_str(column.as_string::<i32>().value(row)),
            DataType::Binary => {
                SeqDeserializer::new(column.as_binary::<i32>().value(row).iter().copied()).deserialize_any(visitor)
            }
            DataType::Decimal128(..) => visitor.visit_f64(self.text()?.parse().map_err(Mismatch::custom)?),
            DataType::List(_) => {
                let lists = column.as_list::<i32>();
                SeqDeserializer::new(self.items(lists.values(), lists.offsets())).deserialize_any(visitor)
            }
            DataType::Map(..) => {
                let maps = column.as_map();
                visitor.visit_map(MapDeserializer::new(
                    self.items(maps.keys(), maps.offsets()).zip(self.items(maps.values(), maps.offsets())),
                ))
            }
            _ => visitor.visit_string(self.text()?),
        }
    }

    fn named<T>(self, result: Result<T, Mismatch>) -> Result<T, Mismatch> {
        result.map_err(|error| Mismatch::custom(format!("column `{}`: {error}", self.name)))
    }
}

impl<'de> Deserializer<'de> for Cell<'_> {
    type Error = Mismatch;

    forward_to_deserialize_any!(bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char bytes byte_buf);
    forward_to_deserialize_any!(unit unit_struct seq tuple_struct map identifier);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.named(self.visit(visitor))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        let is_spelled =
            matches!(self.column.data_type(), DataType::Decimal128(..) | DataType::Date32 | DataType::Timestamp(..));
        if is_spelled && !self.is_null() { visitor.visit_string(self.text()?) } else { self.deserialize_any(visitor) }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        self.deserialize_str(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Mismatch> {
        match self.fields() {
            Some(fields) => self.named(fields.deserialize_struct(name, names, visitor)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Mismatch> {
        match self.fields() {
            Some(fields) => self.named(fields.deserialize_tuple(length, visitor)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Mismatch> {
        self.named(visitor.visit_enum(self.text()?.into_deserializer()))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
        visitor.visit_unit()
    }
}

impl IntoDeserializer<'_, Mismatch> for Cell<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
