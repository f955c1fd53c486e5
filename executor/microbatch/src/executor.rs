//! Runs an epoch as rounds of tasks: the scans, and then each stage over its partitions.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Epoch, EventTime, OnError, OutputMode, Source};
use rillway_driver::progress::OperatorProgress;
use rillway_driver::{Error, Executor, Outcome, Reading, Result, StateTable, TableChanges, Work};
use rillway_operators::{Chunk, StepContext, Task, Tick};
use rillway_planner::Plan;
use rillway_state::{Backend, Change, Partitioner, Table};
use tokio::runtime::Handle;

use crate::StaticTables;
use crate::outlet::{Delivery, Outlet};
use crate::scan::{self, Reader, ScanTask, share_splits};
use crate::stages::{Route, Stages};
use crate::statics::Statics;
use crate::tasks::{Context, failure, run_all};

/// What a plan needs around it to run.
pub struct Setup {
    /// The name of the sink that gets the answer.
    pub sink: String,
    /// The plan's sources, by name.
    pub sources: BTreeMap<String, SourceSetup>,
    /// Answers the plan's queries over static tables.
    pub tables: Arc<dyn StaticTables>,
    /// Where state is kept.
    pub backend: Arc<dyn Backend>,
    /// Into how many partitions keys are dealt, and how many tasks share a source.
    pub partitions: usize,
}

/// A source, and where its rows go when they cannot be used.
#[derive(Clone)]
pub struct SourceSetup {
    /// The source.
    pub source: Arc<dyn Source>,
    /// What to do with its bad records.
    pub on_error: OnError,
    /// The sink for those that are kept.
    pub dead_letter: Option<String>,
    /// The sink for its late rows.
    pub late_rows: Option<String>,
}

/// The micro-batch executor.
pub struct MicroBatch {
    stages: Arc<Stages>,
    readers: BTreeMap<String, Arc<Reader>>,
    statics: Statics,
    sink: String,
    mode: OutputMode,
    partitioner: Partitioner,
    threads: usize,
    /// For each stage, its partitions.
    partitions: Vec<Vec<Partition>>,
    /// What the epoch that is running has come to so far.
    outcome: Outcome,
    late: Vec<u64>,
    outlets: usize,
}

/// One partition of one stage.
struct Partition {
    tables: Vec<Table>,
    /// For each input, the rows that wait for the stage to run.
    inbox: Vec<Vec<Chunk>>,
}

struct StageTask {
    stage: usize,
    is_first: bool,
    outlet: usize,
    partition: Partition,
}

impl MicroBatch {
    /// Readies `plan` to run, with empty state.
    pub fn new(plan: &Plan, setup: Setup) -> Result<Self> {
        let (mut stages, mut readers) = (Stages::default(), BTreeMap::new());
        stages.add(&plan.root, &setup.sink).map_err(failure)?;
        for (name, used) in &plan.sources {
            let source =
                setup.sources.get(name).ok_or_else(|| Error::Refused(format!("the source `{name}` was not given")))?;
            if let Some((branch, sink)) = plan.late_rows.get(name).zip(source.late_rows.as_ref()) {
                stages.add(branch, sink).map_err(failure)?;
            }
            readers.insert(
                name.clone(),
                Arc::new(Reader { name: name.clone(), setup: source.clone(), used: used.clone() }),
            );
        }
        let partitioner = Partitioner::new(setup.partitions);
        let mut partitions = Vec::new();
        for stage in &stages.stages {
            let partition = |_| {
                let tables = stage.operator.tables().into_iter().map(|spec| Table::new(&spec, setup.backend.as_ref()));
                Ok(Partition { tables: tables.collect::<Result<_, _>>()?, inbox: vec![Vec::new(); stage.inputs] })
            };
            let count = if stage.node.routing == 0 { 1 } else { partitioner.partitions() };
            partitions.push((0..count).map(partition).collect::<rillway_state::Result<_>>()?);
        }
        Ok(Self {
            statics: Statics::new(setup.tables, &stages.table_joins),
            late: vec![0; stages.stages.len()],
            stages: Arc::new(stages),
            readers,
            sink: setup.sink,
            mode: plan.mode,
            partitioner,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(partitioner.partitions()),
            partitions,
            outcome: Outcome::default(),
            outlets: 0,
        })
    }

    fn context(&self, work: &Work, watermark: EventTime) -> Context {
        let (epoch, processing_time) = (work.plan.epoch, work.plan.processing_time);
        Context {
            stages: Arc::clone(&self.stages),
            tables: Arc::clone(&self.statics.tables),
            sinks: Arc::clone(&work.sinks),
            mode: self.mode,
            partitioner: self.partitioner,
            tick: Tick { epoch, previous_watermark: work.watermark, watermark, processing_time },
            runtime: Handle::current(),
        }
    }

    /// Numbers `count` outlets of this epoch, and gives the first.
    fn number_outlets(&mut self, count: usize) -> usize {
        self.outlets += count;
        self.outlets - count
    }

    fn deliver(&mut self, delivery: Delivery) {
        match delivery {
            Delivery::Stage { stage, input, shuffled } => {
                self.late[stage] += shuffled.late;
                for (partition, share) in self.partitions[stage].iter_mut().zip(shuffled.shares) {
                    partition.inbox[input].extend(share);
                }
            }
            Delivery::Sink { name, rows, staged } => {
                self.outcome.rows_out += if name == self.sink { rows } else { 0 };
                if let Some(staged) = staged {
                    self.outcome.staged.entry(name).or_default().push(staged);
                }
            }
        }
    }

    /// Sends each initial state on its way.
    async fn seed(&mut self, work: &Work) -> Result<()> {
        let mut tasks = Vec::new();
        for (table, route) in self.stages.seeds.clone() {
            tasks.push((route, self.statics.loader.load(table).await?, self.number_outlets(1)));
        }
        let send = |context: &Context, (route, rows, outlet): (Route, _, _)| {
            let (mut outlet, mut steps) =
                (Outlet::new(context, &route.to, outlet)?, StepContext::new(context.tick, &context.tables));
            route.pipeline.run(Chunk::insert(rows), &mut steps, &mut |chunk| outlet.push(chunk))?;
            outlet.finish()
        };
        let deliveries = run_all(&self.context(work, work.watermark), self.threads, tasks, send).await?;
        deliveries.into_iter().for_each(|delivery| self.deliver(delivery));
        Ok(())
    }

    /// The figures of a stage that keeps state.
    fn figures(&self, stage: usize) -> Option<OperatorProgress> {
        let stores = || self.partitions[stage].iter().flat_map(|partition| &partition.tables).map(Table::store);
        stores().next().map(|_| OperatorProgress {
            operator_name: self.stages.stages[stage].label.clone(),
            num_rows_total: stores().map(|store| store.rows() as u64).sum(),
            memory_used_bytes: stores().map(|store| store.bytes() as u64).sum(),
            num_shuffle_partitions: self.partitions[stage].len() as u64,
            ..OperatorProgress::default()
        })
    }

    fn take_changes(&mut self, stage: usize) {
        let Some(mut figures) = self.figures(stage) else { return };
        figures.num_rows_dropped_by_watermark = std::mem::take(&mut self.late[stage]);
        for table in self.partitions[stage].iter_mut().flat_map(|partition| &mut partition.tables) {
            let all: &mut TableChanges = self.outcome.state.entry(table.spec().name.clone()).or_default();
            all.rows += table.store().rows() as u64;
            for change in table.take_changes() {
                match &change {
                    Change::Put(rows) => figures.num_rows_updated += rows.num_rows() as u64,
                    Change::Delete(rows) => figures.num_rows_removed += rows.num_rows() as u64,
                }
                all.changes.push(change);
            }
        }
        self.outcome.operators.push(figures);
    }
}

fn run_stage(context: &Context, task: StageTask) -> rillway_operators::Result<(Partition, u64, Delivery)> {
    let (stage, Partition { mut tables, inbox }) = (&context.stages.stages[task.stage], task.partition);
    let mut outlet = Outlet::new(context, &stage.route.to, task.outlet)?;
    if let (Outlet::Sink(sink), OutputMode::Complete) = (&mut outlet, context.mode) {
        // An empty result replaces the last one too.
        sink.open()?;
    }
    let mut steps = StepContext::new(context.tick, &context.tables);
    let mut late = 0;
    let work =
        Task { inputs: inbox, tables: &mut tables, tick: context.tick, is_first: task.is_first, late: &mut late };
    stage
        .operator
        .process(work, &mut |chunk| stage.route.pipeline.run(chunk, &mut steps, &mut |chunk| outlet.push(chunk)))?;
    Ok((Partition { tables, inbox: vec![Vec::new(); stage.inputs] }, late, outlet.finish()?))
}

#[async_trait]
impl Executor for MicroBatch {
    fn tables(&self) -> Vec<StateTable> {
        let of_stage = |stage: &crate::stages::Stage| {
            let table = |spec| StateTable { spec, label: stage.label.clone(), layout: stage.node.layout.clone() };
            stage.operator.tables().into_iter().map(table).collect::<Vec<_>>()
        };
        self.stages.stages.iter().flat_map(of_stage).collect()
    }

    fn restore(&mut self, table: &str, change: &Change) -> Result<()> {
        for partitions in &mut self.partitions {
            let Some(index) = partitions[0].tables.iter().position(|ours| ours.spec().name == table) else { continue };
            for (owner, rows) in
                self.partitioner.split(change.rows(), partitions[0].tables[index].spec().routing_columns)?
            {
                partitions[owner].tables[index].restore(&change.with_rows(rows))?;
            }
        }
        Ok(())
    }

    async fn prepare(&mut self, now: EventTime) -> Result<()> {
        self.statics.refresh(now).await
    }

    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>> {
        self.statics.refresh(work.plan.processing_time).await?;
        self.outlets = 0;
        if work.plan.epoch == Epoch(0) {
            self.seed(work).await?;
        }
        let mut tasks = Vec::new();
        for (name, range) in &work.plan.ranges {
            let Some(reader) = self.readers.get(name).cloned() else { continue };
            let splits = reader.setup.source.split(range, self.threads).await?;
            let horizon = work.horizons.get(name).copied().unwrap_or(EventTime::MAX);
            for splits in share_splits(splits, self.threads) {
                let first_outlet = self.number_outlets(self.stages.routes[name].len() + 1);
                tasks.push(ScanTask { reader: Arc::clone(&reader), splits, horizon, first_outlet });
            }
        }
        let mut readings = BTreeMap::new();
        for (name, reading, deliveries) in
            run_all(&self.context(work, work.watermark), self.threads, tasks, scan::run).await?
        {
            scan::add(readings.entry(name).or_default(), reading);
            deliveries.into_iter().for_each(|delivery| self.deliver(delivery));
        }
        Ok(readings)
    }

    async fn advance(&mut self, work: &Work, watermark: EventTime) -> Result<Outcome> {
        let context = self.context(work, watermark);
        for stage in (0..self.partitions.len()).rev() {
            let partitions = std::mem::take(&mut self.partitions[stage]);
            let first = self.number_outlets(partitions.len());
            let task = |(index, partition)| StageTask { stage, is_first: index == 0, outlet: first + index, partition };
            let tasks = partitions.into_iter().enumerate().map(task).collect();
            for (partition, late, delivery) in run_all(&context, self.threads, tasks, run_stage).await? {
                self.partitions[stage].push(partition);
                self.late[stage] += late;
                self.deliver(delivery);
            }
            self.take_changes(stage);
        }
        Ok(std::mem::take(&mut self.outcome))
    }

    fn operators(&self) -> Vec<OperatorProgress> {
        (0..self.partitions.len()).rev().filter_map(|stage| self.figures(stage)).collect()
    }

    fn wakes_at(&self) -> Option<EventTime> {
        let stages = self.stages.stages.iter().zip(&self.partitions);
        stages
            .flat_map(|(stage, partitions)| {
                partitions.iter().filter_map(|partition| stage.operator.wakes_at(&partition.tables))
            })
            .min()
    }
}
