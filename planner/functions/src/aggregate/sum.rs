//! `sum` and `avg`, which never wrap.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, PrimitiveArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::EmitTo;

use super::{Batch, Groups, Setup};
use crate::cast::OnFailure;
use crate::cast::number::fits;
use crate::function::one_nan;
use crate::operators::divide_decimals;
use crate::types::type_name;

/// What a group has seen: values, when positive; nothing, when zero; an overflow, when negative.
type Count = i64;
const OVERFLOWED: Count = i64::MIN;

trait Addend: ArrowPrimitiveType + Send {
    /// The sum, and whether it overflowed.
    fn add(a: Self::Native, b: Self::Native) -> (Self::Native, bool);
}

impl Addend for Int64Type {
    fn add(a: i64, b: i64) -> (i64, bool) {
        a.overflowing_add(b)
    }
}

impl Addend for Decimal128Type {
    fn add(a: i128, b: i128) -> (i128, bool) {
        a.overflowing_add(b)
    }
}

impl Addend for Float64Type {
    fn add(a: f64, b: f64) -> (f64, bool) {
        (a + b, false)
    }
}

/// The state of `sum` is the sum, null without values. The others add the count, and `try_` its overflow.
struct Sum<T: Addend> {
    totals: Vec<(T::Native, Count)>,
    sum_type: DataType,
    result: DataType,
    average: bool,
    on_failure: OnFailure,
}

pub(super) fn make(setup: &Setup, average: bool, on_failure: OnFailure) -> Result<Box<dyn Groups>> {
    let result = setup.result.clone();
    Ok(match setup.inputs[0].clone() {
        DataType::Decimal128(_, scale) => {
            let sum_type = DataType::Decimal128(38, scale);
            Box::new(Sum::<Decimal128Type> { totals: Vec::new(), sum_type, result, average, on_failure })
        }
        sum_type @ DataType::Int64 => {
            Box::new(Sum::<Int64Type> { totals: Vec::new(), sum_type, result, average, on_failure })
        }
        sum_type => Box::new(Sum::<Float64Type> { totals: Vec::new(), sum_type, result, average, on_failure }),
    })
}

impl<T: Addend> Sum<T> {
    fn add(&mut self, sums: &ArrayRef, batch: Batch<'_>, count: impl Fn(usize) -> Count) -> Result<()> {
        self.totals.resize(batch.group_count, (T::Native::ZERO, 0));
        let (values, mut any_overflow) = (sums.as_primitive::<T>().values(), false);
        batch.for_each(Some(sums), |row, group| {
            let total = &mut self.totals[group];
            let (sum, overflow) = T::add(total.0, values[row]);
            *total = (sum, if overflow { OVERFLOWED } else { total.1.saturating_add(count(row)) });
            any_overflow |= overflow;
        });
        self.check(any_overflow)
    }

    fn check(&self, overflow: bool) -> Result<()> {
        if overflow && self.on_failure == OnFailure::Error {
            let (name, ty) = (if self.average { "avg" } else { "sum" }, type_name(&self.result));
            return exec_err!(
                "{name} overflows {ty}. Cast its input to a wider type, or use try_{name} to get NULL instead"
            );
        }
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> (ArrayRef, Vec<Count>) {
        let (sums, counts): (Vec<_>, Vec<_>) = emit.take_needed(&mut self.totals).into_iter().unzip();
        let nulls = Some(counts.iter().map(|&count| count > 0).collect::<NullBuffer>()).filter(|n| n.null_count() > 0);
        (Arc::new(PrimitiveArray::<T>::new(sums.into(), nulls).with_data_type(self.sum_type.clone())), counts)
    }
}

impl<T: Addend> Groups for Sum<T> {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.add(&values[0], batch, |_| 1)
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        let Some(counts) = state.get(1) else { return self.update(state, batch) };
        let counts = counts.as_primitive::<Int64Type>().values();
        self.add(&state[0], batch, |row| counts[row])?;
        if let Some(overflows) = state.get(2) {
            Batch { filter: Some(overflows.as_boolean()), ..batch }
                .for_each(None, |_, group| self.totals[group].1 = OVERFLOWED);
        }
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (sums, counts) = self.take(emit);
        Ok(match (self.on_failure, self.average) {
            (OnFailure::Error, false) => vec![sums],
            (OnFailure::Error, true) => vec![sums, Arc::new(Int64Array::from(counts))],
            (OnFailure::Null, _) => {
                let counts = Int64Array::from(counts);
                let overflows = BooleanArray::from_unary(&counts, |count| count < 0);
                vec![sums, Arc::new(counts), Arc::new(overflows)]
            }
        })
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (sums, counts) = self.take(emit);
        let divisors = counts.into_iter().map(|count| if self.average { count } else { 1 });
        Ok(match (&self.sum_type, &self.result) {
            (&DataType::Decimal128(_, from), &DataType::Decimal128(precision, to)) => {
                let results = sums.as_primitive::<Decimal128Type>().iter().zip(divisors).map(|(sum, divisor)| {
                    fits(
                        if self.average { divide_decimals(sum?, divisor.into(), (to - from).into())? } else { sum? },
                        precision,
                    )
                });
                let results: ArrayRef =
                    Arc::new(results.collect::<Decimal128Array>().with_data_type(self.result.clone()));
                self.check(results.null_count() > sums.null_count())?;
                results
            }
            (DataType::Float64, _) => {
                let values = sums.as_primitive::<Float64Type>().values().iter().zip(divisors);
                let values = values.map(|(sum, divisor)| one_nan(sum / divisor as f64)).collect();
                Arc::new(Float64Array::new(values, sums.nulls().cloned()))
            }
            _ => sums,
        })
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<(T::Native, Count)>()
    }
}
