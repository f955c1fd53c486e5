//! Keeps DataFusion's physical optimizer from two steps that change a batch's answer.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{FetchType, JoinType, LogicalPlan, SkipType, Sort, lit, when};

use crate::plans::{columns, project_as};

/// More rows than any sort holds.
const ALL_ROWS: usize = usize::MAX / 4;

pub(super) fn add(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Limit(limit) => {
            let rows = match (limit.get_skip_type()?, limit.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) => skip.saturating_add(fetch).min(ALL_ROWS),
                _ => ALL_ROWS,
            };
            plan.map_children(|input| bound_sort(input, rows))
        }
        LogicalPlan::Join(join) if matches!(join.join_type, JoinType::Left | JoinType::Right | JoinType::Full) => {
            plan.map_children(|input| hide_constants(input).map(Transformed::yes))
        }
        _ => Ok(Transformed::no(plan)),
    }
}

/// A sort without a bound is removed once its keys are projected away, although a limit above it needs the order.
fn bound_sort(plan: LogicalPlan, rows: usize) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(sort) => {
            let fetch = Some(sort.fetch.unwrap_or(ALL_ROWS).min(rows.max(1)));
            Ok(Transformed::yes(LogicalPlan::Sort(Sort { fetch, ..sort })))
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.map_children(|input| bound_sort(input, rows))
        }
        other => Ok(Transformed::no(other)),
    }
}

/// A constant column is taken to stay constant when an outer join pads it with nulls, and is then left out of sorts.
/// Nothing is assumed of a value that seems to depend on chance.
fn hide_constants(input: LogicalPlan) -> Result<LogicalPlan> {
    let schema = Arc::clone(input.schema());
    let hidden = columns(&schema).into_iter().map(|column| when(random().lt(lit(2f64)), column).end());
    project_as(input, hidden.collect::<Result<_>>()?, &schema)
}
