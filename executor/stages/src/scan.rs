//! The task that reads some splits of a source and sends their rows down each of the source's routes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use rillway_connector::{BadRecord, EventTime, Findings, Scan, Split};
use rillway_driver::progress::{Figures, TaskProgress, millis};
use rillway_driver::{Reading, Result};
use rillway_operators::{Chunk, StepContext};

use crate::feed::{Feed, scan_of};
use crate::graph::count;
use crate::stages::Reader;
use crate::watch::watched;
use crate::{Context, Delivery, HeadStart, Outlet, Stages};

/// One task's reading of one source.
pub struct Scanner<'a> {
    name: &'a str,
    reader: &'a Reader,
    scan: Scan,
    head_start: HeadStart,
    /// One for each route.
    outlets: Vec<Outlet<'a>>,
    dead_letters: Option<Outlet<'a>>,
    /// What it has counted in this epoch: of the nodes on its routes, and of itself.
    figures: Figures,
    own: TaskProgress,
}

impl<'a> Scanner<'a> {
    /// How many outlets a scanner of `source` has.
    pub fn outlets(stages: &Stages, source: &str) -> usize {
        stages.readers[source].routes.len() + 1
    }

    /// A scanner of one of [`Stages::sources`], whose [outlets](Self::outlets) are numbered from `first_outlet`.
    pub fn new(stages: &'a Stages, source: &'a str, first_outlet: usize) -> Self {
        let reader = &stages.readers[source];
        let routes = &reader.routes;
        Self {
            name: source,
            reader,
            scan: scan_of(reader),
            head_start: HeadStart::default(),
            outlets: routes
                .iter()
                .zip(first_outlet..)
                .map(|(route, task)| Outlet::new(stages, &route.to, task))
                .collect(),
            dead_letters: reader.dead_letters.as_ref().map(|to| Outlet::new(stages, to, first_outlet + routes.len())),
            figures: Figures::default(),
            own: TaskProgress::new(reader.id, 0),
        }
    }

    /// Gives it a number among the tasks of its source, for its figures and its log.
    #[must_use]
    pub fn numbered(mut self, task: usize) -> Self {
        self.own.task = task;
        self
    }

    /// Has it go on from `head_start` in the splits that this began, which must be of the same plan.
    #[must_use]
    pub fn after(mut self, head_start: HeadStart) -> Self {
        self.head_start = head_start;
        self
    }

    /// Reads `splits`. Event times beyond `horizon` do not move the watermark.
    pub fn read(&mut self, context: &Context, splits: &[Split], horizon: EventTime) -> Result<Reading> {
        let (mut reading, mut timed) = (Reading::default(), TaskProgress::new(self.own.node, self.own.task));
        watched(context, self.name, &mut timed, || {
            context.enter(|| splits.iter().try_for_each(|split| self.read_split(context, split, horizon, &mut reading)))
        })?;
        self.own.duration_ms += timed.duration_ms;
        self.own.rows_in += reading.rows;
        let rows = self.figures.node(self.reader.id);
        rows.rows_in += reading.rows + reading.skipped;
        rows.rows_out += reading.rows;
        Ok(reading)
    }

    /// See [`Outlet::pass_on`].
    pub fn pass_on(&mut self) -> Result<Vec<Delivery>> {
        self.outlets.iter_mut().filter_map(|outlet| outlet.pass_on().transpose()).collect()
    }

    /// See [`Outlet::finish`]. The last delivery is the task's figures.
    pub fn finish(&mut self, context: &Context) -> Result<Vec<Delivery>> {
        let (mut figures, fresh) = (std::mem::take(&mut self.figures), TaskProgress::new(self.own.node, self.own.task));
        figures.tasks.push(std::mem::replace(&mut self.own, fresh));
        let outlets = self.outlets.iter_mut().chain(&mut self.dead_letters);
        let rows = outlets.filter_map(|outlet| outlet.finish(context).transpose());
        rows.chain([Ok(Delivery::Figures(figures))]).collect()
    }

    fn read_split(
        &mut self,
        context: &Context,
        split: &Split,
        horizon: EventTime,
        reading: &mut Reading,
    ) -> rillway_operators::Result<()> {
        let Reader { used, routes, .. } = self.reader;
        let mut steps: Vec<_> = routes.iter().map(|_| StepContext::new(context.tick, &context.tables)).collect();
        steps.iter_mut().for_each(|steps| steps.horizon = horizon);
        let rows_before = reading.rows;
        let mut feed = match self.head_start.take(self.name, split) {
            Some((feed, took)) => {
                self.own.duration_ms += millis(took);
                feed
            }
            None => Feed::open(self.reader, split, &self.scan, &context.runtime)?,
        };
        loop {
            let (batch, Findings { skipped, unknown_keys, kept, passed_over, .. }) = feed.next(&context.runtime)?;
            reading.rows += passed_over;
            routes.iter().zip(&mut steps).for_each(|(route, steps)| route.pipeline.pass_over(passed_over, steps));
            reading.add(Reading { skipped, unknown_keys: unknown_keys.into_iter().collect(), ..Reading::default() });
            if let Some(sink) = self.dead_letters.as_mut().filter(|_| !kept.is_empty()) {
                sink.push(context, Chunk::insert(dead_letter_batch(self.name, &kept)?))?;
                if let Some(id) = self.reader.dead_letters_id {
                    self.figures.node(id).rows_in += kept.len() as u64;
                }
            }
            let Some(batch) = batch else { break };
            reading.rows += batch.num_rows() as u64;
            let chunks = if used.is_changelog {
                Chunk::from_changelog(&batch, used.is_ordered)?
            } else {
                vec![Chunk::insert(batch)]
            };
            for ((route, outlet), steps) in routes.iter().zip(&mut self.outlets).zip(&mut steps) {
                for chunk in &chunks {
                    route.pipeline.run(chunk.clone(), steps, &mut |chunk| outlet.push(context, chunk))?;
                }
            }
        }
        for (route, steps) in routes.iter().zip(&steps) {
            self.own.rows_out += count(&route.probes, &steps.passed, &mut self.figures);
        }
        *reading.partition_rows.entry(split.partition.clone()).or_default() += reading.rows - rows_before;
        let latest = reading.partitions.entry(split.partition.clone()).or_default();
        *latest = steps.iter().map(|steps| steps.max_event_time).fold(*latest, Option::max);
        reading.beyond_horizon += steps.iter().map(|steps| steps.beyond_horizon).max().unwrap_or(0);
        Ok(())
    }
}

/// Cuts `splits` into at most `tasks` runs of like weight. Runs keep the input's order, so first rows stay first.
pub fn share_splits(splits: Vec<Split>, tasks: usize) -> Vec<Vec<Split>> {
    share_in_proportion(splits, &vec![1.0; tasks])
}

/// As [`share_splits`], with a run's weight near its proportion of `shares`.
pub fn share_in_proportion(splits: Vec<Split>, shares: &[f64]) -> Vec<Vec<Split>> {
    let weight = |split: &Split| split.weight.max(1) as f64;
    let (total, all_shares) = (splits.iter().map(weight).sum::<f64>(), shares.iter().sum::<f64>());
    let (mut runs, mut run, mut before, mut earlier_shares) = (vec![Vec::new(); shares.len().max(1)], 0, 0.0, 0.0);
    for split in splits {
        // A split goes to the run that holds its middle.
        let middle = before + weight(&split) / 2.0;
        while run + 1 < runs.len() && middle * all_shares >= (earlier_shares + shares[run]) * total {
            earlier_shares += shares[run];
            run += 1;
        }
        before += weight(&split);
        runs[run].push(split);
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
