//! Hands each step to the readers, and its marker to the workers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{EventTime, OutputMode};
use rillway_driver::progress::OperatorProgress;
use rillway_driver::{Executor, Outcome, Reading, Result, StateTable, Work};
use rillway_operators::Tick;
use rillway_planner::Plan;
use rillway_stages::{Context, Partitions, Setup, Stages, Statics, Tally};
use rillway_state::Change;
use tokio::sync::mpsc;

use crate::readers::{Cut, Readers};
use crate::threads::Threads;
use crate::vanished;
use crate::workers::{Report, Workers};

/// What the continuous executor needs to know besides a [`Setup`].
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Tuning {
    /// Whether the query's sink shows rows as they are made, rather than at the commit.
    pub shows_at_once: bool,
    /// The size of each thread's stack.
    pub stack_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { shows_at_once: false, stack_bytes: 8 << 20 }
    }
}

/// The continuous executor.
pub struct Continuous {
    stages: Arc<Stages>,
    statics: Statics,
    shows_at_once: bool,
    threads: Threads,
    /// Whether the stages run at every step, rather than at the end of each epoch.
    runs_by_step: bool,
    /// The state, until the first step starts the threads and they take it.
    partitions: Option<Partitions>,
    readers: BTreeMap<String, Readers>,
    workers: Workers,
    /// What the readers have made in this epoch.
    tally: Tally,
    /// The watermark from before the rows that the stages have yet to see.
    watermark: Option<EventTime>,
    in_flight: VecDeque<InFlight>,
    wakes_at: Option<EventTime>,
}

/// A step whose marker has been sent.
struct InFlight {
    reports: mpsc::Receiver<Result<Report>>,
    /// What the readers made, if the step ends an epoch.
    tally: Option<Tally>,
}

impl Continuous {
    /// Readies `plan` to run, with empty state.
    pub fn new(plan: &Plan, setup: Setup, tuning: Tuning) -> Result<Self> {
        let stages = Stages::new(plan, &setup)?;
        Ok(Self {
            partitions: Some(Partitions::new(&stages, setup.backend.as_ref())?),
            statics: Statics::new(setup.tables, &stages),
            stages: Arc::new(stages),
            shows_at_once: tuning.shows_at_once,
            threads: Threads::new(tuning.stack_bytes),
            runs_by_step: tuning.shows_at_once || plan.mode == OutputMode::Append,
            readers: BTreeMap::new(),
            workers: Workers::default(),
            tally: Tally::default(),
            watermark: None,
            in_flight: VecDeque::new(),
            wakes_at: None,
        })
    }

    fn start_threads(&mut self, partitions: Partitions) -> Result<()> {
        self.wakes_at = partitions.wakes_at(&self.stages);
        let mut outlets = 0;
        for (name, _) in self.stages.sources() {
            let holds_rows = !self.runs_by_step || (self.stages.is_direct(name) && !self.shows_at_once);
            self.readers
                .insert(name.clone(), Readers::start(&self.stages, name, holds_rows, &mut outlets, &self.threads)?);
        }
        self.workers = Workers::start(&self.stages, partitions, outlets, &self.threads)?;
        Ok(())
    }

    fn cut(&self, work: &Work) -> Cut {
        match (work.ends_epoch, self.runs_by_step) {
            (true, _) => Cut::Epoch,
            (false, true) => Cut::Step,
            (false, false) => Cut::None,
        }
    }

    /// The context of `work`. What is late follows from the watermark that the stages last saw.
    fn context(&mut self, work: &Work, watermark: Option<EventTime>) -> Arc<Context> {
        let Work { epoch, step, processing_time, .. } = *work;
        let previous_watermark = *self.watermark.get_or_insert(work.watermark);
        let watermark = watermark.unwrap_or(previous_watermark);
        let tick = Tick { epoch, step, previous_watermark, watermark, processing_time };
        Arc::new(Context::at(tick, Arc::clone(&work.sinks), &self.statics))
    }

    /// Waits for the workers to finish a step, and gives the epoch's tally if that has ended.
    async fn land(&mut self, mut step: InFlight) -> Result<Option<Tally>> {
        let mut wakes_at = None;
        for _ in 0..self.workers.count() {
            let report = step.reports.recv().await.ok_or_else(vanished)??;
            wakes_at = report.wakes_at.into_iter().chain(wakes_at).min();
            if let Some(tally) = &mut step.tally {
                tally.add(report.tally);
            }
        }
        self.wakes_at = wakes_at;
        Ok(step.tally)
    }
}

#[async_trait]
impl Executor for Continuous {
    fn tables(&self) -> Vec<StateTable> {
        self.stages.tables()
    }

    fn restore(&mut self, table: &str, change: &Change) -> Result<()> {
        self.partitions.as_mut().ok_or_else(vanished)?.restore(&self.stages, table, change)
    }

    async fn prepare(&mut self, now: EventTime) -> Result<()> {
        self.statics.refresh(now).await
    }

    fn is_continuous(&self) -> bool {
        true
    }

    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>> {
        if let Some(partitions) = self.partitions.take() {
            self.start_threads(partitions)?;
        }
        self.statics.refresh(work.processing_time).await?;
        let (context, cut) = (self.context(work, None), self.cut(work));
        for seed in self.statics.seed(&self.stages, &context).await? {
            self.workers.deliver(seed, &mut self.tally);
        }
        let mut answers = Vec::new();
        for ((name, source), readers) in self.stages.sources().zip(self.readers.values_mut()) {
            let splits = match work.ranges.get(name) {
                Some(range) => source.split(range, readers.count()).await?,
                None => Vec::new(),
            };
            let horizon = work.horizons.get(name).copied().unwrap_or(EventTime::MAX);
            answers.extend(readers.order(&context, splits, horizon, cut)?.into_iter().map(|answer| (name, answer)));
        }
        // All are waited for even if one fails, so that none is still writing when the run ends.
        let mut results = Vec::new();
        for (name, answer) in answers {
            results.push((name, answer.await.unwrap_or_else(|_| Err(vanished()))));
        }
        let mut readings = BTreeMap::<_, Reading>::new();
        for (name, result) in results {
            let (reading, deliveries) = result?;
            if work.ranges.contains_key(name) {
                readings.entry(name.clone()).or_default().add(reading);
            }
            deliveries.into_iter().for_each(|delivery| self.workers.deliver(delivery, &mut self.tally));
        }
        Ok(readings)
    }

    async fn advance(&mut self, work: &Work, watermark: EventTime) -> Result<()> {
        if self.cut(work) == Cut::None {
            // The timers that are due fire at the epoch's end, and need no steps of their own until then.
            self.wakes_at = None;
            return Ok(());
        }
        let context = self.context(work, Some(watermark));
        let reports = self.workers.mark(&context, work.ends_epoch);
        self.in_flight.push_back(InFlight { reports, tally: work.ends_epoch.then(|| std::mem::take(&mut self.tally)) });
        self.watermark = None;
        Ok(())
    }

    async fn next_outcome(&mut self, unfinished: usize) -> Result<Option<Outcome>> {
        loop {
            let (is_over, workers) = (self.in_flight.len() > unfinished, self.workers.count());
            let Some(step) = self.in_flight.pop_front_if(|step| is_over || step.reports.len() == workers) else {
                return Ok(None);
            };
            // No step counts after one that has failed.
            if let Some(tally) = self.land(step).await.inspect_err(|_| self.in_flight.clear())? {
                return Ok(Some(tally.into_outcome(&self.stages)));
            }
        }
    }

    async fn inspect(&mut self, inspection: &Arc<rillway_driver::Inspection>) -> Result<bool> {
        match &mut self.partitions {
            Some(partitions) => partitions.show(inspection).await?,
            None => self.workers.show(inspection).await?,
        }
        Ok(true)
    }

    async fn close(&mut self) {
        (self.readers, self.workers) = Default::default();
        self.threads.ended().await;
    }

    fn operators(&self) -> Vec<OperatorProgress> {
        self.partitions.as_ref().map(|partitions| partitions.operators(&self.stages)).unwrap_or_default()
    }

    fn wakes_at(&self) -> Option<EventTime> {
        self.partitions.as_ref().map_or(self.wakes_at, |partitions| partitions.wakes_at(&self.stages))
    }
}
