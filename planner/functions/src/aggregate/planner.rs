//! Spark's spellings of aggregate calls.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr, RawWindowExpr};
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::Aggregate;
use crate::session::Session;

pub(super) fn takes_ignore_nulls(name: &str) -> bool {
    matches!(name, "first" | "last" | "any_value" | "first_value" | "last_value")
}

/// Removes a last argument that says whether to skip nulls, or that says what is done anyway.
fn drop_spark_arguments(name: &str, args: &mut Vec<Expr>, nulls: &mut Option<NullTreatment>) {
    match (name, args.len(), args.last().and_then(Expr::as_literal)) {
        (_, count, Some(ScalarValue::Boolean(Some(ignore))))
            if (count == 2 && takes_ignore_nulls(name)) || (name, count) == ("nth_value", 3) =>
        {
            *nulls = ignore.then_some(NullTreatment::IgnoreNulls);
        }
        ("mode", 2, Some(ScalarValue::Boolean(_))) | ("percentile", 3, Some(ScalarValue::Int32(Some(1)))) => {}
        _ => return,
    }
    args.pop();
}

#[derive(Debug)]
pub(crate) struct AggregatePlanner(Vec<Arc<AggregateUDF>>);

impl AggregatePlanner {
    pub(crate) fn new(session: &Arc<Session>) -> Self {
        Self(super::all(session))
    }
}

impl ExprPlanner for AggregatePlanner {
    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        drop_spark_arguments(call.func_def.name(), &mut call.args, &mut call.null_treatment);
        Ok(PlannerResult::Original(call))
    }

    fn plan_aggregate(&self, mut call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let name = call.func.name();
        drop_spark_arguments(name, &mut call.args, &mut call.null_treatment);
        // DataFusion would hand the sort keys to these as further arguments.
        if matches!(name, "count" | "min" | "max") || name.starts_with("bit_") || name.starts_with("bool_") {
            call.order_by.clear();
        }
        if let ("nth_value", [_, Expr::Literal(position @ ScalarValue::Int32(_), _)]) = (name, call.args.as_mut_slice())
        {
            *position = position.cast_to(&DataType::Int64)?;
        }
        // Only DataFusion's aggregates take ORDER BY, and only Spark's have Spark's results without it.
        let own = |name: &str| self.0.iter().find(|function| function.name() == name).cloned();
        let replacement = match (name, call.order_by.is_empty()) {
            ("array_agg", true) if call.null_treatment != Some(NullTreatment::RespectNulls) => own("collect_list"),
            ("first_value", true) => own("first"),
            ("last_value", true) => own("last"),
            ("first", false) => Some(first_value_udaf()),
            ("last", false) => Some(last_value_udaf()),
            (_, false) if call.func.inner().is::<Aggregate>() => {
                return plan_err!("{name} takes no ORDER BY. Use array_agg or first_value, which do");
            }
            _ => None,
        };
        call.func = replacement.unwrap_or(call.func);
        Ok(PlannerResult::Original(call))
    }
}
