//! Readies a plan to run in a scope.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFunctionDefinition};
use rillway::processor::Processor;
use rillway_planner::CustomNode;
use rillway_sql::nodes::{downcast, to_plan};

use crate::Scope;
use crate::aggregate::Aggregate;
use crate::grouped::Grouped;
use crate::scalar::Scalar;
use crate::sharing::share_calls;

impl Scope {
    /// Moves every Python function of `plan` into this scope, wherever it was made. A deterministic call that is
    /// written more than once in a filter or a run of projections is then made only once.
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

pub(crate) fn calls_python(expr: &Expr) -> bool {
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
