//! Keeps each key's rows, and yields the difference between a function of them before an epoch and after it.
//!
//! This serves whatever cannot be updated from a summary: extremes under retractions, and window functions.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use datafusion::physical_expr::window::WindowExpr;
use rillway_planner::operation::{self as plan, Emit, GroupFunction, Release};
use rillway_state::{Table, TableSpec};

use crate::accumulators::Calls;
use crate::chunk::{
    Layout, batch, concat, conform, constant_key, emit, keep, numbers, numbers_in, rows_of, take, take_columns,
};
use crate::expiry::expire;
use crate::key_index::{Buckets, KeyIndex};
use crate::multiset::{Multiset, emit_weighted, total_order};
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

pub(crate) struct Regroup {
    pub(crate) site: Site,
    pub(crate) plan: plan::Regroup,
}

/// Evaluates a window function on each run of `lengths` rows.
pub(crate) fn evaluate_runs(function: &dyn WindowExpr, rows: &RecordBatch, lengths: &[usize]) -> Result<ArrayRef> {
    let (mut values, mut start) = (Vec::new(), 0);
    for &length in lengths.iter().filter(|&&length| length > 0) {
        values.push(conform(function.evaluate(&rows.slice(start, length))?, function.field()?.data_type())?);
        start += length;
    }
    Ok(arrow::compute::concat(&Vec::from_iter(values.iter().map(AsRef::as_ref)))?)
}

impl Regroup {
    fn width(&self) -> usize {
        self.site.inputs[0].fields().len()
    }

    pub(crate) fn on_time(&self, tick: &Tick) -> OnTime {
        OnTime::under(self.plan.release, self.site.keys - 1, tick)
    }

    /// Frees the keys whose time to live has passed. It comes before the epoch's rows, which then start afresh.
    pub(crate) fn forget_idle(&self, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        if matches!(self.plan.release, Release::Idle(_)) { self.free(table, tick, out) } else { Ok(()) }
    }

    fn is_global(&self) -> bool {
        matches!(self.plan.function, GroupFunction::Aggregate { is_global: true, .. })
    }

    /// The function of `rows` with `counts`, and how many copies of each row are within the top.
    pub(crate) fn evaluate(&self, rows: &RecordBatch, counts: &[i64]) -> Result<(RecordBatch, Vec<i64>)> {
        let (order, repeats) = match &self.plan.function {
            GroupFunction::Aggregate { counts_repeats, .. } => (&[][..], if *counts_repeats { i64::MAX } else { 1 }),
            GroupFunction::Over { order, .. } => (&order[..], i64::MAX),
        };
        let (index, places) = (KeyIndex::new(&rows.columns()[..self.site.keys])?, total_order(rows, order)?);
        let (mut picks, mut lengths) = (Vec::new(), Vec::new());
        for group in
            Buckets::new(&index.groups, index.len(), |row| counts[row] > 0).sorted_by(|row| places.row(row)).iter()
        {
            let start = picks.len();
            picks.extend(
                group.iter().flat_map(|&row| std::iter::repeat_n(row, counts[row as usize].min(repeats) as usize)),
            );
            lengths.extend((!group.is_empty()).then_some(picks.len() - start));
        }
        let sorted = take(rows, &picks)?;
        let mut kept = counts.to_vec();
        let result = match &self.plan.function {
            GroupFunction::Aggregate { calls, .. } => self.aggregate(&Calls::new(calls.clone())?, &sorted, &lengths)?,
            GroupFunction::Over { .. } if picks.is_empty() => RecordBatch::new_empty(self.site.output.clone()),
            GroupFunction::Over { functions, top, .. } => {
                let values = functions.iter().map(|function| evaluate_runs(function.as_ref(), &sorted, &lengths));
                let values = values.collect::<Result<Vec<_>>>()?;
                let all = batch(&self.site.output, [sorted.columns(), &values].concat(), picks.len())?;
                let Some(top) = top else { return Ok((all, kept)) };
                let ranks = conform(values[0].clone(), &DataType::UInt64)?;
                let ranks = arrow::array::AsArray::as_primitive::<arrow::datatypes::UInt64Type>(&ranks).values();
                for (&row, _) in picks.iter().zip(ranks).filter(|(_, rank)| *rank > top) {
                    kept[row as usize] -= 1;
                }
                keep(&all, |row| ranks[row] <= *top)?
            }
        };
        Ok((result, kept))
    }

    fn aggregate(&self, calls: &Calls, sorted: &RecordBatch, lengths: &[usize]) -> Result<RecordBatch> {
        if lengths.is_empty() && self.is_global() {
            return batch(
                &self.site.output,
                [vec![constant_key()], calls.values(&calls.empty_state()?, 1)?].concat(),
                1,
            );
        }
        if lengths.is_empty() {
            return Ok(RecordBatch::new_empty(self.site.output.clone()));
        }
        let (mut owners, mut firsts) = (Vec::new(), Vec::new());
        for (group, &length) in lengths.iter().enumerate() {
            firsts.push(owners.len() as u32);
            owners.resize(owners.len() + length, group);
        }
        let mut accumulators = calls.start()?;
        accumulators.update(sorted, &owners, lengths.len())?;
        let keys = take_columns(&sorted.columns()[..self.site.keys], &firsts)?;
        batch(&self.site.output, [keys, accumulators.values()?].concat(), lengths.len())
    }

    fn apply(
        &self,
        chunks: &[Chunk],
        table: &mut Table,
        has_yielded: bool,
        tick: &Tick,
        out: Output<'_>,
    ) -> Result<()> {
        let schema = &self.site.inputs[0];
        let new = rows_of(schema, chunks)?;
        let keys = &new.columns()[..self.site.keys];
        let found = table.get(&KeyIndex::new(keys)?.firsts(keys)?)?.rows;
        let stored = batch(schema, found.columns().to_vec(), found.num_rows())?;
        let rows = Multiset::new(schema, &stored, numbers_in(&found, self.width()), chunks)?.without_debts();

        if self.plan.emit == Emit::Retract {
            let mut changes = vec![Chunk::insert(self.evaluate(&rows.rows, &rows.after)?.0)];
            if has_yielded {
                changes.push(Chunk { rows: self.evaluate(&stored, &rows.before)?.0, retracts: true });
            }
            let net = Multiset::net(&self.site.output, &changes)?;
            emit_weighted(&net.rows, |row| net.after[row], out)?;
        }
        let mut counted = [rows.rows.columns(), &[numbers(rows.after.clone())]].concat();
        counted.extend(tick.idle_expiries(self.plan.release, rows.after.len()));
        let counted = batch(&table.spec().schema, counted, rows.after.len())?;
        // Under a time to live all rows of a key are written together, so that they are forgotten together.
        let is_written = |row: usize| rows.has_changed(row) || matches!(self.plan.release, Release::Idle(_));
        table.delete(keep(&counted, |row| rows.has_changed(row) && rows.after[row] == 0)?.columns())?;
        Ok(table.put(keep(&counted, |row| is_written(row) && rows.after[row] > 0)?.columns().to_vec())?)
    }

    /// Frees the keys that are due. A closed key's result is yielded if it was waiting, and a forgotten one's retracted.
    pub(crate) fn free(&self, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let is_forgotten = matches!(self.plan.release, Release::Idle(_));
        // A key's rows may come in several batches, so all are gathered first.
        let mut freed = Vec::new();
        while let Some(time) = tick.frees(self.plan.release)
            && let Some(rows) = expire(table, time)?
        {
            freed.extend((is_forgotten || self.plan.emit == Emit::Final).then_some(rows));
        }
        if freed.is_empty() {
            return Ok(());
        }
        let freed = concat(&table.spec().schema, &freed)?;
        let rows = batch(&self.site.inputs[0], freed.columns().to_vec(), freed.num_rows())?;
        emit(&self.evaluate(&rows, numbers_in(&freed, self.width()))?.0, is_forgotten, out)
    }
}

impl Operator for Regroup {
    fn tables(&self) -> Vec<TableSpec> {
        let (keys, rest) = self.site.inputs[0].fields().split_at(self.site.keys);
        let layout = Layout::default().like("key", keys).like("column", rest).with("count", DataType::Int64);
        let (expiry, layout) = match self.plan.release {
            Release::Never => (None, layout),
            Release::Watermark { .. } => (Some(keys.len() - 1), layout),
            Release::Idle(_) => (Some(layout.len()), layout.with("expiry", DataType::Int64)),
        };
        let mut tables = vec![self.site.table("", layout.finish()).with_id(rest.len()).expiring_by(expiry)];
        // A query without keys has a row even when it has no input, so the rows cannot show whether that was yielded.
        tables
            .extend(self.is_global().then(|| self.site.table("started", Layout::default().like("key", keys).finish())));
        tables
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(self.on_time(tick)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let is_starting = self.is_global() && task.is_first && task.tables[1].store().rows() == 0;
        if is_starting {
            task.tables[1].put(vec![constant_key()])?;
        }
        let table = &mut task.tables[0];
        self.forget_idle(table, &task.tick, out)?;
        if is_starting || !task.inputs[0].is_empty() {
            self.apply(&task.inputs[0], table, !is_starting, &task.tick, out)?;
        }
        self.free(table, &task.tick, out)
    }
}
