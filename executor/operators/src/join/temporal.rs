//! A join with a changing table, as of each row's time.
//!
//! Left rows wait for the watermark, by when every version that could apply to them has come. A version is stored as
//! its row, whether it is a deletion, and the time at which the next one replaces it.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use rillway_planner::operation as plan;
use rillway_planner::plan::JoinKind;
use rillway_state::{Table, TableSpec};

use super::pairs::Pairs;
use crate::chunk::{Layout, batch, concat, emit, numbers, rows_of, take, times};
use crate::expiry::forget;
use crate::key_index::{Buckets, KeyIndex, any_null};
use crate::operator::{OnTime, Site};
use crate::{Chunk, Collector, Operator, Output, Result, Task, Tick, waiting};

pub(crate) struct TemporalJoin {
    pub(crate) site: Site,
    pub(crate) plan: plan::TemporalJoin,
}

#[derive(Clone, Copy)]
struct Version {
    row: u32,
    is_deletion: bool,
}

impl TemporalJoin {
    fn width(&self) -> usize {
        self.site.inputs[1].fields().len()
    }

    /// Adds this epoch's changes, which come in the order that they were made, to the stored versions.
    fn record(&self, chunks: &[Chunk], table: &mut Table, tick: &Tick) -> Result<()> {
        let (schema, key_count) = (&self.site.inputs[1], self.site.keys);
        let new = rows_of(schema, chunks)?;
        let retracts: Vec<_> =
            chunks.iter().flat_map(|chunk| std::iter::repeat_n(chunk.retracts, chunk.rows.num_rows())).collect();
        let index = KeyIndex::new(&new.columns()[..key_count])?;
        let found = table.get(&index.firsts(&new.columns()[..key_count])?)?;
        let all = concat(schema, [&new, &batch(schema, found.rows.columns().to_vec(), found.keys.len())?])?;
        let (time, deletions) = (times(&all, key_count), found.rows.column(self.width()).as_boolean());

        let mut versions = vec![BTreeMap::new(); index.len()];
        for (stored, &key) in found.keys.iter().enumerate() {
            let row = new.num_rows() + stored;
            versions[key].insert(time.value(row), Version { row: row as u32, is_deletion: deletions.value(stored) });
        }
        let unusable = any_null(&new.columns()[..=key_count]);
        let changes =
            Buckets::new(&index.groups, index.len(), |row| unusable.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        for (versions, changes) in versions.iter_mut().zip(changes.iter()) {
            for (place, &row) in changes.iter().enumerate() {
                let (mut at, is_deletion) = (time.value(row as usize), retracts[row as usize]);
                // A retraction that carries the time of the version that it takes back says nothing of when that
                // happened. The row that replaces it does; if none does, it holds from now on.
                if is_deletion
                    && let Some((&latest, _)) = versions.last_key_value().filter(|(latest, _)| **latest >= at)
                {
                    if changes.get(place + 1).is_some_and(|&next| !retracts[next as usize]) {
                        continue;
                    }
                    at = latest.max(tick.previous_watermark.minus(self.plan.lag).0).saturating_add(1);
                }
                versions.insert(at, Version { row, is_deletion });
            }
        }

        let (mut picks, mut starts, mut deletions, mut expiries) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for versions in &versions {
            let ends = versions.keys().skip(1).map(|&next| Some(next)).chain([None]);
            for ((&start, version), end) in versions.iter().zip(ends) {
                picks.push(version.row);
                starts.push(start);
                deletions.push(version.is_deletion);
                expiries.push(if version.is_deletion { Some(start) } else { end });
            }
        }
        let mut columns = take(&all, &picks)?.columns().to_vec();
        columns[key_count] = Arc::new(TimestampMicrosecondArray::from(starts).with_data_type(time.data_type().clone()));
        columns.extend([Arc::new(BooleanArray::from(deletions)) as _, numbers(expiries)]);
        Ok(table.put(columns)?)
    }

    fn join(&self, rows: &RecordBatch, table: &Table, out: Output<'_>) -> Result<()> {
        let index = KeyIndex::new(&rows.columns()[..self.site.keys])?;
        let found = table.get(&index.firsts(&rows.columns()[..self.site.keys])?)?;
        let (ours, theirs) = (times(rows, self.site.keys), times(&found.rows, self.site.keys));
        let deletions = found.rows.column(self.width()).as_boolean();
        let owners: Vec<_> = found.keys.iter().map(|&key| key as u32).collect();
        let versions = Buckets::new(&owners, index.len(), |_| true).sorted_by(|row| theirs.value(row));
        let current = |row: usize| {
            let versions = if ours.is_valid(row) { versions.of(index.groups[row]) } else { &[] };
            match versions.partition_point(|&version| theirs.value(version as usize) <= ours.value(row)) {
                after if after > 0 && !deletions.value(versions[after - 1] as usize) => &versions[after - 1..after],
                _ => &[],
            }
        };
        let pairs = Pairs { pairing: &self.plan.pairing, sides: [rows, &found.rows], output: &self.site.output };
        let mut has_match = vec![false; rows.num_rows()];
        pairs.test(current, |left, right| {
            left.values().iter().for_each(|&row| has_match[row as usize] = true);
            emit(&pairs.join(&[Some(left.clone()), Some(right.clone())])?, false, out)
        })?;
        if self.plan.pairing.kind == JoinKind::Left {
            emit(
                &pairs.alone(0, (0..rows.num_rows() as u32).filter(|&row| !has_match[row as usize]).collect())?,
                false,
                out,
            )?;
        }
        Ok(())
    }
}

impl Operator for TemporalJoin {
    fn tables(&self) -> Vec<TableSpec> {
        let (keys, rest) = self.site.inputs[1].fields().split_at(self.site.keys);
        let layout = Layout::default().like("key", keys).like("column", rest).with("deletion", DataType::Boolean);
        let versions = self.site.table("versions", layout.with("expiry", DataType::Int64).finish());
        vec![waiting::table(&self.site), versions.with_id(1).expiring_by(Some(self.width() + 1))]
    }

    fn collector(&self, input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        // A late version is kept, since it still holds for the rows that have not been joined.
        Ok(Box::new(OnTime::new((input == 0).then_some((self.site.keys, self.plan.lag)), tick)))
    }

    fn process(&self, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let watermark = task.tick.watermark.minus(self.plan.lag).0;
        self.record(&task.inputs[1], &mut task.tables[1], &task.tick)?;
        let new = rows_of(&self.site.inputs[0], &task.inputs[0])?;
        let due = waiting::release(&self.site, &new, &mut task.tables[0], watermark, &task.tick)?;
        self.join(&due, &task.tables[1], out)?;
        forget(&mut task.tables[1], watermark)
    }
}
