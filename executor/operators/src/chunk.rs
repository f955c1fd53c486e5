//! Rows on their way through a plan, and the few ways that operators rearrange them.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray,
    UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{self, CastOptions, filter_record_batch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::Result;

/// The most rows that an operator yields at once.
pub(crate) const BATCH_ROWS: usize = 8192;

/// Where an operator puts its rows.
pub type Output<'a> = &'a mut dyn FnMut(Chunk) -> Result<()>;

/// Rows that are all inserted or all taken back.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// The rows.
    pub rows: RecordBatch,
    /// Whether each of them cancels an equal row that came before.
    pub retracts: bool,
}

impl Chunk {
    /// Inserted rows.
    pub fn insert(rows: RecordBatch) -> Self {
        Self { rows, retracts: false }
    }

    /// Splits a changelog's batch by its last column, which is `-` in the rows to take back. With `keep_order` each run
    /// of like rows is a chunk; otherwise there are at most two.
    pub fn from_changelog(batch: &RecordBatch, keep_order: bool) -> Result<Vec<Self>> {
        let width = batch.num_columns().saturating_sub(1);
        let signs = batch.columns().last().and_then(|signs| signs.as_string_opt::<i32>());
        let signs = signs.ok_or_else(|| crate::Error::Failed("a changelog's last column must be `_op`".to_owned()))?;
        let retracts: Vec<_> = signs.iter().map(|sign| sign == Some("-")).collect();
        let rows = batch.project(&Vec::from_iter(0..width))?;
        if !keep_order {
            let part = |kind| Ok(Self { rows: keep(&rows, |row| retracts[row] == kind)?, retracts: kind });
            return [false, true].into_iter().map(part).collect();
        }
        let mut start = 0;
        let runs = retracts.chunk_by(|a, b| a == b).map(|run| {
            start += run.len();
            Self { rows: rows.slice(start - run.len(), run.len()), retracts: run[0] }
        });
        Ok(runs.collect())
    }
}

/// Yields `rows` in batches of bounded size.
pub(crate) fn emit(rows: &RecordBatch, retracts: bool, out: Output<'_>) -> Result<()> {
    slices(rows, BATCH_ROWS).try_for_each(|rows| out(Chunk { rows, retracts }))
}

/// `rows` in runs of at most `size`.
pub(crate) fn slices(rows: &RecordBatch, size: usize) -> impl Iterator<Item = RecordBatch> {
    (0..rows.num_rows()).step_by(size).map(move |start| rows.slice(start, size.min(rows.num_rows() - start)))
}

/// A batch of `count` rows, with each column cast to its field's type if it has another.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    let columns = columns.into_iter().zip(schema.fields()).map(|(column, field)| conform(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}

pub(crate) fn conform(column: ArrayRef, kind: &DataType) -> Result<ArrayRef> {
    if column.data_type() == kind {
        return Ok(column);
    }
    Ok(compute::cast_with_options(&column, kind, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub(crate) fn concat<'a>(
    schema: &SchemaRef,
    batches: impl IntoIterator<Item = &'a RecordBatch>,
) -> Result<RecordBatch> {
    let batches: Vec<_> = batches.into_iter().filter(|batch| batch.num_rows() > 0).collect();
    match batches[..] {
        [only] => batch(schema, only.columns().to_vec(), only.num_rows()),
        _ => Ok(compute::concat_batches(schema, batches)?),
    }
}

/// The rows of all `chunks`, whether inserted or retracted.
pub(crate) fn rows_of(schema: &SchemaRef, chunks: &[Chunk]) -> Result<RecordBatch> {
    concat(schema, chunks.iter().map(|chunk| &chunk.rows))
}

/// The first `count` columns of the rows of all `chunks`.
pub(crate) fn keys_of(schema: &SchemaRef, count: usize, chunks: &[Chunk]) -> Result<RecordBatch> {
    let keys = Vec::from_iter(0..count);
    let parts = chunks.iter().map(|chunk| chunk.rows.project(&keys)).collect::<Result<Vec<_>, _>>()?;
    concat(&schema.project(&keys)?.into(), &parts)
}

pub(crate) fn keep(rows: &RecordBatch, test: impl FnMut(usize) -> bool) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &BooleanArray::new(BooleanBuffer::collect_bool(rows.num_rows(), test), None))?)
}

pub(crate) fn take(rows: &RecordBatch, picks: &[u32]) -> Result<RecordBatch> {
    batch(rows.schema_ref(), take_columns(rows.columns(), picks)?, picks.len())
}

pub(crate) fn take_columns(columns: &[ArrayRef], picks: &[u32]) -> Result<Vec<ArrayRef>> {
    // A slice keeps all of its column in memory, so it must be most of it.
    if let (Some(column), Some(&first)) = (columns.first(), picks.first())
        && 2 * picks.len() > column.len()
        && picks.iter().copied().eq(first..first + picks.len() as u32)
    {
        return Ok(columns.iter().map(|column| column.slice(first as usize, picks.len())).collect());
    }
    Ok(compute::take_arrays(columns, &UInt32Array::from(picks.to_vec()), None)?)
}

/// A column of microsecond timestamps, which the planner puts wherever an operator expects a time.
pub(crate) fn times(rows: &RecordBatch, column: usize) -> &TimestampMicrosecondArray {
    rows.column(column).as_primitive()
}

/// Whether the watermark has reached the time in `row`. It never reaches a null.
pub(crate) fn is_due(times: &TimestampMicrosecondArray, row: usize, watermark: i64) -> bool {
    times.value(row) <= watermark && times.is_valid(row)
}

/// One row of the key that the planner gives a node which has none.
pub(crate) fn constant_key() -> ArrayRef {
    Arc::new(BooleanArray::from(vec![true]))
}

pub(crate) fn numbers(values: impl Into<Int64Array>) -> ArrayRef {
    Arc::new(values.into())
}

pub(crate) fn numbers_in(rows: &RecordBatch, column: usize) -> &[i64] {
    rows.column(column).as_primitive::<arrow::datatypes::Int64Type>().values()
}

/// Builds the schema of a state table, whose names say where each column comes from.
#[derive(Default, Clone)]
pub(crate) struct Layout(Vec<Field>);

impl Layout {
    pub(crate) fn with(mut self, name: &str, kind: DataType) -> Self {
        self.0.push(Field::new(name, kind, true));
        self
    }

    /// Adds a numbered column for each of `fields`.
    pub(crate) fn like(mut self, prefix: &str, fields: &[Arc<Field>]) -> Self {
        let numbered = fields.iter().enumerate();
        self.0.extend(
            numbered.map(|(index, field)| Field::new(format!("{prefix}_{index}"), field.data_type().clone(), true)),
        );
        self
    }

    /// Adds the two columns of [`arrival_ids`].
    pub(crate) fn with_arrival(self) -> Self {
        self.with("epoch", DataType::Int64).with("arrival", DataType::Int64)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn finish(self) -> SchemaRef {
        Arc::new(Schema::new(self.0))
    }
}

/// Ids that tell apart the rows which one task stores in one epoch, in their order, from all others of their keys.
pub(crate) fn arrival_ids(tick: &crate::Tick, count: usize) -> Vec<ArrayRef> {
    let first = tick.first_arrival() as i64;
    vec![numbers(vec![tick.epoch.0 as i64; count]), numbers(Vec::from_iter(first..first + count as i64))]
}
