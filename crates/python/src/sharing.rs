//! Makes a repeated call once. The optimizer does not, since it takes every Python function to be volatile.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};

use crate::bind::calls_python;
use crate::function::digest;
use crate::scalar::Scalar;

/// `node` with the same columns, and with each call that it repeats, or that a projection below it makes too, computed
/// as a column of its input.
pub(crate) fn share_calls(node: LogicalPlan) -> Result<LogicalPlan> {
    let (exprs, input) = match &node {
        LogicalPlan::Projection(projection) => match hoist(&projection.expr, &projection.input)? {
            Some(hoisted) => hoisted,
            None => return Ok(node),
        },
        LogicalPlan::Filter(filter) => {
            // The other conditions come first, as they may be there to keep rows from the function.
            let conditions = split_conjunction_owned(filter.predicate.clone());
            let (calling, others): (Vec<_>, _) = conditions.into_iter().partition(calls_python);
            match hoist(&calling, &filtered(Arc::clone(&filter.input), others)?)? {
                Some((calling, input)) => (columns(&node), filtered(input, calling)?),
                None => return Ok(node),
            }
        }
        _ => return Ok(node),
    };
    project_as(&node, exprs, None, input).map(Arc::unwrap_or_clone)
}

type Plan = Arc<LogicalPlan>;

/// `exprs` and their input with the calls shared, if any can be.
fn hoist(exprs: &[Expr], input: &Plan) -> Result<Option<(Vec<Expr>, Plan)>> {
    let calls = steady_calls(exprs)?;
    for call in &calls {
        let is_repeated = calls.iter().filter(|other| *other == call).count() > 1;
        let input = match exposed(call, input)? {
            Some(input) => input,
            None if is_repeated => computed(call, input)?,
            None => continue,
        };
        let exprs = swapped(call, exprs)?;
        return Ok(Some(hoist(&exprs, &input)?.unwrap_or((exprs, input))));
    }
    Ok(None)
}

/// The calls in `exprs` whose answer follows from the row, each before any that holds it.
fn steady_calls(exprs: &[Expr]) -> Result<Vec<&Expr>> {
    let is_steady = |part: &Expr| match part {
        Expr::ScalarFunction(call) => Scalar::of(&call.func).is_some_and(Scalar::is_steady),
        _ => false,
    };
    let varies = |part: &Expr| Ok(part.is_volatile_node() && !is_steady(part));
    let mut calls = Vec::new();
    for expr in exprs {
        expr.apply(|part| {
            if is_steady(part) && !part.exists(varies)? && !part.contains_outer() {
                calls.push(part);
            }
            // A call in a lambda is made for each item, not for each row.
            Ok(if matches!(part, Expr::Lambda(_)) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
        })?;
    }
    calls.reverse();
    Ok(calls)
}

/// `plan` with a column for `call`, if it or a projection below it makes that call from the same columns.
fn exposed(call: &Expr, plan: &Plan) -> Result<Option<Plan>> {
    let LogicalPlan::Projection(Projection { expr: exprs, input, .. }) = plan.as_ref() else { return Ok(None) };
    if !call.column_refs().into_iter().all(|used| exprs.iter().any(|expr| expr.try_as_col() == Some(used))) {
        return Ok(None);
    }
    if plan.schema().has_column(&column_for(call)) {
        return Ok(Some(Arc::clone(plan)));
    }
    let input = match exposed(call, input)? {
        Some(input) => input,
        None if steady_calls(exprs)?.contains(&call) => computed(call, input)?,
        None => return Ok(None),
    };
    project_as(plan, swapped(call, exprs)?, Some(column_for(call)), input).map(Some)
}

/// DataFusion's own name for it would not do, as that leaves casts out.
fn column_for(call: &Expr) -> Column {
    Column::new_unqualified(format!("#python {:016x}", digest(call)))
}

fn computed(call: &Expr, input: &Plan) -> Result<Plan> {
    let column = column_for(call);
    if input.schema().has_column(&column) {
        return Ok(Arc::clone(input));
    }
    project([columns(input), vec![call.clone().alias(column.name)]].concat(), Arc::clone(input))
}

fn swapped(call: &Expr, exprs: &[Expr]) -> Result<Vec<Expr>> {
    let swap = |part| Ok(if part == *call { Transformed::yes(column_for(call).into()) } else { Transformed::no(part) });
    exprs.iter().map(|expr| Ok(expr.clone().transform_down(swap)?.data)).collect()
}

fn columns(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn project(exprs: Vec<Expr>, input: Plan) -> Result<Plan> {
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, input)?)))
}

/// Projects `exprs` under the names of the columns of `like`, and then `extra`.
fn project_as(like: &LogicalPlan, exprs: Vec<Expr>, extra: Option<Column>, input: Plan) -> Result<Plan> {
    let named = exprs.into_iter().zip(like.schema().columns()).map(|(expr, wanted)| match expr {
        Expr::Column(column) if column == wanted => Expr::Column(column),
        other => other.unalias().alias_qualified(wanted.relation, wanted.name),
    });
    project(named.chain(extra.map(Expr::Column)).collect(), input)
}

fn filtered(input: Plan, conditions: Vec<Expr>) -> Result<Plan> {
    match conjunction(conditions) {
        Some(condition) => Ok(Arc::new(LogicalPlan::Filter(Filter::try_new(condition, input)?))),
        None => Ok(input),
    }
}
