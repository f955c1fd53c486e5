//! A join of two streams.
//!
//! Each row has a count before the epoch and one after it, and what is yielded is the difference between the join of
//! the counts after and the join of those before. An append-only row is the case of 0 and then 1.

use arrow::array::{Array, RecordBatch};
use rillway_planner::operation::{self as plan, Release};
use rillway_planner::plan::{JoinKind, Side};
use rillway_state::{Table, TableSpec};

use super::buffer::{self, Buffer};
use super::pairs::Pairs;
use crate::chunk::{concat, emit, keep, keys_of, times};
use crate::expiry::{expire, forget};
use crate::key_index::{Buckets, KeyIndex, any_null};
use crate::multiset::emit_weighted;
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick, waiting};

const SIDES: [Side; 2] = [Side::Left, Side::Right];

/// Reading a whole store is cheaper than look-ups if it has no more rows, and no more bytes, than this allows for each.
const LOOKUPS_PER_SCANNED_ROW: usize = 4;
const SCANNED_BYTES_PER_LOOKUP: usize = 128;

pub(crate) struct StreamJoin {
    pub(crate) site: Site,
    pub(crate) plan: plan::Join,
}

impl StreamJoin {
    /// The stored rows of `side` that this epoch's rows may match or retract, and perhaps others.
    fn load(&self, side: usize, new: &[Vec<Chunk>], table: &Table) -> Result<RecordBatch> {
        if table.store().rows() == 0 {
            return Ok(RecordBatch::new_empty(table.spec().schema.clone()));
        }
        let (store, lookups) = (table.store(), new[1 - side].iter().map(|chunk| chunk.rows.num_rows()).sum::<usize>());
        if store.rows() * LOOKUPS_PER_SCANNED_ROW <= lookups && store.bytes() <= lookups * SCANNED_BYTES_PER_LOOKUP {
            return concat(&table.spec().schema, &store.scan().collect::<Result<Vec<_>, _>>()?);
        }
        let keys = |side: usize| keys_of(&self.site.inputs[side], self.site.keys, &new[side]);
        let mut sought = keys(1 - side)?;
        if let Some(nulls) = any_null(sought.columns()).filter(|_| !self.plan.pairing.nulls_match) {
            sought = keep(&sought, |row| nulls.is_valid(row))?;
        }
        if self.plan.sides[side].retracts {
            let own = keys(side)?;
            sought = concat(own.schema_ref(), [&sought, &own])?;
        }
        Ok(table.get(&KeyIndex::new(sought.columns())?.firsts(sought.columns())?)?.rows)
    }

    /// Yields the pairs that changed, and counts each row's matches.
    fn pair(&self, [left, right]: &mut [Buffer<'_>; 2], out: Output<'_>) -> Result<()> {
        let (pairing, band) = (&self.plan.pairing, self.plan.band);
        let index = KeyIndex::new(right.keys())?;
        let groups = index.find(left.keys(), pairing.nulls_match)?;
        let (left_times, right_times) =
            (times(&left.rows.rows, self.site.keys), times(&right.rows.rows, self.site.keys));
        let buckets = |wanted: &dyn Fn(usize) -> bool| match band {
            Some(_) => Buckets::new(&index.groups, index.len(), |row| wanted(row) && right_times.is_valid(row))
                .sorted_by(|row| right_times.value(row)),
            None => Buckets::new(&index.groups, index.len(), wanted),
        };
        let (all, changed) = (buckets(&|_| true), buckets(&|row| right.rows.has_changed(row)));
        let candidates = |row: usize| {
            let rows = if left.rows.has_changed(row) { &all } else { &changed }.of(groups[row]);
            let Some((least, most)) = band.filter(|_| !rows.is_empty()) else { return rows };
            let gap = |other: &u32| right_times.value(*other as usize).saturating_sub(left_times.value(row));
            let rows = &rows[..rows.partition_point(|other| gap(other) <= most)];
            &rows[rows.partition_point(|other| gap(other) < least)..]
        };

        let pairs = Pairs { pairing, sides: [&left.rows.rows, &right.rows.rows], output: &self.site.output };
        let (mut left_matched, mut right_matched) =
            (std::mem::take(&mut left.matched), std::mem::take(&mut right.matched));
        let is_append_only = self.plan.sides.iter().all(|side| !side.retracts);
        pairs.test(candidates, |ours, theirs| {
            let rows =
                || ours.values().iter().zip(theirs.values()).map(|(&ours, &theirs)| (ours as usize, theirs as usize));
            if pairing.kind != JoinKind::Inner {
                // A stored row has already counted the rows that were there before.
                for (ours, theirs) in rows() {
                    left_matched[ours] +=
                        right.rows.after[theirs] - i64::from(left.is_stored(ours)) * right.rows.before[theirs];
                    right_matched[theirs] +=
                        left.rows.after[ours] - i64::from(right.is_stored(theirs)) * left.rows.before[ours];
                }
            }
            if !pairing.kind.yields_pairs() {
                return Ok(());
            }
            let joined = pairs.join(&[Some(ours.clone()), Some(theirs.clone())])?;
            if is_append_only {
                return emit(&joined, false, out);
            }
            let (left, right) = (&left.rows, &right.rows);
            let weights: Vec<_> =
                rows().map(|(l, r)| left.after[l] * right.after[r] - left.before[l] * right.before[r]).collect();
            emit_weighted(&joined, |pair| weights[pair], out)
        })?;
        (left.matched, right.matched) = (left_matched, right_matched);
        Ok(())
    }

    /// The output rows of `picks` among `rows` of `side`, with nulls for the other side.
    fn alone(&self, side: usize, rows: &RecordBatch, picks: Vec<u32>) -> Result<RecordBatch> {
        Pairs { pairing: &self.plan.pairing, sides: [rows, rows], output: &self.site.output }.alone(side, picks)
    }

    /// Yields the rows of `side` that appear by themselves as soon as they have a match, or as long as they have none.
    fn yield_alone(&self, side: usize, buffer: &Buffer<'_>, out: Output<'_>) -> Result<()> {
        let wants_match = match self.plan.pairing.kind {
            JoinKind::Semi if side == 0 => true,
            kind if self.plan.is_eager && kind.yields_unmatched(SIDES[side]) => false,
            _ => return Ok(()),
        };
        let shown = |count: i64, matches: i64| if (matches > 0) == wants_match { count } else { 0 };
        let weight = |row: usize| {
            shown(buffer.rows.after[row], buffer.matched[row])
                - shown(buffer.rows.before[row], buffer.matched_before[row])
        };
        let picks: Vec<_> = (0..buffer.len() as u32).filter(|&row| weight(row as usize) != 0).collect();
        emit_weighted(&self.alone(side, &buffer.rows.rows, picks.clone())?, |pick| weight(picks[pick] as usize), out)
    }

    /// Stores what can still matter, frees the rest, and yields the freed rows that never had a match.
    fn settle(&self, side: usize, buffer: &Buffer<'_>, table: &mut Table, tick: &Tick, out: Output<'_>) -> Result<()> {
        let (plan, kind) = (self.plan.sides[side], self.plan.pairing.kind);
        let (is_outer, other_retracts) = (kind.yields_unmatched(SIDES[side]), self.plan.sides[1 - side].retracts);
        let counts_matches = is_outer || (kind == JoinKind::Semi && side == 0);
        let is_done_by_match = counts_matches && !kind.yields_pairs() && !plan.retracts && !other_retracts;
        // A row without a time can match only where null keys are equal, but may be retracted at any time.
        let keeps_untimed = plan.retracts || (self.plan.pairing.nulls_match && self.plan.band.is_none());
        let (expiry, limit) = (buffer.expiry(tick, (!keeps_untimed).then_some(i64::MIN)), tick.frees(plan.release));
        let null_keys = any_null(buffer.keys()).filter(|_| !self.plan.pairing.nulls_match && !is_outer);

        let (mut gone, mut kept, mut expiries, mut unmatched) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for row in 0..buffer.len() {
            let (before, now, expiry) = (buffer.matched_before[row], buffer.matched[row], expiry(row));
            let is_freed = expiry.zip(limit).is_some_and(|(expiry, limit)| expiry <= limit);
            let is_useless =
                (is_done_by_match && now > 0) || null_keys.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if is_freed || is_useless || buffer.rows.after[row] == 0 {
                gone.extend(buffer.is_stored(row).then_some(row as u32));
                unmatched.extend((is_outer && is_freed && now == 0).then_some(row as u32));
            } else if buffer.rows.has_changed(row)
                || (counts_matches && now != before && (before == 0 || other_retracts))
            {
                kept.push(row as u32);
                expiries.push(expiry);
            }
        }
        buffer.store(table, &gone, &kept, expiries, tick)?;
        let yields_freed = is_outer && !self.plan.is_eager;
        if yields_freed {
            emit(&self.alone(side, &buffer.rows.rows, unmatched)?, false, out)?;
        }
        while let Some(freed) = limit.map(|limit| expire(table, limit)).transpose()?.flatten() {
            if yields_freed {
                let picks =
                    (0..).zip(buffer::matches_of(&freed)).filter(|(_, matches)| **matches == 0).map(|(row, _)| row);
                emit(
                    &self.alone(side, &waiting::without_ids(&self.site, side, &freed)?, picks.collect())?,
                    false,
                    out,
                )?;
            }
        }
        Ok(())
    }
}

impl Operator for StreamJoin {
    fn tables(&self) -> Vec<TableSpec> {
        (0..2).map(|side| buffer::table(&self.site, side, self.plan.sides[side])).collect()
    }

    fn collector(&self, input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        Ok(Box::new(OnTime::new(self.plan.sides[input].late_lag.map(|lag| (self.site.keys, lag)), tick)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        for (table, _) in
            task.tables.iter_mut().zip(self.plan.sides).filter(|(_, side)| matches!(side.release, Release::Idle(_)))
        {
            forget(table, task.tick.processing_time.0)?;
        }
        let stored = [self.load(0, &task.inputs, &task.tables[0])?, self.load(1, &task.inputs, &task.tables[1])?];
        let mut inputs = task.inputs;
        let mut buffer = |side: usize| {
            let new = std::mem::take(&mut inputs[side]);
            Buffer::new(&self.site, side, self.plan.sides[side], stored[side].clone(), new)
        };
        let mut buffers = [buffer(0)?, buffer(1)?];
        self.pair(&mut buffers, out)?;
        for (side, buffer) in buffers.iter().enumerate() {
            self.yield_alone(side, buffer, out)?;
            self.settle(side, buffer, &mut task.tables[side], &task.tick, out)?;
        }
        Ok(())
    }
}
