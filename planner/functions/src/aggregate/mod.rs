//! Spark's aggregates. Each is one [`Groups`], from which both kinds of DataFusion's accumulators are made.
//!
//! Every state is plain Arrow data that depends on no seeded hash, so it can be stored and merged at any later time.

mod adapters;
mod catalog;
mod collect;
mod extreme;
mod fold;
mod moments;
mod percentile;
mod pick;
mod planner;
mod sketch;
mod sum;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature};

pub(crate) use catalog::all;
pub(crate) use planner::AggregatePlanner;

use crate::function::Typed;
use crate::session::Session;
use crate::types::{is_implicit, type_name};
use adapters::{Grouped, Single, Sliding};

/// Which group each row of a batch belongs to, and which rows count.
#[derive(Clone, Copy)]
struct Batch<'a> {
    groups: &'a [usize],
    filter: Option<&'a BooleanArray>,
    group_count: usize,
}

impl Batch<'_> {
    /// Visits the row and group of each row that passes the filter and is not null in `present`.
    #[inline]
    fn for_each(&self, present: Option<&ArrayRef>, mut visit: impl FnMut(usize, usize)) {
        use arrow::array::Array;
        let passed =
            self.filter.and_then(|filter| NullBuffer::union(Some(&filter.values().clone().into()), filter.nulls()));
        match NullBuffer::union(passed.as_ref(), present.and_then(|array| array.logical_nulls()).as_ref()) {
            Some(rows) if rows.null_count() > 0 => rows.valid_indices().for_each(|row| visit(row, self.groups[row])),
            _ => self.groups.iter().enumerate().for_each(|(row, &group)| visit(row, group)),
        }
    }
}

/// The running values of one aggregate for many groups. `state` and `evaluate` remove what they return.
trait Groups: Send {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()>;
    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()>;
    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>>;
    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef>;
    fn size(&self) -> usize;
}

/// One use of an aggregate.
#[derive(Clone)]
struct Setup {
    inputs: Vec<DataType>,
    result: DataType,
    /// The arguments after the first, where they are constants.
    constants: Vec<Option<ArrayRef>>,
    ignore_nulls: bool,
    distinct: bool,
    make: Make,
    session: Arc<Session>,
}

type Make = fn(&Setup) -> Result<Box<dyn Groups>>;

impl Setup {
    fn new(inputs: &[FieldRef], result: &DataType, make: Make, session: &Arc<Session>) -> Self {
        let inputs = inputs.iter().map(|field| field.data_type().clone()).collect();
        let (result, session) = (result.clone(), Arc::clone(session));
        Self { inputs, result, constants: Vec::new(), ignore_nulls: false, distinct: false, make, session }
    }

    fn groups(&self) -> Result<Box<dyn Groups>> {
        if self.distinct { Ok(collect::distinct(Self { distinct: false, ..self.clone() })) } else { (self.make)(self) }
    }

    /// The argument at `index`, if the call has it. While only the state's layout is asked for, it has none.
    fn constant(&self, index: usize, what: &str) -> Result<Option<&ArrayRef>> {
        let constant =
            self.constants.get(index - 1).map(|value| value.as_ref().filter(|value| value.null_count() == 0));
        constant
            .map(|value| value.ok_or_else(|| plan_datafusion_err!("the {what} must be a constant, and not NULL")))
            .transpose()
    }
}

pub(crate) struct Aggregate {
    name: &'static str,
    typing: fn(&[DataType]) -> Option<Typed>,
    make: Make,
    signature: Signature,
    session: Arc<Session>,
}

impl Aggregate {
    fn typed(&self, types: &[DataType]) -> Result<Typed> {
        let types: Vec<_> = types.iter().map(|ty| self.session.canonical(ty)).collect();
        let fits = |(wanted, _): &Typed| {
            wanted.len() == types.len() && types.iter().zip(wanted).all(|(a, b)| is_implicit(a, b))
        };
        (self.typing)(&types).filter(fits).ok_or_else(|| {
            let types: Vec<_> = types.iter().map(type_name).collect();
            plan_datafusion_err!(
                "`{}` does not take ({}). Check the number of arguments and their types",
                self.name,
                types.join(", ")
            )
        })
    }

    fn layout(&self, inputs: &[FieldRef], result: &DataType, distinct: bool) -> Setup {
        // Repeats do not change which row is picked.
        let distinct = distinct && !matches!(self.name, "max_by" | "min_by" | "first" | "last" | "any_value");
        Setup { distinct, ..Setup::new(inputs, result, self.make, &self.session) }
    }

    fn setup(&self, args: &AccumulatorArgs<'_>) -> Result<Setup> {
        if !args.order_bys.is_empty() {
            return plan_err!("{} takes no ORDER BY. Use array_agg or first_value, which do", self.name);
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let nothing = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
        let constants =
            args.exprs.iter().skip(1).map(|expr| expr.evaluate(&nothing).ok()?.into_array(1).ok()).collect();
        Ok(Setup {
            constants,
            ignore_nulls: args.ignore_nulls,
            ..self.layout(args.expr_fields, args.return_type(), args.is_distinct)
        })
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.typed(types)?.0)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.typed(types)?.1)
    }

    /// The types are those of the state of no groups, so the two cannot disagree.
    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let state =
            self.layout(args.input_fields, args.return_type(), args.is_distinct).groups()?.state(EmitTo::All)?;
        let field = |(index, array): (usize, &ArrayRef)| {
            Field::new(format!("{}[{index}]", args.name), array.data_type().clone(), true)
        };
        Ok(state.iter().enumerate().map(field).map(Arc::new).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Single::new(self.setup(&args)?)?))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let setup = self.setup(&args)?;
        Ok(Box::new(Sliding { frame: setup.inputs.iter().map(new_empty_array).collect(), setup }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        let setup = self.setup(&args)?;
        Ok(Box::new(Grouped { groups: setup.groups()?, setup }))
    }

    fn supports_null_handling_clause(&self) -> bool {
        planner::takes_ignore_nulls(self.name)
    }

    /// The result over no rows.
    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        match (self.name, ty) {
            ("count_if" | "approx_count_distinct" | "approx_distinct", _) => ScalarValue::new_zero(ty),
            ("collect_list" | "collect_set", DataType::List(item)) => {
                Ok(ScalarValue::List(ScalarValue::new_list_nullable(&[], item.data_type())))
            }
            _ => ty.try_into(),
        }
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name)
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.session == other.session
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
