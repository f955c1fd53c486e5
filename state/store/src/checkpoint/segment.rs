//! One checkpoint file: an Arrow IPC stream of a table's columns and a last column, `_deleted`.
//!
//! Each batch is all puts or all deletes, and a delete's values are null. Later rows override earlier ones.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::writer::SEGMENT_BYTES;
use crate::{Change, Error, KeyGroup, Partitioner, Result, TableSpec};

const VERSION_KEY: &str = "rillway.state.version";
const VERSION: &str = "1";

/// What the log records of one checkpoint file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Segment {
    /// The file's name in its table's folder.
    pub name: String,
    /// How many puts and deletes it holds.
    pub rows: u64,
    /// Its length.
    pub bytes: u64,
    /// The CRC-32 of its contents.
    pub crc32: u32,
    /// How many merges its rows have been through, or 255 if it is part of a snapshot.
    pub level: u8,
    /// How many of its batches count, if not all: a version may end within a file that several epochs share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batches: Option<usize>,
    /// The first and the last key group that it may have rows of, if that is known. Other partitions need not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_groups: Option<(u16, u16)>,
}

impl Segment {
    pub(super) const SNAPSHOT: u8 = u8::MAX;

    /// Whether it may have rows of this partition.
    pub fn concerns(&self, partitioner: Partitioner, partition: usize) -> bool {
        let owner = |group| partitioner.owner(KeyGroup(group));
        self.key_groups.is_none_or(|(first, last)| (owner(first)..=owner(last)).contains(&partition))
    }
}

fn stored_schema(spec: &TableSpec) -> SchemaRef {
    let mut fields = spec.schema.fields().to_vec();
    fields.push(Arc::new(Field::new("_deleted", DataType::Boolean, false)));
    Arc::new(Schema::new(fields).with_metadata(HashMap::from([(VERSION_KEY.to_owned(), VERSION.to_owned())])))
}

/// About how many bytes `rows` take in a file.
pub(super) fn size(rows: &RecordBatch) -> usize {
    // The common types are measured without an allocation, since there may be very many tiny batches.
    let of = |column: &ArrayRef| match (column.data_type().primitive_width(), column.as_string_opt::<i32>()) {
        (Some(width), _) => width * column.len(),
        (_, Some(texts)) => (texts.offsets()[texts.len()] - texts.offsets()[0]) as usize + 4 * texts.len(),
        _ => column.to_data().get_slice_memory_size().unwrap_or(0),
    };
    rows.columns().iter().map(of).sum()
}

pub(super) fn encode(spec: &TableSpec, name: String, level: u8, changes: Vec<Change>) -> Result<(Segment, Bytes)> {
    let schema = stored_schema(spec);
    let expected: usize = changes.iter().map(|change| size(change.rows()) * 9 / 8 + 1024).sum();
    let mut writer = StreamWriter::try_new(Vec::with_capacity(expected.min(2 * SEGMENT_BYTES) + 1024), &schema)?;
    let mut rows = 0;
    for change in changes {
        let (mut columns, count) = (change.rows().columns().to_vec(), change.rows().num_rows());
        let absent = &spec.schema.fields()[columns.len()..];
        columns.extend(absent.iter().map(|field| new_null_array(field.data_type(), count)));
        let deleted = match change {
            Change::Put(_) => BooleanBuffer::new_unset(count),
            Change::Delete(_) => BooleanBuffer::new_set(count),
        };
        columns.push(Arc::new(BooleanArray::new(deleted, None)));
        writer.write(&RecordBatch::try_new(schema.clone(), columns)?)?;
        rows += count as u64;
    }
    let contents = Bytes::from(writer.into_inner()?);
    let (bytes, crc32) = (contents.len() as u64, crc32fast::hash(&contents));
    Ok((Segment { name, rows, bytes, crc32, level, batches: None, key_groups: None }, contents))
}

/// A file's contents, once they have proved to be those that the log names.
async fn load(folder: &Folder, segment: &Segment) -> Result<Bytes> {
    let place = folder.describe(&segment.name);
    let damaged = |reason: String| Error::Damaged { place: place.clone(), reason };
    let contents = match folder.get(&segment.name).await {
        Err(rillway_storage::Error::NotFound(_)) => return Err(damaged("it is missing".to_owned())),
        other => other?,
    };
    if contents.len() as u64 != segment.bytes {
        return Err(damaged(format!("it has {} bytes, and {} were written", contents.len(), segment.bytes)));
    }
    if crc32fast::hash(&contents) != segment.crc32 {
        return Err(damaged("its checksum does not match".to_owned()));
    }
    Ok(contents)
}

/// Refuses a file of a later format. Damage is left for [`read`] to name.
pub(super) async fn check_version(folder: &Folder, segment: &Segment) -> Result<()> {
    let contents = match load(folder, segment).await {
        Err(Error::Damaged { .. }) => return Ok(()),
        other => other?,
    };
    let mut decoder = StreamDecoder::new();
    let _ = next_batch(&mut decoder, &mut contents.into(), "");
    match decoder.schema().as_ref().and_then(|schema| schema.metadata().get(VERSION_KEY)) {
        Some(version) if version != VERSION => {
            Err(Error::TooNew { place: folder.describe(&segment.name), version: version.clone() })
        }
        _ => Ok(()),
    }
}

/// The next batch of a file. Arrow's reader asserts in places on what only a damaged file breaks.
fn next_batch(decoder: &mut StreamDecoder, buffer: &mut Buffer, place: &str) -> Result<Option<RecordBatch>> {
    let damaged = |reason: String| Error::Damaged { place: place.to_owned(), reason };
    let decoded = catch_unwind(AssertUnwindSafe(|| decoder.decode(buffer)));
    decoded.map_err(|_| damaged("it is not sound Arrow data".to_owned()))?.map_err(|error| damaged(error.to_string()))
}

/// The table's columns, as a file has them.
pub(super) async fn schema(folder: &Folder, segment: &Segment) -> Result<SchemaRef> {
    let (mut decoder, place) = (StreamDecoder::new(), folder.describe(&segment.name));
    next_batch(&mut decoder, &mut load(folder, segment).await?.into(), &place)?;
    let stored = decoder.schema().ok_or_else(|| Error::Damaged { place, reason: "it has no columns".to_owned() })?;
    Ok(Arc::new(Schema::new(stored.fields()[..stored.fields().len().saturating_sub(1)].to_vec())))
}

/// The changes of a file that count.
pub(super) async fn read(folder: &Folder, spec: &TableSpec, segment: &Segment) -> Result<Vec<Change>> {
    let place = folder.describe(&segment.name);
    let (mut decoder, mut buffer) = (StreamDecoder::new(), Buffer::from(load(folder, segment).await?));
    let (expected, mut changes) = (stored_schema(spec), Vec::new());
    while let Some(batch) = next_batch(&mut decoder, &mut buffer, &place)? {
        let version = batch.schema_ref().metadata().get(VERSION_KEY).map_or("none", String::as_str);
        if version != VERSION {
            return Err(Error::TooNew { place, version: version.to_owned() });
        }
        let types = |schema: &Schema| Vec::from_iter(schema.fields().iter().map(|field| field.data_type().clone()));
        if types(batch.schema_ref()) != types(&expected) {
            return Err(Error::Unsupported(format!("{place} holds other columns than the table `{}`", spec.name)));
        }
        let (deleted, columns) = (batch.column(batch.num_columns() - 1), &batch.columns()[..batch.num_columns() - 1]);
        let rows = RecordBatch::try_new(spec.schema.clone(), columns.to_vec())?;
        changes.push(if deleted.as_boolean().true_count() == 0 {
            Change::Put(rows)
        } else {
            Change::Delete(rows.project(&Vec::from_iter(0..spec.identity_columns()))?)
        });
    }
    changes.truncate(segment.batches.unwrap_or(usize::MAX));
    Ok(changes)
}
