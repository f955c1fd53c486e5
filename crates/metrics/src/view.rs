//! What is known of a query at one moment. Metrics, verdicts and the web page are all made from it.
//!
//! Lengths of time are in seconds, and instants in seconds since 1970.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_driver::progress::Pipeline;
use serde::Serialize;

use crate::Distribution;

/// The parts of an epoch's time, in the order of [`QueryView::phases`].
pub const PHASES: [&str; 9] =
    ["plan", "read", "process", "backpressure", "commit_wait", "stage_output", "save_state", "write_log", "publish"];

/// A total, and how fast it has risen of late.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Counted {
    /// Since the query was first seen.
    pub total: u64,
    /// Per second, over the query's [`window`](QueryView::window).
    pub rate: f64,
}

/// How far a run has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Run {
    /// It reads its checkpoint.
    Starting,
    /// It takes input.
    Running,
    /// It was stopped, or its input is done.
    Ended,
    /// It failed, or was refused.
    Failed,
}

/// A query.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueryView {
    /// Its name.
    pub name: String,
    /// When this view was taken.
    pub now: f64,
    /// When its totals began.
    pub counted_since: f64,
    /// When its last run began.
    pub started_at: f64,
    /// How far that run has come.
    pub run: Run,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// How many runs followed the first.
    pub restarts: u64,
    /// How many runs failed.
    pub failures: u64,
    /// The least time between its epochs or commits.
    pub period: f64,
    /// The time that its rates are over.
    pub window: f64,
    /// The last epoch that was published.
    pub epoch: Option<u64>,
    /// The epochs published.
    pub epochs: Counted,
    /// The rows read.
    pub rows_in: Counted,
    /// The rows that its own sink got.
    pub rows_out: Counted,
    /// The rows dropped as late.
    pub late_rows: Counted,
    /// The bad records skipped.
    pub bad_rows: Counted,
    /// The time since its sink last got a row.
    pub output_age: Option<f64>,
    /// The time since its last commit, or since it was first seen.
    pub checkpoint_age: f64,
    /// For how long an epoch has been under way with nothing published. Zero while none is.
    pub pending_age: f64,
    /// Its watermark. A drained stream has none.
    pub watermark: Option<f64>,
    /// The source, or `source/partition`, that the watermark waits for.
    pub held_by: Option<String>,
    /// The rows that its operators keep.
    pub state_rows: u64,
    /// About how much memory those take.
    pub state_bytes: u64,
    /// The time spent in each of [`PHASES`].
    pub phases: [f64; PHASES.len()],
    /// The time from each epoch's start until it was published.
    #[serde(skip)]
    pub latency: Distribution,
    /// Its graph.
    pub pipeline: Arc<Pipeline>,
    /// Each node of that, by id.
    pub nodes: Vec<NodeView>,
    /// Its sources, once it has looked at them.
    pub sources: Vec<SourceView>,
    /// The tasks of its last run.
    pub tasks: Vec<TaskView>,
    /// The workers that have run its tasks of late, by name.
    pub workers: BTreeMap<Arc<str>, WorkerView>,
    /// Its newest input, if all of that was dropped.
    pub loss: Option<Loss>,
}

/// A stretch of input of which every row was dropped.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Loss {
    /// Whether they were late, rather than bad.
    pub is_late: bool,
    /// The source that the last of them came from.
    pub source: String,
    /// How many there were.
    pub rows: u64,
    /// When the first was dropped.
    pub since: f64,
}

/// A node of a query's graph.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeView {
    /// The rows that entered.
    pub rows_in: Counted,
    /// The rows that left.
    pub rows_out: Counted,
    /// The rows that it dropped as late.
    pub late_rows: Counted,
    /// How many have entered since one last left.
    pub unanswered: u64,
    /// The rows that it keeps.
    pub state_rows: u64,
    /// About how much memory those take.
    pub state_bytes: u64,
}

/// A source.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceView {
    /// The source as a whole.
    #[serde(flatten)]
    pub whole: InputView,
    /// The bad records skipped.
    pub bad_rows: Counted,
    /// How many rows were dated beyond `max_future`.
    pub future_rows: u64,
    /// What its backlog counts.
    pub backlog_unit: Option<&'static str>,
    /// Its watermark's delay, if it has a watermark.
    pub delay: Option<f64>,
    /// Whether that follows the slowest partition.
    pub per_partition: bool,
    /// Whether it has an `idle_timeout`.
    pub may_idle: bool,
    /// Whether it is not read, as it is more than its `max_drift` ahead.
    pub is_paused: bool,
    /// Its partitions.
    pub partitions: Vec<InputView>,
}

/// A source, or one of its partitions.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct InputView {
    /// Its name.
    pub name: String,
    /// The rows read.
    pub rows: Counted,
    /// Whether it holds input that no epoch has taken.
    pub has_backlog: bool,
    /// How much, if the source can tell.
    pub backlog: Option<u64>,
    /// Its own watermark.
    pub watermark: Option<f64>,
    /// The time since it last had a row, or since it was first seen.
    pub silence: f64,
    /// Whether it has been silent for its `idle_timeout`.
    pub is_idle: bool,
    /// Whether the query's watermark waits for it.
    pub holds_watermark: bool,
}

/// A reader of a source, or a partition of an operator.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct TaskView {
    /// The id of its node.
    pub node: usize,
    /// Its number among that node's tasks.
    pub task: usize,
    /// Where it last ran.
    pub worker: Arc<str>,
    /// The rows that it read, or got from the shuffle.
    pub rows_in: Counted,
    /// The rows that it passed on.
    pub rows_out: Counted,
    /// The microseconds that it ran.
    pub busy: Counted,
    /// The rows that it keeps.
    pub state_rows: u64,
    /// About how much memory those take.
    pub state_bytes: u64,
}

/// One worker's share of a query.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkerView {
    /// How many of the query's tasks last ran there.
    pub tasks: usize,
    /// The rows that entered its tasks.
    pub rows_in: Counted,
    /// The microseconds that they ran.
    pub busy: Counted,
    /// About how much memory their state takes.
    pub state_bytes: u64,
    /// The time since it last finished one.
    pub silence: f64,
}
