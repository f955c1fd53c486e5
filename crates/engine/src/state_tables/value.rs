//! Computes an aggregate's value from its stored state, without the job that it was planned for.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{GroupsAccumulatorAdapter, PhysicalSortExpr};
use rillway_functions::{parse_ddl_type, type_name, with_zone};
use rillway_planner::plan::Expression;
use serde::{Deserialize, Serialize};

/// A call of an aggregate function, with only the types of what it takes from rows.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Recipe {
    function: String,
    /// The types of its arguments, as SQL spells them.
    types: Vec<String>,
    /// The places of the arguments that are constants, each with its value as text, or with its items if it is a list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    constants: Vec<(usize, Vec<Option<String>>)>,
    /// The types that it orders by, and whether each is descending and has nulls first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    order: Vec<(String, bool, bool)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_distinct: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ignores_nulls: bool,
}

impl Recipe {
    /// The recipe of `call`, whose arguments are computed from rows of `input`.
    pub(super) fn of(call: &AggregateFunctionExpr, input: &Schema) -> Self {
        let spell = |expr: &Expression| expr.data_type(input).map(|kind| type_name(&kind)).unwrap_or_default();
        let arguments = call.expressions();
        let constants = arguments.iter().enumerate().skip(1).filter_map(|(at, expr)| Some((at, as_text(expr)?)));
        let order = call.order_bys().iter();
        Self {
            function: call.fun().name().to_owned(),
            types: arguments.iter().map(spell).collect(),
            constants: constants.collect(),
            order: order.map(|by| (spell(&by.expr), by.options.descending, by.options.nulls_first)).collect(),
            is_distinct: call.is_distinct(),
            ignores_nulls: call.ignore_nulls(),
        }
    }

    pub(super) fn function(&self) -> &str {
        &self.function
    }

    /// The call and the width of its state, if `functions` has it and its state is what `stored` starts with.
    pub(super) fn make(
        &self,
        functions: &SessionState,
        zone: &str,
        stored: &[FieldRef],
    ) -> Option<(Arc<AggregateFunctionExpr>, usize)> {
        let types = self.types.iter().chain(self.order.iter().map(|(kind, ..)| kind));
        let field = |kind: &String| Some(Field::new("", with_zone(parse_ddl_type(kind).ok()?, zone), true));
        let schema = Arc::new(Schema::new(types.map(field).collect::<Option<Vec<_>>>()?));
        let column = |place| Arc::new(Column::new("", place)) as Expression;
        let mut arguments = Vec::from_iter((0..self.types.len()).map(column));
        for (place, texts) in &self.constants {
            *arguments.get_mut(*place)? = from_text(texts, schema.fields().get(*place)?.data_type())?;
        }
        let order = self.order.iter().zip(self.types.len()..).map(|(&(_, descending, nulls_first), place)| {
            PhysicalSortExpr::new(column(place), SortOptions { descending, nulls_first })
        });
        let call =
            AggregateExprBuilder::new(Arc::clone(functions.aggregate_functions().get(&self.function)?), arguments)
                .schema(Arc::clone(&schema))
                .alias(&self.function)
                .order_by(order.collect())
                .with_distinct(self.is_distinct)
                .with_ignore_nulls(self.ignores_nulls)
                .build()
                .ok()?;
        let state = call.state_fields().ok().filter(|state| !state.is_empty())?;
        let mut pairs = state.iter().zip(stored.get(..state.len())?);
        // The fields within a state may be named after the expressions, which a recipe lacks.
        let fits = pairs.all(|(ours, theirs)| {
            let (ours, theirs) = (ours.data_type(), theirs.data_type());
            ours.equals_datatype(theirs) || type_name(ours) == type_name(theirs)
        });
        fits.then(|| (Arc::new(call), state.len()))
    }
}

/// The value of `expr`, or its items, if it reads no column.
fn as_text(expr: &Expression) -> Option<Vec<Option<String>>> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let nothing = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row).ok()?;
    let value = expr.evaluate(&nothing).ok()?.into_array(1).ok()?;
    let items = value.as_list_opt::<i32>().map_or_else(|| Arc::clone(&value), |list| list.value(0));
    Some(cast(&items, &DataType::Utf8).ok()?.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect())
}

fn from_text(texts: &[Option<String>], kind: &DataType) -> Option<Expression> {
    let mut value: ArrayRef = Arc::new(StringArray::from(texts.to_vec()));
    if matches!(kind, DataType::List(_)) {
        let item = Arc::new(Field::new_list_field(DataType::Utf8, true));
        value = Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths([texts.len()]), value, None).ok()?);
    }
    let value = cast(&value, kind).ok().filter(|value| value.len() == 1)?;
    Some(Arc::new(Literal::new(ScalarValue::try_from_array(&value, 0).ok()?)))
}

/// The value of `call` for each of `rows` states, of which there is at least one.
pub(super) fn evaluate(call: &Arc<AggregateFunctionExpr>, state: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let mut groups: Box<dyn GroupsAccumulator> = if call.groups_accumulator_supported() {
        call.create_groups_accumulator()?
    } else {
        let call = Arc::clone(call);
        Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator()))
    };
    let state = state.iter().zip(call.state_fields()?).map(|(column, field)| cast(column, field.data_type()));
    groups.merge_batch(&state.collect::<Result<Vec<_>, _>>()?, &Vec::from_iter(0..rows), rows)?;
    Ok(cast(&groups.evaluate(EmitTo::All)?, call.field().data_type())?)
}
