//! The task that reads some splits of a source and sends their rows down each of the source's routes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use futures::StreamExt;
use rillway_connector::{BadRecord, EventTime, Report, Scan, Split};
use rillway_driver::Reading;
use rillway_operators::{Chunk, Result, StepContext};
use rillway_planner::plan::SourceUse;

use crate::SourceSetup;
use crate::outlet::{Delivery, Outlet, SinkOutlet};
use crate::tasks::Context;

pub(crate) struct Reader {
    pub(crate) name: String,
    pub(crate) setup: SourceSetup,
    pub(crate) used: SourceUse,
}

pub(crate) struct ScanTask {
    pub(crate) reader: Arc<Reader>,
    pub(crate) splits: Vec<Split>,
    pub(crate) horizon: EventTime,
    /// The number of its first outlet. It has one for each route, and one for dead letters.
    pub(crate) first_outlet: usize,
}

/// Cuts `splits` into at most `tasks` runs of like weight. Runs keep the input's order, so first rows stay first.
pub fn share_splits(splits: Vec<Split>, tasks: usize) -> Vec<Vec<Split>> {
    let total: u128 = splits.iter().map(|split| u128::from(split.weight.max(1))).sum();
    let (mut runs, mut before) = (vec![Vec::new(); tasks.max(1)], 0);
    for split in splits {
        let weight = u128::from(split.weight.max(1));
        let run = (2 * before + weight) * runs.len() as u128 / (2 * total);
        runs[run as usize].push(split);
        before += weight;
    }
    runs.retain(|run| !run.is_empty());
    runs
}

/// The columns that a dead-letter sink gets.
pub fn dead_letter_schema() -> SchemaRef {
    let fields = ["source", "place", "column", "reason", "record"].map(|name| Field::new(name, DataType::Utf8, true));
    Arc::new(Schema::new(fields.to_vec()))
}

/// The bad records of `source` as rows of [`dead_letter_schema`].
pub fn dead_letter_batch(source: &str, records: &[BadRecord]) -> Result<RecordBatch, ArrowError> {
    let column =
        |part: fn(&BadRecord) -> Option<&str>| Arc::new(StringArray::from_iter(records.iter().map(part))) as ArrayRef;
    let columns = vec![
        Arc::new(StringArray::from(vec![source; records.len()])),
        column(|record| Some(&record.place)),
        column(|record| record.column.as_deref()),
        column(|record| Some(&record.reason)),
        column(|record| record.record.as_deref()),
    ];
    RecordBatch::try_new(dead_letter_schema(), columns)
}

pub(crate) fn run(context: &Context, task: ScanTask) -> Result<(String, Reading, Vec<Delivery>)> {
    let Reader { name, setup, used } = task.reader.as_ref();
    let routes = &context.stages.routes[name];
    let outlets = routes.iter().zip(task.first_outlet..).map(|(route, number)| Outlet::new(context, &route.to, number));
    let mut outlets = outlets.collect::<Result<Vec<_>>>()?;
    let mut dead_letters =
        setup.dead_letter.as_ref().map(|sink| SinkOutlet::new(context, sink, task.first_outlet + routes.len()));
    let (schema, prefers_dictionaries) =
        (setup.source.schema(), routes.iter().all(|route| route.pipeline.prefers_dictionaries()));
    let is_text = |column: &usize| prefers_dictionaries && *schema.field(*column).data_type() == DataType::Utf8;
    let dictionaries = used.columns.iter().copied().filter(is_text).collect();
    let scan = Scan { columns: used.columns.clone(), dictionaries, report: Report::new(setup.on_error) };
    let mut reading = Reading::default();

    for split in &task.splits {
        let mut steps: Vec<_> = routes.iter().map(|_| StepContext::new(context.tick, &context.tables)).collect();
        steps.iter_mut().for_each(|steps| steps.horizon = task.horizon);
        let mut batches = context.runtime.block_on(setup.source.read(split, &scan))?;
        loop {
            let batch = context.runtime.block_on(batches.next()).transpose()?;
            let findings = scan.report.take();
            reading.skipped += findings.skipped;
            findings
                .unknown_keys
                .into_iter()
                .for_each(|(key, times)| *reading.unknown_keys.entry(key).or_default() += times);
            if let Some(sink) = dead_letters.as_mut().filter(|_| !findings.kept.is_empty()) {
                sink.write(dead_letter_batch(name, &findings.kept)?)?;
            }
            let Some(batch) = batch else { break };
            reading.rows += batch.num_rows() as u64;
            let chunks = if used.is_changelog {
                Chunk::from_changelog(&batch, used.is_ordered)?
            } else {
                vec![Chunk::insert(batch)]
            };
            for ((route, outlet), steps) in routes.iter().zip(&mut outlets).zip(&mut steps) {
                chunks
                    .iter()
                    .try_for_each(|chunk| route.pipeline.run(chunk.clone(), steps, &mut |chunk| outlet.push(chunk)))?;
            }
        }
        let latest = reading.partitions.entry(split.partition.clone()).or_default();
        *latest = steps.iter().map(|steps| steps.max_event_time).fold(*latest, Option::max);
        reading.beyond_horizon += steps.iter().map(|steps| steps.beyond_horizon).max().unwrap_or(0);
    }
    let deliveries = outlets.into_iter().map(Outlet::finish).chain(dead_letters.map(SinkOutlet::finish));
    Ok((name.clone(), reading, deliveries.collect::<Result<_>>()?))
}

pub(crate) fn add(total: &mut Reading, part: Reading) {
    total.rows += part.rows;
    total.skipped += part.skipped;
    total.beyond_horizon += part.beyond_horizon;
    part.unknown_keys.into_iter().for_each(|(key, times)| *total.unknown_keys.entry(key).or_default() += times);
    for (partition, time) in part.partitions {
        let latest = total.partitions.entry(partition).or_default();
        *latest = time.max(*latest);
    }
}
