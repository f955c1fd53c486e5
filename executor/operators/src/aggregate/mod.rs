//! `GROUP BY`: reduces before the shuffle, and then touches each key's state once an epoch.

mod groups;
mod panes;
mod reduce;

use arrow::array::RecordBatch;
use rillway_planner::operation::{self as plan, Emit, Release};
use rillway_state::{Table, TableSpec};

pub(crate) use self::groups::Groups;
use crate::accumulators::widened;
use crate::chunk::{batch, concat, constant_key, is_due, keep, numbers_in, rows_of, slices, times};
use crate::key_index::KeyIndex;
use crate::operator::Site;
use crate::{Collector, Operator, Output, Result, Task, Tick};

/// How many keys are read, merged and written at once: so few that the write finds them still in the cache.
const SLICE_KEYS: usize = 4096;

pub(crate) struct Aggregate {
    site: Site,
    plan: plan::Aggregate,
    groups: Groups,
}

impl Aggregate {
    pub(crate) fn new(site: Site, plan: plan::Aggregate) -> Result<Self> {
        let groups = Groups::new(&site, site.keys, plan.calls.clone(), plan.emit, plan.release)?;
        Ok(Self { site, plan, groups })
    }

    /// Merges the partial rows of each key into one.
    fn reduce(&self, partials: &RecordBatch) -> Result<RecordBatch> {
        let (keys, states) = partials.columns().split_at(self.site.keys);
        let index = KeyIndex::new(keys)?;
        if index.len() == partials.num_rows() {
            return Ok(partials.clone());
        }
        let states = self.groups.calls.merge(states, &widened(&index.groups), index.len())?.states()?;
        batch(&self.groups.partial, [index.firsts(keys)?, states].concat(), index.len())
    }

    /// Merges `partials`, each of another key, into the stored groups.
    fn apply(&self, partials: &RecordBatch, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let (keys, count) = (partials.columns()[..self.site.keys].to_vec(), partials.num_rows());
        let found = table.get(&keys)?;
        // Stored rows go first, for the aggregates that heed order.
        let states = self.groups.states_of(&[&found.rows, partials])?;
        let owners = Vec::from_iter(found.keys.iter().copied().chain(0..count));
        let states = self.groups.calls.merge(&states, &owners, count)?.states()?;
        let mut merged = batch(&self.groups.partial, [keys, states].concat(), count)?;

        let mut is_gone = vec![false; count];
        if let Some(call) = self.plan.row_count {
            let results = self.groups.results(&merged)?;
            is_gone = numbers_in(&results, self.site.keys + call).iter().map(|&rows| rows <= 0).collect();
        }
        let is_empty = is_gone.clone();
        if let (Release::Watermark { .. }, Some(watermark)) = (self.plan.release, tick.frees(self.plan.release)) {
            let times = times(&merged, self.site.keys - 1);
            is_gone.iter_mut().enumerate().for_each(|(group, is_gone)| *is_gone |= is_due(times, group, watermark));
        }
        if is_gone.contains(&true) {
            table.delete(keep(&found.rows, |row| is_gone[found.keys[row]])?.columns())?;
        }
        if is_empty.contains(&true) {
            merged = keep(&merged, |group| !is_empty[group])?;
        }
        self.groups.retract(&found.rows, out)?;
        self.groups.settle(&merged, table, tick, out)
    }
}

impl Operator for Aggregate {
    fn tables(&self) -> Vec<TableSpec> {
        vec![self.groups.table(&self.site)]
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(reduce::Reduce::new(self, tick)?))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let table = &mut task.tables[0];
        self.groups.forget_idle(table, &task.tick, out)?;
        let mut partials = rows_of(&self.groups.partial, &task.inputs[0])?;
        drop(task.inputs);
        // As in Spark, update mode yields the one row of a query without keys in every epoch.
        if self.plan.is_global && task.is_first && (table.store().rows() == 0 || self.plan.emit == Emit::Upsert) {
            let key = constant_key();
            let seed = batch(&self.groups.partial, [vec![key], self.groups.calls.empty_state()?].concat(), 1)?;
            partials = concat(&self.groups.partial, [&seed, &partials])?;
        }
        if let Some(windows) = self.plan.panes.filter(|_| partials.num_rows() > 0) {
            let closed = panes::closed_until(self.plan.release, &task.tick);
            partials = panes::into_windows(&self.reduce(&partials)?, self.site.keys - 1, windows, closed)?;
        }
        if partials.num_rows() > 0 {
            partials = self.reduce(&partials)?;
        }
        slices(&partials, SLICE_KEYS).try_for_each(|partials| self.apply(&partials, table, &task.tick, out))?;
        self.groups.finish_epoch(table, &task.tick, out)
    }
}
