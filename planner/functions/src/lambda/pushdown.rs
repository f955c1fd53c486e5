//! Keeping DataFusion's physical optimizer from breaking lambdas.
//!
//! A lambda's variables are numbered after the columns of its input. The pushdown rules move expressions onto wider
//! inputs without renumbering them, so a variable would read a column. They are skipped for plans with a lambda.
//!
//! They also copy a projection's expressions to each use, which multiplies through a row of projections. So they are
//! skipped for a long one too.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::ExecutionPlan;

const MOST_PROJECTIONS: usize = 5;

/// The most that lie between the top of `plan` and one of its scans.
fn projections_in_a_row(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let below = plan.children().into_iter().map(projections_in_a_row).max().unwrap_or(0);
    below + usize::from(plan.name() == "ProjectionExec")
}

pub(crate) fn protect(optimizer: &mut PhysicalOptimizer) {
    for rule in &mut optimizer.rules {
        if rule.name() == "ProjectionPushdown" || rule.name().starts_with("FilterPushdown") {
            *rule = Arc::new(UnlessLambdas(Arc::clone(rule)));
        }
    }
}

#[derive(Debug)]
struct UnlessLambdas(Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for UnlessLambdas {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let has_lambda = plan.exists(|node| {
            let mut found = false;
            node.apply_expressions(&mut |expr| {
                found |= expr.exists(|part| Ok(part.downcast_ref::<LambdaExpr>().is_some()))?;
                Ok(TreeNodeRecursion::Continue)
            })?;
            Ok(found)
        })?;
        if has_lambda || projections_in_a_row(&plan) > MOST_PROJECTIONS {
            Ok(plan)
        } else {
            self.0.optimize(plan, config)
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
