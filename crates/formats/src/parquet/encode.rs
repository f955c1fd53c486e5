//! Batches as a Parquet file.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, IntervalUnit, Schema, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use rillway_connector::{Error, Options, Result};

use super::types::map_leaves;
use crate::values::{sql_name, strict_cast};

/// A row group ends at about a million rows, or earlier once it takes this much memory.
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub(crate) struct ParquetSettings {
    /// The columns in types that other readers understand.
    schema: SchemaRef,
    compression: Compression,
}

impl ParquetSettings {
    pub(crate) fn new(options: &mut Options, schema: &Schema) -> Result<Self> {
        let compressions = [
            ("snappy", Compression::SNAPPY),
            ("zstd", Compression::ZSTD(Default::default())),
            ("gzip", Compression::GZIP(Default::default())),
            ("lz4", Compression::LZ4_RAW),
            ("none", Compression::UNCOMPRESSED),
        ];
        let compression = options.choice("compression", &compressions)?.unwrap_or(Compression::SNAPPY);
        let mut fields = Vec::new();
        for field in schema.fields() {
            let (name, mut is_held) = (field.name(), true);
            fields.push(map_leaves(field, &mut |ty| {
                is_held &= !matches!(ty, DataType::Interval(IntervalUnit::MonthDayNano) | DataType::Union(..));
                storable(ty)
            }));
            if !is_held {
                return Err(Error::Invalid(format!(
                    "the format 'parquet' cannot hold the column `{name}` of type {}. Select CAST({name} AS STRING)",
                    sql_name(field.data_type())
                )));
            }
            if schema.fields().iter().filter(|other| other.name() == name).count() > 1 {
                return Err(Error::Invalid(format!("two columns are called `{name}`. Rename one with AS")));
            }
        }
        let settings = Self { schema: Arc::new(Schema::new(fields)), compression };
        settings.encoder().map_err(|error| Error::Invalid(format!("{error}. Select other columns")))?;
        Ok(settings)
    }

    pub(crate) fn encoder(&self) -> Result<ParquetEncoder> {
        let properties = WriterProperties::builder().set_compression(self.compression).build();
        let writer = ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties)).map_err(failed)?;
        Ok(ParquetEncoder { writer, schema: self.schema.clone() })
    }
}

/// Parquet would store these types as bare integers.
fn storable(ty: &DataType) -> DataType {
    match ty {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Date64 => DataType::Date32,
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Dictionary(_, values) => storable(values),
        DataType::RunEndEncoded(_, values) => storable(values.data_type()),
        other => other.clone(),
    }
}

pub(crate) struct ParquetEncoder {
    writer: ArrowWriter<Vec<u8>>,
    schema: SchemaRef,
}

impl ParquetEncoder {
    pub(crate) fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let columns = batch
            .columns()
            .iter()
            .zip(self.schema.fields())
            .map(|(array, field)| strict_cast(array, field.data_type()));
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?;
        self.writer.write(&batch).map_err(failed)?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES {
            self.writer.flush().map_err(failed)?;
        }
        // The writer counts its offsets itself, so its output may be taken away.
        out.append(&mut std::mem::take(self.writer.inner_mut()));
        Ok(())
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.writer.memory_size()
    }

    pub(crate) fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        out.append(&mut self.writer.into_inner().map_err(failed)?);
        Ok(())
    }
}

fn failed(error: ParquetError) -> Error {
    Error::Failed(format!("cannot write Parquet: {error}"))
}
