//! What the driver needs of an executor.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{EventTime, OpenSink, Staged};
use rillway_log::EpochPlan;
use rillway_state::{Change, TableSpec};

use crate::Result;
use crate::progress::OperatorProgress;

/// Runs a query's operators. The driver decides what each epoch reads and when it counts.
///
/// After an error the executor is not used again.
#[async_trait]
pub trait Executor: Send {
    /// The query's state tables.
    fn tables(&self) -> Vec<StateTable>;

    /// Applies a change from the checkpoint to the table of this name, in whichever partitions now own its rows.
    fn restore(&mut self, table: &str, change: &Change) -> Result<()>;

    /// Does what must be done once before the first epoch, such as reading static tables.
    async fn prepare(&mut self, now: EventTime) -> Result<()>;

    /// Reads an epoch's ranges as far as the first stateful operators, and says what each source had.
    async fn read(&mut self, work: &Work) -> Result<BTreeMap<String, Reading>>;

    /// Finishes the epoch under the watermark that its rows led to.
    async fn advance(&mut self, work: &Work, watermark: EventTime) -> Result<Outcome>;

    /// The size of each operator's state now.
    fn operators(&self) -> Vec<OperatorProgress>;

    /// The processing time at which an epoch should run even without input.
    fn wakes_at(&self) -> Option<EventTime>;
}

/// A table of state, and what tells whether a checkpoint's table of the same name holds the same thing.
#[derive(Debug, Clone)]
pub struct StateTable {
    /// Its name and columns.
    pub spec: TableSpec,
    /// What people call its operator.
    pub label: String,
    /// What its values mean.
    pub layout: String,
}

/// One epoch, as it is handed to an executor.
#[derive(Clone)]
#[non_exhaustive]
pub struct Work {
    /// What to read.
    pub plan: EpochPlan,
    /// The watermark from before the epoch.
    pub watermark: EventTime,
    /// For each source that has one, the event time beyond which rows do not move its watermark.
    pub horizons: BTreeMap<String, EventTime>,
    /// The sinks, by name.
    pub sinks: Arc<BTreeMap<String, Arc<dyn OpenSink>>>,
}

/// What one source had in one epoch.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    /// How many rows were read.
    pub rows: u64,
    /// Each partition that had rows, with their greatest event time if any had one.
    pub partitions: BTreeMap<String, Option<EventTime>>,
    /// How many rows lay beyond the source's horizon.
    pub beyond_horizon: u64,
    /// How many bad records were skipped.
    pub skipped: u64,
    /// How often each key that is no declared column was seen.
    pub unknown_keys: BTreeMap<String, u64>,
}

/// What one epoch made.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What was staged in each sink, in order.
    pub staged: BTreeMap<String, Vec<Staged>>,
    /// How many rows the query's own sink got.
    pub rows_out: u64,
    /// What changed in each state table.
    pub state: BTreeMap<String, TableChanges>,
    /// The figures of each operator that keeps state.
    pub operators: Vec<OperatorProgress>,
}

/// What changed in one state table.
#[derive(Debug, Default)]
pub struct TableChanges {
    /// The changes, in order for each key.
    pub changes: Vec<Change>,
    /// How many rows the table has after them.
    pub rows: u64,
}
