//! Reads the retained epochs of a query, which may be running.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rillway_connector::{Epoch, EventTime};
use rillway_log::{Commit, Timeline};
use rillway_state::Manifest;
use rillway_storage::Folder;
use serde_json::Value;

use super::notes::{Files, Saved, from_json};
use crate::{Error, Result};

/// One reading of a query's log. It takes no lock and changes nothing.
#[derive(Debug, Clone)]
pub struct Retained {
    pub(super) folder: Folder,
    pub(super) timeline: Timeline,
}

/// A query's state just after one epoch.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StateAt {
    /// The epoch.
    pub epoch: Epoch,
    /// The query's watermark then.
    pub watermark: EventTime,
    /// Its tables, by name.
    pub tables: BTreeMap<String, StoredTable>,
}

/// One version of a state table. A running query deletes its files once the epoch is no longer retained.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct StoredTable {
    /// Where its files are.
    pub folder: Folder,
    /// The files.
    pub files: Manifest,
    /// What the log then recorded of the table.
    pub recorded: Value,
}

impl Retained {
    /// Reads the log in the folder of one query.
    pub async fn read(folder: &Folder) -> Result<Self> {
        Ok(Self { folder: folder.clone(), timeline: Timeline::read(folder).await? })
    }

    /// The epochs whose state can be read: those that are retained and saved, and at least the last that is saved.
    pub fn epochs(&self) -> Option<RangeInclusive<Epoch>> {
        let last = Epoch(self.timeline.commits().last()?.saved_before().0.checked_sub(1)?);
        Some(self.timeline.retained().map_or(last, |epochs| last.min(*epochs.start()))..=last)
    }

    /// The state just after `epoch`, or the newest that is saved, with any changes that a restart has made to it since.
    pub fn state_at(&self, epoch: Option<Epoch>) -> Result<StateAt> {
        let (Some(epochs), Some(last)) = (self.epochs(), self.timeline.commits().last()) else {
            return Err(Error::Refused(format!("{} holds no state yet. Wait for its first epoch", self.folder)));
        };
        let epoch = epoch.unwrap_or(*epochs.end());
        let (commit, files, watermark) = match self.timeline.epoch(epoch) {
            _ if epoch == *epochs.end() => {
                let lagging = from_json::<Option<_>>(&last.state["replay_watermark"])?;
                let watermark = lagging.map_or_else(|| from_json(&last.state["watermarks"]["query"]), Ok)?;
                (last, Saved::of(last)?.files, watermark)
            }
            Some((_, committed)) if epochs.contains(&epoch) => {
                let (commit, files) = self.saved(epoch)?;
                (commit, files, committed.watermark)
            }
            _ => return Err(self.not_retained(epoch, Some(epochs))),
        };
        let table = |(name, files): (String, Manifest)| {
            let (folder, recorded) =
                (crate::state_folder(&self.folder).child(&name), commit.state["tables"][&name].clone());
            (name, StoredTable { folder, files, recorded })
        };
        Ok(StateAt { epoch, watermark, tables: files.into_iter().map(table).collect() })
    }

    /// The commit that saved `epoch`, and the files as of that epoch.
    pub(super) fn saved(&self, epoch: Epoch) -> Result<(&Commit, Files)> {
        let lost = || Error::Refused(format!("{} does not say where the state of epoch {epoch} is", self.folder));
        let commit = self.timeline.saved_by(epoch).ok_or_else(lost)?;
        Ok((commit, Saved::of(commit)?.after(epoch).ok_or_else(lost)?))
    }

    pub(super) fn not_retained(&self, epoch: Epoch, epochs: Option<RangeInclusive<Epoch>>) -> Error {
        let (folder, more) = (&self.folder, "Raise checkpoint.retain to keep more from now on");
        Error::Refused(match epochs.map(RangeInclusive::into_inner) {
            Some((first, last)) if epoch > last => {
                format!("{folder} has no epoch {epoch}. It retains the epochs {first} to {last}")
            }
            Some((first, last)) => {
                format!("{folder} retains the epochs {first} to {last}, and no longer epoch {epoch}. {more}")
            }
            None => format!("{folder} retains no epoch: none has been committed, or checkpoint.retain was 0"),
        })
    }
}
