//! Plans to plans.

mod batch;
mod correlation;
mod filters;
mod only_row;
mod pruning;
mod safeguards;
mod subqueries;
mod windows;

use std::sync::Arc;

use datafusion::common::Result;

use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::common_subexpr_eliminate::CommonSubexprEliminate;
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::optimize_unions::OptimizeUnions;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use datafusion::optimizer::{OptimizerContext, OptimizerRule};

pub(crate) use self::batch::to_batch;
use crate::Catalog;
use crate::plans::{columns, project_as};

/// The rules that are sound for a stream. DataFusion's others remove inputs, reorder joins or disguise `DISTINCT`.
pub(crate) fn rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    vec![
        Arc::new(OptimizeUnions::new()),
        Arc::new(SimplifyExpressions::new()),
        Arc::new(filters::PushFilters),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(CommonSubexprEliminate::new()),
        Arc::new(pruning::PruneColumns),
    ]
}

pub(crate) fn optimize(plan: LogicalPlan, catalog: &Catalog) -> Result<LogicalPlan> {
    let (state, output) = (catalog.state(), plan.schema().clone());
    let plan = windows::lower(subqueries::lower(plan, catalog)?, catalog.time_zone())?;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let plan = windows::mark_sessions(plan)?;
    // Without a start time no rule can freeze the clock.
    let context = OptimizerContext::new_with_config_options(state.config_options().clone());
    let plan = state.optimizer().optimize(plan, &context.without_query_execution_start_time(), |_, _| {})?;
    let exprs = columns(plan.schema());
    project_as(plan, exprs, &output)
}
