//! The epoch loop: plans each epoch as the trigger says, runs it, and hands it to the committer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connector::{Epoch, EventTime};
use rillway_log::{EpochPlan, History};
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until};

use crate::committer::{Closing, Finished, Queue, Sinks, stopped};
use crate::inputs::{Inputs, Ranges};
use crate::progress::{Durations, EventTimes, SinkProgress, instant, millis, rate};
use crate::watermark::{Observation, Watermarks};
use crate::{Error, Progress, Query, Result, Trigger, Work};

/// How often the clock is looked at while a timer or an idle timeout may fall due.
const CLOCK_POLL: Duration = Duration::from_millis(50);

pub(crate) struct Epochs {
    query: Query,
    inputs: Inputs,
    watermarks: Watermarks,
    sinks: Arc<Sinks>,
    queue: Queue,
    /// Epochs that an earlier run planned and did not commit.
    logged: VecDeque<EpochPlan>,
    next_epoch: Epoch,
    /// What every report of this run starts from.
    report: Progress,
    last_began: Option<Instant>,
}

/// An epoch about to run.
struct Start {
    ranges: Ranges,
    now: EventTime,
    began: Instant,
    is_replay: bool,
    drains: bool,
}

impl Epochs {
    pub(crate) fn new(
        query: Query,
        id: String,
        inputs: Inputs,
        watermarks: Watermarks,
        sinks: Arc<Sinks>,
        queue: Queue,
        history: &History,
    ) -> Self {
        let description = query.sinks.get(&query.sink).map(|sink| sink.describe()).unwrap_or_default();
        let (run_id, name, sink) =
            (uuid::Uuid::new_v4().to_string(), query.name.clone(), SinkProgress { description, num_output_rows: 0 });
        let report = Progress { id, run_id, name, sink, ..Progress::default() };
        let (logged, next_epoch) =
            (history.planned.iter().cloned().collect(), history.last_commit().map(|commit| commit.next_epoch));
        Self {
            query,
            inputs,
            watermarks,
            sinks,
            queue,
            logged,
            next_epoch: next_epoch.unwrap_or_default(),
            report,
            last_began: None,
        }
    }

    pub(crate) async fn run(mut self, mut stop: watch::Receiver<bool>) -> Result<()> {
        let mut result = self.run_epochs(&mut stop).await;
        if result.is_ok() && self.last_began.is_none() {
            result = self.report_nothing_to_do();
        }
        self.queue.close(match &result {
            Ok(()) => Closing::Clean(self.watermarks.clone(), self.inputs.snapshot_if_due(self.next_epoch)),
            Err(error) if error.is_about_data() => Closing::Withdraw,
            Err(_) => Closing::Keep,
        });
        while let Some(ranges) = self.queue.published.recv().await {
            result = result.and(self.inputs.discard(&ranges).await);
        }
        result
    }

    async fn run_epochs(&mut self, stop: &mut watch::Receiver<bool>) -> Result<()> {
        if self.watermarks.query == EventTime::MAX {
            return Ok(());
        }
        while let Some(plan) = self.logged.pop_front() {
            let (began, ranges) = (Instant::now(), self.inputs.resume(&plan.ranges).await?);
            self.epoch(Start { ranges, now: plan.processing_time, began, is_replay: true, drains: false }).await?;
        }
        match self.query.trigger {
            Trigger::Once => return self.once().await,
            Trigger::AvailableNow => {}
            Trigger::Eager | Trigger::Interval(_) => {
                self.follow(stop).await?;
                // A drain ends the stream for good, so what has arrived by now is read first.
                if *stop.borrow() && !self.query.drain {
                    return Ok(());
                }
                *stop = watch::channel(false).1;
            }
        }
        self.inputs.freeze(self.query.clock.now()).await?;
        while !*stop.borrow() {
            let mut start = self.look(true, true).await?;
            if start.ranges.is_empty() {
                // No input that a paused source waits for is coming.
                start = self.look(true, false).await?;
            }
            if start.ranges.is_empty() {
                start.drains = self.query.drain;
                return if start.drains || self.is_due(start.now) { self.epoch(start).await } else { Ok(()) };
            }
            self.epoch(start).await?;
        }
        Ok(())
    }

    async fn once(&mut self) -> Result<()> {
        self.inputs.freeze(self.query.clock.now()).await?;
        let start = Start { drains: self.query.drain, ..self.look(false, false).await? };
        if !start.ranges.is_empty() || start.drains || self.is_due(start.now) {
            self.epoch(start).await
        } else {
            Ok(())
        }
    }

    /// Runs epochs as input comes, until `stop` or the end of every source.
    async fn follow(&mut self, stop: &mut watch::Receiver<bool>) -> Result<()> {
        while !*stop.borrow() {
            let start = self.look(true, true).await?;
            let (began, has_work) = (start.began, !start.ranges.is_empty() || self.is_due(start.now));
            if has_work {
                self.epoch(start).await?;
            } else if self.inputs.are_finished(&self.watermarks) {
                break;
            }
            match self.query.trigger {
                Trigger::Interval(interval) => self.wait(Some(began + interval), stop).await?,
                _ if !has_work => self.wait(None, stop).await?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits until `deadline`, or without one until there may be something to do.
    async fn wait(&mut self, deadline: Option<Instant>, stop: &mut watch::Receiver<bool>) -> Result<()> {
        let heeds_clock = self.inputs.have_idle_timeouts() || self.query.executor.wakes_at().is_some();
        loop {
            let published = tokio::select! {
                () = sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => return Ok(()),
                () = self.inputs.ready(&self.watermarks), if deadline.is_none() => return Ok(()),
                () = sleep(CLOCK_POLL), if deadline.is_none() && heeds_clock => None,
                Ok(_) = stop.wait_for(|stop| *stop) => return Ok(()),
                published = self.queue.published.recv() => Some(published.ok_or_else(stopped)?),
            };
            match published {
                Some(ranges) => self.inputs.discard(&ranges).await?,
                None if self.may_be_due(self.query.clock.now()) => return Ok(()),
                None => {}
            }
        }
    }

    async fn look(&mut self, is_limited: bool, heeds_drift: bool) -> Result<Start> {
        while let Ok(ranges) = self.queue.published.try_recv() {
            self.inputs.discard(&ranges).await?;
        }
        // The clock is read first, so that a source found silent was silent at that time.
        let (began, now) = (Instant::now(), self.query.clock.now());
        let ranges = self.inputs.next(is_limited, heeds_drift.then_some(&self.watermarks), now).await?;
        Ok(Start { ranges, now, began, is_replay: false, drains: false })
    }

    /// Whether an epoch without input at `now`, which would lead to `watermarks`, would fire a timer or move them.
    fn has_effect(&self, watermarks: &Watermarks, now: EventTime) -> bool {
        self.query.executor.wakes_at().is_some_and(|time| time <= now) || watermarks.query > self.watermarks.query
    }

    /// Whether an epoch would be due if a look found the sources still silent.
    fn may_be_due(&self, now: EventTime) -> bool {
        let (mut watermarks, readings) = (self.watermarks.clone(), BTreeMap::new());
        watermarks.advance(self.inputs.observe(&readings, false).map(|it| Observation { surveyed_at: now, ..it }), now);
        self.has_effect(&watermarks, now)
    }

    /// Whether an epoch is due, just after a look found no input. If not, the sources' silence is still noted.
    fn is_due(&mut self, now: EventTime) -> bool {
        let mut watermarks = self.watermarks.clone();
        watermarks.advance(self.inputs.observe(&BTreeMap::new(), false), now);
        let is_due = self.has_effect(&watermarks, now);
        if !is_due {
            self.watermarks = watermarks;
        }
        is_due
    }

    async fn epoch(&mut self, Start { ranges, now, began, is_replay, drains }: Start) -> Result<()> {
        let plan = EpochPlan { epoch: self.next_epoch, processing_time: now, ranges };
        self.queue.planned(plan.clone())?;
        let snapshot = self.inputs.snapshot_if_due(plan.epoch.next());
        let work = Work {
            plan,
            watermark: self.watermarks.query,
            horizons: self.inputs.horizons(now),
            sinks: Arc::clone(&self.sinks),
        };
        let planned = Instant::now();
        let readings = self.query.executor.read(&work).await?;
        let held_by = self.watermarks.advance(self.inputs.observe(&readings, is_replay), now).filter(|_| !drains);
        if drains {
            self.watermarks.query = EventTime::MAX;
        }
        let mut outcome = self.query.executor.advance(&work, self.watermarks.query).await?;

        let rows = readings.values().map(|reading| reading.rows).sum();
        let max = readings
            .values()
            .flat_map(|reading| reading.partitions.values())
            .flatten()
            .max()
            .copied()
            .and_then(instant);
        let (latest_offset, add_batch, trigger_execution) =
            (millis(planned - began), millis(planned.elapsed()), millis(began.elapsed()));
        let mut progress = Progress {
            timestamp: instant(now).unwrap_or_default(),
            batch_id: self.next_epoch.0,
            num_input_rows: rows,
            input_rows_per_second: self.last_began.replace(began).map_or(0.0, |last| rate(rows, began - last)),
            processed_rows_per_second: rate(rows, began.elapsed()),
            duration_ms: Durations { latest_offset, add_batch, trigger_execution, ..Durations::default() },
            event_time: EventTimes { max, watermark: instant(self.watermarks.query), held_by },
            state_operators: std::mem::take(&mut outcome.operators),
            sources: self.inputs.report(readings, &self.watermarks, now),
            ..self.report.clone()
        };
        progress.sink.num_output_rows = outcome.rows_out;
        self.next_epoch = self.next_epoch.next();
        self.queue
            .finished(Finished { plan: work.plan, outcome, watermarks: self.watermarks.clone(), snapshot, progress })
            .await
    }

    fn report_nothing_to_do(&mut self) -> Result<()> {
        let now = self.query.clock.now();
        let held_by = self.watermarks.clone().advance(self.inputs.observe(&BTreeMap::new(), false), now);
        let progress = Progress {
            timestamp: instant(now).unwrap_or_default(),
            batch_id: self.next_epoch.0,
            event_time: EventTimes { max: None, watermark: instant(self.watermarks.query), held_by },
            state_operators: self.query.executor.operators(),
            sources: self.inputs.report(BTreeMap::new(), &self.watermarks, now),
            ..self.report.clone()
        };
        (self.query.listener)(&progress).map_err(Error::Failed)
    }
}
