//! Percentiles and the mode, from sorted values and their counts.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, plan_err};

use super::collect::{self, Collected, Keep};
use super::{Groups, Setup};
use crate::nested::{Lists, pick};

const DEFAULT_ACCURACY: i64 = 10_000;

/// The percentages of a call, and whether they were given as an array.
struct Percentages(Vec<f64>, bool);

impl Percentages {
    fn of(setup: &Setup) -> Result<Self> {
        let Some(given) = setup.constant(1, "percentage")? else { return Ok(Self(vec![0.5], false)) };
        let is_array = matches!(given.data_type(), DataType::List(_));
        let values = if is_array { Lists::of(given)?.values } else { Arc::clone(given) };
        match values.as_primitive::<Float64Type>().iter().map(|p| p.filter(|p| (0.0..=1.0).contains(p))).collect() {
            Some(values) => Ok(Self(values, is_array)),
            None => plan_err!("a percentage must be from 0 to 1. The median is 0.5"),
        }
    }

    /// Something for each percentage of each group. An empty group gives `None`.
    fn each<T>(&self, groups: &Collected, find: impl Fn(Range<usize>, i64, f64) -> Option<T>) -> Vec<Option<T>> {
        let mut found = Vec::new();
        for range in (0..groups.lists.len()).map(|group| groups.lists.range(group)) {
            let total = groups.counts[range.clone()].iter().sum();
            found.extend(self.0.iter().map(|&percentage| find(range.clone(), total, percentage)));
        }
        found
    }

    fn shape(&self, values: ArrayRef, groups: &Lists) -> Result<ArrayRef> {
        if !self.1 {
            return Ok(values);
        }
        let nulls = Some(groups.offsets.lengths().map(|length| length > 0).collect());
        Lists { offsets: OffsetBuffer::from_repeated_length(self.0.len(), groups.len()), values, nulls }.into_array()
    }
}

/// The position of the value that has `rank` values before it.
fn at_rank(counts: &[i64], mut range: Range<usize>, mut rank: i64) -> Option<usize> {
    range.find(|&at| {
        rank -= counts[at];
        rank < 0
    })
}

pub(super) fn exact(setup: &Setup) -> Result<Box<dyn Groups>> {
    let percentages = Percentages::of(setup)?;
    Ok(collect::make(&DataType::Float64, Keep::Counts, move |groups| {
        let values = groups.lists.values.as_primitive::<Float64Type>();
        let results = percentages.each(&groups, |range, total, percentage| {
            let rank = (total - 1) as f64 * percentage;
            let value = |rank: f64| Some(values.value(at_rank(&groups.counts, range.clone(), rank as i64)?));
            let (low, high) = (value(rank.floor())?, value(rank.ceil())?);
            Some(if low == high || rank.fract() == 0.0 {
                low
            } else {
                (rank.ceil() - rank) * low + rank.fract() * high
            })
        });
        percentages.shape(Arc::new(Float64Array::from(results)), &groups.lists)
    }))
}

pub(super) fn approximate(setup: &Setup) -> Result<Box<dyn Groups>> {
    let percentages = Percentages::of(setup)?;
    let accuracy =
        setup.constant(2, "accuracy")?.map_or(DEFAULT_ACCURACY, |given| given.as_primitive::<Int64Type>().value(0));
    if accuracy < 1 {
        return plan_err!("the accuracy of a percentile must be positive. The default is {DEFAULT_ACCURACY}");
    }
    Ok(collect::make(&setup.inputs[0], Keep::Buckets(accuracy), move |groups| {
        let positions = percentages.each(&groups, |range, total, percentage| {
            at_rank(&groups.counts, range, (total as f64 * percentage).ceil() as i64 - 1)
        });
        percentages.shape(pick(&groups.lists.values, positions)?, &groups.lists)
    }))
}

/// Of equally frequent values, the least.
pub(super) fn mode(setup: &Setup) -> Result<Box<dyn Groups>> {
    Ok(collect::make(&setup.inputs[0], Keep::Counts, |Collected { lists, counts }| {
        pick(&lists.values, (0..lists.len()).map(|group| lists.range(group).rev().max_by_key(|&at| counts[at])))
    }))
}
