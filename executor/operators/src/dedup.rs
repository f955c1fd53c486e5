//! De-duplication: the first row of each key passes.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::DataType;
use rillway_planner::operation::{self as plan, Release};
use rillway_state::{Table, TableSpec};

use crate::chunk::{Layout, batch, keep, numbers, take, times};
use crate::expiry::free;
use crate::key_index::KeyIndex;
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

pub(crate) struct Dedup {
    pub(crate) site: Site,
    pub(crate) plan: plan::Dedup,
}

impl Dedup {
    /// Remembers the new keys of `rows`, and says which rows brought them.
    fn remember(&self, rows: &RecordBatch, table: &mut Table, tick: &Tick) -> Result<Vec<bool>> {
        let keys = &rows.columns()[..self.site.keys];
        let index = KeyIndex::new(keys)?;
        let mut is_new = vec![true; index.len()];
        table.get(&index.firsts(keys)?)?.keys.into_iter().for_each(|key| is_new[key] = false);
        let firsts: Vec<_> =
            index.first_rows().iter().zip(is_new).filter_map(|(&row, is_new)| is_new.then_some(row)).collect();

        let new = take(&rows.project(&Vec::from_iter(0..=self.site.keys))?, &firsts)?;
        let mut columns = new.columns()[..self.site.keys].to_vec();
        columns.extend(tick.idle_expiries(self.plan.release, firsts.len()));
        if matches!(self.plan.release, Release::Watermark { .. }) {
            let expiries: Int64Array =
                times(&new, self.site.keys).unary(|time| time.saturating_add(self.plan.retention));
            columns.push(numbers(expiries));
        }
        table.put(columns)?;
        let mut is_first = vec![false; rows.num_rows()];
        firsts.into_iter().for_each(|row| is_first[row as usize] = true);
        Ok(is_first)
    }
}

impl Operator for Dedup {
    fn tables(&self) -> Vec<TableSpec> {
        let keys = Layout::default().like("key", &self.site.inputs[0].fields()[..self.site.keys]);
        vec![match self.plan.release {
            Release::Never => self.site.table("", keys.finish()),
            _ => self.site.table("", keys.with("expiry", DataType::Int64).finish()).expiring_by(Some(self.site.keys)),
        }]
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(OnTime::new(self.plan.time, tick)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let table = &mut task.tables[0];
        if matches!(self.plan.release, Release::Idle(_)) {
            free(table, self.plan.release, &task.tick)?;
        }
        for Chunk { rows, .. } in task.inputs.into_iter().flatten() {
            let is_first = self.remember(&rows, table, &task.tick)?;
            out(Chunk::insert(if self.plan.marks {
                let columns = [rows.columns(), &[Arc::new(BooleanArray::from(is_first)) as _]].concat();
                batch(&self.site.output, columns, rows.num_rows())?
            } else {
                keep(&rows, |row| is_first[row])?
            }))?;
        }
        free(table, self.plan.release, &task.tick)
    }
}
