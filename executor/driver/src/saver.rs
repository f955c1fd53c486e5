//! Saves state: with each commit, or now and then beside the commits.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use futures::future::try_join_all;
use rillway_connector::{Epoch, EventTime};
use rillway_state::{Archive, Delta, Manifest, TableSpec};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::history::{Save, SavedTable};
use crate::{Error, Every, Executor, Result, SavedState, TableChanges};

/// State is saved early once this many changed rows wait, as they take memory.
const MAX_WAITING_ROWS: u64 = 1 << 20;

type Archives = BTreeMap<String, Archive>;
type Written = (Archives, Moment, Save);
pub(crate) type Changes = BTreeMap<String, TableChanges>;

/// A moment between two epochs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Moment {
    pub(crate) next_epoch: Epoch,
    pub(crate) watermark: EventTime,
}

pub(crate) struct Saver {
    /// Empty while a write has them.
    pub(crate) archives: Archives,
    writing: JoinSet<Result<Written>>,
    /// The writes that no commit has told of.
    saves: Vec<Save>,
    /// How often to save, if not with each commit.
    period: Option<Every>,
    began_at: Instant,
    /// The changes of each epoch. The first may be of several, as only the last `retain` epochs are told apart.
    waiting: VecDeque<BTreeMap<String, Delta>>,
    retain: u64,
    waiting_rows: u64,
    waiting_epochs: u32,
    /// Where the last change that was added leaves the state.
    latest: Moment,
    /// What the files hold, and whether a commit has yet to say so.
    pub(crate) saved: Moment,
    pub(crate) has_news: bool,
    follower: Option<watch::Sender<SavedState>>,
}

impl Saver {
    pub(crate) fn new(archives: Archives, period: Option<Every>, saved: Moment, retain: u64) -> Self {
        Self {
            archives,
            writing: JoinSet::new(),
            saves: Vec::new(),
            period,
            began_at: Instant::now(),
            waiting: VecDeque::new(),
            retain,
            waiting_rows: 0,
            waiting_epochs: 0,
            latest: saved,
            saved,
            has_news: false,
            follower: None,
        }
    }

    /// Loads the saved state into `executor`.
    pub(crate) async fn restore(&mut self, executor: &mut dyn Executor) -> Result<()> {
        for (name, archive) in &self.archives {
            archive.replay(|change| executor.restore(name, &change)).await?;
        }
        Ok(())
    }

    /// Tells of the files now, and after each write.
    pub(crate) fn follow(&mut self) -> watch::Receiver<SavedState> {
        self.follower.insert(watch::channel(self.files()).0).subscribe()
    }

    fn files(&self) -> SavedState {
        let files = self.archives.iter().map(|(name, archive)| (name.clone(), archive.manifest().clone()));
        SavedState { next_epoch: self.saved.next_epoch, files: files.collect() }
    }

    /// Whether commits may run ahead of the saved state.
    pub(crate) fn lags(&self) -> bool {
        self.period.is_some()
    }

    /// Takes the changes of the epoch that ended at `moment`.
    pub(crate) fn add(&mut self, changes: Changes, moment: Moment) {
        let mut deltas = BTreeMap::new();
        for (name, table) in changes {
            self.waiting_rows += table.changes.iter().map(|change| change.rows().num_rows() as u64).sum::<u64>();
            deltas.insert(name, Delta { written: table.written, changes: table.changes, live_rows: Some(table.rows) });
        }
        self.waiting.push_back(deltas);
        // Files come before the changes of their delta, so an epoch with files cannot join the one before it.
        while self.waiting.len() as u64 > self.retain.max(1)
            && self.waiting[1].values().all(|delta| delta.written.is_empty())
        {
            for (name, later) in self.waiting.remove(1).unwrap_or_default() {
                let all = self.waiting[0].entry(name).or_default();
                all.changes.extend(later.changes);
                all.live_rows = later.live_rows;
            }
        }
        (self.latest, self.waiting_epochs) = (moment, self.waiting_epochs + 1);
    }

    /// Does what the next commit has to wait for.
    pub(crate) async fn before_commit(&mut self) -> Result<()> {
        if !self.lags() || self.waiting_rows > 2 * MAX_WAITING_ROWS {
            return self.flush().await;
        }
        self.writing.try_join_next().map_or(Ok(()), |written| self.take_back(written))
    }

    /// Saves all that has been added.
    pub(crate) async fn flush(&mut self) -> Result<()> {
        self.written().await?;
        if self.waiting_epochs > 0 {
            let written = self.write().await;
            self.take_back(Ok(written))?;
        }
        Ok(())
    }

    /// Waits for the merges that are running, so that the next commit names their files.
    pub(crate) async fn finish_merges(&mut self) -> Result<()> {
        for archive in self.archives.values_mut() {
            self.has_news |= archive.finish_merge().await?;
        }
        Ok(())
    }

    /// The files of each table, if they have changed since the last commit.
    pub(crate) fn news(&self) -> impl Iterator<Item = (&String, &Manifest)> {
        self.archives.iter().filter(|_| self.has_news).map(|(name, archive)| (name, archive.manifest()))
    }

    /// For a commit that names those files: the writes that led to them, and the paths of the files given up since.
    pub(crate) fn take_news(&mut self) -> (Vec<Save>, Vec<String>) {
        let mut dropped = Vec::new();
        if std::mem::take(&mut self.has_news) {
            for (table, archive) in &mut self.archives {
                dropped.extend(archive.take_retired().into_iter().map(|name| format!("{table}/{name}")));
            }
        }
        (std::mem::take(&mut self.saves), dropped)
    }

    /// When the next write in the background is due, if one can start.
    pub(crate) fn due_at(&self) -> Option<Instant> {
        match self.period.filter(|_| self.waiting_epochs > 0 && !self.is_writing() && !self.has_news)? {
            _ if self.waiting_rows >= MAX_WAITING_ROWS => Some(self.began_at),
            Every::Epochs(count) => (self.waiting_epochs >= count.get()).then_some(self.began_at),
            Every::Time(time) => self.began_at.checked_add(time),
        }
    }

    pub(crate) fn start_if_due(&mut self) {
        if self.due_at().is_some_and(|due| due <= Instant::now()) {
            let write = self.write();
            self.writing.spawn(write.in_current_span());
        }
    }

    pub(crate) fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    /// Waits for the write in the background, if there is one. Dropping the future loses nothing.
    pub(crate) async fn written(&mut self) -> Result<()> {
        self.writing.join_next().await.map_or(Ok(()), |written| self.take_back(written))
    }

    fn write(&mut self) -> impl Future<Output = Result<Written>> + use<> {
        let (mut archives, mut waiting) = (std::mem::take(&mut self.archives), std::mem::take(&mut self.waiting));
        (self.began_at, self.waiting_rows, self.waiting_epochs) = (Instant::now(), 0, 0);
        let moment = self.latest;
        async move {
            let (first, mut writes) = (Epoch(moment.next_epoch.0 - waiting.len() as u64), Vec::new());
            for (name, archive) in &mut archives {
                let deltas = waiting.iter_mut().map(|epoch| epoch.remove(name).unwrap_or_default()).collect();
                writes.push(archive.append_epochs(deltas));
            }
            let cuts = try_join_all(writes).await?;
            let table = |((name, archive), cuts): ((&String, &Archive), _)| {
                (name.clone(), SavedTable { cuts, files: Some(archive.manifest().clone()) })
            };
            let tables = archives.iter().zip(cuts).map(table).collect();
            Ok((archives, moment, Save { first, tables }))
        }
    }

    fn take_back(&mut self, written: Result<Result<Written>, tokio::task::JoinError>) -> Result<()> {
        let save;
        (self.archives, self.saved, save) = written.map_err(|error| Error::State(error.into()))??;
        self.saves.push(save);
        if let Some(follower) = &self.follower {
            follower.send_replace(self.files());
        }
        self.has_news = true;
        Ok(())
    }
}

/// A digest of one epoch's changes, which is the same for any number of partitions.
pub(crate) fn digest(changes: &Changes, specs: &[TableSpec]) -> Result<u64> {
    let mut sum = 0_u64;
    for spec in specs {
        for change in changes.get(&spec.name).iter().flat_map(|table| &table.changes) {
            sum = sum.wrapping_add(change.digest(spec)?);
        }
    }
    Ok(sum)
}
