//! Finds a sliding window below an aggregate, so that the aggregate can work on panes instead of copies of each row.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Aggregate, Expr, Filter, LogicalPlan, Projection, SubqueryAlias};
use rillway_sql::window::{WindowCall, window_call};

use crate::plan::Windows;
use crate::stream::index_of;

/// An aggregate's input without the copies: the key at `key` holds each row's time in place of its windows.
pub(crate) struct Panes {
    pub(crate) input: LogicalPlan,
    pub(crate) key: usize,
    pub(crate) windows: Windows,
}

pub(crate) fn find(aggregate: &Aggregate) -> Option<Panes> {
    aggregate.group_expr.iter().enumerate().find_map(|(key, expr)| {
        let all = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
        let (input, windows) = through(expr, all, &aggregate.input)?;
        Some(Panes { input, key, windows })
    })
}

/// `input` without the copies, if `expr` names its window and is the only one of `all` to read it.
fn through<'a>(
    expr: &Expr,
    all: impl Iterator<Item = &'a Expr>,
    input: &LogicalPlan,
) -> Option<(LogicalPlan, Windows)> {
    let column = index_of(expr, input.schema())?;
    (all.filter(|other| reads(other, input, column)).count() == 1).then(|| without_copies(input, column))?
}

fn reads(expr: &Expr, input: &LogicalPlan, column: usize) -> bool {
    expr.column_refs().into_iter().any(|read| input.schema().maybe_index_of_column(read) == Some(column))
}

fn without_copies(plan: &LogicalPlan, column: usize) -> Option<(LogicalPlan, Windows)> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let (input, windows) = through(&projection.expr[column], projection.expr.iter(), &projection.input)?;
            Some((LogicalPlan::Projection(Projection::try_new(projection.expr.clone(), input.into()).ok()?), windows))
        }
        LogicalPlan::SubqueryAlias(alias) => {
            let (input, windows) = without_copies(&alias.input, column)?;
            Some((LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(input.into(), alias.alias.clone()).ok()?), windows))
        }
        LogicalPlan::Filter(filter)
            if !reads(&filter.predicate, &filter.input, column) && !filter.predicate.is_volatile() =>
        {
            let (input, windows) = without_copies(&filter.input, column)?;
            Some((LogicalPlan::Filter(Filter::try_new(filter.predicate.clone(), input.into()).ok()?), windows))
        }
        LogicalPlan::Unnest(unnest) if unnest.struct_type_columns.is_empty() => {
            let (LogicalPlan::Projection(below), [(list, _)]) = (unnest.input.as_ref(), &unnest.list_type_columns[..])
            else {
                return None;
            };
            let call = below.expr.get(column).filter(|_| *list == column)?.clone().unalias();
            let WindowCall::Sliding { time, size, slide, offset } = window_call(&call)? else { return None };
            let mut exprs = below.expr.clone();
            let name = Column::from(unnest.schema.qualified_field(column));
            exprs[column] = time.clone().alias_qualified(name.relation, name.name);
            let projection = Projection::try_new(exprs, Arc::clone(&below.input)).ok()?;
            Some((LogicalPlan::Projection(projection), Windows { size, slide, offset }))
        }
        _ => None,
    }
}
