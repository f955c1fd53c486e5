//! The task that reads some splits of a source and sends their rows down each of the source's routes.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use rillway_connector::{BadRecord, EventTime, Findings, Scan, Split};
use rillway_driver::progress::{Figures, TaskProgress, millis};
use rillway_driver::{Reading, Result};
use rillway_functions::clock_reads;
use rillway_operators::{Chunk, StepContext};

use crate::feed::{Feed, scan_of};
use crate::graph::count;
use crate::lead::Lead;
use crate::stages::Reader;
use crate::watch::watched;
use crate::{Context, Delivery, HeadStart, Outlet, Stages};

/// One task's reading of one source.
pub struct Scanner<'a> {
    name: &'a str,
    reader: &'a Reader,
    scan: Scan,
    head_start: HeadStart,
    lead: Option<Lead>,
    has_lost_lead: bool,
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
            lead: None,
            has_lost_lead: false,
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

    /// Begins on the `splits` that its first [`read`](Self::read) is likely to be given, under the `context` and the
    /// `horizon` of an earlier epoch, for as long as `goes_on` allows. That is asked before each batch.
    ///
    /// Rows go as far as the shuffle, and never to a sink. `read` keeps this work if it would have done the same, and
    /// otherwise starts anew: so it does after an error, a call of `now()`, or a row that has become late.
    #[must_use]
    pub fn read_ahead(
        mut self,
        context: Context,
        splits: &[Split],
        horizon: EventTime,
        mut goes_on: impl FnMut() -> bool,
    ) -> Self {
        let (began, clock, mut reading, mut ended) = (Instant::now(), clock_reads(), Reading::default(), 0);
        let mut goes_on = || clock_reads() == clock && goes_on();
        let (mut begun, mut paused) = (Vec::new(), None);
        let read = context.enter(|| {
            for split in splits {
                if !self.reader.feeds_only_stages() || !goes_on() {
                    break;
                }
                begun.push(split.clone());
                let stops = |findings: &Findings| !findings.kept.is_empty() || !goes_on();
                let feed = self.open(&context, split)?;
                paused = self.read_split(&context, split, feed, horizon, &mut reading, stops)?;
                if paused.is_some() {
                    break;
                }
                ended += 1;
            }
            Ok(())
        });
        self.own.duration_ms += millis(began.elapsed());
        let is_sound = read.is_ok() && clock_reads() == clock;
        Self { lead: Some(Lead { context, horizon, splits: begun, ended, paused, reading, is_sound }), ..self }
    }

    /// Whether what it [read ahead](Self::read_ahead) was of no use.
    pub fn has_lost_lead(&self) -> bool {
        self.has_lost_lead
    }

    /// What was read ahead, if it counts.
    fn take_lead(&mut self, context: &Context, splits: &[Split], horizon: EventTime) -> Option<Lead> {
        let lead = self.lead.take()?;
        if lead.fits(context, splits, horizon) && self.outlets.iter_mut().all(|it| it.move_to(&context.tick)) {
            tracing::debug!("{} rows were read ahead", lead.reading.rows);
            return Some(lead);
        }
        tracing::debug!("what was read ahead is read again");
        self.outlets.iter_mut().for_each(Outlet::clear);
        // The old scan's report may hold findings, or still be given some.
        (self.scan, self.head_start, self.figures) = (scan_of(self.reader), HeadStart::default(), Figures::default());
        (self.own, self.has_lost_lead) = (TaskProgress::new(self.own.node, self.own.task), true);
        None
    }

    /// Reads `splits`. Event times beyond `horizon` do not move the watermark.
    pub fn read(&mut self, context: &Context, splits: &[Split], horizon: EventTime) -> Result<Reading> {
        let lead = self.take_lead(context, splits, horizon);
        let (mut reading, ended, mut paused) = lead.map(|it| (it.reading, it.ended, it.paused)).unwrap_or_default();
        let mut timed = TaskProgress::new(self.own.node, self.own.task);
        watched(context, self.name, &mut timed, || {
            let read = |split| {
                let feed = paused.take().map_or_else(|| self.open(context, split), Ok)?;
                self.read_split(context, split, feed, horizon, &mut reading, |_| false).map(drop)
            };
            context.enter(|| splits[ended..].iter().try_for_each(read))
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

    fn open(&mut self, context: &Context, split: &Split) -> rillway_connector::Result<Feed> {
        let Some((feed, took)) = self.head_start.take(self.name, split) else {
            return Feed::open(self.reader, split, &self.scan, &context.runtime);
        };
        self.own.duration_ms += millis(took);
        Ok(feed)
    }

    /// Reads `feed`, which is of `split`. Gives the rest of it, if it `stops` before a batch.
    fn read_split(
        &mut self,
        context: &Context,
        split: &Split,
        mut feed: Feed,
        horizon: EventTime,
        reading: &mut Reading,
        mut stops: impl FnMut(&Findings) -> bool,
    ) -> rillway_operators::Result<Option<Feed>> {
        let Reader { used, routes, .. } = self.reader;
        let mut steps: Vec<_> = routes.iter().map(|_| StepContext::new(context.tick, &context.tables)).collect();
        steps.iter_mut().for_each(|steps| steps.horizon = horizon);
        let rows_before = reading.rows;
        let rest = loop {
            let portion = feed.next(&context.runtime)?;
            if stops(&portion.1) {
                feed.put_back(portion);
                break Some(feed);
            }
            let (batch, Findings { skipped, unknown_keys, kept, passed_over, .. }) = portion;
            reading.rows += passed_over;
            routes.iter().zip(&mut steps).for_each(|(route, steps)| route.pipeline.pass_over(passed_over, steps));
            reading.add(Reading { skipped, unknown_keys: unknown_keys.into_iter().collect(), ..Reading::default() });
            if let Some(sink) = self.dead_letters.as_mut().filter(|_| !kept.is_empty()) {
                sink.push(context, Chunk::insert(dead_letter_batch(self.name, &kept)?))?;
                if let Some(id) = self.reader.dead_letters_id {
                    self.figures.node(id).rows_in += kept.len() as u64;
                }
            }
            let Some(batch) = batch else { break None };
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
        };
        for (route, steps) in routes.iter().zip(&steps) {
            self.own.rows_out += count(&route.probes, &steps.passed, &mut self.figures);
        }
        *reading.partition_rows.entry(split.partition.clone()).or_default() += reading.rows - rows_before;
        let latest = reading.partitions.entry(split.partition.clone()).or_default();
        *latest = steps.iter().map(|steps| steps.max_event_time).fold(*latest, Option::max);
        reading.beyond_horizon += steps.iter().map(|steps| steps.beyond_horizon).max().unwrap_or(0);
        Ok(rest)
    }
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
