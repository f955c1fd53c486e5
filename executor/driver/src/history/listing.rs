//! The log as people read it.

use std::collections::BTreeMap;

use rillway_connector::{CommitId, Epoch};
use rillway_log::{Action, Commit, EpochPlan};
use serde::Serialize;
use serde_json::Value;

use super::Retained;
use super::notes::{EpochNotes, from_json};
use crate::Result;
use crate::progress::instant;

/// What a query's log still holds.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Listing {
    /// The first and the last epoch that a rollback can go back to.
    pub retained: Option<(Epoch, Epoch)>,
    /// Epochs, rollbacks and repairs, oldest first.
    pub entries: Vec<Listed>,
}

/// An epoch, or something that was done between two.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Listed {
    /// Which of those it is.
    pub kind: ListedKind,
    /// What has become of it.
    pub status: ListedStatus,
    /// The epoch, or the last that counted afterwards.
    pub epoch: Option<Epoch>,
    /// Its commit.
    pub commit: Option<CommitId>,
    /// When it was planned or done, in RFC 3339.
    pub time: String,
    /// How many rows the epoch read.
    pub num_input_rows: Option<u64>,
    /// How many it wrote.
    pub num_output_rows: Option<u64>,
    /// The query's watermark afterwards, in RFC 3339.
    pub watermark: Option<String>,
    /// Where each source stood after the epoch.
    pub offsets: BTreeMap<String, Value>,
    /// What was done, if it is no epoch.
    pub description: Option<String>,
}

/// What a line of the log is about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ListedKind {
    /// An epoch.
    #[default]
    Epoch,
    /// A rollback.
    Rollback,
    /// A repair.
    Repair,
    /// The end of a backfill.
    Backfill,
}

/// What has become of a line of the log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ListedStatus {
    /// The epoch has not been committed.
    #[default]
    Planned,
    /// It counts, and a rollback can go back to it.
    Retained,
    /// It counts, and is too old to go back to.
    Expired,
    /// A rollback has taken it back.
    Undone,
    /// The rollback has yet to take the output back. The next rollback or run does.
    Unfinished,
    /// The rollback, the repair or the backfill is in force.
    Done,
}

impl Retained {
    /// The epochs, rollbacks and repairs that the log still holds.
    pub fn listing(&self) -> Result<Listing> {
        let (timeline, mut entries) = (&self.timeline, Vec::<Listed>::new());
        let retained = timeline.retained();
        for commit in timeline.commits() {
            for epoch in &commit.epochs {
                let (notes, is_retained) =
                    (EpochNotes::of(epoch)?, retained.as_ref().is_some_and(|all| *all.start() <= epoch.plan.epoch));
                entries.push(Listed {
                    status: if is_retained { ListedStatus::Retained } else { ListedStatus::Expired },
                    commit: Some(commit.id),
                    num_input_rows: Some(notes.rows_in),
                    num_output_rows: Some(notes.rows_out),
                    watermark: instant(epoch.watermark),
                    offsets: notes.offsets,
                    ..planned(&epoch.plan)
                });
            }
            let Some(mut event) = event(commit)? else { continue };
            if event.kind == ListedKind::Rollback {
                let is_undone = |it: &&mut Listed| match it.kind {
                    ListedKind::Epoch | ListedKind::Backfill => it.epoch > event.epoch,
                    ListedKind::Repair => it.epoch >= event.epoch,
                    ListedKind::Rollback => false,
                };
                entries.iter_mut().filter(is_undone).for_each(|it| it.status = ListedStatus::Undone);
                if timeline.published() < Some(commit.id) {
                    event.status = ListedStatus::Unfinished;
                }
            }
            entries.push(event);
        }
        entries.extend(timeline.planned().iter().map(planned));
        Ok(Listing { retained: retained.map(|epochs| epochs.into_inner()), entries })
    }
}

fn planned(plan: &EpochPlan) -> Listed {
    Listed { epoch: Some(plan.epoch), time: instant(plan.processing_time).unwrap_or_default(), ..Listed::default() }
}

fn event(commit: &Commit) -> Result<Option<Listed>> {
    let Some(event) = &commit.event else { return Ok(None) };
    let (kind, description) = match &event.action {
        Action::Rollback { from, accepted, .. } => {
            let accepted = String::from_iter(accepted.iter().map(|obstacle| format!("; forced, though {obstacle}")));
            (ListedKind::Rollback, format!("rolled back from epoch {from}{accepted}"))
        }
        Action::Repair { what } => (ListedKind::Repair, what.clone()),
        Action::Backfill { what } => (ListedKind::Backfill, format!("backfilled {what}")),
    };
    Ok(Some(Listed {
        kind,
        status: ListedStatus::Done,
        epoch: commit.next_epoch.0.checked_sub(1).map(Epoch),
        commit: Some(commit.id),
        time: instant(event.time).unwrap_or_default(),
        watermark: instant(from_json(&commit.state["watermarks"]["query"])?),
        description: Some(description),
        ..Listed::default()
    }))
}
