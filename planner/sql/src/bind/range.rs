//! `range(start, end, step)`: a table of whole numbers.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::functions_table::generate_series::{GenSeriesArgs, GenerateSeriesTable};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::sql::sqlparser::ast;

use super::from::one_row;
use super::scope::Scope;
use super::{Binder, Table};
use crate::error::{Result, refuse};

pub(super) const RANGE: &str = "range";

impl Binder<'_> {
    pub(super) fn range(&self, args: &[&ast::Expr]) -> Result<Table> {
        let nothing = one_row();
        let mut scope = Scope::new(self, &nothing);
        let mut numbers = Vec::new();
        for arg in scope.exprs(args.iter().copied())? {
            match scope.folded(arg)?.as_literal().map(|value| value.cast_to(&DataType::Int64)) {
                Some(Ok(ScalarValue::Int64(Some(number)))) => numbers.push(number),
                _ => refuse!("the arguments of range() are whole numbers"),
            }
        }
        // A fourth is Spark's number of partitions.
        let (start, end, step) = match numbers[..] {
            [end] => (0, end, 1),
            [start, end] => (start, end, 1),
            [start, end, step] | [start, end, step, _] if step != 0 => (start, end, step),
            _ => refuse!("range() takes an end, or a start, an end and optionally a step that is not 0"),
        };
        let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false)]));
        let series = GenSeriesArgs::Int64Args { start, end, step, include_end: false, name: RANGE };
        let source = provider_as_source(Arc::new(GenerateSeriesTable::new(schema, series)));
        Ok(Table::of(LogicalPlanBuilder::scan(TableReference::bare(RANGE), source, None)?.build()?))
    }
}
