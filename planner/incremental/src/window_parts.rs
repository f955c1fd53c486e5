//! Takes windows apart and puts them together, so that operators group and expire by plain timestamps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::facts::{Facts, Form};

#[derive(Debug, PartialEq, Eq, Hash)]
enum Part {
    /// A window's start or end, which is null if the window is.
    Field(usize),
    /// The window of this type from a start and an end.
    Between(DataType),
    /// The window of this type and size from its end.
    Ending(DataType, i64),
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WindowPart(Part, Signature);

fn call(part: Part, args: Vec<Expr>) -> Expr {
    ScalarUDF::from(WindowPart(part, Signature::variadic_any(Volatility::Immutable))).call(args)
}

pub(crate) fn start_of(window: Expr) -> Expr {
    call(Part::Field(0), vec![window])
}

pub(crate) fn end_of(window: Expr) -> Expr {
    call(Part::Field(1), vec![window])
}

pub(crate) fn between(kind: DataType, start: Expr, end: Expr) -> Expr {
    call(Part::Between(kind), vec![start, end])
}

pub(crate) fn ending(kind: DataType, size: i64, end: Expr) -> Expr {
    call(Part::Ending(kind, size), vec![end])
}

/// The timestamp that the watermark is compared with: `expr` itself, or its end if it is a window.
pub(crate) fn instant(expr: Expr, facts: &Facts) -> Expr {
    if facts.form == Form::Plain { expr } else { end_of(expr) }
}

pub(crate) fn no_time() -> Expr {
    lit(ScalarValue::TimestampMicrosecond(None, None))
}

impl ScalarUDFImpl for WindowPart {
    fn name(&self) -> &str {
        match self.0 {
            Part::Field(0) => "start",
            Part::Field(_) => "end",
            Part::Between(_) | Part::Ending(..) => "span",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, args: &[DataType]) -> Result<DataType> {
        match (&self.0, args) {
            (Part::Field(index), [DataType::Struct(fields)]) => Ok(fields[*index].data_type().clone()),
            (Part::Between(kind) | Part::Ending(kind, _), _) => Ok(kind.clone()),
            _ => plan_err!("a window must be a struct of a start and an end"),
        }
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let args = ColumnarValue::values_to_arrays(&args.args)?;
        let (fields, columns): (_, Vec<ArrayRef>) = match &self.0 {
            Part::Field(index) => {
                let field = args[0].as_struct().column(*index);
                let nulls = NullBuffer::union(args[0].nulls(), field.nulls());
                return Ok(make_array(field.to_data().into_builder().nulls(nulls).build()?).into());
            }
            Part::Between(DataType::Struct(fields)) => (fields, args),
            Part::Ending(DataType::Struct(fields), size) => {
                let ends = args[0].as_primitive::<TimestampMicrosecondType>();
                let starts = ends.unary::<_, TimestampMicrosecondType>(|end| end.saturating_sub(*size));
                (fields, vec![Arc::new(starts.with_data_type(ends.data_type().clone())), args[0].clone()])
            }
            _ => return plan_err!("a window must be a struct of a start and an end"),
        };
        let nulls = columns[1].nulls().cloned();
        let columns = columns.iter().zip(fields).map(|(column, field)| arrow::compute::cast(column, field.data_type()));
        Ok(ColumnarValue::Array(Arc::new(StructArray::try_new(
            fields.clone(),
            columns.collect::<Result<_, _>>()?,
            nulls,
        )?)))
    }
}
