//! Python functions in expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::expr::schema_name_from_exprs;
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use rillway_planner::Costly;
use serde_json::{Value, json};

use crate::aggregate::Aggregate;
use crate::columns::{decode_as, decode_column, encode, encode_unnamed};
use crate::function::{Function, Names, no_questions};
use crate::{Code, Result, Scope};

/// `udf` without and with Arrow, and `pandas_udf` and `arrow_udf` of batches or of an iterator.
const SCALAR: [i32; 6] = [100, 101, 200, 204, 250, 251];
/// `pandas_udf` and `arrow_udf` that reduce a group, or an iterator over it.
const AGGREGATE: [i32; 4] = [202, 217, 252, 254];

/// A Python function that expressions can call. It takes arguments of any types.
#[derive(Debug, Clone)]
pub enum Udf {
    /// It has a value for each row.
    Scalar(ScalarUDF),
    /// It has a value for each group.
    Aggregate(AggregateUDF),
}

impl Scope {
    /// Makes a function of `code`. `keywords` has the name of each argument that is passed by name.
    pub fn udf(&self, code: Code, returns: DataType, keywords: Vec<Option<String>>) -> Result<Udf> {
        let is_aggregate = AGGREGATE.contains(&code.eval_type);
        code.expect(if is_aggregate { &AGGREGATE } else { &SCALAR }, "an expression")?;
        let function = Function::new(self, code, json!({ "keywords": keywords }))?;
        Ok(match is_aggregate {
            true => Udf::Aggregate(Aggregate::new(function, returns).into()),
            false => Udf::Scalar(Scalar::new(function, Shape::Value(returns)).into_udf()),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    /// One value of this type for each row.
    Value(DataType),
    /// Any number of rows for each batch. They come as a list in its first row, and the other rows' lists are empty.
    Rows { input: Vec<String>, output: Fields },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Scalar {
    pub(crate) function: Function,
    names: Names,
    shape: Shape,
    signature: Signature,
}

impl Scalar {
    pub(crate) fn new(function: Function, shape: Shape) -> Self {
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile);
        Self { names: Names::of(&function), function, shape, signature }
    }

    /// The Python function that `udf` is, if it is one.
    pub(crate) fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref::<Costly>().map_or(udf, |costly| &costly.0).inner().downcast_ref()
    }

    /// Whether a row's value depends on nothing but the row.
    pub(crate) fn is_steady(&self) -> bool {
        self.function.code.is_deterministic && matches!(self.shape, Shape::Value(_))
    }

    pub(crate) fn moved_to(&self, scope: &Scope) -> Self {
        Self { function: self.function.moved_to(scope), ..self.clone() }
    }

    pub(crate) fn into_udf(self) -> ScalarUDF {
        if self.is_steady() { Costly(self.into()).into() } else { self.into() }
    }

    fn call(&self, arguments: &[ArrayRef], count: usize) -> Result<ArrayRef> {
        let zone = &self.function.scope.time_zone;
        let call = |rows: Vec<u8>| self.function.call(&Value::Null, &[&rows], &no_questions);
        match &self.shape {
            Shape::Value(kind) => {
                decode_column(call(encode_unnamed(arguments, count, zone)?)?.parts.first(), count, kind)
            }
            Shape::Rows { input, output } => {
                let answer = call(encode(input.iter().cloned().zip(arguments), count, zone)?)?;
                let rows = decode_as(answer.parts.first(), output)?;
                let lengths = (0..count).map(|row| if row == 0 { rows.num_rows() } else { 0 });
                let item = Arc::new(Field::new_list_field(DataType::Struct(output.clone()), true));
                let offsets = OffsetBuffer::from_lengths(lengths);
                Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(StructArray::from(rows)), None)?))
            }
        }
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.names.own
    }

    fn aliases(&self) -> &[String] {
        &self.names.aliases
    }

    /// Plans tell columns apart by name, and all lambdas have the same one.
    fn schema_name(&self, args: &[Expr]) -> datafusion::error::Result<String> {
        Ok(format!("{}#{:08x}({})", self.names.own, self.function.fingerprint as u32, schema_name_from_exprs(args)?))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> datafusion::error::Result<DataType> {
        Ok(match &self.shape {
            Shape::Value(kind) => kind.clone(),
            Shape::Rows { output, .. } => DataType::new_list(DataType::Struct(output.clone()), true),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(arrow::array::new_empty_array(call.return_type())));
        }
        let arguments = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        Ok(ColumnarValue::Array(self.call(&arguments.collect::<Result<Vec<_>, _>>()?, call.number_rows)?))
    }
}
