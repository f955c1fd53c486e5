//! Makes `time + INTERVAL …` a plain addition. Arrow would take each instant to a calendar and back.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Literal, lit};

use crate::bounds::interval_micros;
use crate::plan::Expression;

pub(crate) fn as_additions(expr: Expression, schema: &Schema) -> Result<Expression> {
    let rewrite = |part: Expression| {
        let Some((time, micros)) = shift(&part, schema) else { return Ok(Transformed::no(part)) };
        part.with_new_children(vec![time, lit(ScalarValue::DurationMicrosecond(Some(micros)))]).map(Transformed::yes)
    };
    Ok(expr.transform_up(rewrite)?.data)
}

/// The time that `expr` moves and by how much, if that is the same in every zone.
fn shift(expr: &Expression, schema: &Schema) -> Option<(Expression, i64)> {
    let sum = expr.downcast_ref::<BinaryExpr>().filter(|sum| matches!(sum.op(), Operator::Plus | Operator::Minus))?;
    let span @ ScalarValue::IntervalMonthDayNano(Some(parts)) = sum.right().downcast_ref::<Literal>()?.value() else {
        return None;
    };
    let DataType::Timestamp(TimeUnit::Microsecond, zone) = sum.left().data_type(schema).ok()? else { return None };
    (parts.days == 0 || has_even_days(zone.as_deref())).then_some((Arc::clone(sum.left()), interval_micros(span)?))
}

/// Whether every day has 24 hours in the zone of a timestamp's type.
pub(crate) fn has_even_days(zone: Option<&str>) -> bool {
    zone.is_none_or(|zone| zone == "UTC" || zone.starts_with(['+', '-']))
}
