//! Top N of rows that may be taken back, such as a leaderboard of running totals.
//!
//! Any row may come to lead, so all are kept, but in two tables. A key's head has its top rows and some spare ones, and
//! its tail has the rest, which all sort after them. A key has a tail only while its head reaches past the top. An epoch
//! reads the head, and the tail only when the spare rows have run out.

use arrow::array::RecordBatch;
use arrow::row::Rows;
use datafusion::physical_expr::PhysicalSortExpr;
use rillway_state::{Table, TableSpec};

use crate::chunk::{batch, concat, keep, numbers, numbers_in, rows_of, take};
use crate::expiry::free;
use crate::key_index::{Buckets, KeyIndex};
use crate::multiset::{Multiset, emit_weighted, total_order};
use crate::regroup::Regroup;
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

/// How many rows past the top a head keeps.
const SPARE_ROWS: usize = 64;

pub(crate) struct Leaders {
    pub(crate) ranking: Regroup,
    pub(crate) order: Vec<PhysicalSortExpr>,
}

/// Sets the count of each of `rows` for which `count` gives one.
fn write(table: &mut Table, rows: &RecordBatch, count: impl Fn(usize) -> Option<i64>) -> Result<()> {
    table.delete(keep(rows, |row| count(row).is_some_and(|count| count <= 0))?.columns())?;
    let (picks, counts): (Vec<_>, Vec<_>) =
        (0..rows.num_rows()).filter_map(|row| Some((row as u32, count(row).filter(|&count| count > 0)?))).unzip();
    Ok(table.put([take(rows, &picks)?.columns(), &[numbers(counts)]].concat())?)
}

impl Leaders {
    /// Stored rows without their counts, and the counts.
    fn split<'a>(&self, stored: &'a RecordBatch) -> Result<(RecordBatch, &'a [i64])> {
        let schema = &self.ranking.site.inputs[0];
        Ok((batch(schema, stored.columns().to_vec(), stored.num_rows())?, numbers_in(stored, schema.fields().len())))
    }

    fn sort(&self, rows: &RecordBatch) -> Result<(KeyIndex, Rows)> {
        Ok((KeyIndex::new(&rows.columns()[..self.ranking.site.keys])?, total_order(rows, &self.order)?))
    }

    fn apply(&self, chunks: &[Chunk], head: &mut Table, tail: &mut Table, out: Output<'_>) -> Result<()> {
        let site = &self.ranking.site;
        let new = rows_of(&site.inputs[0], chunks)?;
        let found = head.get(&KeyIndex::new(&new.columns()[..site.keys])?.firsts(&new.columns()[..site.keys])?)?.rows;
        let (stored, stored_counts) = self.split(&found)?;
        let (old_top, old_kept) = self.ranking.evaluate(&stored, stored_counts)?;
        let Multiset { mut rows, before, after } = Multiset::new(&site.inputs[0], &stored, stored_counts, chunks)?;

        // For each key that may have a tail, the last row of its head.
        let (mut index, mut places) = self.sort(&rows)?;
        let mut last = vec![None; index.len()];
        for row in (0..stored.num_rows()).filter(|&row| old_kept[row] < before[row]) {
            last[index.groups[row] as usize] = last[index.groups[row] as usize].max(Some(places.row(row)));
        }
        let is_in_tail = |row: usize| last[index.groups[row] as usize].is_some_and(|last| places.row(row) > last);
        let deep: Vec<_> =
            (0..rows.num_rows()).filter(|&row| is_in_tail(row) && after[row] != 0).map(|row| row as u32).collect();
        let (deep_rows, mut deep_counts) =
            (take(&rows, &deep)?, Vec::from_iter(deep.iter().map(|&row| after[row as usize])));
        let known = tail.store().get_exact(deep_rows.columns())?;
        known.keys.iter().zip(self.split(&known.rows)?.1).for_each(|(&row, count)| deep_counts[row] += count);
        write(tail, &deep_rows, |row| Some(deep_counts[row]))?;

        let mut counts: Vec<_> =
            (0..rows.num_rows()).map(|row| if is_in_tail(row) { 0 } else { after[row].max(0) }).collect();
        let (mut top, mut kept) = self.ranking.evaluate(&rows, &counts)?;
        let mut is_short: Vec<_> = last.iter().map(Option::is_some).collect();
        (0..counts.len())
            .filter(|&row| kept[row] < counts[row])
            .for_each(|row| is_short[index.groups[row] as usize] = false);
        let short: Vec<_> =
            index.first_rows().iter().zip(is_short).filter_map(|(&row, is_short)| is_short.then_some(row)).collect();
        let refill = tail.get(&take(&rows, &short)?.columns()[..site.keys])?.rows;
        if refill.num_rows() > 0 {
            let (more, more_counts) = self.split(&refill)?;
            rows = concat(&site.inputs[0], [&rows, &more])?;
            counts.extend(more_counts);
            ((top, kept), (index, places)) = (self.ranking.evaluate(&rows, &counts)?, self.sort(&rows)?);
        }

        let mut spills = vec![false; counts.len()];
        let past_top = Buckets::new(&index.groups, index.len(), |row| counts[row] > 0 && kept[row] == 0)
            .sorted_by(|row| places.row(row));
        past_top.iter().flat_map(|rows| rows.iter().skip(SPARE_ROWS)).for_each(|&row| spills[row as usize] = true);
        let (was_in_tail, in_head) =
            (|row: usize| row >= before.len(), |row: usize| if spills[row] { 0 } else { counts[row] });
        write(tail, &rows, |row| (spills[row] != was_in_tail(row)).then(|| counts[row] - in_head(row)))?;
        write(head, &rows, |row| Some(in_head(row)).filter(|&count| count != before.get(row).copied().unwrap_or(0)))?;

        let net = Multiset::net(&site.output, &[Chunk::insert(top), Chunk { rows: old_top, retracts: true }])?;
        emit_weighted(&net.rows, |row| net.after[row], out)
    }
}

impl Operator for Leaders {
    fn tables(&self) -> Vec<TableSpec> {
        let head = self.ranking.tables().remove(0);
        let mut tail = head.clone();
        tail.name.push_str("-tail");
        vec![head, tail]
    }

    fn collector(&self, input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        self.ranking.collector(input, tick)
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        if let ([head, tail], false) = (&mut *task.tables, task.inputs[0].is_empty()) {
            self.apply(&task.inputs[0], head, tail, out)?;
        }
        for table in task.tables {
            free(table, self.ranking.plan.release, &task.tick)?;
        }
        Ok(())
    }
}
