//! DataFusion's pruning of columns, with fences around the nodes that it would get wrong.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchemaRef, FunctionalDependencies, Result};
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, LogicalPlan, SortExpr, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::nodes::{downcast, exactly, to_plan, unaliased};
use crate::plans::{columns, project};

#[derive(Debug)]
pub(super) struct PruneColumns;

impl OptimizerRule for PruneColumns {
    fn name(&self) -> &str {
        "prune_columns"
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let fenced = plan.transform_up(put_up)?.data;
        OptimizeProjections::new()
            .rewrite(fenced, config)?
            .data
            .transform_up(take_down)
            .map(|plan| Transformed::yes(plan.data))
    }
}

fn put_up(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match plan {
        // The rule takes this node's columns for those of its input.
        LogicalPlan::Distinct(Distinct::On(DistinctOn { on_expr, select_expr, sort_expr, input, .. })) => {
            let selects_all = select_expr == columns(input.schema());
            let fence = Fence::around(Arc::unwrap_or_clone(input), on_expr, Some(sort_expr.unwrap_or_default()))?;
            if selects_all { fence } else { project(fence, select_expr)? }
        }
        LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
            // The rule drops keys that seem to depend on others: the window, or a list's items once unnested.
            let input = Arc::new(Fence::around(Arc::unwrap_or_clone(input), vec![], None)?);
            let aggregate = Aggregate::try_new(input, group_expr, aggr_expr)?;
            // It also replaces a total that is not read by one row, and the source is lost with it.
            let kept =
                columns(&aggregate.schema).into_iter().take(usize::from(aggregate.group_expr.is_empty())).collect();
            Fence::around(LogicalPlan::Aggregate(aggregate), kept, None)?
        }
        other => return Ok(Transformed::no(other)),
    }))
}

fn take_down(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let Some(Fence { input, kept, distinct, .. }) = downcast(&plan).cloned() else {
        return match plan {
            LogicalPlan::Projection(projection) if projection.expr == columns(projection.input.schema()) => {
                Ok(Transformed::yes(Arc::unwrap_or_clone(projection.input)))
            }
            other => Ok(Transformed::no(other)),
        };
    };
    let Some(order) = distinct else { return Ok(Transformed::yes(input)) };
    let all = columns(input.schema());
    let distinct = DistinctOn::try_new(kept, all, (!order.is_empty()).then_some(order), Arc::new(input))?;
    Ok(Transformed::yes(LogicalPlan::Distinct(Distinct::On(distinct))))
}

/// Passes its input on, but hides which columns determine others, and keeps the columns of its expressions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Fence {
    input: LogicalPlan,
    kept: Vec<Expr>,
    /// If the fence stands for `DISTINCT ON (kept)`, its order.
    distinct: Option<Vec<SortExpr>>,
    schema: DFSchemaRef,
}

impl Fence {
    fn new(input: LogicalPlan, kept: Vec<Expr>, distinct: Option<Vec<SortExpr>>) -> Result<Self> {
        let schema = input.schema().as_ref().clone().with_functional_dependencies(FunctionalDependencies::empty())?;
        Ok(Self { input, kept, distinct, schema: Arc::new(schema) })
    }

    fn around(input: LogicalPlan, kept: Vec<Expr>, distinct: Option<Vec<SortExpr>>) -> Result<LogicalPlan> {
        let order = distinct.map(|order| order.iter().map(|key| key.with_expr(key.expr.clone().unalias())).collect());
        Self::new(input, unaliased(kept), order).map(to_plan)
    }
}

impl PartialOrd for Fence {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl UserDefinedLogicalNodeCore for Fence {
    fn name(&self) -> &str {
        "Fence"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.kept.iter().chain(self.distinct.iter().flatten().map(|key| &key.expr)).cloned().collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Fence")
    }

    /// Pruning changes inputs, never expressions.
    fn with_exprs_and_inputs(&self, _exprs: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let [input] = exactly(inputs)?;
        Self::new(input, self.kept.clone(), self.distinct.clone())
    }

    fn necessary_children_exprs(&self, output_columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![output_columns.to_vec()])
    }
}
