//! What a query's filter says about the rows that it keeps, in terms that a source's statistics can answer.

use std::cmp::Ordering;
use std::ops::Bound;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

/// A condition that every row of use to the query meets. The query tests each row itself, so a source may ignore it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum Wanted {
    /// Any row may be of use.
    #[default]
    Anything,
    /// The column of this name lies between two bounds, each an array of one value.
    Between(String, Bound<ArrayRef>, Bound<ArrayRef>),
    /// All of these hold.
    AllOf(Vec<Wanted>),
    /// At least one of these holds.
    OneOf(Vec<Wanted>),
}

impl Wanted {
    /// Whether some rows may hold a wanted one. Given a column's name, `extremes` gives a value that none of those
    /// rows is under and one that none is over, each as an array of one value, if it knows them.
    pub fn may_be_among(&self, extremes: &dyn Fn(&str) -> Option<[ArrayRef; 2]>) -> bool {
        match self {
            Self::Anything => true,
            Self::Between(column, from, to) => extremes(column).is_none_or(|[least, most]| {
                !is_beyond(&most, from, Ordering::Less) && !is_beyond(&least, to, Ordering::Greater)
            }),
            Self::AllOf(parts) => parts.iter().all(|part| part.may_be_among(extremes)),
            Self::OneOf(parts) => parts.iter().any(|part| part.may_be_among(extremes)),
        }
    }
}

/// Whether `value` is known to lie outside `bound`, on that `side` of it.
fn is_beyond(value: &ArrayRef, bound: &Bound<ArrayRef>, side: Ordering) -> bool {
    match bound {
        Bound::Included(limit) => compare(value, limit) == Some(side),
        Bound::Excluded(limit) => compare(value, limit).is_some_and(|order| order != side.reverse()),
        Bound::Unbounded => false,
    }
}

/// Floats are not compared, as statistics leave out NaN, which SQL puts above every number.
fn compare(left: &ArrayRef, right: &ArrayRef) -> Option<Ordering> {
    use DataType::*;
    let is_comparable = match (left.data_type(), right.data_type()) {
        (Timestamp(unit, zone), Timestamp(other, its_zone)) => unit == other && zone.is_some() == its_zone.is_some(),
        (ty, other) => ty == other && (ty.is_integer() || matches!(ty, Decimal128(..) | Date32 | Utf8 | Boolean)),
    };
    if !is_comparable || [left, right].iter().any(|value| value.len() != 1 || value.is_null(0)) {
        return None;
    }
    make_comparator(left, right, SortOptions::default()).ok().map(|order| order(0, 0))
}
