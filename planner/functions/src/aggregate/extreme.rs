//! `min` and `max`: DataFusion's, except on floats.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, Signature};

use super::adapters::{Grouped, Single};
use super::fold::FloatExtreme;
use super::{Make, Setup};
use crate::session::Session;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Extreme {
    greatest: bool,
    inner: Arc<AggregateUDF>,
    session: Arc<Session>,
}

impl Extreme {
    pub(super) fn new(greatest: bool, session: &Arc<Session>) -> Self {
        Self { greatest, inner: if greatest { max_udaf() } else { min_udaf() }, session: Arc::clone(session) }
    }

    fn of_floats(&self, args: &AccumulatorArgs<'_>) -> Option<Setup> {
        let make: Make = match self.greatest {
            true => |setup| Ok(Box::new(FloatExtreme::new(true, &setup.result))),
            false => |setup| Ok(Box::new(FloatExtreme::new(false, &setup.result))),
        };
        args.return_type().is_floating().then(|| Setup::new(args.expr_fields, args.return_type(), make, &self.session))
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.inner.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.inner.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        match self.of_floats(&args) {
            Some(setup) => Ok(Box::new(Single::new(setup)?)),
            None => self.inner.accumulator(args),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        self.inner.create_sliding_accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        self.inner.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        match self.of_floats(&args) {
            Some(setup) => Ok(Box::new(Grouped { groups: setup.groups()?, setup })),
            None => self.inner.create_groups_accumulator(args),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}
