//! Turns the rows of a stored table into those of the table that goes on from it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Int64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

use crate::widen::widened;
use crate::{Start, TableShape};

/// How a table gets its rows from a stored one.
#[derive(Debug, Clone)]
pub struct Migration {
    /// The stored table's name.
    pub from: String,
    old: TableShape,
    new: TableShape,
    schema: SchemaRef,
    places: Vec<Option<usize>>,
}

impl Migration {
    pub(crate) fn new(from: &str, old: &TableShape, new: &TableShape, places: &[Option<usize>]) -> Self {
        Self {
            from: from.to_owned(),
            old: old.clone(),
            new: new.clone(),
            schema: new.schema(),
            places: places.to_vec(),
        }
    }

    /// Whether the stored rows are already as the new table needs them.
    pub fn is_identity(&self) -> bool {
        self.places.iter().copied().eq((0..self.old.columns.len()).map(Some))
            && self.old.identity_columns() == self.new.identity_columns()
            && !self.casts()
    }

    /// Whether a type changes, so that only the stored values can show that all of them fit.
    pub fn casts(&self) -> bool {
        let mut columns = self.new.columns.iter().zip(&self.places);
        columns.any(|(column, place)| place.is_some_and(|at| self.old.columns[at].kind != column.kind))
    }

    /// Whether rows that were distinct may become equal. Then only the live rows may be converted, and
    /// [merged](Self::merge) after that.
    pub fn merges(&self) -> bool {
        (0..self.old.identity_columns()).any(|at| !self.places.contains(&Some(at)))
    }

    /// Converts whole rows, or, if `is_delete`, their keys and ids. `now` is in microseconds. An error says which column
    /// has a value that cannot be converted.
    pub fn convert(&self, rows: &RecordBatch, is_delete: bool, now: i64) -> Result<RecordBatch, String> {
        let width = if is_delete { self.new.identity_columns() } else { self.places.len() };
        let mut columns = Vec::<ArrayRef>::new();
        for (place, column) in self.new.columns[..width].iter().enumerate() {
            let values = match self.places[place] {
                Some(at) => widened(rows.column(at), &column.kind, place < self.new.identity_columns()),
                None => fill(&column.start, &column.kind, &columns, rows.num_rows(), now).map_err(|it| it.to_string()),
            };
            columns.push(values.map_err(|reason| format!("`{}` cannot be migrated: {reason}", column.name))?);
        }
        let schema = self.schema.project(&Vec::from_iter(0..width));
        schema.and_then(|schema| RecordBatch::try_new(schema.into(), columns)).map_err(|error| error.to_string())
    }

    /// Gives each converted row the sum of the counts of the rows that it now equals, so that any of them can stand for
    /// all. Only tables that count their rows lose a part of their key or id, and the count follows those.
    pub fn merge(&self, batches: &[RecordBatch]) -> Result<Vec<RecordBatch>, ArrowError> {
        let width = self.new.identity_columns();
        let fields = self.new.columns[..width].iter().map(|column| SortField::new(column.kind.clone()));
        let converter = RowConverter::new(fields.collect())?;
        let identities = batches.iter().map(|rows| converter.convert_columns(&rows.columns()[..width]));
        let identities = identities.collect::<Result<Vec<_>, _>>()?;
        let mut totals = HashMap::<_, i64>::new();
        for (rows, identities) in batches.iter().zip(&identities) {
            let counts = rows.columns().get(width).and_then(|counts| counts.as_primitive_opt::<Int64Type>());
            let counts = counts.ok_or_else(|| ArrowError::SchemaError("the table does not count its rows".into()))?;
            identities.iter().zip(counts.values()).for_each(|(row, count)| *totals.entry(row).or_default() += count);
        }
        let counted = batches.iter().zip(&identities).map(|(rows, identities)| {
            let mut columns = rows.columns().to_vec();
            columns[width] = Arc::new(Int64Array::from_iter_values(identities.iter().map(|row| totals[&row])));
            RecordBatch::try_new(rows.schema(), columns)
        });
        counted.collect()
    }
}

/// A new column of `count` rows, whose `earlier` columns are done.
fn fill(start: &Start, kind: &DataType, earlier: &[ArrayRef], count: usize, now: i64) -> Result<ArrayRef, ArrowError> {
    Ok(match start {
        Start::Null | Start::AsUpstream => new_null_array(kind, count),
        Start::Empty(value) => take(value, &UInt32Array::from(vec![0; count]), None)?,
        Start::After(column, micros) => {
            let times = cast(&earlier[*column], &DataType::Int64)?;
            Arc::new(times.as_primitive::<Int64Type>().unary::<_, Int64Type>(|time| time.saturating_add(*micros)))
        }
        Start::FromNow(micros) => Arc::new(Int64Array::from(vec![now.saturating_add(*micros); count])),
        Start::Never(reason) => return Err(ArrowError::InvalidArgumentError((*reason).to_owned())),
    })
}
