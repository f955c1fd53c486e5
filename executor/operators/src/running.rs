//! Window functions in event-time order, such as `lag` and running totals. A row's values are final, because it waits
//! until the watermark says that no earlier row will come.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::window::WindowExpr;
use rillway_planner::operation::{self as plan, Call, Release, RunningFunction};
use rillway_state::{Found, Table, TableSpec};

use crate::accumulators::{arguments, passing};
use crate::chunk::{
    Layout, arrival_ids, batch, concat, conform, emit, keep, numbers, numbers_in, rows_of, take, take_columns, times,
};
use crate::expiry::forget;
use crate::key_index::{Buckets, KeyIndex};
use crate::multiset::total_order;
use crate::operator::{OnTime, Site};
use crate::regroup::evaluate_runs;
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick, waiting};

pub(crate) struct Running {
    site: Site,
    plan: plan::Running,
    /// For each key: the key, what each function that is not `Recent` carries on from, and an expiry.
    totals: Layout,
}

/// The rows that are released in one epoch, sorted by key and then in order.
struct Released {
    rows: RecordBatch,
    /// The distinct keys, in the rows' order.
    keys: Vec<ArrayRef>,
    /// How many rows each key has.
    lengths: Vec<usize>,
}

impl Running {
    pub(crate) fn new(site: Site, plan: plan::Running) -> Result<Self> {
        let mut totals = Layout::default().like("key", &site.inputs[0].fields()[..site.keys]);
        for (index, function) in plan.functions.iter().enumerate() {
            totals = match function {
                RunningFunction::Recent(_) => totals,
                RunningFunction::Rank(_) | RunningFunction::DenseRank(_) => {
                    totals.with(&format!("rank_{index}"), DataType::Int64)
                }
                RunningFunction::Total { call, .. } => {
                    totals.like(&format!("state_{index}"), &call.function.state_fields()?)
                }
            };
        }
        Ok(Self { site, plan, totals: totals.with("expiry", DataType::Int64) })
    }

    fn sort(&self, rows: &RecordBatch) -> Result<Released> {
        let keys = &rows.columns()[..self.site.keys];
        let (index, places) = (KeyIndex::new(keys)?, total_order(rows, &self.plan.order)?);
        let buckets = Buckets::new(&index.groups, index.len(), |_| true).sorted_by(|row| places.row(row));
        let picks: Vec<_> = buckets.iter().flatten().copied().collect();
        Ok(Released {
            rows: take(rows, &picks)?,
            keys: index.firsts(keys)?,
            lengths: buckets.iter().map(<[u32]>::len).collect(),
        })
    }

    fn free(&self, tables: &mut [Table], tick: &Tick) -> Result<()> {
        let Some(time) = tick.frees(self.plan.release) else { return Ok(()) };
        tables.iter_mut().try_for_each(|table| forget(table, time))
    }

    /// The values of the functions that look back a bounded way, over each key's stored last rows and its new ones.
    fn recent(&self, new: &Released, table: &mut Table, tick: &Tick) -> Result<Vec<ArrayRef>> {
        let found = table.get(&new.keys)?;
        let stored = found.keys.len();
        let all = concat(&self.site.inputs[0], [&waiting::without_ids(&self.site, 0, &found.rows)?, &new.rows])?;
        let of_new = new.lengths.iter().enumerate().flat_map(|(key, &length)| std::iter::repeat_n(key as u32, length));
        let groups: Vec<_> = found.keys.iter().map(|&key| key as u32).chain(of_new).collect();
        let (epochs, arrivals) = (numbers_in(&found.rows, self.site.keys), numbers_in(&found.rows, self.site.keys + 1));
        let place = |row: usize| if row < stored { (epochs[row], arrivals[row]) } else { (i64::MAX, 0) };
        let buckets = Buckets::new(&groups, new.lengths.len(), |_| true).sorted_by(place);
        let picks: Vec<_> = buckets.iter().flatten().copied().collect();
        let (sorted, lengths) = (take(&all, &picks)?, Vec::from_iter(buckets.iter().map(<[u32]>::len)));
        let fresh: Vec<_> =
            (0..).zip(&picks).filter(|(_, row)| **row as usize >= stored).map(|(place, _)| place).collect();
        let mut values = Vec::new();
        for function in &self.plan.functions {
            if let RunningFunction::Recent(function) = function {
                values.extend(take_columns(&[evaluate_runs(function.as_ref(), &sorted, &lengths)?], &fresh)?);
            }
        }

        let (times, watermark) = (times(&all, self.site.keys).values(), tick.watermark.minus(self.plan.lag).0);
        let expiry = |row: usize| self.plan.reach_time.map(|reach| times[row].saturating_add(reach));
        let mut is_needed: Vec<_> =
            (0..all.num_rows()).map(|row| expiry(row).is_some_and(|expiry| expiry > watermark)).collect();
        buckets
            .iter()
            .flat_map(|rows| rows.iter().rev().take(self.plan.reach_rows))
            .for_each(|&row| is_needed[row as usize] = true);
        table.delete(keep(&found.rows, |row| !is_needed[row])?.columns())?;
        // A key's last rows are forgotten together, so those that stay get the expiry of the new ones.
        if matches!(self.plan.release, Release::Idle(_)) {
            let staying = keep(&found.rows, |row| is_needed[row])?;
            let mut columns = staying.columns()[..staying.num_columns() - 1].to_vec();
            columns.extend(tick.idle_expiries(self.plan.release, staying.num_rows()));
            table.put(columns)?;
        }
        let added: Vec<_> = (stored..all.num_rows()).filter(|&row| is_needed[row]).map(|row| row as u32).collect();
        let mut columns = waiting::with_ids(&self.site, &take(&all, &added)?, &arrival_ids(tick, added.len()));
        let by_watermark = added
            .iter()
            .map(|&row| expiry(row as usize).filter(|_| matches!(self.plan.release, Release::Watermark { .. })));
        columns.push(
            tick.idle_expiries(self.plan.release, added.len()).unwrap_or_else(|| numbers(Vec::from_iter(by_watermark))),
        );
        table.put(columns)?;
        Ok(values)
    }

    /// The values of all functions, given those of the `recent` ones.
    fn values(&self, new: &Released, recent: Vec<ArrayRef>, table: &mut Table, tick: &Tick) -> Result<Vec<ArrayRef>> {
        let found = table.get(&new.keys)?;
        let (mut recent, mut values, mut totals) = (recent.into_iter(), Vec::new(), new.keys.clone());
        for function in &self.plan.functions {
            let (value, carried) = match function {
                RunningFunction::Recent(_) => {
                    values.extend(recent.next());
                    continue;
                }
                RunningFunction::Rank(function) => rank(function.as_ref(), false, new, &found, totals.len())?,
                RunningFunction::DenseRank(function) => rank(function.as_ref(), true, new, &found, totals.len())?,
                RunningFunction::Total { call, includes_ties } => {
                    self.total(call, *includes_ties, new, &found, totals.len())?
                }
            };
            values.push(value);
            totals.extend(carried);
        }
        let count = new.lengths.len();
        if totals.len() > self.site.keys {
            totals.push(tick.idle_expiries(self.plan.release, count).unwrap_or_else(|| numbers(vec![None; count])));
            table.put(batch(&table.spec().schema, totals, count)?.columns().to_vec())?;
        }
        Ok(values)
    }

    /// An aggregate's value at each row, and its state for each key. Its stored state starts at `column`.
    fn total(
        &self,
        call: &Call,
        includes_ties: bool,
        new: &Released,
        found: &Found,
        column: usize,
    ) -> Result<(ArrayRef, Vec<ArrayRef>)> {
        let (arguments, passes) = (arguments(call, &new.rows)?, passing(call, &new.rows)?);
        let order = self.plan.order.iter().map(|sort| sort.expr.evaluate(&new.rows)?.into_array(new.rows.num_rows()));
        let ties = KeyIndex::new(&order.collect::<Result<Vec<_>, _>>()?)?.groups;
        let width = call.function.state_fields()?.len();
        let (mut values, mut states, mut start) = (Vec::new(), vec![Vec::new(); width], 0);
        for (key, &length) in new.lengths.iter().enumerate() {
            let mut accumulator = call.function.create_accumulator()?;
            if let Ok(row) = found.keys.binary_search(&key) {
                accumulator.merge_batch(&found.rows.slice(row, 1).columns()[column..column + width])?;
            }
            for step in ties[start..start + length].chunk_by(|a, b| includes_ties && a == b).map(<[u32]>::len) {
                let part = |argument: &ArrayRef| match &passes {
                    Some(passes) => filter(&argument.slice(start, step), &passes.slice(start, step)),
                    None => Ok(argument.slice(start, step)),
                };
                accumulator.update_batch(&arguments.iter().map(part).collect::<Result<Vec<_>, _>>()?)?;
                values.extend(std::iter::repeat_n(accumulator.evaluate()?, step));
                start += step;
            }
            states.iter_mut().zip(accumulator.state()?).for_each(|(column, value)| column.push(value));
        }
        let states = states.into_iter().map(ScalarValue::iter_to_array).collect::<Result<_, _>>()?;
        Ok((ScalarValue::iter_to_array(values)?, states))
    }
}

/// A rank at each row, and for each key what the next one goes on from. That is stored in `column`.
fn rank(
    function: &dyn WindowExpr,
    is_dense: bool,
    new: &Released,
    found: &Found,
    column: usize,
) -> Result<(ArrayRef, Vec<ArrayRef>)> {
    let ranks = conform(evaluate_runs(function, &new.rows, &new.lengths)?, &DataType::Int64)?;
    let mut ranks = arrow::array::AsArray::as_primitive::<arrow::datatypes::Int64Type>(&ranks).values().to_vec();
    let (mut carried, mut start) = (vec![0; new.lengths.len()], 0);
    found.keys.iter().zip(numbers_in(&found.rows, column)).for_each(|(&key, &earlier)| carried[key] = earlier);
    for (earlier, &length) in carried.iter_mut().zip(&new.lengths) {
        ranks[start..start + length].iter_mut().for_each(|rank| *rank += *earlier);
        start += length;
        *earlier = if is_dense { ranks[start - 1] } else { *earlier + length as i64 };
    }
    Ok((numbers(ranks), vec![numbers(carried)]))
}

impl Operator for Running {
    fn tables(&self) -> Vec<TableSpec> {
        let recent = waiting::layout(&self.site, 0);
        let (recent_expiry, totals_expiry) = (Some(recent.len()), Some(self.totals.len() - 1));
        vec![
            waiting::table(&self.site),
            self.site
                .table("recent", recent.with("expiry", DataType::Int64).finish())
                .with_id(2)
                .expiring_by(recent_expiry),
            self.site.table("totals", self.totals.clone().finish()).expiring_by(totals_expiry),
        ]
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(Timed(OnTime::new(Some((self.site.keys, self.plan.lag)), tick), self.site.keys)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let (tick, new) = (&task.tick, rows_of(&self.site.inputs[0], &task.inputs[0])?);
        if matches!(self.plan.release, Release::Idle(_)) {
            self.free(&mut task.tables[1..], tick)?;
        }
        let due = waiting::release(&self.site, &new, &mut task.tables[0], tick.watermark.minus(self.plan.lag).0, tick)?;
        if due.num_rows() > 0 {
            let due = self.sort(&due)?;
            let recent = self.recent(&due, &mut task.tables[1], tick)?;
            let values = self.values(&due, recent, &mut task.tables[2], tick)?;
            emit(&batch(&self.site.output, [due.rows.columns(), &values].concat(), due.rows.num_rows())?, false, out)?;
        }
        self.free(&mut task.tables[1..], tick)
    }
}

/// Counts a row without a time in this column as late: it would sort before all that were already yielded.
struct Timed(OnTime, usize);

impl Collector for Timed {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        let times = times(&chunk.rows, self.1);
        self.0.late += times.null_count() as u64;
        self.0.push(Chunk::insert(keep(&chunk.rows, |row| times.is_valid(row))?), out)
    }

    fn move_to(&mut self, tick: &Tick) -> bool {
        self.0.move_to(tick)
    }

    fn finish(self: Box<Self>, _out: Output<'_>) -> Result<u64> {
        Ok(self.0.late)
    }
}
