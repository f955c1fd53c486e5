//! What is reported of each epoch. As JSON it has the shape of Spark's `StreamingQueryProgress`.

mod figures;
mod pipeline;
mod standing;

use std::collections::BTreeMap;
use std::time::Duration;

use rillway_connector::EventTime;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

pub use figures::{Figures, NodeRows, TaskProgress};
pub use pipeline::{Node, NodeKind, Pipeline};
pub use standing::{Follows, PartitionProgress, Standing};

/// The report of one epoch, or of a run that found nothing to do.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Progress {
    /// The query's id, which lasts as long as its checkpoint.
    pub id: String,
    /// This run's id.
    pub run_id: String,
    /// The query's name.
    pub name: String,
    /// The epoch's processing time.
    pub timestamp: String,
    /// The epoch. In the report of a run that found nothing to do, the one that would have run.
    pub batch_id: u64,
    /// In how many steps the epoch ran.
    pub num_steps: u32,
    /// How many rows were read.
    pub num_input_rows: u64,
    /// Those rows over the time since the last epoch began.
    pub input_rows_per_second: f64,
    /// Those rows over the time that this epoch ran.
    pub processed_rows_per_second: f64,
    /// Where the time went.
    pub duration_ms: Durations,
    /// The watermark after the epoch.
    pub event_time: EventTimes,
    /// Each operator that keeps state, from the sources to the sink.
    pub state_operators: Vec<OperatorProgress>,
    /// Each source.
    pub sources: Vec<SourceProgress>,
    /// The sink.
    pub sink: SinkProgress,
    /// The rows of each node of the query's [`Pipeline`], by its id.
    #[serde(rename = "nodeRows")]
    pub nodes: Vec<NodeRows>,
    /// Each task, by node and number. JSON has only those that had rows.
    #[serde(serialize_with = "with_rows")]
    pub tasks: Vec<TaskProgress>,
}

fn with_rows<S: Serializer>(tasks: &[TaskProgress], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(tasks.iter().filter(|task| task.rows_in > 0 || task.rows_out > 0))
}

/// Times in milliseconds. Those after `trigger_execution` are in the background, and but for `commit_wait` are shared by
/// the epochs of one commit.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Durations {
    /// Asking the sources for new input.
    pub latest_offset: f64,
    /// Waiting for the plan to be logged, which is zero if that is done in the background.
    pub wal_commit: f64,
    /// The part of `add_batch` that read the sources, as far as the first stateful operators.
    pub get_batch: f64,
    /// Running the operators and handing rows to the sink.
    pub add_batch: f64,
    /// Waiting for earlier epochs to be published, once too many were.
    pub backpressure: f64,
    /// From the epoch's start until it was ready to commit. Under a continuous executor that includes waiting for input.
    pub trigger_execution: f64,
    /// From then until its commit began.
    pub commit_wait: f64,
    /// Waiting for the sinks to make their staged rows durable, beside `commit_state`.
    pub stage_output: f64,
    /// Writing the state's changes.
    pub commit_state: f64,
    /// Writing the commit.
    pub commit_offsets: f64,
    /// Making the output visible.
    pub publish: f64,
}

/// Event times, in RFC 3339.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventTimes {
    /// The greatest in the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<String>,
    /// The query's watermark, once it has one. After a drain it is the last instant of the year 9999.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<String>,
    /// The source, or `source/partition`, that the watermark waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_by: Option<String>,
}

/// One operator's state.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OperatorProgress {
    /// Its id in the [`Pipeline`].
    pub node: usize,
    /// What `explain` calls it.
    pub operator_name: String,
    /// How many rows it keeps.
    pub num_rows_total: u64,
    /// How many it wrote in the epoch.
    pub num_rows_updated: u64,
    /// How many it removed in the epoch.
    pub num_rows_removed: u64,
    /// How many of its input rows were late.
    pub num_rows_dropped_by_watermark: u64,
    /// About how much memory its rows take.
    pub memory_used_bytes: u64,
    /// How many partitions share them.
    pub num_shuffle_partitions: u64,
}

/// One source's share of an epoch.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SourceProgress {
    /// Its name in the job.
    pub name: String,
    /// What it reads.
    pub description: String,
    /// Where it stood before the epoch.
    pub start_offset: Value,
    /// Where it stands after it.
    pub end_offset: Value,
    /// How many rows it had.
    pub num_input_rows: u64,
    /// How many bad records were skipped.
    pub num_skipped_records: u64,
    /// How many rows were dated beyond `max_future`.
    pub num_future_rows: u64,
    /// How often each key that is no declared column was seen.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unknown_keys: BTreeMap<String, u64>,
    /// Its own watermark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<String>,
    /// How much of the input known so far has been read, from 0 to 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction_read: Option<f64>,
    /// Its backlog, and its partitions.
    #[serde(flatten)]
    pub standing: Standing,
}

/// The sink's share of an epoch.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SinkProgress {
    /// What it writes.
    pub description: String,
    /// How many rows it got.
    pub num_output_rows: u64,
}

/// A duration as reports give it.
pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1_000.0
}

pub(crate) fn rate(rows: u64, duration: Duration) -> f64 {
    (rows as f64 / duration.as_secs_f64().max(1e-6)).round()
}

/// An instant in RFC 3339, or `None` for the watermark of a stream that has not spoken.
pub fn instant(time: EventTime) -> Option<String> {
    const YEAR_1: i64 = -62_135_596_800_000_000;
    const YEAR_10000: i64 = 253_402_300_800_000_000;
    let time = chrono::DateTime::from_timestamp_micros(
        Some(time).filter(|&time| time != EventTime::MIN)?.0.clamp(YEAR_1, YEAR_10000 - 1),
    )?;
    Some(time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true))
}
