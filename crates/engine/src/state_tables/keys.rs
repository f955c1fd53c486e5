//! Finds the keys that a statement's filters ask for.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{and, take};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::expressions::{Column, in_list, lit};
use rillway_driver::{Sieve, StateRead};

use super::view::View;

/// With more keys than this, the table is scanned.
const MAX_KEYS: usize = 10_000;

/// For some stored columns of the key and the id, the only values that a wanted row can have there.
#[derive(Default)]
pub(super) struct Wanted(BTreeMap<usize, HashSet<ScalarValue>>);

impl Wanted {
    /// What follows from `filter`. Rows that fail it may still be among those wanted.
    pub(super) fn of(filter: &Expr, view: &View) -> Self {
        let literal = |expr: &Expr| expr.as_literal().cloned();
        let found = match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                return Self::of(left, view).and(Self::of(right, view));
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                return Self::of(left, view).or(Self::of(right, view));
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
                let (column, value) = if left.as_literal().is_some() { (right, left) } else { (left, right) };
                literal(value).and_then(|value| Self::among(column, vec![value], view))
            }
            Expr::InList(list) if !list.negated => {
                let values = list.list.iter().map(literal).collect::<Option<_>>();
                values.and_then(|values| Self::among(&list.expr, values, view))
            }
            Expr::Not(column) => Self::among(column, vec![false.into()], view),
            column => Self::among(column, vec![true.into()], view),
        };
        found.unwrap_or_default()
    }

    fn among(column: &Expr, values: Vec<ScalarValue>, view: &View) -> Option<Self> {
        let column = view.identity_column(&column.try_as_col()?.name)?;
        let kind = view.spec.schema.field(column).data_type();
        // Stores compare bits, and SQL does not where there may be a float.
        let is_exact = !kind.is_floating() && !kind.is_nested();
        let fits = values.iter().all(|value| !value.is_null() && value.data_type() == *kind);
        (is_exact && fits && !values.is_empty()).then(|| Self([(column, values.into_iter().collect())].into()))
    }

    pub(super) fn and(mut self, other: Self) -> Self {
        for (column, values) in other.0 {
            if self.0.get(&column).is_none_or(|known| values.len() < known.len()) {
                self.0.insert(column, values);
            }
        }
        self
    }

    fn or(mut self, mut other: Self) -> Self {
        self.0.retain(|column, values| other.0.remove(column).map(|more| values.extend(more)).is_some());
        self
    }

    pub(super) fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// The read of these rows, of which it keeps no column yet.
    pub(super) fn into_read(self, view: &View) -> Result<StateRead> {
        let (keys, sieve) = (self.keys(view.spec.key_columns)?, self.sieve(view)?);
        Ok(StateRead { table: view.spec.name.clone(), sieve, keys, ..StateRead::default() })
    }

    /// Every combination of the values, if each of the key's `width` columns has some and they are few enough.
    fn keys(&self, width: usize) -> Result<Option<Vec<ArrayRef>>> {
        let columns: Vec<_> = self.0.range(..width).map(|(_, values)| values).collect();
        let count = columns.iter().fold(1_usize, |count, values| count.saturating_mul(values.len()));
        if columns.len() < width || count > MAX_KEYS {
            return Ok(None);
        }
        let (mut keys, mut run) = (Vec::new(), 1);
        for values in columns {
            let picks = UInt32Array::from_iter_values((0..count).map(|key| (key / run % values.len()) as u32));
            keys.push(take(&ScalarValue::iter_to_array(values.iter().cloned())?, &picks, None)?);
            run *= values.len();
        }
        Ok(Some(keys))
    }

    fn sieve(self, view: &View) -> Result<Option<Sieve>> {
        let schema = &view.spec.schema;
        let test = |(column, values): (usize, HashSet<ScalarValue>)| {
            let column = Arc::new(Column::new(schema.field(column).name(), column));
            in_list(column, values.into_iter().map(lit).collect(), &false, schema)
        };
        let tests = self.0.into_iter().map(test).collect::<Result<Vec<_>>>()?;
        if tests.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(move |rows: &RecordBatch| -> Result<BooleanArray, ArrowError> {
            let passing = |index: usize| {
                Ok::<_, ArrowError>(tests[index].evaluate(rows)?.into_array(rows.num_rows())?.as_boolean().clone())
            };
            (1..tests.len()).try_fold(passing(0)?, |all, index| and(&all, &passing(index)?))
        })))
    }
}
