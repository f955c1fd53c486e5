//! DataFusion's pushdown of filters, kept from the moves that change a result.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{ExprSchema, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Distinct, Expr, Filter, LogicalPlan, Operator, Projection};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::plans::{balanced, contains};

#[derive(Debug)]
pub(super) struct PushFilters;

impl OptimizerRule for PushFilters {
    fn name(&self) -> &str {
        "push_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(mut filter) = plan else { return PushDownFilter::new().rewrite(plan, config) };
        if filter.predicate.is_volatile() {
            return Ok(leave_volatile(filter));
        }
        let mut merged = false;
        while let LogicalPlan::Filter(inner) = filter.input.as_ref()
            && !inner.predicate.is_volatile()
        {
            // The outer condition was written for the rows that the inner one keeps.
            let outer = rillway_functions::guard(&inner.predicate, Operator::And, filter.predicate)?;
            filter = Filter::new(inner.predicate.clone().and(outer), inner.input.clone());
            merged = true;
        }
        if is_barrier(&filter) {
            return Ok(Transformed::new_transformed(LogicalPlan::Filter(filter), merged));
        }
        let mut pushed = PushDownFilter::new().rewrite(LogicalPlan::Filter(filter), config)?;
        pushed.transformed |= merged;
        Ok(pushed)
    }
}

/// A volatile condition must see exactly the rows that it was written for. The others may move on.
fn leave_volatile(filter: Filter) -> Transformed<LogicalPlan> {
    let (volatile, steady) = split_conjunction_owned(filter.predicate.clone()).into_iter().partition(Expr::is_volatile);
    match (balanced(volatile, Expr::and), balanced(steady, Expr::and)) {
        (Some(volatile), Some(steady)) => {
            let below = LogicalPlan::Filter(Filter::new(steady, filter.input));
            Transformed::yes(LogicalPlan::Filter(Filter::new(volatile, Arc::new(below))))
        }
        _ => Transformed::no(LogicalPlan::Filter(filter)),
    }
}

fn is_barrier(filter: &Filter) -> bool {
    match filter.input.as_ref() {
        // A condition without columns would pass any of these. The filter here is a volatile one.
        LogicalPlan::Extension(_) | LogicalPlan::Filter(_) => true,
        // Filtering first would let a later row be its key's first.
        LogicalPlan::Distinct(Distinct::On(_)) => true,
        // An equality that joined the keys would match nulls too.
        LogicalPlan::Join(join) => join.null_equality == NullEquality::NullEqualsNull,
        LogicalPlan::Projection(projection) => is_dear_to_copy(&filter.predicate, projection),
        LogicalPlan::Aggregate(aggregate) => {
            // A total has a row even for no input, and windows stay next to their aggregate so that panes can be found.
            let has_total = aggregate.group_expr.iter().all(|key| matches!(key, Expr::GroupingSet(_)));
            let is_nested =
                |used: &&_| aggregate.schema.field_from_column(used).is_ok_and(|field| field.data_type().is_nested());
            has_total
                || aggregate.group_expr.iter().any(Expr::is_volatile)
                || filter.predicate.column_refs().iter().any(is_nested)
        }
        _ => false,
    }
}

/// Below a projection a condition holds a copy of each expression that it uses. That would parse a text twice, and
/// through a row of projections the copies multiply.
fn is_dear_to_copy(predicate: &Expr, projection: &Projection) -> bool {
    const MOST_PARTS: usize = 200;
    let parses = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if matches!(call.name(), "from_json" | "from_csv" | "from_avro"));
    let mut copied = 0;
    for (column, uses) in predicate.column_refs_counts() {
        let Some(expr) = projection.schema.maybe_index_of_column(column).map(|place| &projection.expr[place]) else {
            continue;
        };
        if contains(expr, parses) {
            return true;
        }
        copied += uses * (parts(expr) - 1);
    }
    copied > 0 && copied + parts(predicate) > MOST_PARTS
}

fn parts(expr: &Expr) -> usize {
    let mut count = 0;
    // The visitor cannot fail.
    let _ = expr.apply(|part| {
        count += usize::from(!matches!(part, Expr::Alias(_)));
        Ok(TreeNodeRecursion::Continue)
    });
    count
}
