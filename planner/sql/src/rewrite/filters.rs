//! DataFusion's pushdown of filters, kept from the moves that change a result.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{ExprSchema, NullEquality, Result};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Distinct, Expr, Filter, LogicalPlan};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::plans::balanced;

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
            filter = Filter::new(inner.predicate.clone().and(filter.predicate), inner.input.clone());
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
