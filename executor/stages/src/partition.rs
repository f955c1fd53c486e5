//! The partitions of the stages, which hold the state.

use std::sync::Arc;

use rillway_connector::{EventTime, OutputMode};
use rillway_driver::Result;
use rillway_driver::progress::{OperatorProgress, TaskProgress};
use rillway_operators::{Chunk, StepContext, Task};
use rillway_state::{Backend, Change, Table};

use crate::graph::{Probe, count};
use crate::watch::watched;
use crate::{Context, Outlet, Stages, Tally};

/// One range of key groups of one stage.
pub struct Partition {
    stage: usize,
    tables: Vec<Table>,
    /// For each input, the rows that wait for the stage to run.
    inbox: Vec<Vec<Chunk>>,
    /// How many rows of the epoch proved late here.
    late: u64,
    /// What it has counted in this epoch: of itself, and at each place on its route.
    own: TaskProgress,
    passed: Vec<u64>,
    probes: Arc<[Probe]>,
    has_run: bool,
}

impl Partition {
    /// The `index`th partition of `stage`, empty, with its state in `backend`.
    pub fn new(stages: &Stages, stage: usize, index: usize, backend: &dyn Backend) -> Result<Self> {
        let whole = &stages.stages[stage];
        let tables = whole.operator.tables().into_iter().map(|spec| Table::new(&spec, backend));
        Ok(Self {
            stage,
            tables: tables.collect::<Result<_, _>>()?,
            inbox: vec![Vec::new(); whole.inputs],
            late: 0,
            own: TaskProgress::new(whole.id, index),
            passed: Vec::new(),
            probes: Arc::clone(&whole.route.probes),
            has_run: false,
        })
    }

    /// Applies its own share of a change from the checkpoint to the table of this name, if it has that table.
    pub fn restore(&mut self, stages: &Stages, table: &str, change: &Change) -> Result<()> {
        let Some(table) = self.tables.iter_mut().find(|ours| ours.spec().name == table) else { return Ok(()) };
        let shares = stages.partitioner.split(change.rows(), table.spec().routing_columns)?;
        let own = shares.into_iter().find(|(owner, _)| *owner == self.own.task);
        Ok(own.map_or(Ok(()), |(_, rows)| table.restore(&change.with_rows(rows)))?)
    }

    /// Adds rows to those that wait at `input`.
    pub fn receive(&mut self, input: usize, chunks: Vec<Chunk>) {
        self.inbox[input].extend(chunks);
    }

    /// Runs the stage over the rows that wait, and sends what it yields to `outlet`.
    pub fn run(&mut self, stages: &Stages, context: &Context, outlet: &mut Outlet<'_>) -> Result<()> {
        let stage = &stages.stages[self.stage];
        let inputs = std::mem::replace(&mut self.inbox, vec![Vec::new(); stage.inputs]);
        self.own.rows_in += inputs.iter().flatten().map(|chunk| chunk.rows.num_rows() as u64).sum::<u64>();
        let mut steps = StepContext::new(context.tick, &context.tables);
        steps.passed = std::mem::take(&mut self.passed);
        let is_first = self.own.task == 0;
        let result = watched(context, &stage.label, &mut self.own, || {
            if !std::mem::replace(&mut self.has_run, true) {
                let rows: usize = self.tables.iter().map(|table| table.store().rows()).sum();
                tracing::info!("the task starts with {rows} rows of state");
            }
            let (tables, late) = (&mut self.tables, &mut self.late);
            let task = Task { inputs, tables, tick: context.tick, is_first, late };
            context.enter(|| {
                if stages.mode == OutputMode::Complete {
                    // An empty result replaces the last one too.
                    outlet.open_writer(context)?;
                }
                let mut out = |chunk| outlet.push(context, chunk);
                stage.operator.process(task, &mut |chunk| stage.route.pipeline.run(chunk, &mut steps, &mut out))
            })
        });
        self.passed = steps.passed;
        result
    }

    /// The processing time at which it should run even without rows.
    pub fn wakes_at(&self, stages: &Stages) -> Option<EventTime> {
        stages.stages[self.stage].operator.wakes_at(&self.tables)
    }

    /// Shows `inspection` its state.
    pub fn show(&self, inspection: &rillway_driver::Inspection) {
        inspection.show(&self.tables);
    }

    /// Ends the epoch, and counts what it changed here into `tally`.
    pub fn end_epoch(&mut self, tally: &mut Tally) {
        let fresh = TaskProgress::new(self.own.node, self.own.task);
        let mut own = std::mem::replace(&mut self.own, fresh);
        (own.state_rows, own.state_bytes) = self.measure(tally);
        own.rows_out = count(&self.probes, &self.passed, &mut tally.counted);
        self.passed.fill(0);
        tally.counted.tasks.push(own);
        tally.count_late(self.stage, std::mem::take(&mut self.late));
        for table in &mut self.tables {
            let changes = table.take_changes();
            tally.count_changes(self.stage, &table.spec().name, changes, table.store().rows() as u64);
        }
    }

    /// Counts the rows and the bytes of its state into `tally`, and gives them.
    fn measure(&self, tally: &mut Tally) -> (u64, u64) {
        let stores = || self.tables.iter().map(Table::store);
        let rows: u64 = stores().map(|store| store.rows() as u64).sum();
        let bytes: u64 = stores().map(|store| store.bytes() as u64).sum();
        if !self.tables.is_empty() {
            let figures = tally.figures(self.stage);
            figures.num_shuffle_partitions += 1;
            figures.num_rows_total += rows;
            figures.memory_used_bytes += bytes;
        }
        (rows, bytes)
    }
}

/// For each stage, its partitions in order.
#[derive(Default)]
pub struct Partitions(pub Vec<Vec<Partition>>);

impl Partitions {
    /// Empty partitions, with their state in `backend`.
    pub fn new(stages: &Stages, backend: &dyn Backend) -> Result<Self> {
        let mut all = Vec::new();
        for number in 0..stages.count() {
            let partition = |index| Partition::new(stages, number, index, backend);
            all.push((0..stages.partitions(number)).map(partition).collect::<Result<_>>()?);
        }
        Ok(Self(all))
    }

    /// Applies a change from the checkpoint to the table of this name, in whichever partitions now own its rows.
    pub fn restore(&mut self, stages: &Stages, table: &str, change: &Change) -> Result<()> {
        for partitions in &mut self.0 {
            let Some(index) = partitions[0].tables.iter().position(|ours| ours.spec().name == table) else { continue };
            let routing = partitions[0].tables[index].spec().routing_columns;
            for (owner, rows) in stages.partitioner.split(change.rows(), routing)? {
                partitions[owner].tables[index].restore(&change.with_rows(rows))?;
            }
        }
        Ok(())
    }

    /// Shows `inspection` the state of each.
    pub async fn show(&mut self, inspection: &std::sync::Arc<rillway_driver::Inspection>) -> Result<()> {
        let (all, shared) = (std::mem::take(&mut self.0), std::sync::Arc::clone(inspection));
        let show = move || {
            all.iter().flatten().for_each(|partition| partition.show(&shared));
            all
        };
        let shown = if inspection.scans() { tokio::task::spawn_blocking(show).await } else { Ok(show()) };
        self.0 = shown.map_err(rillway_state::Error::from)?;
        Ok(())
    }

    /// The size of each operator's state.
    pub fn operators(&self, stages: &Stages) -> Vec<OperatorProgress> {
        let mut tally = Tally::default();
        for partition in self.0.iter().flatten() {
            partition.measure(&mut tally);
        }
        tally.into_outcome(stages).operators
    }

    /// The first processing time at which any should run even without rows.
    pub fn wakes_at(&self, stages: &Stages) -> Option<EventTime> {
        self.0.iter().flatten().filter_map(|partition| partition.wakes_at(stages)).min()
    }
}
