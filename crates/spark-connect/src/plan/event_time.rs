//! Follows a watermark's column up a plan.

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use rillway_planner::CustomNode;
use rillway_sql::nodes::{DedupWithinWatermark, Watermark, downcast};

/// The name of a column of `plan` that is event time.
pub(super) fn event_time(plan: &LogicalPlan) -> Option<String> {
    timed(plan).first().map(|&place| plan.schema().field(place).name().clone())
}

/// The column that `expr` is, or with `has_windows` the one that it is a window of, or a window's time.
fn origin(expr: &Expr, has_windows: bool) -> Option<&Column> {
    match expr {
        Expr::Alias(alias) => origin(&alias.expr, has_windows),
        Expr::ScalarFunction(call) if has_windows && matches!(call.name(), "window" | "window_time") => {
            origin(call.args.first()?, true)
        }
        other => other.try_as_col(),
    }
}

/// The places of all such columns, the latest watermark's first.
fn timed(plan: &LogicalPlan) -> Vec<usize> {
    let columns = |input: &LogicalPlan| {
        let all = input.schema().columns();
        Vec::from_iter(timed(input).into_iter().map(|place| all[place].clone()))
    };
    let among = |input: &LogicalPlan, exprs: &[Expr]| {
        let places = |time: Column| {
            let mut found = Vec::from_iter((0..exprs.len()).filter(|&at| origin(&exprs[at], true) == Some(&time)));
            found.sort_by_key(|&at| origin(&exprs[at], false).is_none());
            found
        };
        columns(input).into_iter().flat_map(places).collect()
    };
    if let Some(watermark) = downcast::<Watermark>(plan) {
        return Vec::from_iter(watermark.time.try_as_col().and_then(|time| plan.schema().maybe_index_of_column(time)));
    } else if let Some(function) = downcast::<CustomNode>(plan) {
        return Vec::from_iter(function.output_time);
    }
    match plan {
        LogicalPlan::Projection(projection) => among(&projection.input, &projection.expr),
        LogicalPlan::Aggregate(aggregate) => among(&aggregate.input, &aggregate.group_expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => among(&distinct.input, &distinct.select_expr),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().first().map(|input| timed(input)).unwrap_or_default()
        }
        LogicalPlan::Extension(_) if downcast::<DedupWithinWatermark>(plan).is_none() => Vec::new(),
        _ => {
            let passed = plan.inputs().into_iter().flat_map(columns);
            passed.filter_map(|time| plan.schema().maybe_index_of_column(&time)).collect()
        }
    }
}
