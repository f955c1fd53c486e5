//! The files of a spool. Records are numbered from 0, across all runs.
//!
//! | Name | Holds |
//! |---|---|
//! | `FIRST.spool` | A segment: the records from `FIRST` on as an Arrow IPC stream, and their ids |
//! | `FROM-TO.seen` | A ledger: the ids of the records `FROM..TO`, whose segments may be gone |
//! | `owner` | The run that may acknowledge messages |
//!
//! Each is a CRC-32 of the rest, the length of a JSON header, that header, 16 bytes for each id, and any records.

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::feed::Id;
use crate::versioned::Versioned;
use crate::{Error, Result, ipc};

const OWNER: &str = "owner";
/// Far more than a segment is ever given.
const MAX_RECORDS: usize = u32::MAX as usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Name {
    Segment { first: u64 },
    Ledger { to: u64, from: u64 },
}

impl Name {
    pub(super) fn parse(name: &str) -> Option<Self> {
        match name.split_once('.')? {
            (first, "spool") => Some(Self::Segment { first: first.parse().ok()? }),
            (span, "seen") => {
                let (from, to) = span.split_once('-')?;
                Some(Self::Ledger { from: from.parse().ok()?, to: to.parse().ok()? })
            }
            _ => None,
        }
    }

    pub(super) fn text(self) -> String {
        match self {
            Self::Segment { first } => format!("{first:020}.spool"),
            Self::Ledger { from, to } => format!("{from:020}-{to:020}.seen"),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    name: String,
    input: String,
    /// Keeps the files of two runs different, as a put-if-absent takes equal contents for its own.
    run: String,
    ids: usize,
}

impl Versioned for Header {
    const WHAT: &'static str = "file of spooled messages";
    const VERSION: u64 = 1;
}

/// A file that has been checked.
pub(super) struct Stored {
    place: String,
    run: String,
    pub(super) ids: Vec<Id>,
    body: Bytes,
    pub(super) bytes: u64,
}

impl Stored {
    pub(super) fn records(&self) -> Result<RecordBatch> {
        let records =
            ipc::read_one(self.body.clone()).filter(|records| (1..=MAX_RECORDS).contains(&records.num_rows()));
        records.ok_or_else(|| lost(&self.place, "damaged"))
    }
}

/// A spool's folder.
#[derive(Clone)]
pub(super) struct Files {
    pub(super) folder: Folder,
    /// See [`Feed::identity`](super::Feed::identity).
    pub(super) input: String,
}

impl Files {
    pub(super) fn encode(&self, name: &str, run: &str, ids: &[Id], records: Option<&RecordBatch>) -> Result<Bytes> {
        let header = Header { name: name.to_owned(), input: self.input.clone(), run: run.to_owned(), ids: ids.len() };
        let header = header.to_json().to_string();
        let mut bytes = vec![0; 4];
        bytes.extend((header.len() as u32).to_le_bytes());
        bytes.extend(header.as_bytes());
        ids.iter().for_each(|id| bytes.extend(id.to_le_bytes()));
        if let Some(records) = records {
            let mut writer = StreamWriter::try_new(&mut bytes, records.schema_ref())?;
            writer.write(records)?;
            writer.finish()?;
        }
        let checksum = crc32fast::hash(&bytes[4..]);
        bytes[..4].copy_from_slice(&checksum.to_le_bytes());
        Ok(bytes.into())
    }

    pub(super) async fn read(&self, name: &str) -> Result<Stored> {
        let bytes = match self.folder.get(name).await {
            Err(rillway_storage::Error::NotFound(_)) => return Err(self.lost(name, "missing")),
            other => other?,
        };
        let damaged = || self.lost(name, "damaged");
        let (json, rest) = unwrap(&bytes).ok_or_else(damaged)?;
        let header = Header::from_json(&json)?;
        self.check_input(&header.input)?;
        let parts = rest.split_at_checked(header.ids.saturating_mul(size_of::<Id>()));
        let (ids, body) = parts.filter(|_| header.name == name).ok_or_else(damaged)?;
        let ids = ids.as_chunks().0.iter().copied().map(Id::from_le_bytes).collect();
        let place = self.folder.describe(name);
        Ok(Stored { place, run: header.run, ids, body: bytes.slice_ref(body), bytes: bytes.len() as u64 })
    }

    pub(super) fn check_input(&self, stored: &str) -> Result<()> {
        if stored == self.input {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the checkpoint belongs to {stored}, and the source now reads {}. Go back to that, or use a new checkpoint",
            self.input
        )))
    }

    pub(super) fn lost(&self, name: &str, how: &str) -> Error {
        lost(&self.folder.describe(name), how)
    }

    /// Takes the spool from any earlier run. A run claims and then lists, and a run writes and then
    /// [checks](Self::check_owner). So each segment is either seen by the new run or never acknowledged by the old.
    pub(super) async fn claim(&self, run: &str) -> Result<()> {
        let earlier = match self.folder.get(OWNER).await {
            Err(rillway_storage::Error::NotFound(_)) => Bytes::new(),
            other => other?,
        };
        // A spool of a later version is not this run's to take.
        unwrap(&earlier).map(|(header, _)| Header::from_json(&header)).transpose()?;
        Ok(self.folder.put(OWNER, self.encode(OWNER, run, &[], None)?).await?)
    }

    pub(super) async fn check_owner(&self, run: &str) -> Result<()> {
        if self.read(OWNER).await?.run == run {
            return Ok(());
        }
        Err(Error::Failed(format!("another run has taken over {}. Run the job in one place at a time", self.folder)))
    }
}

fn lost(place: &str, how: &str) -> Error {
    Error::Failed(format!(
        "{place} keeps track of messages that cannot be received again, and it is {how}. Restore it from a backup, or \
         use a new checkpoint"
    ))
}

/// The header and what follows it, if the checksum holds.
fn unwrap(bytes: &[u8]) -> Option<(serde_json::Value, &[u8])> {
    let (checksum, rest) = bytes.split_first_chunk()?;
    if u32::from_le_bytes(*checksum) != crc32fast::hash(rest) {
        return None;
    }
    let (length, rest) = rest.split_first_chunk()?;
    let (header, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((serde_json::from_slice(header).ok()?, rest))
}
