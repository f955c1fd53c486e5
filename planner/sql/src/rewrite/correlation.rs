//! Lifts the conditions that use the outer query's columns out of a subquery, so that they can be those of a join.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, BinaryExpr, Distinct, Expr, ExprSchemable, JoinType, LogicalPlan, Operator};

use super::subqueries::Lowering;
use crate::error::refuse;
use crate::plans::{
    aggregate, balanced, column, columns, filter, fresh_name, join, project, project_as, replace, widen,
};

/// A plan without outer references.
pub(super) struct Lifted {
    /// It has the columns of the original, and those that the conditions need.
    pub(super) plan: LogicalPlan,
    /// Over the plan's columns and outer references.
    pub(super) conditions: Vec<Expr>,
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(node.contains_outer_reference())).unwrap_or(true)
}

fn unsupported<T>() -> Result<T> {
    refuse!(
        "this subquery uses the outer query's columns where it cannot become a join. Use them in its WHERE clause, \
         not below LIMIT, UNION, OVER or an outer join, and only in equalities if it aggregates"
    )
}

pub(super) fn lift(plan: &LogicalPlan, lowering: &mut Lowering) -> Result<Lifted> {
    if !is_correlated(plan) {
        return Ok(Lifted { plan: plan.clone(), conditions: Vec::new() });
    }
    match plan {
        LogicalPlan::Filter(node) => restrict(lift(&node.input, lowering)?, Some(&node.predicate)),
        LogicalPlan::Join(node) if node.join_type == JoinType::Inner && node.on.is_empty() => {
            let (left, right) = (lift(&node.left, lowering)?, lift(&node.right, lowering)?);
            let (outer, inner) = split(node.filter.as_ref());
            let plan = join(left.plan, right.plan, JoinType::Inner, balanced(inner, Expr::and))?;
            Ok(Lifted { plan, conditions: [left.conditions, right.conditions, outer].concat() })
        }
        _ if plan.contains_outer_reference() => unsupported(),
        LogicalPlan::Join(node) if !is_correlated(&node.right) && keeps_left_rows_apart(node.join_type) => {
            let Lifted { plan: left, conditions } = lift(&node.left, lowering)?;
            let mut inputs = [left, node.right.as_ref().clone()].into_iter();
            let plan = plan.clone().map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?;
            Ok(Lifted { plan: plan.data.recompute_schema()?, conditions })
        }
        LogicalPlan::Projection(node) => carry(lift(&node.input, lowering)?, node.expr.clone(), lowering),
        LogicalPlan::SubqueryAlias(node) => {
            let renamed = project_as(node.input.as_ref().clone(), columns(node.input.schema()), &node.schema)?;
            lift(&renamed, lowering)
        }
        LogicalPlan::Sort(node) if node.fetch.is_none() => lift(&node.input, lowering),
        LogicalPlan::Distinct(Distinct::All(input)) => {
            group(lift(input, lowering)?, columns(input.schema()), vec![], lowering)
        }
        LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. })
            if !matches!(group_expr[..], [] | [Expr::GroupingSet(_)]) =>
        {
            group(lift(input, lowering)?, group_expr.clone(), aggr_expr.clone(), lowering)
        }
        _ => unsupported(),
    }
}

fn keeps_left_rows_apart(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark)
}

/// The conditions with outer references, and those without.
fn split(predicate: Option<&Expr>) -> (Vec<Expr>, Vec<Expr>) {
    predicate.cloned().into_iter().flat_map(split_conjunction_owned).partition(Expr::contains_outer)
}

fn restrict(Lifted { mut plan, mut conditions }: Lifted, predicate: Option<&Expr>) -> Result<Lifted> {
    let (outer, inner) = split(predicate);
    conditions.extend(outer);
    if let Some(inner) = balanced(inner, Expr::and) {
        plan = filter(plan, inner)?;
    }
    Ok(Lifted { plan, conditions })
}

fn key_name(lowering: &mut Lowering, input: &LogicalPlan) -> String {
    lowering.names += 1;
    fresh_name(&format!("correlated {}", lowering.names), |name| input.schema().has_column_with_unqualified_name(name))
}

/// Projects `exprs`, and after them the columns that the conditions use.
pub(super) fn carry(
    Lifted { plan, conditions }: Lifted,
    mut exprs: Vec<Expr>,
    lowering: &mut Lowering,
) -> Result<Lifted> {
    let mut carried: Vec<(Column, String)> = Vec::new();
    let mut renamed = |part: &Expr| {
        let Expr::Column(used) = part else { return Ok(None) };
        if !carried.iter().any(|(known, _)| known == used) {
            carried.push((used.clone(), key_name(lowering, &plan)));
        }
        Ok(carried.iter().find(|(known, _)| known == used).map(|(_, name)| column(name)))
    };
    let conditions = conditions.into_iter().map(|condition| replace(condition, &mut renamed)).collect::<Result<_>>()?;
    exprs.extend(carried.into_iter().map(|(used, name)| Expr::Column(used).alias(name)));
    Ok(Lifted { plan: project(plan, exprs)?, conditions })
}

/// Aggregates for each value of the inner sides of the conditions, which is right only if they are equalities.
pub(super) fn group(lifted: Lifted, mut keys: Vec<Expr>, calls: Vec<Expr>, lowering: &mut Lowering) -> Result<Lifted> {
    let mut conditions = Vec::new();
    for condition in lifted.conditions {
        conditions.push(match condition {
            only_outer if !only_outer.any_column_refs() => only_outer,
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) => {
                let (inner, outer) = if left.contains_outer() { (right, left) } else { (left, right) };
                if inner.contains_outer() || outer.any_column_refs() {
                    return unsupported();
                }
                // Values that compare as equal have to fall into one group.
                let schema = lifted.plan.schema();
                let common = lowering.catalog.common_type(&[inner.get_type(schema)?, outer.get_type(schema)?])?;
                let inner = widen(*inner, &common, schema)?;
                let name = key_name(lowering, &lifted.plan);
                keys.push(inner.alias(&name));
                Expr::BinaryExpr(BinaryExpr::new(outer, op, Box::new(column(name))))
            }
            _ => return unsupported(),
        });
    }
    Ok(Lifted { plan: aggregate(lifted.plan, keys, calls)?, conditions })
}
