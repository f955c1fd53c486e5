//! Lets text stay in the dictionaries that a source stores it in, through the steps that can work on each distinct value
//! once. Every other step gets the types that the plan has.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use rillway_planner::plan::{Expression, Step};

use crate::Result;
use crate::chunk::conform;

/// Whether `column` is text that a source delivered as a dictionary.
pub(crate) fn is_packed(column: &ArrayRef) -> bool {
    matches!(column.data_type(), DataType::Dictionary(keys, values) if **keys == DataType::Int32 && **values == DataType::Utf8)
}

/// Whether `step` has the same result when `column` of its input is a dictionary.
pub(crate) fn takes(step: &Step, column: usize) -> bool {
    match step {
        Step::Watermark(_) | Step::KeepInserts => true,
        Step::Project(exprs) => exprs.iter().all(|expr| is_column(expr) || !reads(expr, column)),
        Step::Filter { predicate, .. } => only_compares(predicate, column),
        Step::TableJoin(join) => join.stream_keys.iter().all(|key| is_column(key) || !reads(key, column)),
        _ => false,
    }
}

/// Whether `step` does less work on dictionaries than on plain text.
pub(crate) fn gains(step: &Step) -> bool {
    matches!(step, Step::Filter { .. } | Step::TableJoin(_))
}

fn is_column(expr: &Expression) -> bool {
    expr.downcast_ref::<Column>().is_some()
}

/// An expression without children that is neither a column nor a constant is taken to read everything.
fn reads(expr: &Expression, column: usize) -> bool {
    match (expr.downcast_ref::<Column>(), expr.children()) {
        (Some(read), _) => read.index() == column,
        (None, children) if children.is_empty() => expr.downcast_ref::<Literal>().is_none(),
        (None, children) => children.into_iter().any(|child| reads(child, column)),
    }
}

fn only_compares(test: &Expression, column: usize) -> bool {
    match test.downcast_ref::<BinaryExpr>().map(|binary| (binary.left(), binary.op(), binary.right())) {
        Some((left, Operator::And | Operator::Or, right)) => {
            only_compares(left, column) && only_compares(right, column)
        }
        Some((left, Operator::Eq | Operator::NotEq, right))
            if is_column(left) && right.downcast_ref::<Literal>().is_some() =>
        {
            true
        }
        _ => !reads(test, column),
    }
}

/// A batch of `schema`, except that text in a dictionary stays there.
pub(crate) fn packed_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    if !columns.iter().any(is_packed) {
        return crate::chunk::batch(schema, columns, count);
    }
    let stays = |column: &ArrayRef, field: &Field| is_packed(column) && *field.data_type() == DataType::Utf8;
    let columns = columns.into_iter().zip(schema.fields());
    let columns = columns
        .map(|(column, field)| if stays(&column, field) { Ok(column) } else { conform(column, field.data_type()) });
    as_they_are(schema, columns.collect::<Result<_>>()?, count)
}

/// Unpacks all dictionaries but those that `stays` names and that are no longer than their columns.
pub(crate) fn unpacked(rows: RecordBatch, stays: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    let goes = |(index, column): (usize, &ArrayRef)| {
        is_packed(column) && !(stays(index) && column.as_any_dictionary().values().len() <= column.len())
    };
    if !rows.columns().iter().enumerate().any(goes) {
        return Ok(rows);
    }
    let columns = rows.columns().iter().enumerate();
    let columns = columns.map(|it| if goes(it) { conform(it.1.clone(), &DataType::Utf8) } else { Ok(it.1.clone()) });
    as_they_are(rows.schema_ref(), columns.collect::<Result<_>>()?, rows.num_rows())
}

fn as_they_are(names: &Schema, columns: Vec<ArrayRef>, count: usize) -> Result<RecordBatch> {
    let fields = names
        .fields()
        .iter()
        .zip(&columns)
        .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(count)))?)
}
