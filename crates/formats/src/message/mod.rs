//! Separate messages, each one record, with the metadata of their source.

mod decoder;
mod format;
mod metadata;

use arrow::array::ArrayRef;
pub use decoder::MessageDecoder;
pub use format::MessageFormat;
use rillway_connector::Result;

use crate::AvroSchema;

/// Some messages of a source, in order.
pub trait Messages {
    /// How many there are.
    fn count(&self) -> usize;

    /// What one of them holds.
    fn payload(&self, index: usize) -> Payload<'_>;

    /// Where one of them is, such as `topic 'orders' partition 2 offset 7`. It is asked only for a bad record.
    fn place(&self, index: usize) -> String;

    /// The values of the metadata `key`, one for each message, in the type that was offered for it. The key is spelled
    /// as it was offered, and is asked for only if the scan wants it.
    fn metadata(&self, key: &str) -> Result<ArrayRef>;
}

/// What a message holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// One record. For Avro, a bare datum of the option `avro_schema`.
    Bytes(&'a [u8]),
    /// An Avro datum and the schema that it was written with.
    Avro(&'a AvroSchema, &'a [u8]),
    /// No value, as in a tombstone. It gives a row of nulls, and in a changelog nothing.
    Absent,
    /// Something to pass over without a word.
    Ignored,
    /// A bad record: what is wrong with the cure, and its bytes.
    Bad(String, &'a [u8]),
}
