//! Staged rows as Arrow IPC streams, each small enough to check whole before any of its rows is used.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::versioned::Versioned;
use crate::{BatchStream, Error, Result, Staged, Writer, ipc};

/// A segment ends with the batch that takes it past this size.
const SEGMENT_BYTES: usize = 4 << 20;

/// What one writer staged.
#[derive(Serialize, Deserialize)]
pub(super) struct Segments {
    stem: String,
    /// The CRC-32 of each segment.
    checksums: Vec<u32>,
}

impl Versioned for Segments {
    const WHAT: &'static str = "list of staged rows";
    const VERSION: u64 = 1;
}

impl Segments {
    fn name(&self, number: usize) -> String {
        format!("{}-{number}.arrows", self.stem)
    }

    pub(super) fn each(&self) -> impl Iterator<Item = Segment> {
        self.checksums.iter().enumerate().map(|(number, &checksum)| Segment { name: self.name(number), checksum })
    }
}

#[derive(Clone)]
pub(super) struct Segment {
    pub(super) name: String,
    checksum: u32,
}

impl Segment {
    pub(super) async fn read(self, folder: Folder) -> Result<BatchStream> {
        let lost = |how| {
            Error::Failed(format!(
                "{} holds committed rows that were not yet delivered, and it is {how}. Restore it from a backup, or \
                 use a new checkpoint",
                folder.describe(&self.name)
            ))
        };
        let bytes = match folder.get(&self.name).await {
            Err(rillway_storage::Error::NotFound(_)) => return Err(lost("missing")),
            other => other?,
        };
        if crc32fast::hash(&bytes) != self.checksum {
            return Err(lost("damaged"));
        }
        Ok(stream::iter(ipc::read(bytes).ok_or_else(|| lost("damaged"))?).map(Ok).boxed())
    }
}

pub(super) struct SegmentWriter {
    folder: Folder,
    written: Segments,
    open: Option<(SchemaRef, StreamWriter<Vec<u8>>)>,
}

impl SegmentWriter {
    pub(super) fn new(folder: Folder, stem: String) -> Self {
        Self { folder, written: Segments { stem, checksums: Vec::new() }, open: None }
    }

    async fn close_segment(&mut self) -> Result<()> {
        let Some((_, writer)) = self.open.take() else { return Ok(()) };
        let bytes = writer.into_inner()?;
        let name = self.written.name(self.written.checksums.len());
        self.written.checksums.push(crc32fast::hash(&bytes));
        Ok(self.folder.put(&name, bytes.into()).await?)
    }
}

#[async_trait]
impl Writer for SegmentWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        // An IPC stream has one schema, and its writer does not check that.
        if self.open.as_ref().is_some_and(|(schema, _)| schema != batch.schema_ref()) {
            self.close_segment().await?;
        }
        let (_, writer) = match &mut self.open {
            Some(open) => open,
            none => none.insert((batch.schema(), StreamWriter::try_new(Vec::new(), batch.schema_ref())?)),
        };
        writer.write(&batch)?;
        if writer.get_ref().len() >= SEGMENT_BYTES {
            self.close_segment().await?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<Option<Staged>> {
        self.close_segment().await?;
        Ok((!self.written.checksums.is_empty()).then(|| Staged(self.written.to_json())))
    }
}
