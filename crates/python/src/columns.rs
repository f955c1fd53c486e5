//! Rows as the bytes that workers read and write: Arrow IPC streams, in the types that PySpark knows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options, concat_batches};
use arrow::datatypes::{DataType, Field, Fields, IntervalUnit, Schema};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rillway_functions::with_zone;
use rillway_planner::plain_type;

use crate::{Error, Result};

/// Casts without turning any value into a null.
pub(crate) fn conform(column: &ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(column, kind, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The same fields in the engine's types, of which all may be null.
pub(crate) fn plain_fields(fields: &Fields, zone: &str) -> Fields {
    fields.iter().map(|field| Field::new(field.name(), with_zone(plain_type(field.data_type()), zone), true)).collect()
}

/// `count` rows of columns with these names. PySpark shows an instant in its column's zone, so that is made `zone`.
pub(crate) fn encode<'a>(
    columns: impl IntoIterator<Item = (String, &'a ArrayRef)>,
    count: usize,
    zone: &str,
) -> Result<Vec<u8>> {
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (name, column) in columns {
        let kind = match column.data_type() {
            DataType::Interval(_) => DataType::Interval(IntervalUnit::MonthDayNano),
            other => with_zone(plain_type(other), zone),
        };
        arrays.push(conform(column, &kind)?);
        fields.push(Field::new(name, kind, true));
    }
    let (schema, options) = (Arc::new(Schema::new(fields)), RecordBatchOptions::new().with_row_count(Some(count)));
    let mut writer = StreamWriter::try_new(Vec::new(), &schema)?;
    writer.write(&RecordBatch::try_new_with_options(schema, arrays, &options)?)?;
    Ok(writer.into_inner()?)
}

/// Columns that go by their place, under the names that Spark gives them.
pub(crate) fn encode_unnamed(columns: &[ArrayRef], count: usize, zone: &str) -> Result<Vec<u8>> {
    encode(columns.iter().enumerate().map(|(place, column)| (format!("_{place}"), column)), count, zone)
}

pub(crate) fn encode_batch(rows: &RecordBatch, zone: &str) -> Result<Vec<u8>> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().clone());
    encode(names.zip(rows.columns()), rows.num_rows(), zone)
}

/// All rows of a message's part.
pub(crate) fn decode(part: Option<&Vec<u8>>) -> Result<RecordBatch> {
    let part = part.ok_or_else(|| Error::Failed("a message from the Python worker lacks its rows".to_owned()))?;
    let reader = StreamReader::try_new(part.as_slice(), None)?;
    let schema = reader.schema();
    Ok(concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?)
}

/// The only column of a part, which must have `count` values.
pub(crate) fn decode_column(part: Option<&Vec<u8>>, count: usize, kind: &DataType) -> Result<ArrayRef> {
    match decode(part)?.columns() {
        [column] if column.len() == count => conform(column, kind),
        _ => Err(Error::Failed(format!("the Python worker did not answer with one column of {count} values"))),
    }
}

/// The rows of a part, as `fields`.
pub(crate) fn decode_as(part: Option<&Vec<u8>>, fields: &Fields) -> Result<RecordBatch> {
    let rows = decode(part)?;
    let columns = rows.columns().iter().zip(fields).map(|(column, field)| conform(column, field.data_type()));
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields.clone())), columns.collect::<Result<_>>()?)?)
}
