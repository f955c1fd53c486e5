//! What the log holds so that the state and the watermarks after any retained epoch can be told.

use std::collections::BTreeMap;

use rillway_connector::Epoch;
use rillway_log::{Commit, CommittedEpoch};
use rillway_state::{Cut, Manifest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::watermark::Watermarks;
use crate::{Error, Progress, Result};

/// The files of each table.
pub(super) type Files = BTreeMap<String, Manifest>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct EpochNotes {
    pub(super) rows_in: u64,
    pub(super) rows_out: u64,
    /// Where each source then stood, for people.
    pub(super) offsets: BTreeMap<String, Value>,
    /// The last epoch of a commit leaves them to the commit's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) watermarks: Option<Watermarks>,
    /// The sink that showed its rows without staging them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) shown_by: Option<String>,
}

impl EpochNotes {
    pub(crate) fn write(
        report: &Progress,
        rows_out: u64,
        watermarks: Option<Watermarks>,
        at_once: Option<&String>,
    ) -> Result<Value> {
        to_json(&Self {
            rows_in: report.num_input_rows,
            rows_out,
            offsets: report.sources.iter().map(|source| (source.name.clone(), source.end_offset.clone())).collect(),
            watermarks,
            shown_by: at_once.filter(|_| rows_out > 0).cloned(),
        })
    }

    pub(super) fn of(epoch: &CommittedEpoch) -> Result<Self> {
        Ok(from_json::<Option<Self>>(&epoch.notes)?.unwrap_or_default())
    }
}

/// One write of state, which holds the epochs from `first` on.
#[derive(Serialize, Deserialize)]
pub(crate) struct Save {
    pub(crate) first: Epoch,
    pub(crate) tables: BTreeMap<String, SavedTable>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedTable {
    /// Where each epoch ends.
    pub(crate) cuts: Vec<Cut>,
    /// What the cuts are of, unless that is what the commit's record names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) files: Option<Manifest>,
}

/// The state that one commit names.
pub(super) struct Saved {
    pub(super) files: Files,
    before: Epoch,
    saves: Vec<Save>,
}

impl Saved {
    pub(super) fn of(commit: &Commit) -> Result<Self> {
        let tables = commit.state["tables"].as_object().into_iter().flatten();
        let files = tables.map(|(name, table)| Ok((name.clone(), from_json(&table["files"])?)));
        let saves = from_json::<Option<_>>(&commit.saves)?.unwrap_or_default();
        Ok(Self { files: files.collect::<Result<_>>()?, before: commit.saved_before(), saves })
    }

    /// The files after `epoch`, which this commit was the first to include.
    pub(super) fn after(&self, epoch: Epoch) -> Option<Files> {
        if epoch.next() == self.before || self.files.is_empty() {
            return Some(self.files.clone());
        }
        let save = self.saves.iter().rfind(|save| save.first <= epoch)?;
        let version = |(name, files): (&String, &Manifest)| {
            let table = save.tables.get(name)?;
            let cut = table.cuts.get((epoch.0 - save.first.0) as usize)?;
            Some((name.clone(), table.files.as_ref().unwrap_or(files).up_to(*cut)))
        };
        self.files.iter().map(version).collect()
    }
}

/// Each file's path in the folder `state`.
pub(super) fn paths<'a>(files: impl IntoIterator<Item = (&'a String, &'a Manifest)>) -> impl Iterator<Item = String> {
    files.into_iter().flat_map(|(table, files)| files.0.iter().map(move |file| format!("{table}/{}", file.name)))
}

pub(super) fn from_json<T: DeserializeOwned>(json: &Value) -> Result<T> {
    T::deserialize(json)
        .map_err(|error| Error::Refused(format!("the checkpoint was not written by rillway's driver: {error}")))
}

pub(super) fn to_json(value: &impl Serialize) -> Result<Value> {
    Ok(serde_json::to_value(value).map_err(rillway_log::Error::from)?)
}
