//! A user's processor as an operator.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Fields, SchemaRef};
use rillway_connector::{Epoch, EventTime};
use rillway_planner::operation::{Custom, CustomLogic};
use rillway_state::{MemoryBackend, Table, TableSpec};

use super::StatefulProcessor;
use super::bulk::{BulkFunction, BulkOperator};
use super::cells::{self, CLOCK_TIMERS};
use super::keyed::Keyed;
use crate::exchange::with_canonical_keys;
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Error, Operator, Output, Result, Task, Tick};

/// The names by which a processor's types know their columns.
#[derive(Debug, Clone)]
pub struct Columns {
    /// The key.
    pub key: Fields,
    /// A row of the stream, which in the plan follows the key and one timestamp.
    pub input: Fields,
    /// A row of the initial state, which in the plan follows the key.
    pub initial: Fields,
    /// A row of the result.
    pub output: SchemaRef,
}

/// A [`StatefulProcessor`] or a [`BulkFunction`], as a plan holds it.
#[derive(Clone)]
pub struct Processor {
    name: String,
    function: Function,
    columns: Columns,
}

#[derive(Clone)]
enum Function {
    Keyed { function: Arc<dyn Keyed>, takes_late_rows: bool },
    Bulk(Arc<dyn BulkFunction>),
}

impl CustomLogic for Processor {}

impl fmt::Debug for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Processor {
    /// Wraps `function`, which messages call `name`.
    pub fn new<P: StatefulProcessor>(name: &str, function: P, columns: Columns) -> Self {
        let function = Function::Keyed { function: Arc::new(function), takes_late_rows: P::TAKES_LATE_ROWS };
        Self { name: name.to_owned(), function, columns }
    }

    /// Wraps a function that takes many keys at once. Its input needs no timestamp after the key unless it has an event
    /// time.
    pub fn bulk(name: &str, function: Arc<dyn BulkFunction>, columns: Columns) -> Self {
        Self { name: name.to_owned(), function: Function::Bulk(function), columns }
    }

    /// The function, if it is one that takes many keys at once.
    pub fn bulk_function(&self) -> Option<&dyn BulkFunction> {
        if let Function::Bulk(function) = &self.function { Some(function.as_ref()) } else { None }
    }

    /// The columns that it was made with.
    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Runs it over all of its `inputs` as one epoch, at whose end the stream ends. For a bulk function, as in Spark,
    /// there is no watermark instead.
    pub fn run_batch(&self, inputs: &[RecordBatch], has_time: bool, now: EventTime) -> Result<Vec<RecordBatch>> {
        let (keys, output) = (self.columns.key.len(), self.columns.output.clone());
        let site = Site {
            name: "batch".to_owned(),
            keys,
            routing: keys,
            inputs: inputs.iter().map(RecordBatch::schema).collect(),
            output,
        };
        let operator = self.at(site, has_time, 0)?;
        let backend = MemoryBackend::default();
        let mut tables =
            operator.tables().iter().map(|spec| Table::new(spec, &backend)).collect::<Result<Vec<_>, _>>()?;
        let chunks = |rows: &RecordBatch| {
            let chunk = Chunk::insert(with_canonical_keys(rows, keys)?);
            Ok(Vec::from_iter((rows.num_rows() > 0).then_some(chunk)))
        };
        let tick = Tick {
            epoch: Epoch(0),
            step: 0,
            previous_watermark: EventTime::MIN,
            watermark: if self.bulk_function().is_some() { EventTime::MIN } else { EventTime::MAX },
            processing_time: now,
        };
        let (inputs, mut result) = (inputs.iter().map(chunks).collect::<Result<_>>()?, Vec::new());
        operator.process(Task { inputs, tables: &mut tables, tick, is_first: true, late: &mut 0 }, &mut |chunk| {
            result.push(chunk.rows);
            Ok(())
        })?;
        Ok(result)
    }

    fn at(&self, site: Site, has_time: bool, lag: i64) -> Result<Arc<dyn Operator>> {
        let Self { name, function, columns } = self.clone();
        Ok(match function {
            Function::Bulk(function) => Arc::new(BulkOperator::new(function, columns, site, lag)?),
            Function::Keyed { function, takes_late_rows } => {
                let drops_late_rows = has_time && !takes_late_rows;
                Arc::new(ProcessorOperator { name, function, drops_late_rows, columns, site, has_time, lag })
            }
        })
    }
}

pub(super) struct ProcessorOperator {
    pub(super) name: String,
    function: Arc<dyn Keyed>,
    drops_late_rows: bool,
    pub(super) columns: Columns,
    pub(super) site: Site,
    pub(super) has_time: bool,
    pub(super) lag: i64,
}

/// Makes the operator for a user's node.
pub(crate) fn custom(site: Site, plan: &Custom) -> Result<Arc<dyn Operator>> {
    let processor = (plan.logic.as_ref() as &dyn std::any::Any).downcast_ref::<Processor>();
    let processor = processor.ok_or_else(|| Error::Failed(format!("no operator runs {:?}", plan.logic)))?;
    processor.at(site, plan.time.is_some(), plan.lag)
}

impl Operator for ProcessorOperator {
    fn tables(&self) -> Vec<TableSpec> {
        cells::tables(&self.site)
    }

    fn collector(&self, input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(OnTime::new((input == 0 && self.drops_late_rows).then_some((self.site.keys, self.lag)), tick)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        self.function.process(self, task, out)
    }

    fn wakes_at(&self, tables: &[Table]) -> Option<EventTime> {
        tables[CLOCK_TIMERS].store().next_expiry().map(EventTime)
    }
}
