//! Spark's spellings of aggregate calls.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{AggregateUDF, Expr};

use super::Aggregate;
use crate::session::Session;

pub(super) fn takes_ignore_nulls(name: &str) -> bool {
    matches!(name, "first" | "last" | "any_value" | "first_value" | "last_value")
}

#[derive(Debug)]
pub(crate) struct AggregatePlanner(Vec<Arc<AggregateUDF>>);

impl AggregatePlanner {
    pub(crate) fn new(session: &Arc<Session>) -> Self {
        Self(super::all(session))
    }
}

impl ExprPlanner for AggregatePlanner {
    fn plan_aggregate(&self, mut call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        let name = call.func.name();
        if takes_ignore_nulls(name)
            && let [_, Expr::Literal(ScalarValue::Boolean(Some(ignore)), _)] = call.args[..]
        {
            call.null_treatment = ignore.then_some(NullTreatment::IgnoreNulls);
            call.args.pop();
        }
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
