//! Casts as expressions.

use std::sync::Arc;

use arrow::array::new_empty_array;
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::{OnFailure, cast, is_castable, refuse};
use crate::function::{as_scalar, one_or_all_rows, to_columnar};
use crate::session::Session;
use crate::types::{exact_digits, type_name};

/// Casts to a canonical type. A cast that cannot fail, and in which Arrow agrees with Spark, stays DataFusion's.
pub(crate) fn cast_expr(
    expr: Expr,
    to: &DataType,
    on_failure: OnFailure,
    schema: &DFSchema,
    session: &Arc<Session>,
) -> Result<Expr> {
    let from = expr.get_type(schema)?;
    if from == *to {
        return Ok(expr);
    }
    let canonical = session.canonical(&from);
    if (canonical == *to && !to.is_nested()) || is_widening(&canonical, to) {
        return Ok(Expr::Cast(Cast::new(Box::new(expr), to.clone())));
    }
    if !is_castable(&canonical, to) {
        return refuse(&from, to);
    }
    let name = format!("{}_as_{}", if on_failure == OnFailure::Null { "try_cast" } else { "cast" }, type_name(to));
    let signature = Signature::any(1, Volatility::Immutable);
    let function =
        SparkCast { name: name.to_lowercase(), to: to.clone(), on_failure, signature, session: session.clone() };
    Ok(ScalarUDF::new_from_impl(function).call(vec![expr]))
}

fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (exact_digits(from), exact_digits(to)) {
        _ if from.is_null() => !to.is_nested(),
        _ if to.is_integer() => from.is_integer() && from.primitive_width() < to.primitive_width(),
        (Some((p1, s1)), Some((p2, s2))) => s1 <= s2 && p1 - s1 <= p2 - s2,
        _ => *to == DataType::Float64 && (from.is_integer() || from.is_floating()),
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct SparkCast {
    name: String,
    to: DataType,
    on_failure: OnFailure,
    signature: Signature,
    session: Arc<Session>,
}

impl SparkCast {
    pub(crate) fn can_fail(&self) -> bool {
        self.on_failure == OnFailure::Error && self.to != DataType::Utf8
    }
}

impl ScalarUDFImpl for SparkCast {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(new_empty_array(&self.to).into());
        }
        let value = &call.args[0];
        to_columnar(
            cast(&one_or_all_rows(value)?, &self.to, self.on_failure, &self.session)?,
            as_scalar(value).is_some(),
        )
    }
}
