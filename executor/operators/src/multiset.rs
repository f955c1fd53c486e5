//! Rows with counts, for operators whose input or output has retractions.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::physical_expr::PhysicalSortExpr;

use crate::chunk::{BATCH_ROWS, concat, take};
use crate::key_index::KeyIndex;
use crate::{Chunk, Output, Result};

/// Distinct rows, each with how often it was there before an epoch and how often it is after.
pub(crate) struct Multiset {
    pub(crate) rows: RecordBatch,
    pub(crate) before: Vec<i64>,
    pub(crate) after: Vec<i64>,
}

impl Multiset {
    /// Applies `chunks` to `stored`, whose rows are distinct, have `counts`, and keep their places.
    pub(crate) fn new(schema: &SchemaRef, stored: &RecordBatch, counts: &[i64], chunks: &[Chunk]) -> Result<Self> {
        let all = concat(schema, [stored].into_iter().chain(chunks.iter().map(|chunk| &chunk.rows)))?;
        let index = KeyIndex::new(all.columns())?;
        let mut before = counts.to_vec();
        before.resize(index.len(), 0);
        let mut after = before.clone();
        let signs = chunks
            .iter()
            .flat_map(|chunk| std::iter::repeat_n(if chunk.retracts { -1 } else { 1 }, chunk.rows.num_rows()));
        index.groups[counts.len()..].iter().zip(signs).for_each(|(&row, sign)| after[row as usize] += sign);
        Ok(Self { rows: take(&all, index.first_rows())?, before, after })
    }

    /// What `chunks` come to, once inserts and retractions of equal rows have cancelled. Counts may be negative.
    pub(crate) fn net(schema: &SchemaRef, chunks: &[Chunk]) -> Result<Self> {
        Self::new(schema, &RecordBatch::new_empty(schema.clone()), &[], chunks)
    }

    /// Ignores retractions of rows that were never there, as from a changelog that was joined part way.
    pub(crate) fn without_debts(mut self) -> Self {
        self.after.iter_mut().for_each(|count| *count = (*count).max(0));
        self
    }

    pub(crate) fn has_changed(&self, row: usize) -> bool {
        self.before[row] != self.after[row]
    }
}

/// Yields each of `rows` as often as `weight` says: retractions for the negative ones, and then inserts.
pub(crate) fn emit_weighted(rows: &RecordBatch, weight: impl Fn(usize) -> i64, out: Output<'_>) -> Result<()> {
    for (retracts, sign) in [(true, -1), (false, 1)] {
        let copies = |row: usize| std::iter::repeat_n(row as u32, usize::try_from(weight(row) * sign).unwrap_or(0));
        let mut picks = (0..rows.num_rows()).flat_map(copies).peekable();
        while picks.peek().is_some() {
            out(Chunk { rows: take(rows, &Vec::from_iter(picks.by_ref().take(BATCH_ROWS)))?, retracts })?;
        }
    }
    Ok(())
}

/// What `order` sorts `rows` by: how each column is compared, and its values.
pub(crate) fn sort_columns(rows: &RecordBatch, order: &[PhysicalSortExpr]) -> Result<(Vec<SortField>, Vec<ArrayRef>)> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for sort in order {
        let column = sort.expr.evaluate(rows)?.into_array(rows.num_rows())?;
        fields.push(SortField::new_with_options(column.data_type().clone(), sort.options));
        columns.push(column);
    }
    Ok((fields, columns))
}

/// Bytes that sort `rows` in `order`, and ties by the whole row, so that equal multisets always sort alike.
pub(crate) fn total_order(rows: &RecordBatch, order: &[PhysicalSortExpr]) -> Result<Rows> {
    let (mut fields, mut columns) = sort_columns(rows, order)?;
    fields.extend(rows.columns().iter().map(|column| SortField::new(column.data_type().clone())));
    columns.extend_from_slice(rows.columns());
    Ok(RowConverter::new(fields)?.convert_columns(&columns)?)
}
