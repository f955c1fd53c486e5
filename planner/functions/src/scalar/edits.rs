//! Copies of a struct or an array with one part added or removed.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray, new_null_array};
use arrow::datatypes::DataType::{Int32, Struct, Utf8};
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err, internal_err, plan_err};

use super::array::field_index;
use super::item_type;
use crate::function::{Args, Call, Column, Int, Library, Typed};
use crate::nested::{Lists, chain};
use crate::types::{array_of, common_type};

pub(super) fn register(library: &mut Library) {
    library.add("with_field", |call| edited(call).filter(|_| call.types.len() == 3), edit);
    library.add("drop_field", |call| edited(call).filter(|_| call.types.len() == 2), edit).check(|call| {
        match edited(call) {
            Some((_, Struct(left))) if left.is_empty() => plan_err!("a struct cannot lose its last field"),
            _ => Ok(()),
        }
    });
    let typing = |call: &Call<'_>| {
        let common = common_type(item_type(call.types.first()?)?, call.types.get(2)?)?;
        Some((vec![array_of(common.clone()), Int32, common.clone()], array_of(common)))
    };
    library.add("array_insert", typing, insert);
}

/// `parts` with the one at `place` replaced by `new`, or removed. Without a place `new` is added.
fn changed<T>(mut parts: Vec<T>, place: Option<usize>, new: Option<T>) -> Vec<T> {
    let range = place.map_or(parts.len()..parts.len(), |place| place..place + 1);
    parts.splice(range, new);
    parts
}

fn edited(call: &Call<'_>) -> Option<Typed> {
    let (whole @ Struct(fields), name) = (call.types.first()?, call.text(1)?) else { return None };
    let value = call.types.get(2).cloned();
    let new = value.clone().map(|ty| Arc::new(Field::new(name, ty, true)));
    let wanted: Vec<DataType> = [whole.clone(), Utf8].into_iter().chain(value).collect();
    Some((wanted, Struct(changed(fields.to_vec(), field_index(fields, name), new).into())))
}

fn edit(args: &Args<'_>) -> Result<ArrayRef> {
    let Struct(result) = args.result else { return internal_err!("{} gives a struct", args.name) };
    let (fields, columns, nulls) = args.full(0)?.as_struct().clone().into_parts();
    let place = field_index(&fields, args.values[1].as_string::<i32>().value(0));
    let new = (args.values.len() > 2).then(|| args.full(2)).transpose()?;
    Ok(Arc::new(StructArray::try_new(result.clone(), changed(columns, place, new), nulls)?))
}

/// Positions count from 1, or from the end with -1 after the last. One outside the array pads it with nulls.
fn insert(args: &Args<'_>) -> Result<ArrayRef> {
    let (lists, positions) = (Lists::of(&args.values[0])?, Column::<Int>::new(&args.values[1])?);
    let (values, starts) = chain([&lists.values, &args.full(2)?, &new_null_array(lists.values.data_type(), 1)])?;
    let fill = |row, picks: &mut Vec<usize>| {
        let Some((range, position)) = lists.get(row).zip(positions.get(row)) else { return Ok(false) };
        let Some(distance) = (position.unsigned_abs() as usize).checked_sub(1) else {
            return exec_err!("array_insert counts positions from 1, or from -1 at the end, so 0 is none");
        };
        super::sequence::check_count(picks.len() + distance)?;
        let padding = std::iter::repeat_n(starts[2], distance.saturating_sub(range.len()));
        let (new, within) = ([starts[1] + row], distance.min(range.len()));
        let cut = if position > 0 { range.start + within } else { range.end - within };
        picks.extend(range.start..cut);
        match position > 0 {
            true => picks.extend(padding.chain(new)),
            false => picks.extend(new.into_iter().chain(padding)),
        }
        picks.extend(cut..range.end);
        Ok(true)
    };
    Lists::gather(&values, args.rows, fill)?.into_array()
}
