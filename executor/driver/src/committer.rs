//! Commits and publishes epochs while later ones run. All that have finished since the last commit share the next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connector::{CommitId, Epoch, OpenSink, Source, Staged, StagedEpoch};
use rillway_log::{Commit, CommittedEpoch, EpochPlan, History, Log, Snapshot};
use rillway_state::{Manifest, TableSpec};
use serde_json::Value;
use tokio::time::sleep_until;

use crate::history::{EpochNotes, Keeper};
use crate::progress::{millis, rate};
use crate::queue::{Closing, Ended, Finished, Inbox, Message, Receipt};
use crate::record::Record;
use crate::saver::{Moment, Saver, digest};
use crate::{Error, Every, Finishing, Listener, Query, Result};

/// A plan is logged by itself only if its epoch has run this long. Otherwise that write would hold up the commit.
const PLAN_GRACE: Duration = Duration::from_millis(20);
/// Epochs that wait for their number to be reached are committed once no other has finished for this long.
const LULL: Duration = Duration::from_secs(1);
/// The most epochs that wait for their commit to fall due.
const MAX_HELD_EPOCHS: usize = 1_000;

pub(crate) type Sinks = BTreeMap<String, Arc<dyn OpenSink>>;

pub(crate) struct Committer {
    log: Log,
    record: Record,
    saver: Saver,
    keeper: Keeper,
    /// What every commit of this run says of a backfill, and the sink that shows rows at once.
    backfill: Option<String>,
    at_once: Option<String>,
    specs: Vec<TableSpec>,
    sources: BTreeMap<String, Arc<dyn Source>>,
    sinks: Arc<Sinks>,
    listener: Listener,
    period: Every,
    is_background: bool,
    /// The epochs that are planned and not committed, and since when the log has lacked one.
    planned: BTreeMap<Epoch, EpochPlan>,
    unlogged_since: Option<Instant>,
    /// The epochs that have finished and are not yet committed.
    held: Vec<Finished>,
    is_pressed: bool,
    /// The committed epochs that a restart would run again.
    replayable: VecDeque<EpochPlan>,
    /// The last commit, and when it began. Each is published before the next is written.
    published: Option<CommitId>,
    began_at: Option<Instant>,
    next_epoch: Epoch,
}

impl Committer {
    pub(crate) fn new(
        query: &Query,
        log: Log,
        history: &History,
        record: Record,
        saver: Saver,
        keeper: Keeper,
        sinks: Arc<Sinks>,
    ) -> Self {
        let last = history.last_commit();
        Self {
            log,
            record,
            saver,
            keeper,
            backfill: query.backfill.clone(),
            at_once: query.shows_at_once.then(|| query.sink.clone()),
            specs: query.executor.tables().into_iter().map(|table| table.spec).collect(),
            sources: query.sources.iter().map(|(name, it)| (name.clone(), Arc::clone(&it.source))).collect(),
            sinks,
            listener: Arc::clone(&query.listener),
            period: query.commit_period(),
            is_background: query.cadence.is_background,
            planned: history.planned.iter().map(|plan| (plan.epoch, plan.clone())).collect(),
            unlogged_since: None,
            held: Vec::new(),
            is_pressed: false,
            replayable: VecDeque::new(),
            published: last.map(|commit| commit.id),
            began_at: None,
            next_epoch: last.map(|commit| commit.next_epoch).unwrap_or_default(),
        }
    }

    pub(crate) async fn run(mut self, mut inbox: Inbox) -> Result<()> {
        let (mut messages, mut answers) = (Vec::new(), Vec::new());
        loop {
            let tend_at = self.sinks.values().filter_map(|sink| Instant::now().checked_add(sink.due_in()?)).min();
            let wake_at = [self.commit_at(), self.log_plans_at(), self.saver.due_at(), tend_at];
            let wake_at = wake_at.into_iter().flatten().min();
            tokio::select! {
                biased;
                count = inbox.messages.recv_many(&mut messages, usize::MAX) => if count == 0 { return Ok(()) },
                written = self.saver.written(), if self.saver.is_writing() => written?,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now).into()), if wake_at.is_some() => {}
            }
            for message in messages.drain(..) {
                match message {
                    Message::Planned(plan, waiter) => {
                        self.planned.insert(plan.epoch, plan);
                        self.unlogged_since.get_or_insert_with(Instant::now);
                        if let Some(waiter) = waiter {
                            self.append(None).await?;
                            let _ = waiter.send(());
                        }
                    }
                    Message::Finished(finished) => self.hold(*finished),
                    Message::Pressed => self.is_pressed = !self.held.is_empty(),
                    Message::Awaited(answer) => {
                        self.is_pressed = !self.held.is_empty();
                        if answer.needs_files() && (self.is_pressed || !self.replayable.is_empty()) {
                            self.commit(&inbox, true).await?;
                            answer.give();
                        } else if answer.ends_commit() {
                            self.do_what_is_due(&inbox).await?;
                            answer.give();
                        } else {
                            answers.push(answer);
                        }
                    }
                    Message::Close(closing) => return self.close(closing, &inbox).await,
                }
            }
            self.do_what_is_due(&inbox).await?;
            answers.drain(..).for_each(|answer| answer.give());
        }
    }

    fn hold(&mut self, mut finished: Finished) {
        if self.period != Every::EPOCH {
            // Waiting for the commit to fall due must not stop the epochs that make it due.
            drop(finished.shares.split(1));
        }
        self.held.push(finished);
    }

    async fn do_what_is_due(&mut self, inbox: &Inbox) -> Result<()> {
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= Instant::now());
        if is_due(self.commit_at()) || (self.saver.has_news && self.held.is_empty()) {
            self.commit(inbox, false).await?;
        } else if is_due(self.log_plans_at()) {
            self.append(None).await?;
        }
        self.saver.start_if_due();
        for sink in self.sinks.values().filter(|sink| sink.due_in().is_some_and(|wait| wait.is_zero())) {
            sink.tend().await?;
        }
        Ok(())
    }

    fn commit_at(&self) -> Option<Instant> {
        let last = self.held.last()?.handed_over;
        match (self.period, self.began_at) {
            _ if self.is_pressed || self.held.len() >= MAX_HELD_EPOCHS => Some(last),
            (Every::Epochs(count), _) => Some(if self.held.len() < count.get() as usize { last + LULL } else { last }),
            (Every::Time(time), Some(began)) => began.checked_add(time),
            (Every::Time(_), None) => Some(last),
        }
    }

    fn log_plans_at(&self) -> Option<Instant> {
        self.unlogged_since.filter(|_| self.period == Every::EPOCH).map(|since| since + PLAN_GRACE)
    }

    /// Commits and publishes the epochs that are held. With `flushes`, the state is saved whatever its period.
    async fn commit(&mut self, inbox: &Inbox, flushes: bool) -> Result<()> {
        let began = *self.began_at.insert(Instant::now());
        let (mut epochs, mut writers, mut reports, mut shares) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (first_epoch, mut newest_snapshot) = (self.next_epoch, None);
        self.is_pressed = false;
        let last = self.held.last().map(|finished| finished.ended.plan.epoch);
        for Finished { ended, outcome, handed_over, shares: own } in std::mem::take(&mut self.held) {
            let Ended { plan, watermarks, snapshot, mut progress, .. } = ended;
            let digest = self.saver.lags().then(|| digest(&outcome.state, &self.specs)).transpose()?;
            let (next_epoch, watermark) = (plan.epoch.next(), watermarks.query);
            self.saver.add(outcome.state, Moment { next_epoch, watermark });
            let own_marks = (Some(plan.epoch) != last).then(|| watermarks.clone());
            let notes = EpochNotes::write(&progress, outcome.rows_out, own_marks, self.at_once.as_ref())?;
            (self.record.watermarks, self.next_epoch) = (watermarks, next_epoch);
            newest_snapshot = snapshot.or(newest_snapshot);
            epochs.push(CommittedEpoch { plan, staged: BTreeMap::new(), watermark, digest, notes });
            writers.push(outcome.writers);
            (progress.state_operators, progress.sink.num_output_rows) = (outcome.operators, outcome.rows_out);
            let ran = Duration::from_secs_f64(progress.duration_ms.trigger_execution / 1_000.0);
            progress.processed_rows_per_second = rate(progress.num_input_rows, ran);
            progress.duration_ms.commit_wait = millis(began - handed_over);
            reports.push(progress);
            shares.push(own);
        }
        let flushes = flushes || (!self.is_background && self.saver.due_at().is_some_and(|due| due <= began));
        let save = async {
            if flushes { self.saver.flush().await } else { self.saver.before_commit().await }.map(|()| began.elapsed())
        };
        let (plans, staged): (Vec<_>, Vec<_>) = epochs.iter_mut().map(|it| (&it.plan, &mut it.staged)).unzip();
        let stage = async { note_staged(staged, writers).await.map(|()| began.elapsed()) };
        let (commit_state, stage_output, ()) = match tokio::try_join!(save, stage, confirm(&self.sources, plans)) {
            Ok(times) => times,
            Err(error) => {
                // These epochs failed like any other, so they run again as planned. The first error matters more.
                self.next_epoch = first_epoch;
                let _ = self.append(None).await;
                return Err(error);
            }
        };
        let ready = Instant::now();
        let commit = self.write(epochs, newest_snapshot).await?;
        let logged = Instant::now();
        if !commit.epochs.is_empty() {
            publish(&self.sinks, &commit).await?;
        }
        let (publish, epochs) = (millis(logged.elapsed()), reports.len());
        for mut report in reports {
            let times = &mut report.duration_ms;
            (times.stage_output, times.commit_state) = (millis(stage_output), millis(commit_state));
            (times.commit_offsets, times.publish) = (millis(logged - ready), publish);
            (self.listener)(&report).map_err(Error::Failed)?;
        }
        self.replayable.extend(commit.epochs.into_iter().map(|epoch| epoch.plan));
        let spent = self.replayable.partition_point(|plan| plan.epoch < self.saver.saved.next_epoch);
        let spent = self.replayable.drain(..spent).collect();
        // The epoch loop may have ended, and then the sources are told at the next start.
        let _ = inbox.receipts.send(Receipt { epochs, took: began.elapsed(), spent });
        drop(shares);
        if let Some(from) = self.keeper.sinks_floor() {
            for sink in self.sinks.values() {
                sink.retain(from).await?;
            }
        }
        Ok(())
    }

    /// Saves what a replay has rebuilt, pins where the sources start, and records a changed query, the start of a
    /// backfill or the end of retention, if there is any of that to do after the commit `last`.
    pub(crate) async fn begin(&mut self, last: Option<&Commit>, snapshot: Option<Snapshot>) -> Result<()> {
        self.saver.flush().await?;
        let record = self.record()?;
        let has_changed = last.is_some_and(|last| last.next_epoch > Epoch(0) && last.state != record)
            || last.and_then(|last| last.backfill.as_ref()) != self.backfill.as_ref()
            || last.is_some_and(|last| last.retained_from.is_some() && self.keeper.sinks_floor().is_none());
        if self.saver.has_news || snapshot.is_some() || has_changed {
            self.write(Vec::new(), snapshot).await?;
        }
        self.keeper.sweep()
    }

    async fn close(mut self, closing: Closing, inbox: &Inbox) -> Result<()> {
        // The job may be changed before it runs again, so no replay is left to do, even after a failure.
        if !self.held.is_empty() || !self.replayable.is_empty() {
            self.commit(inbox, true).await?;
        }
        let is_clean = matches!(closing, Closing::Clean(..));
        match closing {
            Closing::Clean(watermarks, snapshot) => {
                self.saver.finish_merges().await?;
                if self.saver.has_news || snapshot.is_some() || watermarks != self.record.watermarks {
                    self.record.watermarks = watermarks;
                    self.write(Vec::new(), snapshot).await?;
                }
            }
            Closing::Withdraw => self.planned.clear(),
            Closing::Keep => {}
        }
        for sink in self.sinks.values().filter(|_| is_clean) {
            sink.close().await?;
        }
        self.append(None).await?;
        self.keeper.finish_deletes().await?;
        Ok(self.log.close().await?)
    }

    /// Writes a commit. The caller publishes it before anything else is logged.
    async fn write(&mut self, epochs: Vec<CommittedEpoch>, snapshot: Option<Snapshot>) -> Result<Commit> {
        for (name, files) in self.saver.news() {
            self.record.tables.entry(name.clone()).and_modify(|table| table.files = files.clone());
        }
        let behind = Some(self.saver.saved).filter(|saved| saved.next_epoch < self.next_epoch);
        self.record.replay_watermark = behind.map(|saved| saved.watermark);
        let (mut saves, dropped) = self.saver.take_news();
        let commit = Commit {
            id: self.published.map_or(CommitId(0), CommitId::next),
            epochs,
            next_epoch: self.next_epoch,
            snapshot,
            replay_from: behind.map(|saved| saved.next_epoch),
            state: self.record()?,
            saves: self.keeper.condense(&mut saves, &files(&self.record))?,
            retained_from: self.keeper.floor_at(self.next_epoch),
            backfill: self.backfill.clone(),
            event: None,
        };
        self.append(Some(commit.clone())).await?;
        self.published = Some(commit.id);
        self.keeper.note(&commit, files(&self.record), &saves, dropped);
        self.keeper.sweep()?;
        Ok(commit)
    }

    fn record(&self) -> Result<Value> {
        Ok(serde_json::to_value(&self.record).map_err(rillway_log::Error::from)?)
    }

    async fn append(&mut self, commit: Option<Commit>) -> Result<()> {
        self.unlogged_since = None;
        self.planned = self.planned.split_off(&self.next_epoch);
        // Plans are logged without a gap, so those after an epoch that ran in steps stay out until it is committed.
        let planned = self.planned.values().zip(self.next_epoch.0..).take_while(|(plan, next)| plan.epoch.0 == *next);
        Ok(self.log.append(commit, planned.map(|(plan, _)| plan.clone()).collect(), self.published).await?)
    }
}

fn files(record: &Record) -> BTreeMap<&String, &Manifest> {
    record.tables.iter().map(|(name, table)| (name, &table.files)).collect()
}

/// Asks each source whether what was read for `plans` may be committed.
async fn confirm(sources: &BTreeMap<String, Arc<dyn Source>>, plans: Vec<&EpochPlan>) -> Result<()> {
    for (name, source) in sources {
        let ranges = Vec::from_iter(plans.iter().filter_map(|plan| plan.ranges.get(name)).flatten());
        if !ranges.is_empty() {
            source.confirm(&ranges).await?;
        }
    }
    Ok(())
}

/// Waits for each epoch's writers, and notes what they staged.
async fn note_staged(
    epochs: Vec<&mut BTreeMap<String, Vec<Staged>>>,
    writers: Vec<Vec<(String, Finishing)>>,
) -> Result<()> {
    for (epoch, writers) in epochs.into_iter().zip(writers) {
        for (sink, writer) in writers {
            if let Some(staged) = writer.await? {
                epoch.entry(sink).or_default().push(staged);
            }
        }
    }
    Ok(())
}

/// What `epoch` staged for one sink.
pub(crate) fn staged(epoch: &CommittedEpoch, sink: &str) -> StagedEpoch {
    StagedEpoch { epoch: epoch.plan.epoch, parts: epoch.staged.get(sink).cloned().unwrap_or_default() }
}

pub(crate) async fn publish(sinks: &Sinks, commit: &Commit) -> Result<()> {
    for (name, sink) in sinks {
        let epochs = commit.epochs.iter().map(|epoch| staged(epoch, name)).collect();
        sink.publish(&rillway_connector::Commit { id: commit.id, epochs }).await?;
    }
    Ok(())
}
