//! The contract between an executor and a stateful operator.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::min;
use arrow::datatypes::SchemaRef;
use rillway_connector::{Epoch, EventTime};
use rillway_planner::operation::{Emit, GroupFunction, Operation, Release, Stateful};
use rillway_planner::plan::Node;
use rillway_state::{Table, TableSpec};

use crate::chunk::{is_due, keep, numbers, times};
use crate::{Chunk, Output, Result, aggregate, dedup, join, regroup, result, running, session};

/// The clocks of one epoch, or of one step where an executor runs an epoch in steps. To an operator each step is an
/// epoch of its own.
#[derive(Debug, Clone, Copy)]
pub struct Tick {
    /// The epoch.
    pub epoch: Epoch,
    /// How many steps of the epoch came before.
    pub step: u32,
    /// The watermark from before it, which decides what is late.
    pub previous_watermark: EventTime,
    /// The watermark after it, which decides what is yielded and freed. Until the epoch's sources have been read, it
    /// is the previous one.
    pub watermark: EventTime,
    /// The time that `now()` gives.
    pub processing_time: EventTime,
}

impl Tick {
    /// Where the numbers of this step's rows start, so that they follow those of the epoch's earlier steps.
    pub(crate) fn first_arrival(&self) -> u64 {
        u64::from(self.step) << 32
    }

    /// The time at or before which state under `release` is freed.
    pub(crate) fn frees(&self, release: Release) -> Option<i64> {
        match release {
            Release::Never => None,
            Release::Watermark { lag } => Some(self.watermark.minus(lag).0),
            Release::Idle(_) => Some(self.processing_time.0),
        }
    }

    /// The expiry of `count` rows that are written now, if `release` goes by the clock.
    pub(crate) fn idle_expiries(&self, release: Release, count: usize) -> Option<ArrayRef> {
        let Release::Idle(micros) = release else { return None };
        Some(numbers(vec![self.processing_time.0.saturating_add(micros); count]))
    }
}

/// One partition's share of one epoch.
pub struct Task<'a> {
    /// For each input, what the collectors made of this partition's rows, in the order of the sources.
    pub inputs: Vec<Vec<Chunk>>,
    /// The partition's state, in the order of [`Operator::tables`].
    pub tables: &'a mut [Table],
    /// The clocks.
    pub tick: Tick,
    /// Whether this partition owns key group 0, and with it the rows that have no key.
    pub is_first: bool,
    /// Counts the rows that prove to be late only after the shuffle.
    pub late: &'a mut u64,
}

/// A stateful operator. All that it must remember is in the tables that it is handed. Only a lookup join keeps more: a
/// cache of answers, which it can do without.
pub trait Operator: Send + Sync {
    /// The tables that each partition needs.
    fn tables(&self) -> Vec<TableSpec>;

    /// Starts the work on `input` that comes before the shuffle. By default every row passes as it is.
    fn collector(&self, _input: usize, _tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(OnTime::default()))
    }

    /// Runs one partition through one epoch. It is called in every epoch, with or without rows.
    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()>;

    /// The processing time at which an epoch should run even without input, given one partition's state.
    fn wakes_at(&self, _tables: &[Table]) -> Option<EventTime> {
        None
    }
}

/// Drops late rows and reduces the rest before the shuffle. What it yields still starts with the key.
pub trait Collector {
    /// Takes rows.
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()>;

    /// Goes on under a later epoch's `tick`, and says whether its rows so far would have fared the same under that. If
    /// not, it is of no more use.
    fn move_to(&mut self, _tick: &Tick) -> bool {
        false
    }

    /// Yields what it still holds, and says how many rows were late.
    fn finish(self: Box<Self>, out: Output<'_>) -> Result<u64>;
}

/// A stateful node with the schemas around it.
pub(crate) struct Site {
    pub(crate) name: String,
    pub(crate) keys: usize,
    pub(crate) routing: usize,
    pub(crate) inputs: Vec<SchemaRef>,
    pub(crate) output: SchemaRef,
}

impl Site {
    /// A table keyed and routed as the node is. `part` tells a node's tables apart.
    pub(crate) fn table(&self, part: &str, schema: SchemaRef) -> TableSpec {
        let name = if part.is_empty() { self.name.clone() } else { format!("{}-{part}", self.name) };
        TableSpec::new(name, schema, self.keys).routed_by(self.routing)
    }
}

/// Makes the operator for a stateful node of a plan.
pub fn operator(node: &Node, stateful: &Stateful) -> Result<Arc<dyn Operator>> {
    let inputs = node.inputs.iter().map(|input| input.schema.clone()).collect();
    let (name, keys, routing) = (stateful.name.clone(), stateful.keys, stateful.routing);
    let site = Site { name, keys, routing, inputs, output: node.schema.clone() };
    Ok(match stateful.operation.clone() {
        Operation::Aggregate(plan) => Arc::new(aggregate::Aggregate::new(site, plan)?),
        Operation::Session(plan) => Arc::new(session::Session::new(site, plan)?),
        Operation::Dedup(plan) => Arc::new(dedup::Dedup { site, plan }),
        Operation::Join(plan) => Arc::new(join::StreamJoin { site, plan }),
        Operation::TemporalJoin(plan) => Arc::new(join::TemporalJoin { site, plan }),
        Operation::Regroup(plan) => match (plan.function.clone(), plan.emit) {
            (GroupFunction::Over { order, top: Some(last_rank), prunes: Some(ranking), .. }, _) => {
                Arc::new(crate::top::Top { regroup: regroup::Regroup { site, plan }, order, ranking, last_rank })
            }
            (GroupFunction::Over { order, top: Some(_), prunes: None, .. }, Emit::Retract) => {
                Arc::new(crate::leaders::Leaders { ranking: regroup::Regroup { site, plan }, order })
            }
            _ => Arc::new(regroup::Regroup { site, plan }),
        },
        Operation::Running(plan) => Arc::new(running::Running::new(site, plan)?),
        Operation::Limit(slice) => Arc::new(result::Limit { site, slice }),
        Operation::Materialize => Arc::new(result::Materialize(site)),
        Operation::Sort(order, slice) => Arc::new(result::Sort { site, order, slice }),
        Operation::Net => Arc::new(result::Net(site)),
        Operation::Lookup(plan) => Arc::new(join::LookupJoin::new(site, *plan)),
        Operation::Custom(plan) => crate::processor::custom(site, &plan)?,
    })
}

/// A collector that only drops late rows.
#[derive(Default)]
pub(crate) struct OnTime {
    time: Option<(usize, i64)>,
    /// The time at or before which it is late, and the earliest that was not.
    limit: i64,
    earliest: Option<i64>,
    pub(crate) late: u64,
}

impl OnTime {
    /// `time` is the column, and how far the watermark is held back for it.
    pub(crate) fn new(time: Option<(usize, i64)>, tick: &Tick) -> Self {
        let limit = time.map_or(i64::MIN, |(_, lag)| tick.previous_watermark.minus(lag).0);
        Self { time, limit, earliest: None, late: 0 }
    }

    /// Drops the rows whose state, kept by the time in `column`, `release` has already freed.
    pub(crate) fn under(release: Release, column: usize, tick: &Tick) -> Self {
        Self::new(if let Release::Watermark { lag } = release { Some((column, lag)) } else { None }, tick)
    }

    pub(crate) fn filter(&mut self, mut chunk: Chunk) -> Result<Chunk> {
        let Some((column, _)) = self.time else { return Ok(chunk) };
        let all = times(&chunk.rows, column);
        let mut earliest = min(all);
        if earliest.is_some_and(|earliest| earliest <= self.limit) {
            let rows = keep(&chunk.rows, |row| !is_due(all, row, self.limit))?;
            self.late += (all.len() - rows.num_rows()) as u64;
            earliest = min(times(&rows, column));
            chunk.rows = rows;
        }
        self.earliest = self.earliest.into_iter().chain(earliest).min();
        Ok(chunk)
    }
}

impl Collector for OnTime {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        out(self.filter(chunk)?)
    }

    fn move_to(&mut self, tick: &Tick) -> bool {
        self.limit = Self::new(self.time, tick).limit;
        self.earliest.is_none_or(|earliest| earliest > self.limit)
    }

    fn finish(self: Box<Self>, _out: Output<'_>) -> Result<u64> {
        Ok(self.late)
    }
}
