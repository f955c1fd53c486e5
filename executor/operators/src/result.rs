//! The operators that shape a whole result, in one partition. Their input starts with a constant key.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::lexsort_to_indices;
use arrow::datatypes::DataType;
use datafusion::physical_expr::PhysicalSortExpr;
use rillway_planner::operation::Slice;
use rillway_state::TableSpec;

use crate::chunk::{Layout, batch, constant_key, emit, keep, numbers, numbers_in, rows_of, take};
use crate::multiset::{Multiset, emit_weighted};
use crate::operator::Site;
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

fn without_key(site: &Site, rows: &RecordBatch) -> Result<RecordBatch> {
    batch(&site.output, rows.columns()[1..].to_vec(), rows.num_rows())
}

/// The part of `rows` that is within `slice`, if `seen` rows came before them.
fn sliced(rows: &RecordBatch, slice: Slice, seen: usize) -> RecordBatch {
    let place = |position: usize| position.saturating_sub(seen).min(rows.num_rows());
    let (start, end) = (place(slice.skip), place(slice.skip.saturating_add(slice.fetch.unwrap_or(usize::MAX))));
    rows.slice(start, end - start)
}

/// `LIMIT` over the whole stream.
pub(crate) struct Limit {
    pub(crate) site: Site,
    pub(crate) slice: Slice,
}

impl Operator for Limit {
    fn tables(&self) -> Vec<TableSpec> {
        vec![
            self.site
                .table("", Layout::default().with("key", DataType::Boolean).with("rows", DataType::Int64).finish()),
        ]
    }

    fn collector(&self, _input: usize, _tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(First(self.slice.skip.saturating_add(self.slice.fetch.unwrap_or(usize::MAX)))))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        if task.inputs[0].is_empty() {
            return Ok(());
        }
        let key = constant_key();
        let found = task.tables[0].get(std::slice::from_ref(&key))?;
        let mut seen = numbers_in(&found.rows, 1).first().map_or(0, |&rows| rows as usize);
        for chunk in &task.inputs[0] {
            emit(&without_key(&self.site, &sliced(&chunk.rows, self.slice, seen))?, false, out)?;
            seen += chunk.rows.num_rows();
        }
        Ok(task.tables[0].put(vec![key, numbers(vec![seen as i64])])?)
    }
}

/// Passes on only this many more rows.
struct First(usize);

impl Collector for First {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        let rows = chunk.rows.slice(0, self.0.min(chunk.rows.num_rows()));
        self.0 -= rows.num_rows();
        out(Chunk::insert(rows))
    }

    fn move_to(&mut self, _tick: &Tick) -> bool {
        true
    }

    fn finish(self: Box<Self>, _out: Output<'_>) -> Result<u64> {
        Ok(0)
    }
}

/// Keeps a changing result, and yields all of it in every epoch.
pub(crate) struct Materialize(pub(crate) Site);

impl Operator for Materialize {
    fn tables(&self) -> Vec<TableSpec> {
        let row = Layout::default().like("column", self.0.inputs[0].fields());
        let width = row.len();
        vec![TableSpec::new(&self.0.name, row.with("count", DataType::Int64).finish(), width).routed_by(0)]
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let (table, width) = (&mut task.tables[0], self.0.inputs[0].fields().len());
        let Multiset { rows, after: mut counts, .. } = Multiset::net(&self.0.inputs[0], &task.inputs[0])?;
        let found = table.get(rows.columns())?;
        found.keys.iter().zip(numbers_in(&found.rows, width)).for_each(|(&row, count)| counts[row] += count);
        let counted =
            batch(&table.spec().schema, [rows.columns(), &[numbers(counts.clone())]].concat(), rows.num_rows())?;
        table.delete(keep(&found.rows, |row| counts[found.keys[row]] <= 0)?.columns())?;
        table.put(keep(&counted, |row| counts[row] > 0)?.columns().to_vec())?;
        table.store().scan().try_for_each(|stored| {
            let stored = stored?;
            emit_weighted(&without_key(&self.0, &stored)?, |row| numbers_in(&stored, width)[row], out)
        })
    }
}

/// Sorts and slices one epoch's rows.
pub(crate) struct Sort {
    pub(crate) site: Site,
    pub(crate) order: Vec<PhysicalSortExpr>,
    pub(crate) slice: Slice,
}

impl Operator for Sort {
    fn tables(&self) -> Vec<TableSpec> {
        Vec::new()
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let mut rows = rows_of(&self.site.inputs[0], &task.inputs[0])?;
        if !self.order.is_empty() && rows.num_rows() > 0 {
            let keys =
                self.order.iter().map(|sort| sort.evaluate_to_sort_column(&rows)).collect::<Result<Vec<_>, _>>()?;
            let needed = self.slice.fetch.map(|fetch| fetch.saturating_add(self.slice.skip).min(rows.num_rows()));
            rows = take(&rows, lexsort_to_indices(&keys, needed)?.values())?;
        }
        emit(&without_key(&self.site, &sliced(&rows, self.slice, 0))?, false, out)
    }
}

/// Nets one epoch's changes, and spells each one's sign in a last column.
pub(crate) struct Net(pub(crate) Site);

impl Operator for Net {
    fn tables(&self) -> Vec<TableSpec> {
        Vec::new()
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let mut sign = |Chunk { rows, retracts }| {
            let signs =
                StringArray::from_iter_values(std::iter::repeat_n(if retracts { "-" } else { "+" }, rows.num_rows()));
            let columns = [&rows.columns()[1..], &[Arc::new(signs) as _]].concat();
            out(Chunk::insert(batch(&self.0.output, columns, rows.num_rows())?))
        };
        if task.inputs[0].iter().all(|chunk| !chunk.retracts) {
            return task.inputs.into_iter().flatten().try_for_each(sign);
        }
        let net = Multiset::net(&self.0.inputs[0], &task.inputs[0])?;
        emit_weighted(&net.rows, |row| net.after[row], &mut sign)
    }
}
