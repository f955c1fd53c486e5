//! Functions that compare the elements of arrays.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::DataType::{Boolean, Int64, List};
use datafusion::common::Result;

use super::array::{all_lists, end_to_end, keeps_type, with_element};
use super::{all_alike, item_type};
use crate::function::{Args, Bool, Call, Column, Library};
use crate::nested::{Lists, normalize_floats, pick, sort_keys, validity};

/// The elements of each row, and which of them equal that row's second argument.
pub(super) struct Search {
    pub(super) lists: Lists,
    matches: BooleanArray,
    needles: Option<arrow::buffer::NullBuffer>,
}

impl Search {
    /// Searches the elements of an array, or the keys of a map.
    pub(super) fn new(args: &Args<'_>) -> Result<Self> {
        let (lists, needles) = (Lists::of(&args.full(0)?)?, &args.values[1]);
        let is_map = crate::types::map_parts(args.values[0].data_type()).is_some();
        let haystack = if is_map { lists.field(0)? } else { Arc::clone(&lists.values) };
        let ty = haystack.data_type();
        let matches = if needles.len() == 1 && !ty.is_nested() && !ty.is_null() {
            eq(&normalize_floats(&haystack), &arrow::array::Scalar::new(normalize_floats(needles)))?
        } else {
            let (keys, wanted) = (sort_keys(&haystack)?, sort_keys(needles)?);
            lists
                .rows_of_elements()
                .zip(&keys)
                .map(|(row, key)| Some(key == wanted.row(row.min(needles.len() - 1))))
                .collect()
        };
        let matches = if arrow::array::Array::null_count(&matches) > 0 {
            arrow::compute::prep_null_mask_filter(&matches)
        } else {
            matches
        };
        Ok(Self { lists, matches, needles: args.full(1)?.logical_nulls() })
    }

    fn is_valid(&self, row: usize) -> bool {
        self.lists.is_valid(row) && self.needles.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// The position of the first match, if any, unless an argument is null.
    pub(super) fn find(&self, row: usize) -> Option<Option<usize>> {
        self.is_valid(row).then(|| self.lists.range(row).find(|&at| self.matches.value(at)))
    }
}

pub(super) fn register(library: &mut Library) {
    library.add(
        "array_contains",
        |call| Some((with_element(call)?.0, Boolean)),
        |args| {
            let search = Search::new(args)?;
            let is_valid = validity(&search.lists.values);
            let contains = |row| match search.find(row)? {
                Some(_) => Some(true),
                None => search.lists.range(row).all(&is_valid).then_some(false),
            };
            Ok(Arc::new((0..args.rows).map(contains).collect::<BooleanArray>()))
        },
    );
    library.add(
        "array_position",
        |call| Some((with_element(call)?.0, Int64)),
        |args| {
            let search = Search::new(args)?;
            let position = |row| Some(search.find(row)?.map_or(0, |at| at - search.lists.range(row).start + 1) as i64);
            Ok(Arc::new((0..args.rows).map(position).collect::<Int64Array>()))
        },
    );
    library.add("array_remove", with_element, |args| {
        let search = Search::new(args)?;
        let others = Lists::gather(&search.lists.values, args.rows, |row, picks| {
            picks.extend(search.lists.range(row).filter(|&at| !search.matches.value(at)));
            Ok(search.is_valid(row))
        });
        others?.into_array()
    });
    orders(library);
    sets(library);
}

fn orders(library: &mut Library) {
    library.add("sort_array", |call| keeps_type(call, &[Boolean]), |args| sort(args, false)).defaults(1, [true]);
    library.add("array_sort", |call| keeps_type(call, &[Boolean]), |args| sort(args, true)).defaults(1, [true]);
    for (name, greatest) in [("array_max", true), ("array_min", false)] {
        let typing = |call: &Call<'_>| Some((keeps_type(call, &[])?.0, item_type(&call.types[0])?.clone()));
        library.add(name, typing, move |args| {
            let lists = Lists::of(&args.values[0])?;
            let (keys, is_valid) = (sort_keys(&lists.values)?, validity(&lists.values));
            let extreme = |row| {
                let (candidates, key) = (lists.range(row).filter(|&at| is_valid(at)), |&at: &usize| keys.row(at));
                if greatest { candidates.max_by_key(key) } else { candidates.min_by_key(key) }
            };
            pick(&lists.values, (0..args.rows).map(extreme))
        });
    }
}

fn sort(args: &Args<'_>, nulls_last: bool) -> Result<ArrayRef> {
    let (lists, ascending) = (Lists::of(&args.values[0])?, Column::<Bool>::new(&args.values[1])?);
    let (keys, is_valid) = (sort_keys(&lists.values)?, validity(&lists.values));
    let sorted = Lists::gather(&lists.values, args.rows, |row, picks| {
        let start = picks.len();
        picks.extend(lists.range(row));
        picks[start..].sort_by_key(|&at| (nulls_last && !is_valid(at), keys.row(at)));
        if ascending.get(row) == Some(false) {
            picks[start..].reverse();
        }
        Ok(lists.is_valid(row) && ascending.get(row).is_some())
    });
    sorted?.into_array()
}

fn sets(library: &mut Library) {
    let pair = |call: &Call<'_>| all_alike(call).filter(|(types, ty)| types.len() == 2 && matches!(ty, List(_)));
    library.add(
        "array_distinct",
        |call| keeps_type(call, &[]),
        |args| distinct(&Lists::of(&args.values[0])?, None, args),
    );
    library.add("array_union", pair, |args| distinct(&end_to_end(&all_lists(args)?, args.rows)?, None, args));
    for (name, shared) in [("array_intersect", true), ("array_except", false)] {
        library.add(name, pair, move |args| {
            distinct(&Lists::of(&args.values[0])?, Some((&Lists::of(&args.values[1])?, shared)), args)
        });
    }
    library.add(
        "arrays_overlap",
        move |call| Some((pair(call)?.0, Boolean)),
        |args| {
            let (left, right) = (Lists::of(&args.values[0])?, Lists::of(&args.values[1])?);
            let (left_keys, right_keys) = (sort_keys(&left.values)?, sort_keys(&right.values)?);
            let (left_valid, right_valid) = (validity(&left.values), validity(&right.values));
            let overlap = |row| {
                let (mut left, mut right) = (left.get(row)?, right.get(row)?);
                let known: HashSet<_> = left.clone().filter(|&at| left_valid(at)).map(|at| left_keys.row(at)).collect();
                if right.clone().any(|at| known.contains(&right_keys.row(at))) {
                    return Some(true);
                }
                (left.is_empty() || right.is_empty() || (left.all(&left_valid) && right.all(&right_valid)))
                    .then_some(false)
            };
            Ok(Arc::new((0..args.rows).map(overlap).collect::<BooleanArray>()))
        },
    );
}

/// The first of each value. With `filter`, only the values that another array has (true) or lacks (false).
fn distinct(lists: &Lists, filter: Option<(&Lists, bool)>, args: &Args<'_>) -> Result<ArrayRef> {
    let keys = sort_keys(&lists.values)?;
    let filter =
        filter.map(|(other, shared)| sort_keys(&other.values).map(|keys| (other, keys, shared))).transpose()?;
    let (mut seen, mut others) = (HashSet::new(), HashSet::new());
    let kept = Lists::gather(&lists.values, args.rows, |row, picks| {
        seen.clear();
        others.clear();
        others.extend(filter.iter().flat_map(|(other, keys, _)| other.range(row).map(|at| keys.row(at))));
        let shared = filter.as_ref().is_some_and(|(.., shared)| *shared);
        picks.extend(
            lists.range(row).filter(|&at| others.contains(&keys.row(at)) == shared && seen.insert(keys.row(at))),
        );
        Ok(lists.is_valid(row) && filter.as_ref().is_none_or(|(other, ..)| other.is_valid(row)))
    });
    kept?.into_array()
}
