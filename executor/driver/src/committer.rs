//! Commits and publishes epochs while later ones run. All that have finished since the last commit share the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures::future::try_join_all;
use rillway_connector::{CommitId, Epoch, OpenSink, StagedEpoch};
use rillway_log::{Commit, CommittedEpoch, EpochPlan, History, Log, Snapshot};
use rillway_state::Archive;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::inputs::Ranges;
use crate::progress::millis;
use crate::record::Record;
use crate::watermark::Watermarks;
use crate::{Error, Listener, Outcome, Progress, Result, TableChanges};

/// How far epochs may run ahead of publishing. An epoch counts 1, and 1 more for each [`ROWS_PER_SHARE`] rows that it
/// wrote to state or to the sink. This is what makes a slow sink or a slow checkpoint slow the sources.
const SHARES: u32 = 32;
const ROWS_PER_SHARE: u64 = 32_768;

pub(crate) type Sinks = BTreeMap<String, Arc<dyn OpenSink>>;

/// An epoch that has run.
pub(crate) struct Finished {
    pub(crate) plan: EpochPlan,
    pub(crate) outcome: Outcome,
    pub(crate) watermarks: Watermarks,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) progress: Progress,
}

enum Message {
    Planned(EpochPlan),
    Finished(Box<Finished>, OwnedSemaphorePermit),
    Close(Closing),
}

/// How a run ends.
pub(crate) enum Closing {
    /// All that was planned has run. The watermarks may have changed in ways that needed no epoch.
    Clean(Watermarks, Option<Snapshot>),
    /// The epochs that were planned and have not run are to be planned anew.
    Withdraw,
    /// They are to run again as they were planned.
    Keep,
}

/// The epoch loop's end of the committer.
pub(crate) struct Queue {
    messages: mpsc::UnboundedSender<Message>,
    shares: Arc<Semaphore>,
    /// The ranges of each epoch that has been published. It closes when the committer ends.
    pub(crate) published: mpsc::UnboundedReceiver<Ranges>,
}

impl Queue {
    pub(crate) fn planned(&self, plan: EpochPlan) -> Result<()> {
        self.send(Message::Planned(plan))
    }

    /// Hands an epoch over, once the committer is near enough.
    pub(crate) async fn finished(&self, finished: Finished) -> Result<()> {
        let changes = finished.outcome.state.values().flat_map(|table| &table.changes);
        let rows = changes.map(|change| change.rows().num_rows() as u64).sum::<u64>().max(finished.outcome.rows_out);
        let shares = (1 + rows / ROWS_PER_SHARE).min(SHARES.into()) as u32;
        let permit = Arc::clone(&self.shares).acquire_many_owned(shares).await.map_err(|_| stopped())?;
        self.send(Message::Finished(Box::new(finished), permit))
    }

    pub(crate) fn close(&self, closing: Closing) {
        // A committer that has already ended reports its own error.
        let _ = self.send(Message::Close(closing));
    }

    fn send(&self, message: Message) -> Result<()> {
        self.messages.send(message).map_err(|_| stopped())
    }
}

pub(crate) fn stopped() -> Error {
    Error::Failed("commits have stopped".to_owned())
}

pub(crate) struct Committer {
    log: Log,
    record: Record,
    archives: BTreeMap<String, Archive>,
    sinks: Arc<Sinks>,
    listener: Listener,
    messages: mpsc::UnboundedReceiver<Message>,
    published_ranges: mpsc::UnboundedSender<Ranges>,
    planned: BTreeMap<Epoch, EpochPlan>,
    /// The last commit. Each is published before the next is written.
    published: Option<CommitId>,
    next_epoch: Epoch,
}

impl Committer {
    pub(crate) fn new(
        log: Log,
        history: &History,
        record: Record,
        archives: BTreeMap<String, Archive>,
        sinks: Arc<Sinks>,
        listener: Listener,
    ) -> (Self, Queue) {
        let ((sender, messages), (published_ranges, receiver)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let queue = Queue { messages: sender, shares: Arc::new(Semaphore::new(SHARES as usize)), published: receiver };
        let planned = history.planned.iter().map(|plan| (plan.epoch, plan.clone())).collect();
        let (published, next_epoch) =
            history.last_commit().map_or((None, Epoch(0)), |commit| (Some(commit.id), commit.next_epoch));
        (
            Self { log, record, archives, sinks, listener, messages, published_ranges, planned, published, next_epoch },
            queue,
        )
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let mut messages = Vec::new();
        while self.messages.recv_many(&mut messages, usize::MAX).await > 0 {
            let (mut epochs, mut permits, mut closing) = (Vec::new(), Vec::new(), None);
            for message in messages.drain(..) {
                match message {
                    Message::Planned(plan) => drop(self.planned.insert(plan.epoch, plan)),
                    Message::Finished(finished, permit) => {
                        self.planned.remove(&finished.plan.epoch);
                        epochs.push(*finished);
                        permits.push(permit);
                    }
                    Message::Close(how) => closing = Some(how),
                }
            }
            if !epochs.is_empty() {
                self.commit(epochs).await?;
            } else if closing.is_none() {
                self.append(None).await?;
            }
            if let Some(closing) = closing {
                return self.close(closing).await;
            }
        }
        Ok(())
    }

    async fn commit(&mut self, finished: Vec<Finished>) -> Result<()> {
        let (mut state, mut epochs, mut reports) = (BTreeMap::<String, TableChanges>::new(), Vec::new(), Vec::new());
        let mut snapshot = None;
        for epoch in finished {
            for (name, table) in epoch.outcome.state {
                let all = state.entry(name).or_default();
                all.changes.extend(table.changes);
                all.rows = table.rows;
            }
            (self.record.watermarks, self.next_epoch) = (epoch.watermarks, epoch.plan.epoch.next());
            snapshot = epoch.snapshot.or(snapshot);
            epochs.push(CommittedEpoch { plan: epoch.plan, staged: epoch.outcome.staged });
            reports.push(epoch.progress);
        }
        let began = Instant::now();
        let writes = self
            .archives
            .iter_mut()
            .filter_map(|(name, archive)| state.remove(name).map(|table| archive.append(table.changes, table.rows)));
        try_join_all(writes.collect::<Vec<_>>()).await?;
        let saved = Instant::now();
        let commit = self.next_commit(epochs, snapshot)?;
        self.append(Some(commit.clone())).await?;
        let logged = Instant::now();
        publish(&self.sinks, &commit).await?;
        self.published = Some(commit.id);

        let times = [saved - began, logged - saved, logged.elapsed()].map(millis);
        for (mut report, epoch) in reports.into_iter().zip(commit.epochs) {
            [report.duration_ms.commit_state, report.duration_ms.commit_offsets, report.duration_ms.publish] = times;
            (self.listener)(&report).map_err(Error::Failed)?;
            // The epoch loop may have ended, and then the sources are told at the next start.
            let _ = self.published_ranges.send(epoch.plan.ranges);
        }
        self.release().await
    }

    async fn close(mut self, closing: Closing) -> Result<()> {
        let mut commit = None;
        match closing {
            Closing::Clean(watermarks, snapshot) => {
                let mut has_changed = snapshot.is_some() || watermarks != self.record.watermarks;
                for archive in self.archives.values_mut() {
                    has_changed |= archive.finish_merge().await?;
                }
                self.record.watermarks = watermarks;
                commit = has_changed.then(|| self.next_commit(Vec::new(), snapshot)).transpose()?;
                self.published = commit.as_ref().map(|commit| commit.id).or(self.published);
            }
            Closing::Withdraw => self.planned.clear(),
            Closing::Keep => {}
        }
        self.append(commit).await?;
        self.release().await?;
        Ok(self.log.close().await?)
    }

    fn next_commit(&mut self, epochs: Vec<CommittedEpoch>, snapshot: Option<Snapshot>) -> Result<Commit> {
        for (table, archive) in self.record.tables.values_mut().zip(self.archives.values()) {
            table.files = archive.manifest().clone();
        }
        let state = serde_json::to_value(&self.record).map_err(rillway_log::Error::from)?;
        Ok(Commit {
            id: self.published.map_or(CommitId(0), CommitId::next),
            epochs,
            next_epoch: self.next_epoch,
            snapshot,
            state,
        })
    }

    async fn append(&mut self, commit: Option<Commit>) -> Result<()> {
        Ok(self.log.append(commit, self.planned.values().cloned().collect(), self.published).await?)
    }

    async fn release(&mut self) -> Result<()> {
        try_join_all(self.archives.values_mut().map(Archive::release)).await?;
        Ok(())
    }
}

pub(crate) async fn publish(sinks: &Sinks, commit: &Commit) -> Result<()> {
    for (name, sink) in sinks {
        let staged = |epoch: &CommittedEpoch| StagedEpoch {
            epoch: epoch.plan.epoch,
            parts: epoch.staged.get(name).cloned().unwrap_or_default(),
        };
        sink.publish(&rillway_connector::Commit { id: commit.id, epochs: commit.epochs.iter().map(staged).collect() })
            .await?;
    }
    Ok(())
}
