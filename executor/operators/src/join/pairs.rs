//! Tests candidate pairs of rows in batches, and builds the joined rows.

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use rillway_planner::plan::{Pairing, Side};

use crate::Result;
use crate::chunk::{BATCH_ROWS, batch};

/// Row numbers of the left and the right side. A side without any is all nulls.
pub(super) type Picks = [Option<UInt32Array>; 2];

pub(super) struct Pairs<'a> {
    pub(super) pairing: &'a Pairing,
    pub(super) sides: [&'a RecordBatch; 2],
    pub(super) output: &'a SchemaRef,
}

impl Pairs<'_> {
    /// Hands `found` the pairs that satisfy the condition, a bounded number at a time. `candidates` gives the right
    /// rows to try for each left row.
    pub(super) fn test<'b>(
        &self,
        candidates: impl Fn(usize) -> &'b [u32],
        mut found: impl FnMut(&UInt32Array, &UInt32Array) -> Result<()>,
    ) -> Result<()> {
        let capacity = self.sides[0].num_rows().min(BATCH_ROWS);
        let (mut left, mut right) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut flush = |left: &mut Vec<u32>, right: &mut Vec<u32>| {
            let (left, right) = self.satisfying(std::mem::take(left).into(), std::mem::take(right).into())?;
            if left.is_empty() { Ok(()) } else { found(&left, &right) }
        };
        for row in 0..self.sides[0].num_rows() {
            for &other in candidates(row) {
                left.push(row as u32);
                right.push(other);
                if left.len() == BATCH_ROWS {
                    flush(&mut left, &mut right)?;
                }
            }
        }
        flush(&mut left, &mut right)
    }

    fn satisfying(&self, left: UInt32Array, right: UInt32Array) -> Result<(UInt32Array, UInt32Array)> {
        let Some(condition) = self.pairing.condition.as_ref().filter(|_| !left.is_empty()) else {
            return Ok((left, right));
        };
        let rows = self.gather(&condition.columns, &condition.schema, &[Some(left.clone()), Some(right.clone())])?;
        let passes = condition.predicate.evaluate(&rows)?.into_array(rows.num_rows())?;
        let kept = |picks: &UInt32Array| {
            Ok::<_, crate::Error>(arrow::compute::filter(picks, passes.as_boolean())?.as_primitive().clone())
        };
        Ok((kept(&left)?, kept(&right)?))
    }

    /// The output rows of `picks`.
    pub(super) fn join(&self, picks: &Picks) -> Result<RecordBatch> {
        self.gather(&self.pairing.output, self.output, picks)
    }

    /// The output rows of `rows` of one side, with nulls for the other.
    pub(super) fn alone(&self, side: usize, rows: Vec<u32>) -> Result<RecordBatch> {
        let mut picks = [None, None];
        picks[side] = Some(rows.into());
        self.join(&picks)
    }

    fn gather(&self, columns: &[(Side, usize)], schema: &SchemaRef, picks: &Picks) -> Result<RecordBatch> {
        let count = picks.iter().flatten().next().map_or(0, UInt32Array::len);
        let is_whole = [0, 1].map(|side| {
            picks[side]
                .as_ref()
                .is_some_and(|picks| picks.values().iter().copied().eq(0..self.sides[side].num_rows() as u32))
        });
        let gather = |(&(side, column), field): (&(Side, usize), &arrow::datatypes::FieldRef)| -> Result<ArrayRef> {
            let side = side as usize;
            Ok(match &picks[side] {
                Some(_) if is_whole[side] => self.sides[side].column(column).clone(),
                Some(picks) => take(self.sides[side].column(column), picks, None)?,
                None => new_null_array(field.data_type(), count),
            })
        };
        batch(schema, columns.iter().zip(schema.fields()).map(gather).collect::<Result<_>>()?, count)
    }
}
