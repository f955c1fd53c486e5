//! Top N of rows that are never taken back. A row that has left the top cannot return, so only the top is kept, and
//! most rows are dropped before the shuffle.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::physical_expr::PhysicalSortExpr;
use rillway_planner::operation::{Emit, Ranking, Release};
use rillway_state::{Table, TableSpec};

use crate::chunk::{BATCH_ROWS, batch, concat, keep, keys_of, numbers, numbers_in, take_columns};
use crate::key_index::{Buckets, KeyIndex};
use crate::multiset::sort_columns;
use crate::operator::OnTime;
use crate::regroup::Regroup;
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick};

pub(crate) struct Top {
    /// It has the same state, and frees it alike.
    pub(crate) regroup: Regroup,
    pub(crate) order: Vec<PhysicalSortExpr>,
    pub(crate) ranking: Ranking,
    pub(crate) last_rank: u64,
}

/// Numbers one key's rows, in their order.
#[derive(Default)]
struct Counter {
    rows: u64,
    /// How many sets of peers, which the order does not tell apart, have had a row.
    sets: u64,
    /// The number of the current set's first row, once it has one.
    set_start: Option<u64>,
}

/// The ranks of those copies of one row that are within the top.
#[derive(Clone, Copy, Default)]
struct Ranks {
    first: u64,
    copies: u64,
}

/// Row numbers, each with a rank or a count.
type Marked = (Vec<u32>, Vec<u64>);

#[derive(Default)]
struct Changes {
    retracted: Marked,
    inserted: Marked,
    deleted: Vec<u32>,
    written: Marked,
}

impl Top {
    /// Bytes that sort `rows` in the order, and the rows of each key sorted by them. Peers keep their places.
    fn sort(&self, rows: &RecordBatch, keys: &KeyIndex) -> Result<(Rows, Buckets)> {
        let (mut fields, mut columns) = sort_columns(rows, &self.order)?;
        if columns.is_empty() {
            columns.push(Arc::new(BooleanArray::new_null(rows.num_rows())));
            fields.push(SortField::new(columns[0].data_type().clone()));
        }
        let places = RowConverter::new(fields)?.convert_columns(&columns)?;
        let buckets = Buckets::new(&keys.groups, keys.len(), |_| true).sorted_by(|row| places.row(row));
        Ok((places, buckets))
    }

    fn index(&self, rows: &RecordBatch) -> Result<KeyIndex> {
        KeyIndex::new(&rows.columns()[..self.regroup.site.keys])
    }

    /// Those of `rows` that the others do not already push out of the top, whichever the ranking.
    fn contenders(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let keys = self.index(&rows)?;
        if keys.len() == rows.num_rows() {
            return Ok(rows);
        }
        let ((places, buckets), mut stays) = (self.sort(&rows, &keys)?, vec![false; rows.num_rows()]);
        for group in buckets.iter() {
            let sets = group.chunk_by(|&a, &b| places.row(a as usize) == places.row(b as usize));
            sets.take(self.last_rank.try_into().unwrap_or(usize::MAX))
                .flatten()
                .for_each(|&row| stays[row as usize] = true);
        }
        keep(&rows, |row| stays[row])
    }

    fn rank(&self, counter: &mut Counter, copies: u64) -> Ranks {
        if copies == 0 {
            return Ranks::default();
        }
        let next = counter.rows + 1;
        counter.rows += copies;
        counter.sets += u64::from(counter.set_start.is_none());
        let set_start = *counter.set_start.get_or_insert(next);
        let (first, room) = match self.ranking {
            Ranking::RowNumber => (next, self.last_rank.saturating_sub(next - 1)),
            Ranking::Rank => (set_start, u64::MAX),
            Ranking::DenseRank => (counter.sets, u64::MAX),
        };
        Ranks { first, copies: if first <= self.last_rank { copies.min(room) } else { 0 } }
    }

    /// Notes each rank that `row` has in `ours` and not in `theirs`.
    fn note_extra(&self, row: u32, ours: Ranks, theirs: Ranks, (rows, ranks): &mut Marked) {
        if self.ranking == Ranking::RowNumber {
            let theirs = theirs.first..theirs.first + theirs.copies;
            ranks.extend((ours.first..ours.first + ours.copies).filter(|rank| !theirs.contains(rank)));
        } else {
            let shared = if ours.first == theirs.first { theirs.copies } else { 0 };
            ranks.extend((shared..ours.copies).map(|_| ours.first));
        }
        rows.resize(ranks.len(), row);
    }

    /// What becomes of `rows`, of which the first are stored with `counts` and the others are new.
    fn changes(&self, rows: &RecordBatch, counts: &[i64]) -> Result<Changes> {
        let (places, buckets) = self.sort(rows, &self.index(rows)?)?;
        let columns = rows.columns().iter().map(|column| make_comparator(column, column, SortOptions::default()));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        // Ties are broken by the whole row, so that the answer does not depend on what came first.
        let compare = |a: &u32, b: &u32| {
            let mut orders = columns.iter().map(|compare| compare(*a as usize, *b as usize));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        // Under a time to live all rows of a key are written together, so that they are forgotten together.
        let writes_all = matches!(self.regroup.plan.release, Release::Idle(_));
        let (mut changes, mut peers) = (Changes::default(), Vec::new());
        for group in buckets.iter() {
            let (mut old, mut new) = (Counter::default(), Counter::default());
            for set in group.chunk_by(|&a, &b| places.row(a as usize) == places.row(b as usize)) {
                (old.set_start, new.set_start) = (None, None);
                set.clone_into(&mut peers);
                peers.sort_by(compare);
                for copies in peers.chunk_by(|a, b| compare(a, b).is_eq()) {
                    let (row, stored) = (copies[0], counts.get(copies[0] as usize).map(|&count| count as u64));
                    let before = self.rank(&mut old, stored.unwrap_or(0));
                    let after = self.rank(&mut new, stored.unwrap_or(1) + copies.len() as u64 - 1);
                    self.note_extra(row, before, after, &mut changes.retracted);
                    self.note_extra(row, after, before, &mut changes.inserted);
                    if after.copies == 0 {
                        changes.deleted.extend(stored.map(|_| row));
                    } else if writes_all || stored != Some(after.copies) {
                        changes.written.0.push(row);
                        changes.written.1.push(after.copies);
                    }
                }
            }
        }
        Ok(changes)
    }

    fn apply(&self, chunks: Vec<Chunk>, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let site = &self.regroup.site;
        let schema = &site.inputs[0];
        let sought = keys_of(schema, site.keys, &chunks)?;
        let found = table.get(&self.index(&sought)?.firsts(sought.columns())?)?.rows;
        let stored = batch(schema, found.columns().to_vec(), found.num_rows())?;
        let rows = concat(schema, [&stored].into_iter().chain(chunks.iter().map(|chunk| &chunk.rows)))?;
        let counts = numbers_in(&found, schema.fields().len()).to_vec();
        drop((chunks, found, stored));

        let Changes { retracted, inserted, deleted, written } = self.changes(&rows, &counts)?;
        let with = |picks: &[u32], last: ArrayRef| {
            Ok::<_, crate::Error>([take_columns(rows.columns(), picks)?, vec![last]].concat())
        };
        if self.regroup.plan.emit == Emit::Retract {
            for ((picks, ranks), retracts) in [(retracted, true), (inserted, false)] {
                for (picks, ranks) in picks.chunks(BATCH_ROWS).zip(ranks.chunks(BATCH_ROWS)) {
                    let columns = with(picks, Arc::new(UInt64Array::from(ranks.to_vec())))?;
                    out(Chunk { rows: batch(&site.output, columns, picks.len())?, retracts })?;
                }
            }
        }
        for picks in deleted.chunks(BATCH_ROWS) {
            table.delete(&take_columns(rows.columns(), picks)?)?;
        }
        for (picks, counts) in written.0.chunks(BATCH_ROWS).zip(written.1.chunks(BATCH_ROWS)) {
            let mut columns = with(picks, numbers(Vec::from_iter(counts.iter().map(|&count| count as i64))))?;
            columns.extend(tick.idle_expiries(self.regroup.plan.release, picks.len()));
            table.put(columns)?;
        }
        Ok(())
    }
}

impl Operator for Top {
    fn tables(&self) -> Vec<TableSpec> {
        self.regroup.tables()
    }

    fn collector(&self, _input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(Heats { top: self, on_time: self.regroup.on_time(tick) }))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let table = &mut task.tables[0];
        self.regroup.forget_idle(table, &task.tick, out)?;
        for chunks in task.inputs.into_iter().filter(|chunks| !chunks.is_empty()) {
            self.apply(chunks, table, &task.tick, out)?;
        }
        self.regroup.free(table, &task.tick, out)
    }
}

/// Passes on only the rows that are in the top of their own batch.
struct Heats<'a> {
    top: &'a Top,
    on_time: OnTime,
}

impl Collector for Heats<'_> {
    fn push(&mut self, chunk: Chunk, out: Output<'_>) -> Result<()> {
        out(Chunk::insert(self.top.contenders(self.on_time.filter(chunk)?.rows)?))
    }

    fn move_to(&mut self, tick: &Tick) -> bool {
        self.on_time.move_to(tick)
    }

    fn finish(self: Box<Self>, _out: Output<'_>) -> Result<u64> {
        Ok(self.on_time.late)
    }
}
