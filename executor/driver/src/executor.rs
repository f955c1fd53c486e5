//! What the driver needs of an executor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use rillway_connector::{Epoch, EventTime, OpenSink, Range, Sink, SinkContext, Staged};
use rillway_state::{Change, TableSpec};

use crate::Result;
use crate::progress::{NodeRows, OperatorProgress, TaskProgress};

/// Runs a query's operators. The driver decides what each epoch reads and when it counts.
///
/// Work comes in steps: [`read`](Self::read) and then [`advance`](Self::advance). An epoch is one step, unless the
/// executor [is continuous](Self::is_continuous). After an error it is asked only for the outcomes that it still owes.
#[async_trait]
pub trait Executor: Send {
    /// The query's state tables.
    fn tables(&self) -> Vec<StateTable>;

    /// Applies a change from the checkpoint to the table of this name, in whichever partitions now own its rows.
    fn restore(&mut self, table: &str, change: &Change) -> Result<()>;

    /// Does what must be done once before the first epoch, such as reading static tables.
    async fn prepare(&mut self, now: EventTime) -> Result<()>;

    /// Whether it takes input as it arrives, in as many steps as an epoch has time for.
    fn is_continuous(&self) -> bool {
        false
    }

    /// Whether its tasks run in other processes. Those read and write the state's files themselves, so it is
    /// [attached](Self::attach) in place of being restored, and each [`Work`] has an outlook.
    fn is_remote(&self) -> bool {
        false
    }

    /// Opens a sink of the query, before it is recovered. A remote executor may give a stand-in.
    async fn open_sink(
        &mut self,
        _name: &str,
        sink: &Arc<dyn Sink>,
        context: SinkContext,
    ) -> Result<Arc<dyn OpenSink>> {
        Ok(sink.open(context).await?)
    }

    /// Tells a remote executor which run it serves, before it is prepared. It may take over some of the driver's work.
    async fn attach(&mut self, _attachment: crate::Attachment, _work: crate::Delegable<'_>) -> Result<()> {
        Ok(())
    }

    /// How many machines share the rows of an epoch. The default bound on its bytes is for each.
    fn machines(&self) -> usize {
        1
    }

    /// About how long its readers wait between two steps. While a look at the sources takes less than that, each
    /// [`Work`] says what is likely to come next.
    fn lull(&self) -> Duration {
        Duration::ZERO
    }

    /// Reads a step's ranges as far as the first stateful operators, and says what each source had.
    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>>;

    /// Sends the step on, under the watermark that its rows led to. It need not wait for the step to finish.
    async fn advance(&mut self, work: &Work, watermark: EventTime) -> Result<()>;

    /// The outcome of the next epoch to end, or `None` once at most `unfinished` steps are still on their way.
    async fn next_outcome(&mut self, unfinished: usize) -> Result<Option<Outcome>>;

    /// [Shows](crate::Inspection::show) `inspection` the tables of every partition, while no step is on its way. It gives
    /// `false` if its state is out of reach, and readers then turn to the checkpoint.
    async fn inspect(&mut self, _inspection: &Arc<crate::Inspection>) -> Result<bool> {
        Ok(false)
    }

    /// Ends its tasks, and waits until they have let go of the state.
    async fn close(&mut self) {}

    /// The size of each operator's state before the first epoch.
    fn operators(&self) -> Vec<OperatorProgress>;

    /// The processing time at which an epoch should run even without input, as of the last finished step.
    fn wakes_at(&self) -> Option<EventTime>;
}

/// A table of state, and what tells whether a checkpoint's table holds the same thing.
#[derive(Debug, Clone)]
pub struct StateTable {
    /// Its name and columns, which have names for people.
    pub spec: TableSpec,
    /// What people call its operator.
    pub label: String,
    /// What its columns mean.
    pub shape: rillway_upgrade::TableShape,
}

/// One step, as it is handed to an executor.
#[derive(Clone)]
#[non_exhaustive]
pub struct Work {
    /// Its epoch.
    pub epoch: Epoch,
    /// How many steps of the epoch came before.
    pub step: u32,
    /// Whether it is the epoch's last.
    pub ends_epoch: bool,
    /// The time that `now()` gives in it.
    pub processing_time: EventTime,
    /// The new input of each source that has any.
    pub ranges: BTreeMap<String, Range>,
    /// What some of those sources will likely have in the next step, for an executor with a [lull](Executor::lull).
    pub upcoming: BTreeMap<String, Range>,
    /// The watermark from before the step.
    pub watermark: EventTime,
    /// For each source that has one, the event time beyond which rows do not move its watermark.
    pub horizons: BTreeMap<String, EventTime>,
    /// For a [remote](Executor::is_remote) executor, what the watermark after the step follows from.
    pub outlook: Option<crate::Outlook>,
    /// The sinks, by name.
    pub sinks: Arc<BTreeMap<String, Arc<dyn OpenSink>>>,
}

/// What one source had in one step or one epoch.
#[derive(Debug, Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    /// How many rows were read.
    pub rows: u64,
    /// Each partition that had rows, with their greatest event time if any had one.
    pub partitions: BTreeMap<String, Option<EventTime>>,
    /// How many rows each of them had.
    pub partition_rows: BTreeMap<String, u64>,
    /// How many rows lay beyond the source's horizon.
    pub beyond_horizon: u64,
    /// How many bad records were skipped.
    pub skipped: u64,
    /// How often each key that is no declared column was seen.
    pub unknown_keys: BTreeMap<String, u64>,
}

impl Reading {
    /// Counts `more` in.
    pub fn add(&mut self, more: Self) {
        self.rows += more.rows;
        self.skipped += more.skipped;
        self.beyond_horizon += more.beyond_horizon;
        more.unknown_keys.into_iter().for_each(|(key, times)| *self.unknown_keys.entry(key).or_default() += times);
        more.partition_rows.into_iter().for_each(|(name, rows)| *self.partition_rows.entry(name).or_default() += rows);
        for (partition, time) in more.partitions {
            let latest = self.partitions.entry(partition).or_default();
            *latest = time.max(*latest);
        }
    }
}

/// A writer that is making its rows durable. It does so whether or not it is polled.
pub type Finishing = BoxFuture<'static, Result<Option<Staged>>>;

/// What one epoch made.
#[derive(Default)]
pub struct Outcome {
    /// Each writer that was opened, with the name of its sink, in the order of their tasks.
    pub writers: Vec<(String, Finishing)>,
    /// How many rows the query's own sink got.
    pub rows_out: u64,
    /// What changed in each state table.
    pub state: BTreeMap<String, TableChanges>,
    /// The figures of each operator that keeps state.
    pub operators: Vec<OperatorProgress>,
    /// The rows of each node of the pipeline, by its id.
    pub nodes: Vec<NodeRows>,
    /// The figures of each task.
    pub tasks: Vec<TaskProgress>,
}

/// What changed in one state table.
#[derive(Debug, Default)]
pub struct TableChanges {
    /// Files that tasks have written themselves. They come before `changes`.
    pub written: Vec<rillway_state::Segment>,
    /// The changes, in order for each key.
    pub changes: Vec<Change>,
    /// How many rows the table has after them.
    pub rows: u64,
}

impl TableChanges {
    /// Counts in the changes of one more partition, which has `rows` rows after them.
    pub fn add_partition(&mut self, changes: Vec<Change>, rows: u64) {
        self.changes.extend(changes);
        self.rows += rows;
    }
}
