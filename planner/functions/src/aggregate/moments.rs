//! Variance, deviation, skewness and kurtosis, from central moments that merge without cancellation.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::Float64Type;
use datafusion::common::Result;
use datafusion::logical_expr::EmitTo;

use super::{Batch, Groups};
use crate::function::one_nan;

/// The count, the mean, and the sums of the second and higher powers of the distances from the mean.
struct Moments<const WIDTH: usize> {
    groups: Vec<[f64; WIDTH]>,
    finish: fn([f64; WIDTH]) -> Option<f64>,
}

pub(super) fn make<const WIDTH: usize>(finish: fn([f64; WIDTH]) -> Option<f64>) -> Result<Box<dyn Groups>> {
    Ok(Box::new(Moments { groups: Vec::new(), finish }))
}

#[inline]
fn combine(a: &mut [f64], b: &[f64]) {
    let (m, n) = (a[0], b[0]);
    if m == 0.0 {
        return a.copy_from_slice(b);
    }
    let gap = b[1] - a[1];
    let step = gap / (m + n);
    let spread = gap * step * m * n;
    if a.len() == 5 {
        a[4] += b[4]
            + spread * step * step * (m * m - m * n + n * n)
            + 6.0 * step * step * (m * m * b[2] + n * n * a[2])
            + 4.0 * step * (m * b[3] - n * a[3]);
        a[3] += b[3] + spread * step * (m - n) + 3.0 * step * (m * b[2] - n * a[2]);
    }
    a[2] += b[2] + spread;
    a[1] += step * n;
    a[0] += n;
}

impl<const WIDTH: usize> Groups for Moments<WIDTH> {
    fn update(&mut self, values: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.groups.resize(batch.group_count, [0.0; WIDTH]);
        let numbers = values[0].as_primitive::<Float64Type>().values();
        batch.for_each(Some(&values[0]), |row, group| {
            // The distance of an infinite value from itself is not a number.
            let distance = if numbers[row].is_finite() { 0.0 } else { f64::NAN };
            combine(&mut self.groups[group], &[1.0, numbers[row], distance, 0.0, 0.0][..WIDTH]);
        });
        Ok(())
    }

    fn merge(&mut self, state: &[ArrayRef], batch: Batch<'_>) -> Result<()> {
        self.groups.resize(batch.group_count, [0.0; WIDTH]);
        let columns: [_; WIDTH] = std::array::from_fn(|index| state[index].as_primitive::<Float64Type>().values());
        batch.for_each(Some(&state[0]), |row, group| {
            if columns[0][row] > 0.0 {
                combine(&mut self.groups[group], &columns.map(|column| column[row]));
            }
        });
        Ok(())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit.take_needed(&mut self.groups);
        let column =
            |index: usize| Arc::new(Float64Array::from_iter_values(groups.iter().map(|group| group[index]))) as _;
        Ok((0..WIDTH).map(column).collect())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let results = emit.take_needed(&mut self.groups).into_iter().map(|group| (self.finish)(group).map(one_nan));
        Ok(Arc::new(results.collect::<Float64Array>()))
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<[f64; WIDTH]>()
    }
}
