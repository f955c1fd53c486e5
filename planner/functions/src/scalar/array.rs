//! Making arrays, and taking elements and stretches of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringBuilder, StructArray, new_empty_array};
use arrow::datatypes::DataType::{self, Int32, Int64, List, Struct, Utf8};
use arrow::datatypes::{Field, Fields};
use datafusion::common::{Result, exec_err, internal_datafusion_err};

use super::string::join;
use super::{all_alike, item_type};
use crate::function::{Args, Call, Column, Emit, Int, Library, Long, Str, Typed, check_size};
use crate::nested::{Lists, chain, pick, validity};
use crate::types::{array_of, common_type, common_type_of};

/// The field with this name, or else with this name in another letter case.
pub(crate) fn field_index(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| fields.iter().position(|field| field.name().eq_ignore_ascii_case(name)))
}

/// Types a call on an array and `rest` that gives an array of the same type.
pub(super) fn keeps_type(call: &Call<'_>, rest: &[DataType]) -> Option<Typed> {
    let array = array_of(item_type(call.types.first()?)?.clone());
    Some(([std::slice::from_ref(&array), rest].concat(), array))
}

/// The common type of an array's elements and a second argument.
pub(super) fn with_element(call: &Call<'_>) -> Option<(Vec<DataType>, DataType)> {
    let [array, element] = call.types else { return None };
    let common = common_type(item_type(array)?, element)?;
    Some((vec![array_of(common.clone()), common.clone()], array_of(common)))
}

pub(super) fn register(library: &mut Library) {
    constructors(library);
    elements(library);
    let size = |call: &Call<'_>| match call.types {
        [map @ DataType::Map(..)] => Some((vec![map.clone()], Int32)),
        _ => keeps_type(call, &[]).map(|(wanted, _)| (wanted, Int32)),
    };
    library.add("size cardinality array_size", size, |args| {
        let lists = Lists::of(&args.values[0])?;
        Ok(Arc::new(Int32Array::new(lists.offsets.lengths().map(|length| length as i32).collect(), lists.nulls)))
    });
    library.add("slice", |call| keeps_type(call, &[Int32, Int32]), slice);
    library.add(
        "reverse",
        |call| keeps_type(call, &[]),
        |args| rearrange(args, |_, lists, row, picks| picks.extend(lists.range(row).rev())),
    );
    library.add(
        "array_compact",
        |call| keeps_type(call, &[]),
        |args| rearrange(args, |is_valid, lists, row, picks| picks.extend(lists.range(row).filter(|&at| is_valid(at)))),
    );
    let nested = |call: &Call<'_>| match call.types {
        [outer @ List(inner)] if matches!(inner.data_type(), List(_)) => {
            Some((vec![outer.clone()], inner.data_type().clone()))
        }
        _ => None,
    };
    library.add("flatten", nested, |args| {
        let outer = Lists::of(&args.values[0])?;
        let inner = Lists::of(&outer.values)?;
        let flatten = |row, picks: &mut Vec<usize>| {
            Ok(outer.is_valid(row)
                && outer.range(row).all(|at| inner.get(at).map(|range| picks.extend(range)).is_some()))
        };
        Lists::gather(&inner.values, args.rows, flatten)?.into_array()
    });
    let texts = |call: &Call<'_>| Some(([array_of(Utf8), Utf8, Utf8].get(..call.types.len().max(2))?.to_vec(), Utf8));
    library.add("array_join", texts, array_join);
}

fn rearrange(
    args: &Args<'_>,
    arrange: impl Fn(&dyn Fn(usize) -> bool, &Lists, usize, &mut Vec<usize>),
) -> Result<ArrayRef> {
    let lists = Lists::of(&args.values[0])?;
    let is_valid = validity(&lists.values);
    let row = |row, picks: &mut Vec<usize>| {
        arrange(&is_valid, &lists, row, picks);
        Ok(lists.is_valid(row))
    };
    Lists::gather(&lists.values, args.rows, row)?.into_array()
}

/// Each row's arguments as one row of elements.
pub(super) fn side_by_side(values: &[ArrayRef], rows: usize) -> Result<Lists> {
    let (all, starts) = if values.is_empty() { (new_empty_array(&DataType::Null), vec![]) } else { chain(values)? };
    Lists::gather(&all, rows, |row, picks| {
        picks.extend(starts.iter().zip(values).map(|(start, value)| start + row.min(value.len() - 1)));
        Ok(true)
    })
}

/// Each row's elements from all parts, in turn. A null part makes the row null.
pub(super) fn end_to_end(parts: &[Lists], rows: usize) -> Result<Lists> {
    let (all, starts) = chain(parts.iter().map(|part| &part.values))?;
    Lists::gather(&all, rows, |row, picks| {
        picks.extend(parts.iter().zip(&starts).flat_map(|(part, start)| part.range(row).map(move |at| start + at)));
        Ok(parts.iter().all(|part| part.is_valid(row)))
    })
}

pub(super) fn all_lists(args: &Args<'_>) -> Result<Vec<Lists>> {
    args.values.iter().map(Lists::of).collect()
}

fn constructors(library: &mut Library) {
    library.add(
        "array",
        |call| common_type_of(call.types).map(|item| (vec![item.clone(); call.types.len()], array_of(item))),
        |args| side_by_side(&args.values, args.rows)?.into_array(),
    );
    library.add(
        "concat",
        |call| all_alike(call).filter(|(_, ty)| matches!(ty, List(_))),
        |args| end_to_end(&all_lists(args)?, args.rows)?.into_array(),
    );
    for (name, at_end) in [("array_append", true), ("array_prepend", false)] {
        library.add(name, with_element, move |args| {
            let mut parts = [side_by_side(&args.values[1..], args.rows)?, Lists::of(&args.values[0])?];
            parts.rotate_left(at_end.into());
            end_to_end(&parts, args.rows)?.into_array()
        });
    }
    library.add(
        "array_repeat",
        |call| call.types.first().map(|item| (vec![item.clone(), Int32], array_of(item.clone()))),
        |args| {
            let counts = Column::<Int>::new(&args.values[1])?;
            let count = |row| counts.get(row).map(|count| count.max(0) as usize);
            super::sequence::check_count((0..args.rows).filter_map(count).sum())?;
            let repeat =
                |row, picks: &mut Vec<usize>| Ok(count(row).map(|n| picks.resize(picks.len() + n, row)).is_some());
            Lists::gather(&args.full(0)?, args.rows, repeat)?.into_array()
        },
    );
    let zipped = |call: &Call<'_>| {
        let items = call.types.iter().map(item_type).collect::<Option<Vec<_>>>().filter(|items| !items.is_empty())?;
        let fields = items.iter().enumerate().map(|(index, &item)| Field::new(index.to_string(), item.clone(), true));
        Some((items.iter().map(|&item| array_of(item.clone())).collect(), array_of(Struct(fields.collect()))))
    };
    library.add("arrays_zip", zipped, |args| {
        let Some(Struct(fields)) = item_type(args.result) else { return Err(internal_datafusion_err!("not zipped")) };
        let (rows, columns) = Lists::align(&all_lists(args)?, args.rows)?;
        rows.with_values(Arc::new(StructArray::try_new(fields.clone(), columns, None)?)).into_array()
    });
}

fn elements(library: &mut Library) {
    for (name, first, strict) in
        [("subscript", 0, true), ("get", 0, false), ("element_at", 1, true), ("try_element_at", 1, false)]
    {
        let typing = |call: &Call<'_>| {
            let (wanted, array) = keeps_type(call, &[Int64]).filter(|_| call.types.get(1) != Some(&Utf8))?;
            Some((wanted, item_type(&array)?.clone()))
        };
        library.add(name, typing, move |args| element(args, first, strict));
    }
    let field = |call: &Call<'_>| {
        let Struct(fields) = item_type(call.types.first()?)? else { return None };
        let field = &fields[field_index(fields, call.text(1)?)?];
        Some((vec![call.types[0].clone(), Utf8], array_of(field.data_type().clone())))
    };
    library.add("subscript", field, |args| {
        let (lists, name) = (Lists::of(&args.values[0])?, args.values[1].as_string::<i32>().value(0));
        let values = lists.field(field_index(lists.values.as_struct().fields(), name).unwrap_or_default())?;
        lists.with_values(values).into_array()
    });
}

/// `first` is the index of the first element. Where it is 1, negative indexes count from the end.
fn element(args: &Args<'_>, first: i64, strict: bool) -> Result<ArrayRef> {
    let (lists, indexes) = (Lists::of(&args.values[0])?, Column::<Long>::new(&args.values[1])?);
    let position = |row| {
        let Some((mut range, index)) = lists.get(row).zip(indexes.get(row)) else { return Ok(None) };
        let length = range.len();
        let found = match (first, index) {
            (1, 0) => return exec_err!("{} has no element 0. The first is 1, and the last is -1", args.name),
            (1, ..0) => range.nth_back(index.unsigned_abs() as usize - 1),
            _ => usize::try_from(index - first).ok().and_then(|nth| range.nth(nth)),
        };
        if strict && found.is_none() {
            let cure = if first == 0 { "get" } else { "try_element_at" };
            return exec_err!("index {index} is outside an array of {length} elements. Use {cure} to get NULL instead");
        }
        Ok(found)
    };
    pick(&lists.values, (0..args.rows).map(position).collect::<Result<Vec<_>>>()?)
}

fn slice(args: &Args<'_>) -> Result<ArrayRef> {
    let lists = Lists::of(&args.values[0])?;
    let (starts, lengths) = (Column::<Int>::new(&args.values[1])?, Column::<Int>::new(&args.values[2])?);
    let sliced = Lists::gather(&lists.values, args.rows, |row, picks| {
        let (Some(range), Some(start), Some(length)) = (lists.get(row), starts.get(row), lengths.get(row)) else {
            return Ok(false);
        };
        if start == 0 || length < 0 {
            return exec_err!("slice cannot take {length} elements from {start}. The first is 1, and the last is -1");
        }
        let skip = if start > 0 { start - 1 } else { check_size(range.len())? + start };
        picks.extend(range.skip(usize::try_from(skip).unwrap_or(usize::MAX)).take(length as usize));
        Ok(true)
    });
    sliced?.into_array()
}

fn array_join(args: &Args<'_>) -> Result<ArrayRef> {
    let (lists, separators) = (Lists::of(&args.values[0])?, Column::<Str>::new(&args.values[1])?);
    let stand_ins = args.values.get(2).map(Column::<Str>::new).transpose()?;
    let (texts, mut builder, mut out) = (lists.values.as_string::<i32>(), StringBuilder::new(), String::new());
    for row in 0..args.rows {
        let stand_in = stand_ins.as_ref().map(|column| column.get(row));
        let filler = [separators.get(row), stand_in.flatten()].into_iter().flatten().map(str::len).sum::<usize>();
        check_size(lists.get(row).map_or(0, |range| range.len()).saturating_mul(filler))?;
        let joined =
            lists.get(row).zip(separators.get(row)).filter(|_| stand_in != Some(None)).map(|(range, separator)| {
                let text = |at| if texts.is_valid(at) { Some(texts.value(at)) } else { stand_in.flatten() };
                join(range.filter_map(text), separator, &mut out)
            });
        Emit::<Str>::emit(joined, &mut builder)?;
    }
    Ok(Arc::new(builder.finish()))
}
