//! The partitions of the stages, which hold the state.

use rillway_connector::{EventTime, OutputMode};
use rillway_driver::Result;
use rillway_driver::progress::OperatorProgress;
use rillway_operators::{Chunk, StepContext, Task};
use rillway_state::{Backend, Change, Table};

use crate::{Context, Outlet, Stages, Tally};

/// One range of key groups of one stage.
pub struct Partition {
    stage: usize,
    is_first: bool,
    tables: Vec<Table>,
    /// For each input, the rows that wait for the stage to run.
    inbox: Vec<Vec<Chunk>>,
    /// How many rows of the epoch proved late here.
    late: u64,
}

impl Partition {
    /// Adds rows to those that wait at `input`.
    pub fn receive(&mut self, input: usize, chunks: Vec<Chunk>) {
        self.inbox[input].extend(chunks);
    }

    /// Runs the stage over the rows that wait, and sends what it yields to `outlet`.
    pub fn run(&mut self, stages: &Stages, context: &Context, outlet: &mut Outlet<'_>) -> Result<()> {
        let stage = &stages.stages[self.stage];
        let inputs = std::mem::replace(&mut self.inbox, vec![Vec::new(); stage.inputs]);
        let task = Task {
            inputs,
            tables: &mut self.tables,
            tick: context.tick,
            is_first: self.is_first,
            late: &mut self.late,
        };
        let mut steps = StepContext::new(context.tick, &context.tables);
        context.enter(|| {
            if stages.mode == OutputMode::Complete {
                // An empty result replaces the last one too.
                outlet.open_writer(context)?;
            }
            let mut out = |chunk| outlet.push(context, chunk);
            stage.operator.process(task, &mut |chunk| stage.route.pipeline.run(chunk, &mut steps, &mut out))
        })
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
        self.measure(tally);
        tally.count_late(self.stage, std::mem::take(&mut self.late));
        for table in &mut self.tables {
            let changes = table.take_changes();
            tally.count_changes(self.stage, &table.spec().name, changes, table.store().rows() as u64);
        }
    }

    fn measure(&self, tally: &mut Tally) {
        if !self.tables.is_empty() {
            let figures = tally.figures(self.stage);
            figures.num_shuffle_partitions += 1;
            for store in self.tables.iter().map(Table::store) {
                figures.num_rows_total += store.rows() as u64;
                figures.memory_used_bytes += store.bytes() as u64;
            }
        }
    }
}

/// For each stage, its partitions in order.
#[derive(Default)]
pub struct Partitions(pub Vec<Vec<Partition>>);

impl Partitions {
    /// Empty partitions, with their state in `backend`.
    pub fn new(stages: &Stages, backend: &dyn Backend) -> Result<Self> {
        let mut all = Vec::new();
        for (number, stage) in stages.stages.iter().enumerate() {
            let partition = |index| {
                let tables = stage.operator.tables().into_iter().map(|spec| Table::new(&spec, backend));
                let (tables, inbox) = (tables.collect::<Result<_, _>>()?, vec![Vec::new(); stage.inputs]);
                Ok(Partition { stage: number, is_first: index == 0, tables, inbox, late: 0 })
            };
            let count = if stage.node.routing == 0 { 1 } else { stages.partitioner.partitions() };
            all.push((0..count).map(partition).collect::<Result<_>>()?);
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
        self.0.iter().flatten().for_each(|partition| partition.measure(&mut tally));
        tally.into_outcome(stages).operators
    }

    /// The first processing time at which any should run even without rows.
    pub fn wakes_at(&self, stages: &Stages) -> Option<EventTime> {
        self.0.iter().flatten().filter_map(|partition| partition.wakes_at(stages)).min()
    }
}
