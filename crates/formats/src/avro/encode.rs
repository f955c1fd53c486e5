//! Batches as Avro datums and as an object container file.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{EncodedRows, Encoder, WriterBuilder};
use parking_lot::Mutex;
use rillway_connector::{Error, Options, Result};

use super::AvroSchema;
use super::codec::Codec;
use super::columns::describe;
use super::file::MAGIC;
use super::input::write_length;
use crate::values::strict_cast;

/// A block ends once it has this much before compression.
const BLOCK_BYTES: usize = 256 << 10;

pub(crate) struct AvroSettings {
    pub(crate) schema: AvroSchema,
    /// The columns in the types that are encoded, with the Avro schema as metadata.
    stored: SchemaRef,
    codec: Codec,
    /// Making an encoder parses the schema, which would cost more than a small batch does.
    idle: Mutex<Vec<Encoder>>,
}

impl AvroSettings {
    pub(crate) fn new(options: &mut Options, columns: &Schema, is_file: bool) -> Result<Self> {
        let codec = if is_file { options.choice("compression", &Codec::OPTIONS)? } else { None };
        let (json, fields) = describe(options.text("avro_name").as_deref().unwrap_or("Row"), columns)?;
        let schema = AvroSchema::parse(&json.to_string())?;
        let stored = Schema::new_with_metadata(fields, [(SCHEMA_METADATA_KEY.into(), schema.json().into())].into());
        let this =
            Self { schema, stored: stored.into(), codec: codec.unwrap_or(Codec::Snappy), idle: Mutex::default() };
        let nothing = RecordBatch::new_empty(Arc::new(columns.clone()));
        this.datums(&nothing).map_err(|error| Error::Invalid(format!("{error}. Select other columns")))?;
        Ok(this)
    }

    pub(crate) fn datums(&self, batch: &RecordBatch) -> Result<EncodedRows> {
        let columns = batch.columns().iter().zip(self.stored.fields());
        let columns = columns.map(|(array, field)| strict_cast(array, field.data_type()));
        let batch = RecordBatch::try_new(Arc::clone(&self.stored), columns.collect::<Result<_, _>>()?)?;
        let idle = self.idle.lock().pop();
        let build = || WriterBuilder::new(Schema::clone(&self.stored)).build_encoder::<AvroBinaryFormat>();
        let mut encoder = idle.map_or_else(build, Ok).map_err(failed)?;
        encoder.encode(&batch).map_err(failed)?;
        let datums = encoder.flush();
        self.idle.lock().push(encoder);
        Ok(datums)
    }
}

impl fmt::Debug for AvroSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AvroSettings").field("schema", &self.schema.json()).field("codec", &self.codec).finish()
    }
}

pub(crate) struct AvroEncoder {
    settings: Arc<AvroSettings>,
    marker: [u8; 16],
    /// The header, until it is handed on.
    header: Vec<u8>,
    block: Vec<u8>,
    records: usize,
}

impl AvroEncoder {
    pub(crate) fn new(settings: Arc<AvroSettings>) -> Self {
        let (marker, mut header) = (uuid::Uuid::new_v4().into_bytes(), MAGIC.to_vec());
        write_length(2, &mut header);
        for text in ["avro.schema", settings.schema.json(), "avro.codec", settings.codec.name()] {
            write_length(text.len(), &mut header);
            header.extend_from_slice(text.as_bytes());
        }
        write_length(0, &mut header);
        header.extend(marker);
        Self { settings, marker, header, block: Vec::new(), records: 0 }
    }

    pub(crate) fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let datums = self.settings.datums(batch)?;
        for span in datums.offsets().windows(2) {
            self.block.extend_from_slice(&datums.bytes()[span[0]..span[1]]);
            self.records += 1;
            if self.block.len() >= BLOCK_BYTES {
                self.flush(out)?;
            }
        }
        Ok(())
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.block.len()
    }

    /// Appends all that is held back, after which the file is whole.
    pub(crate) fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        out.append(&mut self.header);
        if self.records > 0 {
            let stored = self.settings.codec.compress(&self.block).map_err(failed)?;
            write_length(std::mem::take(&mut self.records), out);
            write_length(stored.len(), out);
            out.extend_from_slice(&stored);
            out.extend(self.marker);
            self.block.clear();
        }
        Ok(())
    }
}

fn failed(error: impl fmt::Display) -> Error {
    Error::Failed(format!("cannot write Avro: {error}"))
}
