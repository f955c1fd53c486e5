//! Python functions that reduce a group. They see all its rows at once, so those are kept until then.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::expr::AggregateFunctionParams;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility, udaf_default_schema_name};
use serde_json::Value;

use crate::Scope;
use crate::columns::{decode_column, encode_unnamed};
use crate::function::{Function, Names, no_questions};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Aggregate {
    function: Function,
    names: Names,
    returns: DataType,
    signature: Signature,
}

impl Aggregate {
    pub(crate) fn new(function: Function, returns: DataType) -> Self {
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { names: Names::of(&function), function, returns, signature }
    }

    pub(crate) fn moved_to(&self, scope: &Scope) -> Self {
        Self { function: self.function.moved_to(scope), ..self.clone() }
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        &self.names.own
    }

    fn aliases(&self) -> &[String] {
        &self.names.aliases
    }

    fn schema_name(&self, params: &AggregateFunctionParams) -> Result<String> {
        Ok(format!("{}#{:08x}", udaf_default_schema_name(self, params)?, self.function.fingerprint as u32))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let list = |(place, field): (usize, &FieldRef)| {
            let kind = DataType::new_list(field.data_type().clone(), true);
            Arc::new(Field::new(format!("{}[{place}]", call.name), kind, true))
        };
        Ok(call.input_fields.iter().enumerate().map(list).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if call.is_distinct || !call.order_bys.is_empty() {
            return not_impl_err!("DISTINCT and ORDER BY are not supported in a call of `{}`", self.function.code.name);
        }
        let columns = call.expr_fields.iter().map(|field| vec![new_empty_array(field.data_type())]).collect();
        Ok(Box::new(Group { function: self.function.clone(), returns: self.returns.clone(), columns }))
    }
}

#[derive(Debug)]
struct Group {
    function: Function,
    returns: DataType,
    /// The pieces of each argument.
    columns: Vec<Vec<ArrayRef>>,
}

impl Group {
    fn whole(&self) -> Result<Vec<ArrayRef>> {
        let join = |pieces: &Vec<ArrayRef>| Ok(concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)))?);
        self.columns.iter().map(join).collect()
    }
}

impl Accumulator for Group {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.columns.iter_mut().zip(values).for_each(|(pieces, piece)| pieces.push(Arc::clone(piece)));
        Ok(())
    }

    /// A window's frame loses its first rows.
    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let rest = |(column, gone): (ArrayRef, &ArrayRef)| vec![column.slice(gone.len(), column.len() - gone.len())];
        self.columns = self.whole()?.into_iter().zip(values).map(rest).collect();
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for (pieces, lists) in self.columns.iter_mut().zip(states) {
            pieces.extend(lists.as_list::<i32>().iter().flatten());
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.whole()?.into_iter().map(|column| SingleRowListArrayBuilder::new(column).build_list_scalar()).collect())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let columns = self.whole()?;
        let count = columns.first().map_or(0, |column| column.len());
        let rows = encode_unnamed(&columns, count, &self.function.scope.time_zone)?;
        let answer = self.function.call(&Value::Null, &[&rows], &no_questions)?;
        ScalarValue::try_from_array(&decode_column(answer.parts.first(), 1, &self.returns)?, 0)
    }

    fn size(&self) -> usize {
        let bytes = |piece: &ArrayRef| piece.to_data().get_slice_memory_size().unwrap_or_default();
        size_of_val(self) + self.columns.iter().flatten().map(bytes).sum::<usize>()
    }
}
