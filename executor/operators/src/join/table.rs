//! A join with a static table, whose index is built once.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use rillway_planner::plan::{Expression, JoinKind, Side, TableJoin};

use super::pairs::Pairs;
use crate::chunk::{batch, conform};
use crate::dictionaries::is_packed;
use crate::exchange::canonical_keys;
use crate::key_index::{Buckets, KeyIndex};
use crate::{Chunk, Output, Result};

/// A static table, indexed for one join.
pub struct JoinTable {
    rows: RecordBatch,
    keys: Vec<ArrayRef>,
    /// `None` if the join has no keys, and all rows are one bucket.
    index: Option<KeyIndex>,
    buckets: Buckets,
}

fn evaluate(keys: &[Expression], rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    canonical_keys(
        &keys.iter().map(|key| key.evaluate(rows)?.into_array(rows.num_rows())).collect::<Result<Vec<_>, _>>()?,
    )
}

impl JoinTable {
    /// Indexes the table's `rows` for `join`.
    pub fn new(join: &TableJoin, rows: RecordBatch) -> Result<Self> {
        let keys = evaluate(&join.table_keys, &rows)?;
        let index = (!keys.is_empty()).then(|| KeyIndex::new(&keys)).transpose()?;
        let buckets = match &index {
            Some(index) => Buckets::new(&index.groups, index.len(), |_| true),
            None => Buckets::new(&vec![0; rows.num_rows()], 1, |_| true),
        };
        Ok(Self { rows, keys, index, buckets })
    }

    pub(crate) fn probe(&self, join: &TableJoin, chunk: &Chunk, output: &SchemaRef, out: Output<'_>) -> Result<()> {
        let (pairing, count) = (&join.pairing, chunk.rows.num_rows());
        let keys = evaluate(&join.stream_keys, &chunk.rows)?.into_iter().zip(&self.keys);
        let takes_dictionary =
            matches!(&self.keys[..], [key] if *key.data_type() == DataType::Utf8) && !pairing.nulls_match;
        let keys =
            keys.map(
                |(ours, theirs)| {
                    if takes_dictionary && is_packed(&ours) { Ok(ours) } else { conform(ours, theirs.data_type()) }
                },
            );
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let groups =
            self.index.as_ref().map_or_else(|| Ok(vec![0; count]), |index| index.find(&keys, pairing.nulls_match))?;
        let pairs = Pairs { pairing, sides: [&chunk.rows, &self.rows], output };
        let mut emit = |rows| out(Chunk { rows, retracts: chunk.retracts });

        let mut has_match = vec![false; count];
        if pairing.kind.yields_pairs() || pairing.condition.is_some() {
            pairs.test(
                |row| self.buckets.of(groups[row]),
                |left, right| {
                    if pairing.kind != JoinKind::Inner {
                        left.values().iter().for_each(|&row| has_match[row as usize] = true);
                    }
                    if pairing.kind.yields_pairs() {
                        emit(pairs.join(&[Some(left.clone()), Some(right.clone())])?)
                    } else {
                        Ok(())
                    }
                },
            )?;
        } else {
            has_match = groups.iter().map(|&group| !self.buckets.of(group).is_empty()).collect();
        }
        let rows_where = |wanted: bool| (0..count as u32).filter(|&row| has_match[row as usize] == wanted).collect();
        match pairing.kind {
            JoinKind::Left | JoinKind::Anti => emit(pairs.alone(0, rows_where(false))?),
            JoinKind::Semi => emit(pairs.alone(0, rows_where(true))?),
            JoinKind::Mark => {
                let marks: ArrayRef = Arc::new(BooleanArray::from(has_match));
                let column = |&(side, at): &(Side, usize)| {
                    if side == Side::Left { chunk.rows.column(at) } else { &marks }.clone()
                };
                emit(batch(output, pairing.output.iter().map(column).collect(), count)?)
            }
            JoinKind::Inner | JoinKind::Right | JoinKind::Full => Ok(()),
        }
    }
}
