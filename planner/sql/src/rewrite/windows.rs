//! Turns calls of time windows into the steps that compute them.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, UnnestOptions};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, Unnest};

use crate::error::refuse;
use crate::nodes::{SessionAggregate, to_plan};
use crate::plans::{column, columns, contains, extend, filter, fresh_column, project_as, replace};
use crate::window::{Kind, MAX_WINDOWS_PER_ROW, Resolved, WindowCall, resolve, window_call};

pub(super) fn lower(plan: LogicalPlan, zone: &str) -> Result<LogicalPlan> {
    let step = |plan: LogicalPlan| {
        let plan = match only_call(&plan)? {
            Some(call) => lower_node(plan, &call, zone)?,
            // A time that was cast to the session's zone changes the types above it.
            None => plan.recompute_schema()?,
        };
        Ok(Transformed::yes(plan))
    };
    let plan = plan.transform_up(step)?.data;
    check_copies(&plan).map(|()| plan)
}

/// Sliding windows multiply, unless an aggregate comes between them.
fn check_copies(plan: &LogicalPlan) -> Result<()> {
    let mut pending = vec![(plan, 1)];
    while let Some((plan, above)) = pending.pop() {
        let windows = |expr| match window_call(expr) {
            Some(WindowCall::Sliding { size, slide, .. }) => Some((size - 1) / slide + 1),
            _ => None,
        };
        let copies = match plan {
            LogicalPlan::Aggregate(_) => 1,
            LogicalPlan::Projection(step) => step.expr.iter().find_map(windows).unwrap_or(1).saturating_mul(above),
            _ => above,
        };
        if copies > MAX_WINDOWS_PER_ROW {
            refuse!(
                "the sliding windows of this query together put each row in more than {MAX_WINDOWS_PER_ROW} windows. \
                 Use longer slides, or aggregate between them"
            );
        }
        pending.extend(plan.inputs().into_iter().map(|input| (input, copies)));
    }
    Ok(())
}

fn only_call(plan: &LogicalPlan) -> Result<Option<Expr>> {
    let mut found: Option<Expr> = None;
    plan.apply_expressions(|expr| {
        expr.apply(|part| {
            if Kind::of(part).is_some_and(|(kind, _)| kind.column_name().is_some())
                && found.get_or_insert_with(|| part.clone()) != part
            {
                refuse!("a query can have only one time window at each level. Put the other window in a subquery");
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}

fn lower_node(plan: LogicalPlan, call: &Expr, zone: &str) -> Result<LogicalPlan> {
    let (Some((kind, args)), [input]) = (Kind::of(call), &plan.inputs()[..]) else {
        refuse!("a time window cannot be computed in a join's condition or in VALUES. Select it in a subquery")
    };
    let Resolved { call: mut window, slides, has_window } = resolve(kind, args, input.schema(), zone)?;
    let mut input = filter((*input).clone(), has_window)?;
    if slides {
        let name = fresh_column("window", input.schema());
        let lists = Arc::new(extend(input, [window.alias(&name)])?);
        let options = UnnestOptions::new().with_preserve_nulls(false);
        input = LogicalPlan::Unnest(Unnest::try_new(lists, vec![Column::new_unqualified(&name)], options)?);
        window = column(name);
    }
    let output = plan.schema().clone();
    // These nodes list their columns. The others pass on their input's, which may have gained the window.
    let by_position =
        matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::On(_)));
    let names = NamePreserver::new(&plan);
    let plan = plan.map_expressions(|expr| {
        let (name, is_set) = (names.save(&expr), matches!(expr, Expr::GroupingSet(_)));
        let expr = replace(expr, |part| Ok((part == call).then(|| window.clone())))?;
        Ok(Transformed::yes(if is_set { expr } else { without_idle_alias(name.restore(expr)) }))
    })?;
    let plan = plan.data.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()?;
    let exprs = columns(if by_position { plan.schema() } else { &output });
    project_as(plan, exprs, &output)
}

fn without_idle_alias(expr: Expr) -> Expr {
    match expr {
        Expr::Alias(alias) if alias.relation.is_none() && *alias.expr == column(&alias.name) => *alias.expr,
        other => other,
    }
}

/// Runs after the analyzer, which knows how to coerce an `Aggregate`.
pub(super) fn mark_sessions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_session = |expr: &Expr| matches!(window_call(expr), Some(WindowCall::Session { .. }));
    let step = |plan: LogicalPlan| {
        let LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let index = group_expr.iter().position(is_session);
        let others = group_expr.iter().enumerate().filter(|(position, _)| Some(*position) != index);
        let in_sets = matches!(group_expr[..], [Expr::GroupingSet(_)])
            && matches!(input.as_ref(), LogicalPlan::Projection(keys) if keys.expr.iter().any(is_session));
        if in_sets || others.map(|(_, key)| key).chain(aggr_expr).any(|expr| contains(expr, is_session)) {
            refuse!("session_window() must be a whole key of a plain GROUP BY. Use its result in an outer query");
        }
        let Some(index) = index else { return Ok(Transformed::no(plan)) };
        let node = SessionAggregate::try_new(input.as_ref().clone(), group_expr.clone(), index, aggr_expr.clone())?;
        Ok(Transformed::yes(to_plan(node)))
    };
    Ok(plan.transform_up(step)?.data)
}
