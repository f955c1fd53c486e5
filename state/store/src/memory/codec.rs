//! Columns to and from bytes, row by row. The bytes live only in memory, since their layout is Arrow's to change.

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use arrow::row::{RowConverter, Rows, SortField};

use crate::Result;

/// Encodes a run of columns, which may be empty.
pub(crate) struct Codec(Option<RowConverter>);

/// What a [`Codec`] made of some columns.
pub(crate) struct Encoded(Option<Rows>);

impl Codec {
    pub(crate) fn new(fields: &[FieldRef]) -> Result<Self> {
        let fields: Vec<_> = fields.iter().map(|field| SortField::new(field.data_type().clone())).collect();
        Ok(Self((!fields.is_empty()).then(|| RowConverter::new(fields)).transpose()?))
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        Ok(Encoded(self.0.as_ref().map(|converter| converter.convert_columns(columns)).transpose()?))
    }

    pub(crate) fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let Some(converter) = &self.0 else { return Ok(Vec::new()) };
        let parser = converter.parser();
        let rows: Vec<&[u8]> = rows.collect();
        Ok(converter.convert_rows(rows.iter().map(|bytes| parser.parse(bytes)))?)
    }
}

impl Encoded {
    #[inline]
    pub(crate) fn row(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}
