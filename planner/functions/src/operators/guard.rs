//! Making `b <> 0 AND a / b > 1` safe.
//!
//! Spark skips the right side of `AND` and `OR` in each row that the left side decides; DataFusion evaluates both
//! sides of whole batches. So each part of the right side that can fail is wrapped in a `CASE` on the left side.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::utils::split_binary;
use datafusion::logical_expr::{Expr, Operator, when};

use crate::cast::SparkCast;

/// The right side of `left op right`, where `op` is `AND` or `OR`, made safe for the rows that `left` decides.
///
/// A part is guarded only by conditions on its own tables, so a join's keys stay keys and its filters still move.
pub fn guard(left: &Expr, op: Operator, right: Expr) -> Result<Expr> {
    let guarded = right.transform_down(|part| {
        let is_whole = matches!(part, Expr::Case(_) | Expr::AggregateFunction(_) | Expr::HigherOrderFunction(_));
        if !can_fail(&part) {
            let next = if is_whole { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
            return Ok(Transformed::new(part, false, next));
        }
        let own_tables = tables(&part);
        let conditions =
            split_binary(left, op).into_iter().filter(|c| is_simple(c) && tables(c).is_subset(&own_tables));
        let undecided = |condition: &Expr| match op {
            Operator::And => condition.clone().is_not_false(),
            _ => condition.clone().is_not_true(),
        };
        let guarded = match conditions.map(undecided).reduce(Expr::and) {
            Some(condition) => when(condition, part).end()?,
            None => part,
        };
        Ok(Transformed::new(guarded, true, TreeNodeRecursion::Jump))
    })?;
    Ok(guarded.data)
}

/// Whether this is a call that people test the input of first.
fn can_fail(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else { return false };
    match call.name() {
        "divide" | "div" | "mod" | "pmod" => call.args.last().and_then(Expr::as_literal).is_none(),
        "subscript" | "element_at" | "to_date" | "to_timestamp" | "make_date" => true,
        "unix_timestamp" | "to_unix_timestamp" => call.args.len() == 2,
        _ => call.func.inner().downcast_ref::<SparkCast>().is_some_and(SparkCast::can_fail) && expr.any_column_refs(),
    }
}

/// Whether a condition may be evaluated twice. One that holds a guard is left out, or copies would double each time.
fn is_simple(condition: &Expr) -> bool {
    let unfit = |part: &Expr| {
        use Expr::*;
        Ok(matches!(part, Case(_) | Exists(_) | InSubquery(_) | ScalarSubquery(_) | SetComparison(_)))
    };
    !condition.is_volatile() && !condition.contains_outer() && !condition.exists(unfit).unwrap_or(true)
}

fn tables(expr: &Expr) -> HashSet<Option<TableReference>> {
    expr.column_refs().into_iter().map(|column| column.relation.clone()).collect()
}
