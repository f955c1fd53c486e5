//! Reads the log back.

use std::collections::btree_map::Entry as Slot;

use rillway_connector::{CommitId, Epoch, Generation, Position, Range};
use rillway_storage::Folder;

use crate::entry::{ENTRIES, Entry, Known, file_name, file_number};
use crate::{Commit, CommittedEpoch, EpochPlan, Error, Result, Snapshot, envelope, fence};

/// How often the log is read before it counts as damaged. A writer at work may delete a file that has just been listed.
const ATTEMPTS: usize = 3;

/// What a restart needs of the log.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct History {
    /// The id that the query's first start gave it.
    pub query_id: Option<String>,
    /// The commits from the last one with a snapshot on, or from the first to be replayed or published if that is older.
    /// Oldest first, and without the epochs that a rollback has undone.
    pub commits: Vec<Commit>,
    /// The epochs that were planned and not committed, oldest first.
    pub planned: Vec<EpochPlan>,
    /// The last commit known to have been published.
    pub published: Option<CommitId>,
    pub(crate) span: Span,
    /// The generation that wrote the newest entry.
    pub(crate) generation: Generation,
}

/// The entry numbers in use.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Span {
    /// The oldest that exists.
    pub(crate) first: u64,
    /// The oldest that a restart reads.
    pub(crate) needed: u64,
    /// The newest with a snapshot.
    pub(crate) snapshot: u64,
    /// The one to write next.
    pub(crate) next: u64,
}

impl History {
    /// Reads the log of the checkpoint in `folder`, and changes nothing.
    pub async fn read(folder: &Folder) -> Result<Self> {
        Self::read_with(folder, &mut Known::new()).await
    }

    /// The same, taking entries from `known` and adding the others to it.
    pub(crate) async fn read_with(folder: &Folder, known: &mut Known) -> Result<Self> {
        for _ in 1..ATTEMPTS {
            match Self::try_read(folder, known).await {
                Err(Error::Damaged { .. }) => known.clear(),
                other => return other,
            }
        }
        Self::try_read(folder, known).await
    }

    async fn try_read(folder: &Folder, known: &mut Known) -> Result<Self> {
        let recorded = fence::recorded_entries(folder).await?;
        let entries = folder.child(ENTRIES);
        let numbers: Vec<_> = entries.list().await?.iter().filter_map(|file| file_number(&file.name)).collect();
        let next = numbers.iter().max().map_or(0, |newest| newest + 1).max(recorded);
        let span = Span { first: numbers.into_iter().min().unwrap_or(0), next, ..Span::default() };
        let mut history = Self { span, ..Self::default() };
        let (mut has_snapshot, mut end) = (false, Epoch(u64::MAX));
        for sequence in (0..next).rev() {
            let entry: Entry = match known.entry(sequence) {
                Slot::Occupied(slot) => slot.get().clone(),
                Slot::Vacant(slot) => slot.insert(envelope::read(&entries, &file_name(sequence)).await?).clone(),
            };
            if sequence + 1 == next {
                history.query_id = Some(entry.query_id.clone());
                (history.planned, history.published) = (entry.planned, entry.published);
                history.generation = entry.generation;
            }
            if entry.sequence != sequence || history.query_id != Some(entry.query_id) {
                let reason = "it was copied from another place in the log, or from another checkpoint".to_owned();
                return Err(Error::Damaged { place: entries.describe(&file_name(sequence)), reason });
            }
            let Some(mut commit) = entry.commit else { continue };
            if commit.snapshot.is_some() && !std::mem::replace(&mut has_snapshot, true) {
                history.span.snapshot = sequence;
            }
            let first_epoch = commit.first_epoch();
            let is_settled =
                commit.id <= history.published.map_or(CommitId(0), CommitId::next) || commit.event.is_none();
            end = end.min(commit.next_epoch);
            commit.epochs.retain(|epoch| epoch.plan.epoch < end);
            history.commits.push(commit);
            if has_snapshot && is_settled && history.commits[0].replay_from.is_none_or(|epoch| first_epoch <= epoch) {
                history.span.needed = sequence;
                break;
            }
        }
        history.commits.reverse();
        Ok(history)
    }

    /// The newest commit.
    pub fn last_commit(&self) -> Option<&Commit> {
        self.commits.last()
    }

    /// The commits that may not have been published, oldest first. A repair leaves the one before it as it was.
    pub fn unpublished(&self) -> impl Iterator<Item = &Commit> {
        let last_of_a_run = self.commits.iter().rposition(|commit| commit.event.is_none()).unwrap_or(0);
        self.commits[last_of_a_run..].iter().filter(|commit| Some(commit.id) > self.published)
    }

    /// The last logged position of `source`.
    pub fn position(&self, source: &str) -> Option<&Position> {
        self.snapshot()?.positions.get(source)
    }

    /// The ranges of `source` that were committed after [`position`](Self::position), oldest first.
    pub fn ranges<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a Range> {
        let from = self.snapshot().map_or(Epoch(0), |snapshot| snapshot.before);
        let later = self.epochs_from(from).filter_map(move |epoch| epoch.plan.ranges.get(source));
        self.snapshot().and_then(|snapshot| snapshot.ranges.get(source)).into_iter().chain(later).flatten()
    }

    /// The committed epochs from `first` on, as far as [`commits`](Self::commits) reaches back.
    pub fn epochs_from(&self, first: Epoch) -> impl Iterator<Item = &CommittedEpoch> {
        self.commits.iter().flat_map(|commit| &commit.epochs).filter(move |epoch| epoch.plan.epoch >= first)
    }

    /// How many entries have been written since the last snapshot.
    pub fn entries(&self) -> u64 {
        self.span.next - self.span.snapshot
    }

    pub(crate) fn snapshot(&self) -> Option<&Snapshot> {
        self.commits.iter().rev().find_map(|commit| commit.snapshot.as_ref())
    }
}
