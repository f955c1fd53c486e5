//! The files that wait to be taken, and when to look for more.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use rillway_connector::Partition;
use rillway_storage::FileInfo;
use tokio::time::Instant;

use super::crowd::Member;
use super::logged::Ledger;
use super::place::partition_of;
use super::settings::{Order, Settings};

/// A file that keeps changing is read anyway after this many times `settle_time`.
const PATIENCE: u32 = 10;
/// A folder with more files than this is listed for at most a fifth of the time.
const LARGE_FOLDER: usize = 1000;

/// A listed file that may have something to take.
pub(super) struct Waiting {
    pub(super) file: FileInfo,
    /// Since when it is known to have had this size and modification time.
    unchanged_since: Instant,
    /// Since when it has had something to take.
    waiting_since: Instant,
    hold: Until,
}

/// What a file is held back for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Until {
    Settled,
    Quiet,
    Changed,
}

impl Waiting {
    /// How long the file has been left alone. Watching it covers a writer whose clock runs ahead.
    pub(super) fn age(&self) -> Duration {
        age(&self.file).max(self.unchanged_since.elapsed())
    }

    pub(super) fn is_overdue(&self, settings: &Settings) -> bool {
        self.waiting_since.elapsed() >= settings.settle_time.saturating_mul(PATIENCE)
    }

    /// How long until it is worth a look if it does not change.
    fn delay(&self, settings: &Settings, is_frozen: bool) -> Duration {
        match self.hold {
            Until::Changed => Duration::MAX,
            _ if is_frozen => Duration::ZERO,
            Until::Settled if self.is_overdue(settings) => Duration::ZERO,
            Until::Settled => settings.settle_time.saturating_sub(self.age()),
            Until::Quiet => settings.quiet_time.saturating_sub(self.age()),
        }
    }
}

pub(super) fn age(file: &FileInfo) -> Duration {
    SystemTime::now().duration_since(file.modified).unwrap_or_default()
}

pub(super) struct Backlog {
    /// Files to look at, in order.
    pub(super) queue: VecDeque<Waiting>,
    held: HashMap<String, Waiting>,
    /// How many files each folder has in the queue.
    partitions: BTreeMap<String, usize>,
    /// When the first listing of this run was made.
    first_listed: Option<Instant>,
    /// The sizes of all files that this run has queued, and of those still in the queue.
    found_bytes: u64,
    queued_bytes: u64,
    /// How long to wait after a listing. It doubles while they find nothing.
    interval: Duration,
    member: Member,
    /// The earliest time of the next listing.
    pub(super) rested: Instant,
    /// When the next listing is worth making.
    pub(super) due: Instant,
}

impl Backlog {
    pub(super) fn new(ledger: &Ledger) -> Self {
        Self {
            queue: VecDeque::new(),
            held: HashMap::new(),
            partitions: ledger.files.keys().map(|name| (partition_of(name).to_owned(), 0)).collect(),
            first_listed: None,
            found_bytes: 0,
            queued_bytes: 0,
            interval: Duration::ZERO,
            member: Member::join(),
            rested: Instant::now(),
            due: Instant::now(),
        }
    }

    /// Replaces the backlog with the `files` of a listing that the ledger does not have in full. Its `folders`
    /// are partitions even without a file.
    pub(super) fn fill(
        &mut self,
        files: Vec<FileInfo>,
        folders: BTreeSet<String>,
        ledger: &Ledger,
        settings: &Settings,
        is_frozen: bool,
    ) {
        let now = Instant::now();
        let mut known = std::mem::take(&mut self.held);
        known.extend(self.queue.drain(..).map(|waiting| (waiting.file.name.clone(), waiting)));
        self.partitions = folders.into_iter().map(|folder| (folder, 0)).collect();
        self.first_listed.get_or_insert(now);
        self.found_bytes -= std::mem::take(&mut self.queued_bytes);
        for file in files {
            let seen = ledger.files.get(&file.name);
            // An empty file may be about to be written, or be an object store's marker for a folder.
            if seen.is_none() && file.size == 0 {
                continue;
            }
            self.know(&file.name);
            if seen.is_some_and(|seen| seen.complete && seen.looks_like(&file)) {
                continue;
            }
            let waiting = match known.remove(&file.name) {
                Some(waiting) if waiting.file == file => waiting,
                before => {
                    let waiting_since =
                        before.filter(|it| it.hold == Until::Settled).map_or(now, |it| it.waiting_since);
                    Waiting { file, unchanged_since: now, waiting_since, hold: Until::Settled }
                }
            };
            if waiting.delay(settings, is_frozen).is_zero() {
                self.partitions.entry(partition_of(&waiting.file.name).to_owned()).and_modify(|count| *count += 1);
                self.queued_bytes += waiting.file.size;
                self.queue.push_back(waiting);
            } else {
                self.held.insert(waiting.file.name.clone(), waiting);
            }
        }
        self.found_bytes += self.queued_bytes;
        self.queue.make_contiguous().sort_unstable_by(|a, b| match settings.order {
            Order::Oldest => (a.file.modified, &a.file.name).cmp(&(b.file.modified, &b.file.name)),
            Order::Name => a.file.name.cmp(&b.file.name),
        });
    }

    /// Sets the time of the next listing, after one of `files` files that began at `began`.
    pub(super) fn schedule(&mut self, began: Instant, files: usize, is_remote: bool, settings: &Settings) {
        let now = Instant::now();
        let interval = if self.queue.is_empty() { self.interval.saturating_mul(2) } else { Duration::ZERO };
        let fair_wait = if settings.shares_polls { self.member.fair_wait() } else { Duration::ZERO };
        self.interval = interval.clamp(settings.min_poll, settings.max_poll.max(fair_wait));
        let rest = if files > LARGE_FOLDER { (now - began) * 4 } else { Duration::ZERO };
        self.rested = now + if is_remote { rest.max(settings.min_poll) } else { rest };
        let soonest =
            self.held.values().map(|waiting| waiting.delay(settings, false)).fold(self.interval, Duration::min);
        self.due = self.rested.max(now + soonest.max(settings.min_poll));
    }

    /// Counts the folder of the file `name` as a partition.
    pub(super) fn know(&mut self, name: &str) {
        if !self.partitions.contains_key(partition_of(name)) {
            self.partitions.insert(partition_of(name).to_owned(), 0);
        }
    }

    /// Removes the first file of the queue, and keeps watching it if there is a `hold`.
    pub(super) fn pop(&mut self, hold: Option<Until>) {
        let Some(waiting) = self.queue.pop_front() else { return };
        self.queued_bytes -= waiting.file.size;
        if let Some(count) = self.partitions.get_mut(partition_of(&waiting.file.name)) {
            *count -= 1;
        }
        if let Some(hold) = hold {
            self.held.insert(waiting.file.name.clone(), Waiting { hold, ..waiting });
        }
    }

    /// How many files each of [`Self::partitions`] has in the queue.
    pub(super) fn queued(&self) -> Vec<u64> {
        if self.partitions.is_empty() { vec![0] } else { self.partitions.values().map(|&count| count as u64).collect() }
    }

    pub(super) fn partitions(&self) -> Vec<Partition> {
        if self.partitions.is_empty() {
            return vec![Partition { name: partition_of("").to_owned(), has_backlog: false }];
        }
        // Files that were there at the start are its backlog, settled or not. Later ones count only once they are
        // queued, or a source that always has a young file would never have caught up.
        let is_first = |it: &&Waiting| it.hold == Until::Settled && Some(it.waiting_since) == self.first_listed;
        let unsettled: BTreeSet<_> =
            self.held.values().filter(is_first).map(|it| partition_of(&it.file.name)).collect();
        let partition = |(name, &count): (&String, &usize)| Partition {
            name: name.clone(),
            has_backlog: count > 0 || unsettled.contains(name.as_str()),
        };
        self.partitions.iter().map(partition).collect()
    }

    /// The files that are held back and will be taken without having to change.
    pub(super) fn pending(&self) -> impl Iterator<Item = &FileInfo> {
        self.held.values().filter(|waiting| waiting.hold != Until::Changed).map(|waiting| &waiting.file)
    }

    /// Whether `file` is left out for as long as it stays as it is.
    pub(super) fn ignores(&self, file: &FileInfo) -> bool {
        self.held.get(&file.name).is_some_and(|waiting| waiting.hold == Until::Changed && waiting.file == *file)
    }

    pub(super) fn fraction(&self, ledger: &Ledger) -> f64 {
        let begun = self.queue.front().and_then(|first| ledger.files.get(&first.file.name));
        let begun = begun.filter(|seen| seen.unit.may_grow()).map_or(0, |seen| seen.to);
        1.0 - self.queued_bytes.saturating_sub(begun) as f64 / self.found_bytes.max(1) as f64
    }
}
