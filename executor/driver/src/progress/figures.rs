//! What tasks count: the rows of each node, and each task's own rows, time and state.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::OperatorProgress;

static LOCAL: LazyLock<Arc<str>> = LazyLock::new(|| "local".into());

/// The rows that entered and left one node. As JSON it is the pair of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub struct NodeRows {
    /// How many entered. For a source that includes its bad records.
    pub rows_in: u64,
    /// How many left.
    pub rows_out: u64,
}

impl From<(u64, u64)> for NodeRows {
    fn from((rows_in, rows_out): (u64, u64)) -> Self {
        Self { rows_in, rows_out }
    }
}

impl From<NodeRows> for (u64, u64) {
    fn from(rows: NodeRows) -> Self {
        (rows.rows_in, rows.rows_out)
    }
}

/// One task's share of an epoch: a reader of a source, or a partition of an operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskProgress {
    /// The id of its source or operator in the [`Pipeline`](super::Pipeline).
    pub node: usize,
    /// Its number among that node's tasks. For an operator that is the partition.
    pub task: usize,
    /// Where it ran: `local`, or a worker of a cluster.
    pub worker: Arc<str>,
    /// How many rows it read, or got from the shuffle. An aggregate's have been reduced by then.
    pub rows_in: u64,
    /// How many rows it passed on, after the steps that follow its node.
    pub rows_out: u64,
    /// How long it ran, with those steps and any wait for its source or sink.
    pub duration_ms: f64,
    /// How many rows of state it keeps.
    pub state_rows: u64,
    /// About how much memory those take.
    pub state_bytes: u64,
}

impl TaskProgress {
    /// A task of this process that has done nothing yet.
    pub fn new(node: usize, task: usize) -> Self {
        let worker = Arc::clone(&LOCAL);
        Self { node, task, worker, rows_in: 0, rows_out: 0, duration_ms: 0.0, state_rows: 0, state_bytes: 0 }
    }
}

/// All that some tasks of one epoch have counted. It is plain data, so they may have run anywhere.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Figures {
    /// By the node's id. Nodes beyond its end had no rows.
    pub nodes: Vec<NodeRows>,
    /// Each task.
    pub tasks: Vec<TaskProgress>,
    /// By the number that the executor gives the operator.
    pub operators: BTreeMap<usize, OperatorProgress>,
}

impl Figures {
    /// The rows of the node with this id.
    pub fn node(&mut self, id: usize) -> &mut NodeRows {
        if self.nodes.len() <= id {
            self.nodes.resize(id + 1, NodeRows::default());
        }
        &mut self.nodes[id]
    }

    /// The same figures, with `worker` as the place where every task ran.
    #[must_use]
    pub fn on_worker(mut self, worker: &str) -> Self {
        let worker = Arc::<str>::from(worker);
        self.tasks.iter_mut().for_each(|task| task.worker = Arc::clone(&worker));
        self
    }

    /// Counts in the figures of other tasks.
    pub fn add(&mut self, other: Self) {
        for (id, theirs) in other.nodes.into_iter().enumerate().rev() {
            let ours = self.node(id);
            ours.rows_in += theirs.rows_in;
            ours.rows_out += theirs.rows_out;
        }
        self.tasks.extend(other.tasks);
        for (operator, theirs) in other.operators {
            let ours = self.operators.entry(operator).or_default();
            ours.num_rows_total += theirs.num_rows_total;
            ours.num_rows_updated += theirs.num_rows_updated;
            ours.num_rows_removed += theirs.num_rows_removed;
            ours.num_rows_dropped_by_watermark += theirs.num_rows_dropped_by_watermark;
            ours.memory_used_bytes += theirs.memory_used_bytes;
            ours.num_shuffle_partitions += theirs.num_shuffle_partitions;
        }
    }
}
