//! One side of a join of two streams: its stored rows and this epoch's, as one batch.
//!
//! A side without retractions stores each row under an arrival id. One with them stores each distinct row with its
//! count. Both end in how many matches the row has had, and its expiry.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use rillway_planner::operation::{JoinSide, Release};
use rillway_state::{Table, TableSpec};

use crate::chunk::{Layout, arrival_ids, batch, concat, numbers, numbers_in, take, take_columns, times};
use crate::multiset::Multiset;
use crate::operator::Site;
use crate::{Chunk, Result, Tick, waiting};

pub(super) struct Buffer<'a> {
    site: &'a Site,
    plan: JoinSide,
    /// The stored rows that were read. They are the first of `rows`.
    stored: RecordBatch,
    pub(super) rows: Multiset,
    /// How many matches each row had before this epoch, and has now.
    pub(super) matched_before: Vec<i64>,
    pub(super) matched: Vec<i64>,
}

pub(super) fn table(site: &Site, side: usize, plan: JoinSide) -> TableSpec {
    let (keys, rest) = site.inputs[side].fields().split_at(site.keys);
    let (layout, id) = match plan.retracts {
        true => (Layout::default().like("key", keys).like("column", rest).with("count", DataType::Int64), rest.len()),
        false => (waiting::layout(site, side), 2),
    };
    let expiry = (plan.release != Release::Never).then_some(layout.len() + 1);
    let schema = layout.with("matches", DataType::Int64).with("expiry", DataType::Int64).finish();
    site.table(["left", "right"][side], schema).with_id(id).expiring_by(expiry)
}

/// How many matches each stored row has had.
pub(super) fn matches_of(stored: &RecordBatch) -> &[i64] {
    numbers_in(stored, stored.num_columns() - 2)
}

impl<'a> Buffer<'a> {
    pub(super) fn new(
        site: &'a Site,
        side: usize,
        plan: JoinSide,
        stored: RecordBatch,
        chunks: Vec<Chunk>,
    ) -> Result<Self> {
        let schema = &site.inputs[side];
        let rows = if plan.retracts {
            let old = batch(schema, stored.columns().to_vec(), stored.num_rows())?;
            Multiset::new(schema, &old, numbers_in(&stored, schema.fields().len()), &chunks)?.without_debts()
        } else {
            let new = chunks.iter().map(|chunk| &chunk.rows);
            let rows = concat(schema, [&waiting::without_ids(site, side, &stored)?].into_iter().chain(new))?;
            let mut before = vec![1; stored.num_rows()];
            before.resize(rows.num_rows(), 0);
            Multiset { before, after: vec![1; rows.num_rows()], rows }
        };
        let mut matched = matches_of(&stored).to_vec();
        matched.resize(rows.before.len(), 0);
        Ok(Self { site, plan, stored, rows, matched_before: matched.clone(), matched })
    }

    pub(super) fn len(&self) -> usize {
        self.matched.len()
    }

    pub(super) fn is_stored(&self, row: usize) -> bool {
        row < self.stored.num_rows()
    }

    pub(super) fn keys(&self) -> &[ArrayRef] {
        &self.rows.rows.columns()[..self.site.keys]
    }

    /// When each row is freed. `untimed` is the expiry of a row without a time.
    pub(super) fn expiry(&self, tick: &Tick, untimed: Option<i64>) -> impl Fn(usize) -> Option<i64> {
        let (times, plan, now) = (times(&self.rows.rows, self.site.keys), self.plan, tick.processing_time.0);
        move |row| match plan.release {
            Release::Never => None,
            Release::Idle(micros) => Some(now.saturating_add(micros)),
            Release::Watermark { .. } if times.is_null(row) => untimed,
            Release::Watermark { .. } => Some(times.value(row).saturating_add(plan.retention)),
        }
    }

    /// Deletes the stored rows `gone`, and writes `kept`, which rise.
    pub(super) fn store(
        &self,
        table: &mut Table,
        gone: &[u32],
        kept: &[u32],
        expiries: Vec<Option<i64>>,
        tick: &Tick,
    ) -> Result<()> {
        table.delete(&take_columns(&self.stored.columns()[..table.spec().identity_columns()], gone)?)?;
        let (rows, of) = (take(&self.rows.rows, kept)?, |values: &[i64]| {
            numbers(Vec::from_iter(kept.iter().map(|&row| values[row as usize])))
        });
        let mut columns = if self.plan.retracts {
            [rows.columns(), &[of(&self.rows.after)]].concat()
        } else {
            let (old, new) = kept.split_at(kept.partition_point(|&row| self.is_stored(row as usize)));
            let old = take_columns(&self.stored.columns()[self.site.keys..][..2], old)?;
            let ids =
                old.iter().zip(arrival_ids(tick, new.len())).map(|(old, new)| arrow::compute::concat(&[old, &new]));
            waiting::with_ids(self.site, &rows, &ids.collect::<Result<Vec<_>, _>>()?)
        };
        columns.extend([of(&self.matched), numbers(expiries)]);
        Ok(table.put(columns)?)
    }
}
