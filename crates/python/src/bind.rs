//! Readies a plan to run in a scope.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection, WindowFunctionDefinition};
use rillway::processor::Processor;
use rillway_planner::CustomNode;
use rillway_sql::nodes::{downcast, to_plan};

use crate::Scope;
use crate::aggregate::Aggregate;
use crate::grouped::Grouped;
use crate::scalar::Scalar;

impl Scope {
    /// Moves every Python function of `plan` into this scope, wherever it was made. A deterministic call that a
    /// projection or a filter makes more than once is then made only once.
    pub fn bind(&self, plan: LogicalPlan) -> crate::Result<LogicalPlan> {
        let bind = |node: LogicalPlan| {
            let has_python = node.expressions().iter().any(calls_python);
            if let Some(moved) = downcast(&node).and_then(|custom| self.move_node(custom)) {
                Ok(Transformed::yes(moved))
            } else if has_python {
                let node = node.map_expressions(|expr| expr.transform_up(|part| Ok(self.move_call(part))))?;
                Ok(Transformed::yes(share_calls(node.data)?))
            } else {
                Ok(Transformed::no(node))
            }
        };
        Ok(plan.transform_up_with_subqueries(bind)?.data)
    }

    fn move_node(&self, node: &CustomNode) -> Option<LogicalPlan> {
        let processor = (node.logic.as_ref() as &dyn Any).downcast_ref::<Processor>()?;
        let function = (processor.bulk_function()? as &dyn Any).downcast_ref::<Grouped>()?;
        let logic = Processor::bulk(&node.name, Arc::new(function.moved_to(self)), processor.columns().clone());
        Some(to_plan(CustomNode { logic: Arc::new(logic), ..node.clone() }))
    }

    fn move_call(&self, mut expr: Expr) -> Transformed<Expr> {
        let aggregate = match &mut expr {
            Expr::ScalarFunction(call) => {
                if let Some(scalar) = Scalar::of(&call.func) {
                    call.func = Arc::new(scalar.moved_to(self).into_udf());
                }
                None
            }
            Expr::AggregateFunction(call) => Some(&mut call.func),
            Expr::WindowFunction(call) => match &mut call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => Some(function),
                WindowFunctionDefinition::WindowUDF(_) => None,
            },
            _ => None,
        };
        if let Some(function) = aggregate
            && let Some(python) = function.inner().downcast_ref::<Aggregate>()
        {
            *function = Arc::new(python.moved_to(self).into());
        }
        Transformed::yes(expr)
    }
}

fn calls_python(expr: &Expr) -> bool {
    let is_python = |part: &Expr| match part {
        Expr::ScalarFunction(call) => Scalar::of(&call.func).is_some(),
        Expr::AggregateFunction(call) => call.func.inner().is::<Aggregate>(),
        Expr::WindowFunction(call) => {
            matches!(&call.fun, WindowFunctionDefinition::AggregateUDF(function) if function.inner().is::<Aggregate>())
        }
        _ => false,
    };
    expr.exists(|part| Ok(is_python(part))).unwrap_or(true)
}

/// The first call, innermost first, that `exprs` make twice with the same answer.
fn repeated_call(exprs: &[Expr]) -> Result<Option<Expr>> {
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
    Ok(calls.iter().rev().find(|call| calls.iter().filter(|other| other == call).count() > 1).map(|&call| call.clone()))
}

fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Computes each repeated call as a column of `input`, and gives `exprs` in terms of those.
fn hoist(mut exprs: Vec<Expr>, mut input: Arc<LogicalPlan>) -> Result<(Vec<Expr>, Arc<LogicalPlan>)> {
    while let Some(call) = repeated_call(&exprs)? {
        let name = format!("#python {}", input.schema().fields().len());
        let column = Expr::Column(Column::new_unqualified(&name));
        let swap = |part: Expr| Ok(if part == call { Transformed::yes(column.clone()) } else { Transformed::no(part) });
        exprs = exprs.into_iter().map(|expr| Ok(expr.transform_down(swap)?.data)).collect::<Result<_>>()?;
        let all = [columns(input.schema()), vec![call.alias(name)]].concat();
        input = Arc::new(LogicalPlan::Projection(Projection::try_new(all, input)?));
    }
    Ok((exprs, input))
}

fn share_calls(node: LogicalPlan) -> Result<LogicalPlan> {
    let schema = Arc::clone(node.schema());
    let (exprs, input) = match node {
        LogicalPlan::Projection(projection) if repeated_call(&projection.expr)?.is_some() => {
            hoist(projection.expr, projection.input)?
        }
        LogicalPlan::Filter(filter) if repeated_call(std::slice::from_ref(&filter.predicate))?.is_some() => {
            let keep = |conditions: Vec<Expr>, input| match conjunction(conditions) {
                Some(condition) => {
                    Filter::try_new(condition, input).map(|filter| Arc::new(LogicalPlan::Filter(filter)))
                }
                None => Ok(input),
            };
            // The other conditions come first, as they may be there to keep rows from the function.
            let (calling, others) = split_conjunction_owned(filter.predicate).into_iter().partition(calls_python);
            let (calling, input) = hoist(calling, keep(others, filter.input)?)?;
            (columns(&schema), keep(calling, input)?)
        }
        other => return Ok(other),
    };
    let named = exprs.into_iter().zip(schema.columns()).map(|(expr, wanted)| match expr {
        Expr::Column(column) if column == wanted => Expr::Column(column),
        other => other.unalias().alias_qualified(wanted.relation, wanted.name),
    });
    Ok(LogicalPlan::Projection(Projection::try_new(named.collect(), input)?))
}
