//! Writes the log.

use std::collections::VecDeque;
use std::ops::Range;

use futures::future::{join, try_join_all};
use rillway_connector::{CommitId, Epoch, Generation};
use rillway_storage::{Folder, Lock};

use crate::entry::{ENTRIES, Entry, Known, file_name, file_number};
use crate::fence::Fence;
use crate::history::Span;
use crate::{Action, Commit, EpochPlan, Error, History, Result, Timeline, envelope};

/// How many entries stay for people to read, even when no restart needs them.
const RETAINED_ENTRIES: u64 = 100;
/// How many more may stay for each retained epoch. Runs that find nothing to do add entries too, and must not add up.
const ENTRIES_PER_EPOCH: u64 = 20;
/// The most entries that one write deletes, so that compaction never stalls a commit.
const DELETES_PER_WRITE: u64 = 4;

/// A checkpoint that has been locked and read, and not yet changed. Dropping it leaves the log as it was.
pub struct Claim {
    folder: Folder,
    lock: Option<Lock>,
    history: History,
    known: Known,
}

impl Claim {
    /// Locks the checkpoint in `folder`, where the storage has locks, and reads its log.
    pub async fn new(folder: Folder) -> Result<Self> {
        let lock = match folder.lock("lock").await {
            Err(rillway_storage::Error::Locked(_)) => return Err(Error::InUse(folder.to_string())),
            other => other?,
        };
        let mut known = Known::new();
        Ok(Self { history: History::read_with(&folder, &mut known).await?, folder, lock, known })
    }

    /// The log as it was read.
    pub fn history(&self) -> &History {
        &self.history
    }

    /// Becomes the only writer. The history returned includes whatever an earlier writer added since the claim.
    /// An empty log takes `new_id` as its query's id.
    pub async fn start(self, new_id: &str) -> Result<(Log, History)> {
        let Self { folder, lock, mut history, mut known } = self;
        let entries = folder.child(ENTRIES);
        // All that follows counts on the last entry. Without a lock, a rival might be deleting it.
        if let Some(last) = history.span.next.checked_sub(1).filter(|_| lock.is_some()).map(file_name) {
            entries.settle(&last).await?;
        }
        let fence = Fence::raise(&folder, history.span.next, history.generation).await?;
        let mut log = Log {
            entries,
            fence,
            query_id: String::new(),
            span: history.span,
            replayed: VecDeque::new(),
            snapshots: VecDeque::new(),
            retained: None,
            keeps_all: history.last_commit().is_some_and(|commit| commit.retained_from.is_some()),
            known: Known::new(),
            _lock: lock,
        };
        loop {
            let files = log.entries.list().await?;
            if files.iter().filter_map(|file| file_number(&file.name)).any(|number| number >= history.span.next) {
                history = History::read_with(&folder, &mut known).await?;
            }
            // A start that was paused must not take the next number of one that has overtaken it, and so stop that too.
            if history.generation >= log.fence.generation {
                return Err(log.fence.fenced());
            }
            log.query_id = history.query_id.get_or_insert_with(|| new_id.to_owned()).clone();
            log.span = history.span;
            // This entry settles the race with a write that the last writer had in flight.
            match log.append(None, history.planned.clone(), history.published).await {
                Err(Error::Fenced(_)) => log.fence.check().await?,
                Err(error) => return Err(error),
                Ok(()) => {
                    for leftover in files.iter().filter(|file| file.name.ends_with(".tmp")) {
                        log.entries.delete(&leftover.name).await?;
                    }
                    return Ok((Log { known, ..log }, history));
                }
            }
        }
    }
}

/// The writer of a log.
pub struct Log {
    entries: Folder,
    fence: Fence,
    query_id: String,
    span: Span,
    /// The first epoch and the entry of each commit of this writer that a restart would replay from.
    replayed: VecDeque<(Epoch, u64)>,
    /// The first epoch after each snapshot that a rollback may start from, and its entry.
    snapshots: VecDeque<(Epoch, u64)>,
    /// From the oldest retained epoch to the furthest that was reached, even if that has been undone.
    retained: Option<Range<Epoch>>,
    /// Whether what the retained epochs need is not yet known, or a rollback may still have to read what it undoes.
    keeps_all: bool,
    /// What the start has read, until the next write.
    known: Known,
    _lock: Option<Lock>,
}

impl Log {
    /// Reads and [recalls](Self::recall) all that is retained. What the start has just read is not read again.
    pub async fn read_timeline(&mut self) -> Result<Timeline> {
        let timeline = Timeline::read_with(&self.entries, std::mem::take(&mut self.known)).await?;
        self.recall(&timeline);
        Ok(timeline)
    }

    /// Learns which of the entries of earlier writers the retained epochs need. Until then it keeps all.
    pub fn recall(&mut self, timeline: &Timeline) {
        self.snapshots.clear();
        timeline.commits().iter().zip(&timeline.entries).for_each(|(commit, &entry)| self.note_retained(commit, entry));
    }

    fn note_retained(&mut self, commit: &Commit, sequence: u64) {
        while self.snapshots.back().is_some_and(|(before, _)| *before > commit.next_epoch) {
            self.snapshots.pop_back();
        }
        self.snapshots.extend(commit.snapshot.as_ref().map(|snapshot| (snapshot.before, sequence)));
        let end = self.retained.as_ref().map_or(commit.next_epoch, |epochs| epochs.end.max(commit.next_epoch));
        self.retained = commit.retained_from.map(|from| from..end);
        self.keeps_all = matches!(commit.action(), Some(Action::Rollback { .. }));
        let from = commit.retained_from.unwrap_or(commit.next_epoch);
        while self.snapshots.get(1).is_some_and(|(before, _)| *before <= from) {
            self.snapshots.pop_front();
        }
    }

    /// The oldest entry that stays for the sake of retained epochs, or of people.
    fn retained_entry(&self) -> u64 {
        let recent = if self.keeps_all { 0 } else { self.span.next.saturating_sub(RETAINED_ENTRIES) };
        let Some(epochs) = &self.retained else { return recent };
        let base = self.snapshots.front().filter(|(before, _)| *before <= epochs.start);
        let most = epochs.end.0.saturating_sub(epochs.start.0).saturating_mul(ENTRIES_PER_EPOCH);
        base.map_or(0, |(_, entry)| *entry).clamp(recent.saturating_sub(most), recent)
    }

    /// This writer's generation.
    pub fn generation(&self) -> Generation {
        self.fence.generation
    }

    /// What tells whether it is still the writer.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// The query's id.
    pub fn query_id(&self) -> &str {
        &self.query_id
    }

    /// Writes one entry, with a commit if there is one, all epochs that are planned and still uncommitted after it,
    /// and the last commit that has been published.
    ///
    /// On `Ok` the entry is durable and every later writer will see it. On an error it may or may not count, so the
    /// caller must stop and leave that to the next start.
    pub async fn append(
        &mut self,
        commit: Option<Commit>,
        planned: Vec<EpochPlan>,
        published: Option<CommitId>,
    ) -> Result<()> {
        self.known.clear();
        let (sequence, generation) = (self.span.next, self.fence.generation);
        let entry = Entry { query_id: self.query_id.clone(), sequence, generation, published, planned, commit };
        let (name, contents, stale) =
            (file_name(sequence), envelope::seal(&entry)?, self.take_stale(DELETES_PER_WRITE));
        // What earlier entries made unnecessary goes meanwhile, so that compaction adds nothing to a commit's time.
        let (created, deleted) = join(self.entries.create(&name, contents), self.delete(stale)).await;
        match created {
            Err(rillway_storage::Error::AlreadyExists(_)) => return Err(self.fence.fenced()),
            other => other?,
        }
        self.fence.check().await?;
        self.span.next += 1;
        if let Some(commit) = &entry.commit {
            self.note_retained(commit, sequence);
            // A repair does not publish the commit before it, so a restart may have to.
            if commit.event.is_none() || commit.id <= published.map_or(CommitId(0), CommitId::next) {
                self.note_needs(commit, sequence);
            }
        }
        deleted
    }

    fn note_needs(&mut self, commit: &Commit, sequence: u64) {
        if commit.snapshot.is_some() {
            self.span.snapshot = sequence;
        }
        let Some(from) = commit.replay_from else {
            self.replayed.clear();
            self.span.needed = self.span.snapshot;
            return;
        };
        self.replayed.push_back((commit.first_epoch(), sequence));
        while self.replayed.get(1).is_some_and(|(first, _)| *first <= from) {
            self.replayed.pop_front();
        }
        // Otherwise the replay starts in an earlier writer's entries, which are still needed.
        if let Some((_, oldest)) = self.replayed.front().filter(|(first, _)| *first <= from) {
            self.span.needed = self.span.snapshot.min(*oldest);
        }
    }

    /// Stops cleanly and gives up the lock.
    pub async fn close(mut self) -> Result<()> {
        let stale = self.take_stale(u64::MAX);
        self.delete(stale).await?;
        self.fence.record(self.span.next).await
    }

    /// The oldest entries that are neither needed nor retained, at most `most`.
    fn take_stale(&mut self, most: u64) -> Range<u64> {
        let (first, keep_from) = (self.span.first, self.span.needed.min(self.retained_entry()));
        self.span.first = keep_from.clamp(first, first.saturating_add(most));
        first..self.span.first
    }

    async fn delete(&self, entries: Range<u64>) -> Result<()> {
        for names in Vec::from_iter(entries.map(file_name)).chunks(DELETES_PER_WRITE as usize) {
            try_join_all(names.iter().map(|name| self.entries.delete(name))).await?;
        }
        Ok(())
    }
}
