//! All of the log that is retained, as the epochs that count now.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::future::join_all;
use rillway_connector::{CommitId, Epoch};
use rillway_storage::Folder;

use crate::entry::{ENTRIES, Entry, Known, file_name, file_number};
use crate::{Action, Commit, CommittedEpoch, EpochPlan, Error, History, Result, Snapshot, envelope};

const PARALLEL_READS: usize = 16;

/// The retained commits, and what rollbacks have left of their epochs.
#[derive(Debug, Clone, Default)]
pub struct Timeline {
    commits: Vec<Commit>,
    /// The entry of each commit.
    pub(crate) entries: Vec<u64>,
    places: BTreeMap<Epoch, Place>,
    /// Whether it goes back to the log's first entry.
    is_whole: bool,
    published: Option<CommitId>,
    planned: Vec<EpochPlan>,
}

/// Where an epoch's facts are, as indices of commits.
#[derive(Debug, Clone, Copy)]
struct Place {
    commit: usize,
    index: usize,
    /// The commit with the snapshot that the positions after it follow from.
    base: Option<usize>,
    /// The first commit whose saved state includes it.
    saved: Option<usize>,
}

impl Timeline {
    /// Reads the log in `folder`. It takes no lock and changes nothing, so a writer may be at work meanwhile.
    pub async fn read(folder: &Folder) -> Result<Self> {
        Self::read_with(&folder.child(ENTRIES), Known::new()).await
    }

    /// Reads those of `entries` that are not `known`.
    pub(crate) async fn read_with(entries: &Folder, mut known: Known) -> Result<Self> {
        let numbers = Vec::from_iter(entries.list().await?.iter().filter_map(|file| file_number(&file.name)));
        let (Some(&first), Some(&last)) = (numbers.iter().min(), numbers.iter().max()) else {
            return Ok(Self::default());
        };
        let (mut found, mut sequences) = (Vec::<Entry>::new(), (first..=last).rev());
        'reading: loop {
            let some = sequences.by_ref().take(PARALLEL_READS);
            let reads = Vec::from_iter(some.map(|number| read_unless(known.remove(&number), entries, number)));
            if reads.is_empty() {
                break;
            }
            for entry in join_all(reads).await {
                // The oldest entries may be deleted meanwhile, and a fenced writer may have left one in their place.
                match entry {
                    Ok(entry) if found.last().is_none_or(|later| entry.precedes(later)) => found.push(entry),
                    Ok(_) => break 'reading,
                    Err(Error::Damaged { .. }) if found.iter().any(|entry| entry.commit.is_some()) => break 'reading,
                    Err(error) => return Err(error),
                }
            }
        }
        let is_whole = found.last().is_some_and(|entry| entry.sequence == 0);
        let (published, planned) = found.first().map(|it| (it.published, it.planned.clone())).unwrap_or_default();
        let commits = found.into_iter().rev().filter_map(|entry| Some((entry.sequence, entry.commit?)));
        Ok(Self { published, planned, ..Self::of(commits, is_whole) })
    }

    fn of(commits: impl Iterator<Item = (u64, Commit)>, is_whole: bool) -> Self {
        let (entries, commits): (Vec<_>, Vec<_>) = commits.unzip();
        let (mut places, mut base) = (BTreeMap::<Epoch, Place>::new(), None);
        for (at, commit) in commits.iter().enumerate() {
            places.split_off(&commit.next_epoch);
            let own = commit.snapshot.as_ref().map(|snapshot| snapshot.before);
            for (index, epoch) in commit.epochs.iter().map(|epoch| epoch.plan.epoch).enumerate() {
                let base = if own.is_some_and(|before| before <= epoch.next()) { Some(at) } else { base };
                places.insert(epoch, Place { commit: at, index, base, saved: None });
            }
            base = own.map(|_| at).or(base);
            // The end of a backfill belongs to its last epoch, so that a rollback to that epoch keeps it.
            if let (Some(Action::Backfill { .. }), Some(mut last)) = (commit.action(), places.last_entry()) {
                last.get_mut().base = base;
            }
            let saved = places.range_mut(..commit.saved_before()).rev().map(|(_, place)| place);
            saved.take_while(|place| place.saved.is_none()).for_each(|place| place.saved = Some(at));
        }
        Self { commits, entries, places, is_whole, ..Self::default() }
    }

    /// The timeline as it was just before the commit `id`.
    #[must_use]
    pub fn before(&self, id: CommitId) -> Self {
        let commits = self.entries.iter().copied().zip(&self.commits).filter(|(_, commit)| commit.id < id);
        Self::of(commits.map(|(entry, commit)| (entry, commit.clone())), self.is_whole)
    }

    /// The commits as they were written, oldest first.
    pub fn commits(&self) -> &[Commit] {
        &self.commits
    }

    /// The last commit known to have been published.
    pub fn published(&self) -> Option<CommitId> {
        self.published
    }

    /// The epochs that are planned and not committed, oldest first.
    pub fn planned(&self) -> &[EpochPlan] {
        &self.planned
    }

    /// The epochs that a rollback can go back to.
    pub fn retained(&self) -> Option<RangeInclusive<Epoch>> {
        let from = self.commits.last()?.retained_from?;
        let (first, _) = self.places.range(from..).find(|(_, place)| self.is_whole || place.base.is_some())?;
        Some(*first..=*self.places.last_key_value()?.0)
    }

    /// The epochs from `first` on that no rollback has undone, each with its commit.
    pub fn epochs_from(&self, first: Epoch) -> impl Iterator<Item = (&Commit, &CommittedEpoch)> {
        self.places.range(first..).map(|(_, place)| {
            let commit = &self.commits[place.commit];
            (commit, &commit.epochs[place.index])
        })
    }

    /// One of them.
    pub fn epoch(&self, epoch: Epoch) -> Option<(&Commit, &CommittedEpoch)> {
        self.epochs_from(epoch).next().filter(|(_, found)| found.plan.epoch == epoch)
    }

    /// The first commit whose saved state includes `epoch`.
    pub fn saved_by(&self, epoch: Epoch) -> Option<&Commit> {
        Some(&self.commits[self.places.get(&epoch)?.saved?])
    }

    /// Where the sources stood after a retained epoch, and the backfill that was then under way.
    pub fn positions_after(&self, epoch: Epoch) -> (Snapshot, Option<String>) {
        let Some(place) = self.places.get(&epoch) else { return Default::default() };
        let base = place.base.map(|base| &self.commits[base]);
        let earlier = base.and_then(|commit| commit.snapshot.clone()).unwrap_or_default();
        let later = self.epochs_from(earlier.before).map(|(_, committed)| committed);
        let newest = &self.commits[place.base.map_or(place.commit, |base| base.max(place.commit))];
        (earlier.advanced(later, epoch.next()), newest.backfill.clone())
    }
}

async fn read_unless(known: Option<Entry>, entries: &Folder, number: u64) -> Result<Entry> {
    match known {
        Some(entry) => Ok(entry),
        None => envelope::read(entries, &file_name(number)).await,
    }
}

impl History {
    /// Where the sources stand after the last commit.
    pub fn positions(&self) -> Snapshot {
        let (earlier, next) = (self.snapshot().cloned().unwrap_or_default(), self.last_commit());
        let later = self.epochs_from(earlier.before);
        earlier.advanced(later, next.map(|commit| commit.next_epoch).unwrap_or_default())
    }
}

impl Snapshot {
    fn advanced<'a>(mut self, later: impl Iterator<Item = &'a CommittedEpoch>, before: Epoch) -> Self {
        for epoch in later.take_while(|epoch| epoch.plan.epoch < before) {
            for (source, ranges) in &epoch.plan.ranges {
                self.ranges.entry(source.clone()).or_default().extend(ranges.iter().cloned());
            }
        }
        Self { before, ..self }
    }
}

impl Entry {
    fn precedes(&self, later: &Self) -> bool {
        self.sequence + 1 == later.sequence && self.query_id == later.query_id && self.generation <= later.generation
    }
}
