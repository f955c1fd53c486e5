//! The files of an outbox: `N.piece` is message N, counted from 1, and `acknowledged-ID` is how far each subscriber is.
//! No file changes, and of several acknowledgements the furthest counts. So a process that wakes late takes nothing back.
//!
//! Each is a CRC-32 of the rest, a line of JSON, and for a piece its rows as an Arrow IPC stream.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::versioned::Versioned;
use rillway_connector::{CommitId, Epoch, Error, Result, SinkContext, ipc};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::cut::encode;

const ACKNOWLEDGED: &str = "acknowledged";
const PARALLEL_DELETES: usize = 8;

/// Which rows a piece holds.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Label {
    pub(super) commit: CommitId,
    pub(super) epoch: Epoch,
    /// The epoch's rows up to the end of this piece.
    pub(super) rows: usize,
    pub(super) ends_epoch: bool,
}

impl Versioned for Label {
    const WHAT: &'static str = "message of a Flight sink";
    const VERSION: u64 = 1;
}

/// The last piece that each subscriber is done with.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Acknowledged {
    pub(super) subscribers: BTreeMap<String, u64>,
}

impl Acknowledged {
    /// A subscriber that is new starts with the oldest rows that are kept.
    pub(super) fn by(&self, subscriber: &str) -> u64 {
        let floor = || self.subscribers.values().min();
        self.subscribers.get(subscriber).or_else(floor).copied().unwrap_or_default()
    }
}

impl Versioned for Acknowledged {
    const WHAT: &'static str = "list of subscribers of a Flight sink";
    const VERSION: u64 = 1;
}

#[derive(Default)]
pub(super) struct Contents {
    /// The size of each piece.
    pub(super) sizes: BTreeMap<u64, u64>,
    /// By the names of their files.
    pub(super) acknowledged: BTreeMap<String, Acknowledged>,
}

pub(super) struct Files(pub(super) Folder);

pub(super) fn piece_name(number: u64) -> String {
    format!("{number:020}.piece")
}

fn seal(header: &impl Versioned, body: &[u8]) -> Bytes {
    let mut bytes = [&[0; 4], header.to_json().to_string().as_bytes(), b"\n", body].concat();
    let checksum = crc32fast::hash(&bytes[4..]);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
    bytes.into()
}

impl Files {
    pub(super) fn of(context: &SinkContext) -> Self {
        Self(context.scratch.child("outbox"))
    }

    /// Removes what a crash left half written.
    pub(super) async fn tidy(&self) -> Result<()> {
        let files = self.0.list_where(Arc::new(|name, _| name.starts_with('.'))).await?;
        self.delete(files.into_iter().map(|file| file.name).collect()).await
    }

    /// Gives the file's size. A paused earlier run can write only the same rows under this name, which is no conflict.
    pub(super) async fn write_piece(&self, number: u64, label: Label, rows: &RecordBatch) -> Result<u64> {
        let bytes = seal(&label, &encode(rows)?);
        self.0.create(&piece_name(number), bytes.clone()).await?;
        Ok(bytes.len() as u64)
    }

    pub(super) async fn read_piece(&self, number: u64) -> Result<(Label, RecordBatch)> {
        let name = piece_name(number);
        let (label, body) = self.read(&name).await?.ok_or_else(|| self.lost(&name, "missing"))?;
        Ok((label, ipc::read_one(body).ok_or_else(|| self.lost(&name, "damaged"))?))
    }

    pub(super) async fn contents(&self) -> Result<Contents> {
        let mut missed = Vec::new();
        'listing: loop {
            let mut contents = Contents::default();
            for file in self.0.list().await? {
                if let Some(number) = file.name.strip_suffix(".piece").and_then(|number| number.parse().ok()) {
                    contents.sizes.insert(number, file.size);
                } else if file.name.starts_with(ACKNOWLEDGED) {
                    match self.read(&file.name).await? {
                        Some((acknowledged, _)) => drop(contents.acknowledged.insert(file.name, acknowledged)),
                        None if missed.contains(&file.name) => return Err(self.lost(&file.name, "missing")),
                        // A later one has taken its place.
                        None => {
                            missed.push(file.name);
                            continue 'listing;
                        }
                    }
                }
            }
            return Ok(contents);
        }
    }

    /// Gives the file's name.
    pub(super) async fn write_acknowledged(&self, subscribers: BTreeMap<String, u64>) -> Result<String> {
        let name = format!("{ACKNOWLEDGED}-{}", uuid::Uuid::new_v4().simple());
        self.0.put(&name, seal(&Acknowledged { subscribers }, &[])).await?;
        Ok(name)
    }

    pub(super) async fn delete(&self, names: Vec<String>) -> Result<()> {
        let deletes = stream::iter(names).map(|name| async move { self.0.delete(&name).await });
        Ok(deletes.buffer_unordered(PARALLEL_DELETES).try_collect().await?)
    }

    async fn read<T: Versioned>(&self, name: &str) -> Result<Option<(T, Bytes)>> {
        let bytes = match self.0.get(name).await {
            Err(rillway_storage::Error::NotFound(_)) => return Ok(None),
            other => other?,
        };
        let unseal = || {
            let (checksum, rest) = bytes.split_first_chunk()?;
            let end = rest.iter().position(|&byte| byte == b'\n')?;
            let header = serde_json::from_slice(&rest[..end]).ok()?;
            (u32::from_le_bytes(*checksum) == crc32fast::hash(rest))
                .then(|| (header, bytes.slice_ref(&rest[end + 1..])))
        };
        let (header, body) = unseal().ok_or_else(|| self.lost(name, "damaged"))?;
        Ok(Some((T::from_json(&header)?, body)))
    }

    fn lost(&self, name: &str, how: &str) -> Error {
        let place = self.0.describe(name);
        Error::Failed(format!(
            "{place} is {how}, and subscribers need it. Restore it from a backup, or use a new checkpoint"
        ))
    }
}
