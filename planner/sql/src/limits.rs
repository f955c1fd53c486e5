//! Bounds on the size of a job, which keep every recursion over it within the stack.

use arrow::datatypes::{DataType, Fields};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::error::{Result, refuse};

pub(crate) const FILE_BYTES: usize = 4 << 20;
/// Brackets and `CASE`s that are open at once.
pub(crate) const NESTING: usize = 64;
/// Operators, joins or unions in a row, which parse into a tree as deep as the row is long.
pub(crate) const CHAIN_LENGTH: usize = 2_000;
pub(crate) const EXPRESSION_DEPTH: usize = 200;
pub(crate) const GROUPING_SETS: usize = 4_096;
/// DataFusion works out a lambda's type twice for each lambda around it.
pub(crate) const LAMBDA_DEPTH: usize = 8;
const COLUMNS: usize = 10_000;
const FIELDS: usize = 100_000;
const TYPE_DEPTH: usize = 100;
const EXPRESSION_NODES: usize = 200_000;
const MERGED_DEPTH: usize = 1_000;
const PLAN_DEPTH: usize = 400;
const PLAN_NODES: usize = 10_000;

/// The stack that a thread needs to plan physically, or to run, the deepest query that is accepted.
///
/// DataFusion recurses over expressions without a guard. This crate's own functions work on any thread.
pub const STACK_BYTES: usize = 32 << 20;

/// Runs `work` with enough stack for the largest job that the limits allow, whichever thread calls.
pub(crate) fn with_stack<T>(work: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(48 << 20, 64 << 20, work)
}

/// Views and CTEs are copied to where they are used, so a short text can make a huge plan.
pub(crate) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    check_columns(plan.schema().fields())?;
    let mut pending = vec![(plan.clone(), 1)];
    let mut nodes = 0;
    while let Some((plan, depth)) = pending.pop() {
        nodes += 1;
        if depth > PLAN_DEPTH || nodes > PLAN_NODES {
            refuse!(
                "the query is too large: with its views and CTEs written out, it may have {PLAN_NODES} steps, \
                 {PLAN_DEPTH} of them in a row. Split it into several jobs"
            );
        }
        pending.extend(plan.inputs().into_iter().map(|input| (input.clone(), depth + 1)));
        plan.apply_subqueries(|subquery| {
            if let LogicalPlan::Subquery(subquery) = subquery {
                pending.push((subquery.subquery.as_ref().clone(), depth + 1));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(())
}

/// Finding a column by its name takes as long as there are columns.
pub(crate) fn check_width(columns: usize) -> Result<()> {
    if columns > COLUMNS {
        refuse!("there are more than {COLUMNS} columns. Keep those that are needed, or hold them in a MAP");
    }
    Ok(())
}

/// A type may hold that of a view's column many times, so a short text can make a huge one.
fn check_columns(columns: &Fields) -> Result<()> {
    check_width(columns.len())?;
    let (mut pending, mut fields) = (Vec::from_iter(columns.iter().map(|column| (column, 1))), 0);
    while let Some((field, depth)) = pending.pop() {
        fields += 1;
        if depth > TYPE_DEPTH || fields > FIELDS {
            refuse!("the columns' types are too large: they may have {FIELDS} fields, {TYPE_DEPTH} deep. Flatten them");
        }
        match field.data_type() {
            DataType::Struct(inner) => pending.extend(inner.iter().map(|field| (field, depth + 1))),
            DataType::List(inner) => pending.push((inner, depth + 1)),
            // Its entries are a struct, which counts as the level.
            DataType::Map(inner, _) => pending.push((inner, depth)),
            _ => {}
        }
    }
    Ok(())
}

/// Aliases are copied to where they are used, so a short text can make a huge expression. Returns its depth.
pub(crate) fn check_expression(expr: &Expr) -> Result<usize> {
    let mut pending = vec![(expr, 1, 1)];
    let (mut nodes, mut deepest) = (0, 0);
    while let Some((expr, depth, copies)) = pending.pop() {
        nodes += copies;
        deepest = deepest.max(depth);
        // Casts that the planner adds make the tree deeper than its text.
        if depth > 2 * EXPRESSION_DEPTH || nodes > EXPRESSION_NODES {
            refuse!(
                "the expression is too large with its aliases and BETWEENs written out. Compute a part of it in a subquery"
            );
        }
        expr.apply_children(|child| {
            // The optimizer writes a BETWEEN as two comparisons.
            let is_doubled = matches!(expr, Expr::Between(between) if std::ptr::eq(&*between.expr, child));
            pending.push((child, depth + 1, if is_doubled { 2 * copies } else { copies }));
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    Ok(deepest)
}

/// The optimizer merges the expressions of steps that follow each other, so their depths add up.
pub(crate) fn check_merged_depth(plan: &LogicalPlan) -> Result<()> {
    let mut pending = vec![(plan, 0)];
    while let Some((plan, above)) = pending.pop() {
        let mut own = 0;
        plan.apply_expressions(|expr| {
            own = own.max(check_expression(expr)? - 1);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if above + own > MERGED_DEPTH {
            refuse!("the query computes more than {MERGED_DEPTH} operations in a row. Split it into several jobs");
        }
        pending.extend(plan.inputs().into_iter().map(|input| (input, above + own)));
    }
    Ok(())
}
