//! Rows that wait for their file, as Arrow IPC.

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Epoch, Error, Result, ipc};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Up to this size rows travel within the commit, so that a trickle costs no request of its own.
pub(super) const INLINE_BYTES: usize = 16 << 10;

/// Some rows, which start with those of one task in one epoch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rows {
    pub(super) epoch: Epoch,
    pub(super) task: usize,
    /// How many of them each epoch has, in order. Epochs that cannot be gone back to count as the last of those.
    counts: Vec<(Epoch, usize)>,
    pub(super) bytes: u64,
    /// It has 53 bits, so any JSON reader keeps it.
    checksum: u64,
    rows: Place,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    Base64(String),
    /// A file of the staging folder.
    File(String),
}

impl Versioned for Rows {
    const WHAT: &'static str = "list of rows that wait for a file";
    const VERSION: u64 = 1;
}

impl Rows {
    /// Makes `batch` durable, under `name` unless it is small.
    pub(super) async fn store(
        staging: &Folder,
        name: String,
        first: (Epoch, usize),
        batch: &RecordBatch,
    ) -> Result<Self> {
        let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
        writer.write(batch)?;
        let encoded = writer.into_inner()?;
        let (bytes, checksum) = (encoded.len() as u64, xxh3_64(&encoded) >> 11);
        let rows = if encoded.len() <= INLINE_BYTES {
            Place::Base64(BASE64_STANDARD.encode(encoded))
        } else {
            staging.put(&name, encoded.into()).await?;
            Place::File(name)
        };
        Ok(Self { epoch: first.0, task: first.1, counts: vec![(first.0, batch.num_rows())], bytes, checksum, rows })
    }

    /// The same rows, as the ones that `parts` were merged into. Epochs from `floor` on stay apart.
    pub(super) fn made_of(self, parts: &[Self], floor: Option<Epoch>) -> Self {
        let mut counts = Vec::<(Epoch, usize)>::new();
        for &(epoch, count) in parts.iter().flat_map(|part| &part.counts) {
            match counts.last_mut().filter(|(last, _)| *last == epoch || floor.is_none_or(|floor| epoch <= floor)) {
                Some(last) => *last = (epoch, last.1 + count),
                None => counts.push((epoch, count)),
            }
        }
        Self { counts, ..self }
    }

    pub(super) fn last_epoch(&self) -> Epoch {
        self.counts.last().map_or(self.epoch, |(epoch, _)| *epoch)
    }

    /// Only those of the epochs up to `last`.
    pub(super) fn up_to(mut self, last: Epoch) -> Self {
        self.counts.retain(|(epoch, _)| *epoch <= last);
        self
    }

    pub(super) fn file(&self) -> Option<&str> {
        if let Place::File(name) = &self.rows { Some(name) } else { None }
    }

    pub(super) async fn load(&self, staging: &Folder) -> Result<RecordBatch> {
        let lost = |how| {
            let place = self.file().map_or("the checkpoint".to_owned(), |name| staging.describe(name));
            Error::Failed(format!(
                "committed rows from epoch {} on wait for their file in {place}, and are {how}. Restore it, or those \
                 rows are lost",
                self.epoch
            ))
        };
        let encoded: Bytes = match &self.rows {
            Place::Base64(text) => BASE64_STANDARD.decode(text).map_err(|_| lost("damaged"))?.into(),
            Place::File(name) => match staging.get(name).await {
                Err(rillway_storage::Error::NotFound(_)) => return Err(lost("missing")),
                other => other?,
            },
        };
        if xxh3_64(&encoded) >> 11 != self.checksum {
            return Err(lost("damaged"));
        }
        let all = ipc::read_one(encoded).ok_or_else(|| lost("damaged"))?;
        Ok(all.slice(0, all.num_rows().min(self.counts.iter().map(|(_, count)| count).sum())))
    }
}
