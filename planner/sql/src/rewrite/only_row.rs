//! The check that a scalar subquery has at most one row.

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::refuse;
use crate::nodes::exactly;

/// `only_row(value, rows)` is `value`, and fails where `rows` is more than 1.
pub(super) fn only_row(args: Vec<Expr>) -> Expr {
    ScalarUDF::from(OnlyRow(Signature::any(2, Volatility::Immutable))).call(args)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyRow(Signature);

impl ScalarUDFImpl for OnlyRow {
    fn name(&self) -> &str {
        "only_row"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        Ok(arg_types.first().cloned().unwrap_or(DataType::Null))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, rows] = exactly(call.args)?;
        let rows = rows.to_array(call.number_rows)?;
        if rows.as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
            refuse!("a subquery that is used as a value gave more than one row. Aggregate it, as with max()");
        }
        Ok(value)
    }
}
