//! What the log holds.

use std::collections::BTreeMap;

use rillway_connector::{CommitId, Epoch, EventTime, Generation, Position, Range, Staged};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What an epoch is to read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EpochPlan {
    /// The epoch.
    pub epoch: Epoch,
    /// The time that `now()` gives in it.
    pub processing_time: EventTime,
    /// The new input of each source that has any, by the source's name. A source has several ranges, oldest first, if
    /// the epoch ran in steps whose ranges could not be joined.
    pub ranges: BTreeMap<String, Vec<Range>>,
}

/// An epoch that has run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommittedEpoch {
    /// What it read.
    pub plan: EpochPlan,
    /// What it staged, by the sink's name.
    pub staged: BTreeMap<String, Vec<Staged>>,
    /// The query's watermark after it.
    pub watermark: EventTime,
    /// A digest of its changes to the state, if a restart may have to make them again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    /// All else that is known of it, such as its offsets for people and each source's watermark.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub notes: Value,
}

/// Where every source stood before an epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// The first epoch whose ranges the positions do not include.
    pub before: Epoch,
    /// The positions, by the source's name.
    pub positions: BTreeMap<String, Position>,
    /// The ranges by which each source had gone past its position, where no cursor was at hand to add them to it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ranges: BTreeMap<String, Vec<Range>>,
}

/// Something that was done to a checkpoint between two epochs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// When it was done.
    pub time: EventTime,
    /// What was done.
    pub action: Action,
}

/// What was done to a checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// The epochs from the commit's `next_epoch` on no longer count. Publishing the commit takes their output back.
    Rollback {
        /// The last epoch that had been committed.
        from: Epoch,
        /// The sinks whose output goes back.
        sinks: Vec<String>,
        /// What could not go back, and was accepted.
        accepted: Vec<String>,
    },
    /// Offsets or watermarks were set.
    Repair {
        /// Which, and to what.
        what: String,
    },
    /// A backfill has ended, so the sources start at their own beginnings.
    Backfill {
        /// What stood in for which source.
        what: String,
    },
}

/// A point of no return.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    /// Its id, above that of every earlier commit.
    pub id: CommitId,
    /// The epochs that it makes final, in order. A commit that only tidies up has none.
    pub epochs: Vec<CommittedEpoch>,
    /// The epoch that runs next.
    pub next_epoch: Epoch,
    /// Positions as of one of its epochs, or of its end. They make earlier entries unnecessary, but for a replay.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// The first committed epoch that a restart must run again, if the saved state lacks any. It never falls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_from: Option<Epoch>,
    /// All else that the query needs to go on from here, such as its watermarks and state files.
    pub state: Value,
    /// Where the epochs whose state it is the first to include end within the state files.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub saves: Value,
    /// The oldest epoch that a rollback may go back to, if any are retained. It never falls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retained_from: Option<Epoch>,
    /// What stands in for which source, while a backfill is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backfill: Option<String>,
    /// Why it was written, if not by a run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
}

impl Commit {
    /// A commit whose `state` is all that a restart needs, for a program that logs no epochs. Earlier entries can go.
    pub fn of_state(id: CommitId, state: Value) -> Self {
        Self { id, state, snapshot: Some(Snapshot::default()), ..Self::default() }
    }

    /// The first epoch that its saved state lacks.
    pub fn saved_before(&self) -> Epoch {
        self.replay_from.unwrap_or(self.next_epoch)
    }

    /// What its event did, if it has one.
    pub fn action(&self) -> Option<&Action> {
        self.event.as_ref().map(|event| &event.action)
    }

    pub(crate) fn first_epoch(&self) -> Epoch {
        self.epochs.first().map_or(self.next_epoch, |epoch| epoch.plan.epoch)
    }
}

/// One file of the log. Everything but the commit restates the whole truth, so only the newest entry's word counts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) query_id: String,
    pub(crate) sequence: u64,
    pub(crate) generation: Generation,
    pub(crate) published: Option<CommitId>,
    pub(crate) planned: Vec<EpochPlan>,
    pub(crate) commit: Option<Commit>,
}

/// Entries that have been read, by number. None ever changes, so a start need read none twice.
pub(crate) type Known = BTreeMap<u64, Entry>;

pub(crate) const ENTRIES: &str = "log";

pub(crate) fn file_name(number: u64) -> String {
    format!("{number:020}.json")
}

pub(crate) fn file_number(name: &str) -> Option<u64> {
    name.strip_suffix(".json").filter(|digits| digits.len() == 20)?.parse().ok()
}
