//! DataFusion's accumulators, used as scratch space: state goes in and out of them as columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use arrow::datatypes::FieldRef;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use rillway_planner::operation::Call;

use crate::Result;
use crate::chunk::conform;

/// The aggregates of one operator, and the layout of their state.
pub(crate) struct Calls {
    calls: Vec<Call>,
    /// How many state columns each call has.
    widths: Vec<usize>,
    pub(crate) state_fields: Vec<FieldRef>,
}

/// The running values of all calls, for some groups.
pub(crate) struct Accumulators<'a> {
    calls: &'a Calls,
    each: Vec<Box<dyn GroupsAccumulator>>,
}

/// What `call` takes of each row: its arguments, and then what it orders by.
pub(crate) fn arguments(call: &Call, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let order = call.function.order_bys().iter().map(|sort| Arc::clone(&sort.expr));
    let exprs = call.function.expressions().into_iter().chain(order);
    Ok(exprs.map(|expr| expr.evaluate(rows)?.into_array(rows.num_rows())).collect::<Result<_, _>>()?)
}

/// Which rows pass the `FILTER` of `call`, if it has one.
pub(crate) fn passing(call: &Call, rows: &RecordBatch) -> Result<Option<arrow::array::BooleanArray>> {
    let Some(filter) = &call.filter else { return Ok(None) };
    let passes = filter.evaluate(rows)?.into_array(rows.num_rows())?;
    let passes = passes.as_boolean();
    Ok(Some(if arrow::array::Array::null_count(passes) > 0 {
        arrow::compute::prep_null_mask_filter(passes)
    } else {
        passes.clone()
    }))
}

impl Calls {
    pub(crate) fn new(calls: Vec<Call>) -> Result<Self> {
        let fields = calls.iter().map(|call| call.function.state_fields()).collect::<Result<Vec<_>, _>>()?;
        let calls = Self { calls, widths: fields.iter().map(Vec::len).collect(), state_fields: fields.concat() };
        // A function that cannot take its arguments says so here, before any data is read.
        calls.start()?;
        calls.empty_state()?;
        Ok(calls)
    }

    pub(crate) fn start(&self) -> Result<Accumulators<'_>> {
        let start = |call: &Call| {
            if call.function.groups_accumulator_supported() {
                return call.function.create_groups_accumulator();
            }
            let function = Arc::clone(&call.function);
            Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())) as _)
        };
        Ok(Accumulators { calls: self, each: self.calls.iter().map(start).collect::<Result<_, _>>()? })
    }

    /// Whether a row can be made the state of a group of its own at about the cost of a copy.
    pub(crate) fn convert_cheaply(&self) -> bool {
        self.calls.iter().all(|call| call.function.groups_accumulator_supported())
    }

    /// The state of one group without rows.
    pub(crate) fn empty_state(&self) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for call in &self.calls {
            for value in call.function.create_accumulator()?.state()? {
                columns.push(value.to_array()?);
            }
        }
        self.conform_state(columns)
    }

    /// Merges the rows of `states` into `count` groups, each of which must get at least one.
    ///
    /// It is one call on purpose: an accumulator may take every group that it is told of to have seen a value.
    pub(crate) fn merge(&self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<Accumulators<'_>> {
        let (mut accumulators, mut rest) = (self.start()?, states);
        for (accumulator, &width) in accumulators.each.iter_mut().zip(&self.widths) {
            let (own, others) = rest.split_at(width);
            accumulator.merge_batch(own, groups, count)?;
            rest = others;
        }
        Ok(accumulators)
    }

    /// The values of `count` groups with these states.
    pub(crate) fn values(&self, states: &[ArrayRef], count: usize) -> Result<Vec<ArrayRef>> {
        if count == 0 {
            return Ok(self.calls.iter().map(|call| new_empty_array(call.function.field().data_type())).collect());
        }
        self.merge(states, &Vec::from_iter(0..count), count)?.values()
    }

    fn conform_state(&self, columns: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        columns.into_iter().zip(&self.state_fields).map(|(column, field)| conform(column, field.data_type())).collect()
    }
}

impl Accumulators<'_> {
    /// Adds each row to its group. Every group below `count` must by then have had a row.
    pub(crate) fn update(&mut self, rows: &RecordBatch, groups: &[usize], count: usize) -> Result<()> {
        for (accumulator, call) in self.each.iter_mut().zip(&self.calls.calls) {
            let (values, filter) = (arguments(call, rows)?, passing(call, rows)?);
            if !call.function.order_bys().is_empty() && call.function.order_sensitivity().hard_requires() {
                // Such a function expects sorted rows, but sorts the states that it merges.
                let states = accumulator.convert_to_state(&values, filter.as_ref())?;
                accumulator.merge_batch(&states, groups, count)?;
            } else {
                accumulator.update_batch(&values, groups, filter.as_ref(), count)?;
            }
        }
        Ok(())
    }

    /// Each row as the state of a group of its own.
    pub(crate) fn convert(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for (accumulator, call) in self.each.iter().zip(&self.calls.calls) {
            columns.extend(accumulator.convert_to_state(&arguments(call, rows)?, passing(call, rows)?.as_ref())?);
        }
        self.calls.conform_state(columns)
    }

    /// The state of each group, of which there is at least one.
    pub(crate) fn states(mut self) -> Result<Vec<ArrayRef>> {
        let states = self.each.iter_mut().map(|accumulator| accumulator.state(EmitTo::All));
        self.calls.conform_state(states.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The value of each group, of which there is at least one.
    pub(crate) fn values(mut self) -> Result<Vec<ArrayRef>> {
        let calls = self.each.iter_mut().zip(&self.calls.calls);
        calls
            .map(|(accumulator, call)| conform(accumulator.evaluate(EmitTo::All)?, call.function.field().data_type()))
            .collect()
    }
}

pub(crate) fn widened(groups: &[u32]) -> Vec<usize> {
    groups.iter().map(|&group| group as usize).collect()
}
