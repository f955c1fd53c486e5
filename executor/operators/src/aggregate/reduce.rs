//! The aggregate's work before the shuffle.

use arrow::array::RecordBatch;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use rillway_planner::operation::Release;
use rillway_planner::plan::Windows;

use super::{Aggregate, panes};
use crate::accumulators::Accumulators;
use crate::chunk::{batch, times};
use crate::operator::OnTime;
use crate::{Chunk, Collector, Output, Result, Tick};

/// Groups are sent on once there are this many, so that their table stays in the cache.
const MAX_GROUPS: usize = 65_536;

pub(super) struct Reduce<'a> {
    aggregate: &'a Aggregate,
    on_time: OnTime,
    /// With panes: the time up to which windows have closed, and the earliest of a row that missed none.
    closed: i64,
    earliest: Option<i64>,
    keys: Box<dyn GroupValues>,
    accumulators: Accumulators<'a>,
    groups: Vec<usize>,
    rows_held: usize,
    /// Set once reducing has proved not to pay, because nearly every row has a key of its own.
    passes_through: bool,
}

impl<'a> Reduce<'a> {
    pub(super) fn new(aggregate: &'a Aggregate, tick: &Tick) -> Result<Self> {
        let (plan, keys) = (&aggregate.plan, aggregate.site.keys);
        let key_schema = aggregate.site.inputs[0].project(&Vec::from_iter(0..keys))?;
        Ok(Self {
            aggregate,
            on_time: OnTime::under(if plan.panes.is_some() { Release::Never } else { plan.release }, keys - 1, tick),
            closed: panes::closed_until(plan.release, tick),
            earliest: None,
            keys: new_group_values(key_schema.into(), &GroupOrdering::None)?,
            accumulators: aggregate.groups.calls.start()?,
            groups: Vec::new(),
            rows_held: 0,
            passes_through: false,
        })
    }

    fn flush(&mut self, out: Output<'_>) -> Result<()> {
        let (groups, count) = (&self.aggregate.groups, self.keys.len());
        if count == 0 {
            return Ok(());
        }
        let states = std::mem::replace(&mut self.accumulators, groups.calls.start()?).states()?;
        let keys = self.keys.emit(EmitTo::All)?;
        self.keys.clear_shrink(count);
        self.rows_held = 0;
        out(Chunk::insert(batch(&groups.partial, [keys, states].concat(), count)?))
    }

    fn pass(&self, rows: &RecordBatch, out: Output<'_>) -> Result<()> {
        let columns = [rows.columns()[..self.aggregate.site.keys].to_vec(), self.accumulators.convert(rows)?].concat();
        out(Chunk::insert(batch(&self.aggregate.groups.partial, columns, rows.num_rows())?))
    }
}

impl Collector for Reduce<'_> {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        let (mut rows, keys) = (self.on_time.filter(chunk)?.rows, self.aggregate.site.keys);
        if let Some(windows) = self.aggregate.plan.panes {
            let (late, earliest) = panes::count_late(times(&rows, keys - 1), windows.last_end(self.closed));
            self.on_time.late += late;
            self.earliest = self.earliest.into_iter().chain(earliest).min();
            rows = panes::into_panes(&rows, keys - 1, windows)?;
        }
        if rows.num_rows() == 0 {
            return Ok(());
        }
        if self.passes_through {
            return self.pass(&rows, out);
        }
        self.keys.intern(&rows.columns()[..keys], &mut self.groups)?;
        self.accumulators.update(&rows, &self.groups, self.keys.len())?;
        self.rows_held += rows.num_rows();
        if self.keys.len() >= MAX_GROUPS {
            self.passes_through =
                self.keys.len() * 5 > self.rows_held * 4 && self.aggregate.groups.calls.convert_cheaply();
            self.flush(out)?;
        }
        Ok(())
    }

    fn move_to(&mut self, tick: &Tick) -> bool {
        let plan = &self.aggregate.plan;
        self.closed = panes::closed_until(plan.release, tick);
        let is_open = |(windows, earliest): (Windows, i64)| earliest >= windows.last_end(self.closed);
        self.on_time.move_to(tick) && plan.panes.zip(self.earliest).is_none_or(is_open)
    }

    fn finish(mut self: Box<Self>, out: Output<'_>) -> Result<u64> {
        self.flush(out)?;
        Ok(self.on_time.late)
    }
}
