//! A table's Parquet files.

mod layout;
mod partition;
mod read;
mod stats;
mod write;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::row::{RowConverter, SortField};
use rillway_connector::Result;

pub(crate) use self::layout::Layout;
pub(crate) use self::read::{OpenFile, check_plain};
pub(crate) use self::stats::{KeyRanges, KeyValues};
pub(crate) use self::write::FileWriter;

/// The memory that the rows themselves take, whatever buffers they share.
pub(crate) fn bytes_in(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum()
}

/// What encodes rows of `schema` as bytes that are equal for equal rows.
pub(crate) fn row_converter(schema: &Schema) -> Result<RowConverter> {
    Ok(RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?)
}
