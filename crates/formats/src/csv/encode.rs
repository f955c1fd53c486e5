//! Batches as CSV text.

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Schema};
use rillway_connector::{Error, Options, Result};

use super::{CsvOptions, Dialect};
use crate::read::BOM;
use crate::values::sql_name;
use crate::write::{Cells, Style};

#[derive(Debug, Clone)]
pub(crate) struct CsvWriter {
    dialect: Dialect,
    has_header: bool,
    null_value: String,
    /// The field that gets `""` in a row of nulls, which would otherwise be read as an empty line. In a column that is
    /// not text, that still means null.
    marked: Option<usize>,
}

impl CsvWriter {
    pub(crate) fn new(options: &mut Options, schema: &Schema) -> Result<Self> {
        let types = || {
            schema.fields().iter().map(|field| match field.data_type() {
                DataType::Dictionary(_, values) => values,
                other => other,
            })
        };
        if let Some(index) = types().position(DataType::is_nested) {
            let (name, ty) = (schema.field(index).name(), sql_name(schema.field(index).data_type()));
            return Err(Error::Invalid(format!(
                "the format 'csv' cannot hold the column `{name}` of type {ty}. Select its parts or to_json({name}), \
                 or use the format 'json' or 'parquet'"
            )));
        }
        let csv = CsvOptions::for_writing(options)?;
        let dialect = csv.dialect(b',');
        let is_plain =
            |text: &str| !text.bytes().any(|byte| [dialect.separator, dialect.quote, b'\n', b'\r'].contains(&byte));
        let expected = "free of delimiters, quotes and line breaks";
        let null_value = options.parsed("null_value", expected, |text| is_plain(text).then(|| text.to_owned()))?;
        let null_value = null_value.unwrap_or_default();
        let is_typed = |ty: &DataType| ty.is_primitive() || matches!(ty, DataType::Boolean | DataType::Null);
        let marked = types().position(is_typed).filter(|_| null_value.is_empty());
        Ok(Self { dialect, has_header: csv.header == Some(true), null_value, marked })
    }

    pub(crate) fn write_header(&self, schema: &Schema, out: &mut Vec<u8>) {
        for (index, field) in schema.fields().iter().enumerate().filter(|_| self.has_header) {
            let start = out.len();
            out.extend_from_slice(field.name().as_bytes());
            self.quote_if_needed(start, out);
            out.push(if index + 1 == schema.fields().len() { b'\n' } else { self.dialect.separator });
        }
    }

    /// What writes any one row of `batch`, without a line ending.
    pub(crate) fn rows<'a>(
        &'a self,
        batch: &RecordBatch,
        style: &'a Style,
    ) -> Result<impl Fn(usize, &mut Vec<u8>) + 'a> {
        let columns = batch.columns().iter().map(|array| Ok((array.logical_nulls(), Cells::new(array, style)?)));
        let columns: Vec<(Option<NullBuffer>, Cells)> = columns.collect::<Result<_>>()?;
        Ok(move |row: usize, out: &mut Vec<u8>| {
            let first = out.len();
            for (index, (nulls, cells)) in columns.iter().enumerate() {
                if index > 0 {
                    out.push(self.dialect.separator);
                }
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend_from_slice(self.null_value.as_bytes());
                } else {
                    let start = out.len();
                    cells.write(row, out);
                    self.quote_if_needed(start, out);
                }
            }
            if let Some(index) = self.marked.filter(|_| out.len() - first < columns.len()) {
                out.splice(first + index..first + index, [self.dialect.quote; 2]);
            }
        })
    }

    /// Quotes the field from `start` on, if a reader could take it for anything else.
    fn quote_if_needed(&self, start: usize, out: &mut Vec<u8>) {
        let (Dialect { separator, quote, escape }, text) = (self.dialect, &out[start..]);
        let is_special = |byte: u8| (byte == separator) | (byte == quote) | (byte == b'\n') | (byte == b'\r');
        let needs_quotes = text.iter().fold(false, |found, &byte| found | is_special(byte))
            || text.is_empty()
            || text.trim_ascii().len() < text.len()
            || text.starts_with(BOM)
            || text == self.null_value.as_bytes();
        if !needs_quotes {
            return;
        }
        if memchr::memchr2(quote, escape, text).is_some() {
            for byte in out.split_off(start) {
                if byte == quote || byte == escape {
                    out.push(escape);
                }
                out.push(byte);
            }
        }
        out.insert(start, quote);
        out.push(quote);
    }
}
