//! The micro-batch executor on a cluster: each epoch is one job.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Epoch, EventTime, OpenSink, Sink, SinkContext};
use rillway_driver::progress::OperatorProgress;
use rillway_driver::{
    Attachment, Delegable, Executor, Outcome, Reading, Result, SavedState, StateTable, TableChanges, Work,
};
use rillway_stages::Tally;
use rillway_state::{Change, KeyGroup, Manifest, Segment};
use tokio::sync::watch;

use super::answers::{Answers, Writers};
use super::jobs::{Holder, Urgency, cores};
use super::light::{Layout, LightRounds, first_layout};
use super::link::Link;
use super::shares::Shares;
use super::stragglers::Stragglers;
use crate::placement::{Bundle, Role, bundle};
use crate::protocol::{Duty, EpochDuty, Order, Share, Step, garbled, rounds};
use crate::round::Draft;

pub(super) struct Batches {
    link: Link,
    partitions: usize,
    /// Whether the user chose their number.
    is_fixed: bool,
    /// With their cores, as of the last job.
    workers: Vec<(String, usize)>,
    /// The worker and the attempt that last did each task, by round and task.
    last: BTreeMap<(usize, usize), Holder>,
    saved: watch::Receiver<SavedState>,
    /// The files of the epochs that `saved` may not have yet.
    unsaved: VecDeque<(Epoch, BTreeMap<String, Vec<Segment>>)>,
    stragglers: Stragglers,
    shares: Shares,
    light: LightRounds,
    /// How much longer the last epoch took than its slowest reader. The first is taken to be long.
    lull: Duration,
    operators: Vec<OperatorProgress>,
    wakes_at: Option<EventTime>,
    /// The epoch that has run, with the watermark that its tasks worked out. The lock only makes it `Sync`.
    outcome: Mutex<Option<(Outcome, Option<EventTime>)>>,
}

impl Batches {
    pub(super) fn new(link: Link, partitions: Option<usize>) -> Self {
        Self {
            link,
            partitions: partitions.unwrap_or(0),
            is_fixed: partitions.is_some(),
            workers: Vec::new(),
            last: BTreeMap::new(),
            saved: watch::channel(SavedState::default()).1,
            unsaved: VecDeque::new(),
            stragglers: Stragglers::default(),
            shares: Shares::default(),
            light: LightRounds::default(),
            lull: Duration::MAX,
            operators: Vec::new(),
            wakes_at: None,
            outcome: Mutex::default(),
        }
    }

    /// Makes more partitions once there are cores that none would keep busy. Their state is then loaded anew.
    fn fit(&mut self, workers: Vec<(String, usize)>) {
        // Each costs a file an epoch. A second for each core lets a dead worker's be spread, if several others are left.
        let (cores, for_each) = (cores(&workers), if workers.len() > 2 { 2 } else { 1 });
        self.workers = workers;
        if !self.is_fixed && self.partitions < cores.min(KeyGroup::COUNT) {
            self.partitions = (for_each * cores).min(KeyGroup::COUNT);
            self.last.clear();
        }
    }

    /// The files of the state as the last epoch left it, for the tables of `stages`.
    fn files(&self, stages: &[usize]) -> BTreeMap<String, Manifest> {
        let saved = self.saved.borrow();
        let later = self.unsaved.iter().filter(|(epoch, _)| *epoch >= saved.next_epoch);
        let of_table = |table: StateTable| {
            let mut files = saved.files.get(&table.spec.name).cloned().unwrap_or_default();
            files.0.extend(later.clone().filter_map(|(_, files)| files.get(&table.spec.name)).flatten().cloned());
            (table.spec.name, files)
        };
        stages.iter().flat_map(|&stage| self.link.stages.tables_of(stage)).map(of_table).collect()
    }

    fn drafts(&self, duty: &Arc<EpochDuty>, readers: &[Order], weight: u64) -> Vec<Draft> {
        let later = rounds(&self.link.stages).into_iter().map(|stages| (duty.partitions, self.files(&stages)));
        let draft = |(round, (tasks, files))| {
            let last = |task| self.last.get(&(round, task));
            let order = |task| match round {
                0 => readers.get(task).cloned().unwrap_or_default(),
                _ => Order { task, base: last(task).map(|(_, attempt)| *attempt), ..Order::default() },
            };
            let owners = Vec::from_iter((0..tasks).map(|task| last(task).map(|(worker, _)| worker.clone())));
            let layout = match last(0) {
                _ if round == 0 || self.is_fixed => Layout::Spread,
                None => first_layout(&files),
                Some(_) => self.light.layout(round, weight),
            };
            Draft {
                assignment: self.link.jobs.assignment(Duty::Epoch(Arc::clone(duty), Arc::new(files))),
                orders: (0..tasks).map(order).collect(),
                bundles: match layout {
                    Layout::Gathered => vec![Bundle { tasks: (0..tasks).collect(), owner: owners[0].clone() }],
                    Layout::Spread | Layout::Undecided => bundle(&owners, &self.workers),
                },
                may_gather: layout == Layout::Undecided,
                usual_millis: self.stragglers.usual_millis(round, weight),
            }
        };
        [(duty.readers, BTreeMap::new())].into_iter().chain(later).enumerate().map(draft).collect()
    }

    async fn run(&mut self, duty: EpochDuty, readers: &[Order]) -> Result<Answers> {
        let (duty, weight) = (Arc::new(duty), readers.iter().flat_map(|it| &it.share).map(Share::weight).sum());
        // A backup of a task whose rows show at once would repeat them.
        let copies = if self.link.shows_at_once || duty.outlook.is_none() { Role::Repeat } else { Role::Backup };
        let urgency = Urgency { patience: self.stragglers.patience(weight), copies };
        *self.link.jobs.resting.lock() = self.stragglers.resting();
        let (work, began) = (duty.outlook.is_some().then(|| duty.step.epoch.to_string()), Instant::now());
        let answers = self.link.jobs.run(|| self.drafts(&duty, readers, weight), &urgency, work).await?;
        if duty.outlook.is_some() {
            let reading = answers.reports.iter().take(duty.readers).map(|report| report.millis).fold(0.0, f64::max);
            self.lull = began.elapsed().saturating_sub(Duration::from_micros((reading * 1_000.0) as u64));
            self.stragglers.note(weight, began.elapsed(), &answers);
            *self.link.jobs.resting.lock() = self.stragglers.resting();
        }
        answers.rounds().enumerate().skip(1).for_each(|(round, reports)| self.light.note(round, weight, reports));
        self.last.extend(answers.reports.iter().map(|report| (report.from, (report.worker.clone(), report.attempt))));
        self.wakes_at = answers.reports.iter().filter_map(|report| report.wakes_at).min();
        if let Some(report) = answers.reports.iter().rfind(|report| !report.grant.workers.is_empty()) {
            self.fit(report.grant.workers.clone());
        }
        Ok(answers)
    }

    /// Takes the state files out of `answers`, and remembers them until the driver has them in its own list.
    fn note_state(&mut self, epoch: Epoch, answers: &mut Answers) -> BTreeMap<String, TableChanges> {
        let mut state = BTreeMap::<String, TableChanges>::new();
        for (name, (files, rows)) in answers.reports.iter_mut().flat_map(|report| std::mem::take(&mut report.state)) {
            let table = state.entry(name).or_default();
            table.written.extend(files);
            table.rows += rows;
        }
        let saved = self.saved.borrow().next_epoch;
        self.unsaved.retain(|(epoch, _)| *epoch >= saved);
        self.unsaved.push_back((epoch, state.iter().map(|(name, it)| (name.clone(), it.written.clone())).collect()));
        state
    }
}

#[async_trait]
impl Executor for Batches {
    fn tables(&self) -> Vec<StateTable> {
        self.link.stages.tables()
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn open_sink(&mut self, name: &str, sink: &Arc<dyn Sink>, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.link.open_sink(name, sink, context).await
    }

    async fn attach(&mut self, attachment: Attachment, work: Delegable<'_>) -> Result<()> {
        self.saved = attachment.saved.clone();
        self.link.attach(&attachment, work).await
    }

    fn restore(&mut self, _table: &str, _change: &Change) -> Result<()> {
        Ok(())
    }

    async fn prepare(&mut self, now: EventTime) -> Result<()> {
        let workers = self.link.prepare(now).await?;
        self.fit(workers);
        if self.saved.borrow().files.values().all(|files| files.0.is_empty()) {
            return Ok(());
        }
        let tables = self.link.table_files(now).await?;
        let epoch = self.saved.borrow().next_epoch;
        let step = Step { epoch, number: 0, processing_time: now, watermark: EventTime::MIN, tables };
        let answers = self.run(EpochDuty { step, outlook: None, readers: 1, partitions: self.partitions }, &[]).await?;
        let mut tally = Tally::default();
        answers.reports.into_iter().for_each(|report| tally.add_figures(report.figures));
        self.operators = tally.into_outcome(&self.link.stages).operators;
        Ok(())
    }

    fn machines(&self) -> usize {
        if self.link.own_sinks.is_empty() { self.workers.len() } else { 1 }
    }

    fn lull(&self) -> Duration {
        let Link { folder, stages, .. } = &self.link;
        let can_use_it = folder.is_remote() || stages.sources().any(|(name, _)| stages.feeds_only_stages(name));
        if can_use_it { self.lull } else { Duration::ZERO }
    }

    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>> {
        let step = Step::of(work, self.link.table_files(work.processing_time).await?);
        let worker_of = |task| self.last.get(&(0, task)).map(|(worker, _)| worker.as_str());
        let readers = self.shares.orders(&self.link.stages, work, cores(&self.workers).max(1), worker_of).await?;
        let outlook = Some(work.outlook.clone().ok_or_else(|| garbled("an epoch has no outlook"))?);
        let duty = EpochDuty { step, outlook, readers: readers.len().max(1), partitions: self.partitions };
        let mut answers = self.run(duty, &readers).await?;
        self.shares.note(&readers, &answers);

        let (mut readings, mut tally) = (BTreeMap::new(), Tally::default());
        answers.add_readings(&mut readings);
        let watermark = answers.reports.last().and_then(|report| report.watermark);
        let state = self.note_state(work.epoch, &mut answers);
        Writers::default().take_in(answers, &self.link.own_sinks, work.epoch, &mut tally).await?;
        *self.outcome.get_mut() = Some((Outcome { state, ..tally.into_outcome(&self.link.stages) }, watermark));
        Ok(readings)
    }

    async fn advance(&mut self, _work: &Work, watermark: EventTime) -> Result<()> {
        match self.outcome.get_mut().take_if(|(_, theirs)| theirs.is_some_and(|theirs| theirs != watermark)) {
            Some(_) => Err(garbled("the workers came to another watermark")),
            None => Ok(()),
        }
    }

    async fn next_outcome(&mut self, _unfinished: usize) -> Result<Option<Outcome>> {
        Ok(self.outcome.get_mut().take().map(|(outcome, _)| outcome))
    }

    async fn close(&mut self) {
        self.link.close().await;
    }

    fn operators(&self) -> Vec<OperatorProgress> {
        self.operators.clone()
    }

    fn wakes_at(&self) -> Option<EventTime> {
        self.wakes_at
    }
}
