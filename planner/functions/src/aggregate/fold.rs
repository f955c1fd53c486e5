//! Aggregates whose state is one number for each group: `count_if`, `product`, `bit_xor`, and `min` and `max` of floats.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::{Batch, Groups};
use crate::function::one_nan;

#[derive(Default)]
pub(super) struct CountIf(Vec<i64>);

impl Groups for CountIf {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.0.resize(batch.group_count, 0);
        let holds = values[0].as_boolean().values();
        batch.for_each(Some(&values[0]), |row, group| self.0[group] += i64::from(holds.value(row)));
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.0.resize(batch.group_count, 0);
        let counts = state[0].as_primitive::<Int64Type>().values();
        batch.for_each(Some(&state[0]), |row, group| self.0[group] += counts[row]);
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from(emit.take_needed(&mut self.0))))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}

#[derive(Default)]
pub(super) struct Product(Vec<Option<f64>>);

impl Groups for Product {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.0.resize(batch.group_count, None);
        let factors = values[0].as_primitive::<Float64Type>().values();
        batch.for_each(Some(&values[0]), |row, group| *self.0[group].get_or_insert(1.0) *= factors[row]);
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.update(state, batch)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let products = emit.take_needed(&mut self.0).into_iter().map(|product| product.map(one_nan));
        Ok(Arc::new(products.collect::<Float64Array>()))
    }

    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Option<f64>>()
    }
}

/// DataFusion's grouped `bit_xor` ignores `DISTINCT`.
pub(super) struct BitXor {
    pub(super) result: DataType,
    pub(super) bits: Vec<Option<i64>>,
}

impl Groups for BitXor {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.bits.resize(batch.group_count, None);
        let longs = cast(&values[0], &DataType::Int64)?;
        let numbers = longs.as_primitive::<Int64Type>().values();
        batch.for_each(Some(&longs), |row, group| *self.bits[group].get_or_insert(0) ^= numbers[row]);
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.update(state, batch)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(cast(&Int64Array::from(emit.take_needed(&mut self.bits)), &self.result)?)
    }

    fn size(&self) -> usize {
        self.bits.capacity() * size_of::<Option<i64>>()
    }
}

/// DataFusion's grouped `min` and `max` start from the largest finite number, and let NaN depend on the order of rows.
pub(super) struct FloatExtreme {
    greatest: bool,
    result: DataType,
    extremes: Vec<Option<f64>>,
}

impl FloatExtreme {
    pub(super) fn new(greatest: bool, result: &DataType) -> Self {
        Self { greatest, result: result.clone(), extremes: Vec::new() }
    }
}

impl Groups for FloatExtreme {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.extremes.resize(batch.group_count, None);
        let doubles = cast(&values[0], &DataType::Float64)?;
        let numbers = doubles.as_primitive::<Float64Type>().values();
        batch.for_each(Some(&doubles), |row, group| {
            let value = one_nan(numbers[row]);
            if self.extremes[group].is_none_or(|extreme| value.total_cmp(&extreme).is_gt() == self.greatest) {
                self.extremes[group] = Some(value);
            }
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.update(state, batch)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(cast(&Float64Array::from(emit.take_needed(&mut self.extremes)), &self.result)?)
    }

    fn size(&self) -> usize {
        self.extremes.capacity() * size_of::<Option<f64>>()
    }
}
