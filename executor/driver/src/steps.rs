//! Runs steps, gathers them into epochs, and hands those to the committer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connector::{Epoch, EventTime};
use rillway_log::EpochPlan;
use tracing::Instrument;

use crate::caught_up::Waiters;
use crate::committer::Sinks;
use crate::inputs::{Inputs, Ranges};
use crate::inspector::Readers;
use crate::progress::{Durations, EventTimes, SinkProgress, instant, millis, rate};
use crate::queue::{Ended, Queue, Receipt, stopped};
use crate::watermark::Watermarks;
use crate::{Error, Event, Progress, Query, Reading, Result, Trigger, Work};

/// A step about to run.
pub(crate) struct Start {
    pub(crate) ranges: Ranges,
    pub(crate) now: EventTime,
    pub(crate) began: Instant,
    /// Whether it is an epoch that an earlier run planned.
    pub(crate) is_resumed: bool,
    pub(crate) drains: bool,
    pub(crate) ends_epoch: bool,
}

/// An epoch that has had some of its steps.
pub(crate) struct OpenEpoch {
    pub(crate) plan: EpochPlan,
    pub(crate) began: Instant,
    pub(crate) steps: u32,
    pub(crate) readings: BTreeMap<String, Reading>,
    times: Durations,
}

pub(crate) struct Steps {
    pub(crate) query: Query,
    pub(crate) inputs: Inputs,
    pub(crate) watermarks: Watermarks,
    pub(crate) queue: Queue,
    pub(crate) readers: Readers,
    pub(crate) waiters: Waiters,
    pub(crate) next_epoch: Epoch,
    pub(crate) open: Option<OpenEpoch>,
    /// How many epochs have ended and are not yet published, and how long the last commit took.
    pub(crate) unpublished: usize,
    pub(crate) commit_time: Duration,
    /// When the last epoch that ended began.
    pub(crate) last_began: Option<Instant>,
    /// The epochs whose last step is still on its way through the executor.
    ended: VecDeque<Ended>,
    sinks: Arc<Sinks>,
    /// What every report of this run starts from.
    report: Progress,
}

impl Steps {
    pub(crate) fn new(
        query: Query,
        id: String,
        inputs: Inputs,
        watermarks: Watermarks,
        sinks: Arc<Sinks>,
        queue: Queue,
        next_epoch: Epoch,
    ) -> Self {
        let description = query.sinks.get(&query.sink).map(|sink| sink.describe()).unwrap_or_default();
        let (run_id, name) = (uuid::Uuid::new_v4().to_string(), query.name.clone());
        let sink = SinkProgress { description, num_output_rows: 0 };
        Self {
            waiters: Waiters::new(id.clone(), run_id.clone(), query.sources.keys().cloned().collect()),
            query,
            inputs,
            watermarks,
            readers: Readers::new(queue.messages.clone(), next_epoch),
            queue,
            next_epoch,
            open: None,
            unpublished: 0,
            commit_time: Duration::ZERO,
            last_began: None,
            ended: VecDeque::new(),
            sinks,
            report: Progress { id, run_id, name, sink, ..Progress::default() },
        }
    }

    pub(crate) async fn run(&mut self, start: Start) -> Result<()> {
        if self.open.is_none() {
            self.query.tell(&Event::Began(self.next_epoch));
        }
        let span = tracing::error_span!("epoch", epoch = self.next_epoch.0);
        self.step(start).instrument(span).await
    }

    async fn step(&mut self, start: Start) -> Result<()> {
        let Start { ranges, now, began, is_resumed, drains, ends_epoch } = start;
        let mut open = self.open.take().unwrap_or_else(|| OpenEpoch {
            plan: EpochPlan { epoch: self.next_epoch, processing_time: now, ranges: BTreeMap::new() },
            began,
            steps: 0,
            readings: BTreeMap::new(),
            times: Durations::default(),
        });
        self.inputs.join(&mut open.plan, &ranges);
        let (planned, is_inline) = (Instant::now(), !self.query.cadence.is_background);
        // An epoch in several steps is never run again as it was, so only its commit names its ranges.
        if ends_epoch && open.steps == 0 {
            self.queue.planned(open.plan.clone(), is_inline).await?;
        }
        let goes_on = matches!(self.query.trigger, Trigger::Eager | Trigger::AvailableNow);
        let is_worth_a_look = goes_on && planned - began < self.query.executor.lull();
        let machines = self.query.executor.machines();
        let upcoming = if is_worth_a_look { self.inputs.upcoming(&ranges, machines).await } else { Ranges::new() };
        let no_readings = BTreeMap::new();
        let outlook =
            || crate::Outlook::new(&self.watermarks, self.inputs.observe(&no_readings, is_resumed), now, drains);
        let work = Work {
            outlook: self.query.executor.is_remote().then(outlook),
            epoch: self.next_epoch,
            step: open.steps,
            ends_epoch,
            processing_time: now,
            ranges,
            upcoming,
            watermark: self.watermarks.query,
            horizons: self.inputs.horizons(now),
            sinks: Arc::clone(&self.sinks),
        };
        let logged = Instant::now();
        let readings = self.query.executor.read(&work).await?;
        open.times.get_batch += millis(logged.elapsed());
        let held_by = self.watermarks.advance(self.inputs.observe(&readings, is_resumed), now).filter(|_| !drains);
        if drains {
            self.watermarks.query = EventTime::MAX;
        }
        self.query.executor.advance(&work, self.watermarks.query).await?;

        readings.into_iter().for_each(|(name, reading)| open.readings.entry(name).or_default().add(reading));
        open.steps += 1;
        open.times.latest_offset += millis(planned - began);
        open.times.wal_commit += if is_inline { millis(logged - planned) } else { 0.0 };
        open.times.add_batch += millis(logged.elapsed());
        if ends_epoch {
            self.end(open, held_by, now);
        } else {
            self.open = Some(open);
        }
        // One step may pass the stateful operators while the next is read.
        self.catch_up(usize::from(!(is_inline && ends_epoch))).await?;
        while is_inline && self.unpublished > 0 {
            let receipt = self.queue.receipts.recv().await.ok_or_else(stopped)?;
            self.note(receipt).await?;
        }
        Ok(())
    }

    fn end(&mut self, epoch: OpenEpoch, held_by: Option<String>, now: EventTime) {
        let OpenEpoch { plan, began, steps, readings, times } = epoch;
        let rows = readings.values().map(|reading| reading.rows).sum();
        let max = readings.values().flat_map(|reading| reading.partitions.values()).flatten().max();
        // The rows of an epoch in steps arrived while it ran, and those of any other since the last one began.
        let last_began = self.last_began.replace(began);
        let arrived_in = if steps > 1 { Some(began.elapsed()) } else { last_began.map(|last| began - last) };
        let (max, watermark) = (max.copied().and_then(instant), instant(self.watermarks.query));
        let progress = Progress {
            timestamp: instant(plan.processing_time).unwrap_or_default(),
            batch_id: plan.epoch.0,
            num_steps: steps,
            num_input_rows: rows,
            input_rows_per_second: arrived_in.map_or(0.0, |time| rate(rows, time)),
            duration_ms: times,
            event_time: EventTimes { max, watermark, held_by },
            sources: self.inputs.report(readings, &self.watermarks, now),
            ..self.report.clone()
        };
        (self.next_epoch, self.unpublished) = (plan.epoch.next(), self.unpublished + 1);
        let snapshot = self.inputs.snapshot_if_due(self.next_epoch);
        self.ended.push_back(Ended { plan, watermarks: self.watermarks.clone(), snapshot, progress, began });
    }

    /// Waits until at most `unfinished` steps are on their way, and hands over each epoch that has run.
    pub(crate) async fn catch_up(&mut self, unfinished: usize) -> Result<()> {
        loop {
            let asked = Instant::now();
            let outcome = self.query.executor.next_outcome(unfinished).await?;
            let oldest = self.ended.front_mut().map(|ended| &mut ended.progress.duration_ms);
            if let Some(times) = oldest.or(self.open.as_mut().map(|open| &mut open.times)) {
                times.add_batch += millis(asked.elapsed());
            }
            let Some((outcome, ended)) = outcome.and_then(|outcome| Some((outcome, self.ended.pop_front()?))) else {
                return Ok(());
            };
            self.readers.note_run(&outcome);
            self.queue.finished(ended, outcome).await?;
        }
    }

    pub(crate) async fn note(&mut self, receipt: Receipt) -> Result<()> {
        (self.unpublished, self.commit_time) = (self.unpublished - receipt.epochs, receipt.took);
        self.readers.note_published(receipt.epochs);
        self.answer_waiters();
        self.inputs.discard(&receipt.spent).await
    }

    pub(crate) fn answer_waiters(&mut self) {
        self.waiters.published(Epoch(self.next_epoch.0 - self.unpublished as u64));
    }

    /// The watermark and what it waits for, while there is no input.
    fn event_times(&self, now: EventTime) -> EventTimes {
        let held_by = self.watermarks.clone().advance(self.inputs.observe(&BTreeMap::new(), false), now);
        EventTimes { max: None, watermark: instant(self.watermarks.query), held_by }
    }

    /// Tells the observer of a look at `now` that found nothing, unless an open epoch is about to say more.
    pub(crate) fn tell_waiting(&self, now: EventTime) {
        if self.query.observer.is_some() && self.open.is_none() {
            let (event_time, sources) = (&self.event_times(now), &self.inputs.standings(&self.watermarks));
            self.query.tell(&Event::Waiting { next_epoch: self.next_epoch, event_time, sources });
        }
    }

    pub(crate) fn report_nothing_to_do(&mut self) -> Result<()> {
        let now = self.query.clock.now();
        let progress = Progress {
            timestamp: instant(now).unwrap_or_default(),
            batch_id: self.next_epoch.0,
            event_time: self.event_times(now),
            state_operators: self.query.executor.operators(),
            sources: self.inputs.report(BTreeMap::new(), &self.watermarks, now),
            ..self.report.clone()
        };
        (self.query.listener)(&progress).map_err(Error::Failed)
    }
}
