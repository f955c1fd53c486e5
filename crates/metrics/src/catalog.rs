//! The one set of metrics: each one's name, meaning and value.

use rillway_driver::progress::{Node, NodeKind};

use crate::Kind::{Counter, Gauge};
use crate::family::{Family, Labels};
use crate::view::{InputView, NodeView, PHASES, QueryView, Run, SourceView, TaskView};
use crate::{Kind, Metric};

/// How many of one source's partitions have series. The source's own series cover them all.
const MAX_PARTITIONS: usize = 256;
/// An operator's label is cut to this many characters. Its `node` tells it from others.
const MAX_LABEL_CHARS: usize = 80;

pub(crate) fn collect(queries: &[QueryView]) -> Vec<Metric> {
    let mut metrics = Vec::new();
    for add in [of_queries, of_sources, of_partitions, of_operators, of_tasks] {
        add(queries, &mut metrics);
    }
    metrics
}

#[rustfmt::skip]
fn of_queries(queries: &[QueryView], metrics: &mut Vec<Metric>) {
    Family::of(queries, metrics, |query| [(Labels::new(), query)])
        .add(Gauge, "rillway_query_running", "1 while the query takes input.", |it| it.run == Run::Running)
        .add(Gauge, "rillway_query_failed", "1 if its last run failed and no other has begun.", |it| it.run == Run::Failed)
        .add(Counter, "rillway_restarts_total", "Runs after the first in this process.", |it| it.restarts)
        .add(Counter, "rillway_failures_total", "Runs that failed.", |it| it.failures)
        .add(Counter, "rillway_epochs_total", "Epochs published.", |it| it.epochs.total)
        .add(Gauge, "rillway_epoch", "The last epoch published.", |it| it.epoch)
        .add(Counter, "rillway_input_rows_total", "Rows read.", |it| it.rows_in.total)
        .add(Counter, "rillway_output_rows_total", "Rows that the query's sink got.", |it| it.rows_out.total)
        .add(Gauge, "rillway_input_rate", "Rows read a second, of late.", |it| it.rows_in.rate)
        .add(Gauge, "rillway_output_rate", "Rows written a second, of late.", |it| it.rows_out.rate)
        .add(Gauge, "rillway_watermark_lag_seconds", "How far the watermark is behind the clock.", |it| lag(it, it.watermark))
        .add(Gauge, "rillway_checkpoint_age_seconds", "Time since the last commit.", |it| it.checkpoint_age)
        .add(Gauge, "rillway_pending_age_seconds", "Time for which work has waited with no commit.", |it| it.pending_age)
        .add(Gauge, "rillway_period_seconds", "The interval of the trigger or of commits.", |it| it.period)
        .add(Kind::Histogram, "rillway_epoch_duration_seconds", "From an epoch's start until it is published.", |it| it.latency.clone());
    let phase = |(name, time): (&str, f64)| (vec![("phase", name.to_owned())], time);
    Family::of(queries, metrics, |query| PHASES.into_iter().zip(query.phases).map(phase))
        .add(Counter, "rillway_epoch_phase_seconds_total", "Time that epochs spent in each phase.", |time| *time);
}

fn lag(query: &QueryView, watermark: Option<f64>) -> Option<f64> {
    watermark.map(|watermark| query.now - watermark)
}

fn source_labels(source: &SourceView) -> Labels {
    vec![("source", source.whole.name.clone())]
}

/// `labels`, and what the backlog of `source` counts.
fn with_unit(mut labels: Labels, source: &SourceView) -> Labels {
    labels.push(("unit", source.backlog_unit.unwrap_or_default().to_owned()));
    labels
}

#[rustfmt::skip]
fn of_sources(queries: &[QueryView], metrics: &mut Vec<Metric>) {
    Family::of(queries, metrics, |query| query.sources.iter().map(move |it| (source_labels(it), (query, it))))
        .add(Counter, "rillway_source_rows_total", "Rows read of a source.", |(_, it)| it.whole.rows.total)
        .add(Counter, "rillway_source_bad_rows_total", "Bad records skipped.", |(_, it)| it.bad_rows.total)
        .add(Counter, "rillway_source_future_rows_total", "Rows dated beyond max_future.", |(_, it)| it.future_rows)
        .add(Gauge, "rillway_source_behind", "1 if the last epoch left input behind.", |(_, it)| it.whole.has_backlog)
        .add(Gauge, "rillway_source_watermark_lag_seconds", "How far its watermark is behind the clock.", |(query, it)| lag(query, it.whole.watermark))
        .add(Gauge, "rillway_source_holds_watermark", "1 if the query's watermark waits for it.", |(_, it)| it.whole.holds_watermark)
        .add(Gauge, "rillway_source_silence_seconds", "Time since its last row.", |(_, it)| it.whole.silence)
        .add(Gauge, "rillway_source_idle", "1 once it has been silent for its idle_timeout.", |(_, it)| it.whole.is_idle);
    Family::of(queries, metrics, |query| query.sources.iter().map(|it| (with_unit(source_labels(it), it), it)))
        .add(Gauge, "rillway_source_backlog", "Input that no epoch has taken, in the source's unit.", |it| it.whole.backlog);
}

/// The partitions of sources that have several.
fn partitions(query: &QueryView) -> impl Iterator<Item = (Labels, (&QueryView, &SourceView, &InputView))> {
    query.sources.iter().filter(|source| source.partitions.len() > 1).flat_map(move |source| {
        source.partitions.iter().take(MAX_PARTITIONS).map(move |partition| {
            let labels = [source_labels(source), vec![("partition", partition.name.clone())]].concat();
            (labels, (query, source, partition))
        })
    })
}

#[rustfmt::skip]
fn of_partitions(queries: &[QueryView], metrics: &mut Vec<Metric>) {
    Family::of(queries, metrics, partitions)
        .add(Counter, "rillway_partition_rows_total", "Rows read of a source's partition.", |(.., it)| it.rows.total)
        .add(Gauge, "rillway_partition_watermark_lag_seconds", "How far its watermark is behind the clock.", |(query, _, it)| lag(query, it.watermark))
        .add(Gauge, "rillway_partition_holds_watermark", "1 if the query's watermark waits for it.", |(.., it)| it.holds_watermark)
        .add(Gauge, "rillway_partition_silence_seconds", "Time since its last row.", |(.., it)| it.silence)
        .add(Gauge, "rillway_partition_idle", "1 once it has been silent for its idle_timeout.", |(.., it)| it.is_idle);
    Family::of(queries, metrics, |query| partitions(query).map(|(labels, (_, source, it))| (with_unit(labels, source), it)))
        .add(Gauge, "rillway_partition_backlog", "Input that no epoch has taken, in the source's unit.", |it| it.backlog);
}

fn node_labels(node: &Node) -> Labels {
    vec![("node", node.id.to_string()), ("operator", node.label.chars().take(MAX_LABEL_CHARS).collect())]
}

fn nodes(query: &QueryView) -> impl Iterator<Item = (Labels, (NodeKind, &NodeView))> {
    query.pipeline.nodes.iter().zip(&query.nodes).map(|(node, view)| (node_labels(node), (node.kind, view)))
}

#[rustfmt::skip]
fn of_operators(queries: &[QueryView], metrics: &mut Vec<Metric>) {
    let has_output = |kind: &NodeKind| !matches!(kind, NodeKind::Sink | NodeKind::SideSink);
    let keyed = |kind: &NodeKind, value: u64| (*kind == NodeKind::Operator).then_some(value);
    Family::of(queries, metrics, nodes)
        .add(Counter, "rillway_operator_input_rows_total", "Rows that entered a node of the pipeline.", |(_, it)| it.rows_in.total)
        .add(Counter, "rillway_operator_output_rows_total", "Rows that left it.", |(kind, it)| has_output(kind).then_some(it.rows_out.total))
        .add(Counter, "rillway_late_rows_total", "Rows that an operator dropped as late.", |(kind, it)| keyed(kind, it.late_rows.total))
        .add(Gauge, "rillway_state_rows", "Rows that an operator keeps.", |(kind, it)| keyed(kind, it.state_rows))
        .add(Gauge, "rillway_state_bytes", "About how much memory those take.", |(kind, it)| keyed(kind, it.state_bytes));
}

fn tasks(query: &QueryView) -> impl Iterator<Item = (Labels, (bool, &TaskView))> {
    query.tasks.iter().filter_map(|task| {
        let node = query.pipeline.nodes.get(task.node)?;
        let labels = [node_labels(node), vec![("task", task.task.to_string())]].concat();
        Some((labels, (node.kind == NodeKind::Operator, task)))
    })
}

#[rustfmt::skip]
fn of_tasks(queries: &[QueryView], metrics: &mut Vec<Metric>) {
    Family::of(queries, metrics, tasks)
        .of_this_run()
        .add(Counter, "rillway_task_input_rows_total", "Rows that a reader or an operator's partition got.", |(_, it)| it.rows_in.total)
        .add(Counter, "rillway_task_output_rows_total", "Rows that it passed on.", |(_, it)| it.rows_out.total)
        .add(Counter, "rillway_task_busy_seconds_total", "Time that it ran.", |(_, it)| it.busy.total as f64 / 1e6)
        .add(Gauge, "rillway_task_state_rows", "Rows that it keeps.", |(is_keyed, it)| is_keyed.then_some(it.state_rows))
        .add(Gauge, "rillway_task_state_bytes", "About how much memory those take.", |(is_keyed, it)| is_keyed.then_some(it.state_bytes));
    Family::of(queries, metrics, |query| query.workers.iter().map(|(name, it)| (vec![("worker", name.to_string())], it)))
        .add(Gauge, "rillway_worker_tasks", "Tasks that last ran on a worker.", |it| it.tasks as u64)
        .add(Counter, "rillway_worker_busy_seconds_total", "Time that tasks ran on it.", |it| it.busy.total as f64 / 1e6);
}
