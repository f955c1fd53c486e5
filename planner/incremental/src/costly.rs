//! Functions that are dear to call, or have effects, but always give the same answer.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// Vouches that a volatile function has one answer for each input.
///
/// The optimizer still sees it as volatile, and so never folds, copies or moves a call. The planner lets it compute
/// rows that may be taken back.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Costly(pub ScalarUDF);

impl ScalarUDFImpl for Costly {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        self.0.schema_name(args)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arg_types: &[DataType]) -> Result<DataType> {
        self.0.return_type(arg_types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn coerce_types(&self, arg_types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(arg_types)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.inner().invoke_with_args(args)
    }
}

/// Whether `expr` may have another value when it is computed again from the same row.
pub(crate) fn is_unsteady(expr: &Expr) -> bool {
    let is_vouched_for = |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.func.inner().downcast_ref::<Costly>().is_some());
    expr.exists(|part| Ok(part.is_volatile_node() && !is_vouched_for(part))).unwrap_or(true)
}
