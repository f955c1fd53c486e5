//! Functions of maps.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, StructArray};
use arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_err};

use super::array::{all_lists, end_to_end, side_by_side};
use super::array_search::Search;
use super::{all_alike, item_type};
use crate::cast::show;
use crate::function::{Args, Call, Library};
use crate::nested::{Lists, pick, sort_keys, validity};
use crate::session::Session;
use crate::types::{array_of, common_type, common_type_of, map_of, map_parts};

/// A map of these rows, none of which may have a key twice.
pub(crate) fn unique_map(rows: Lists, keys: ArrayRef, values: ArrayRef, session: &Session) -> Result<ArrayRef> {
    let (comparable, mut seen) = (sort_keys(&keys)?, HashSet::new());
    for row in 0..rows.len() {
        seen.clear();
        if let Some(at) = rows.range(row).find(|&at| !seen.insert(comparable.row(at))) {
            return exec_err!("a map cannot have the key {} twice. Remove one first", show(&keys, at, session));
        }
    }
    rows.into_map(keys, values)
}

fn from_entries(entries: Lists, args: &Args<'_>) -> Result<ArrayRef> {
    let (keys, values) = (entries.field(0)?, entries.field(1)?);
    unique_map(entries, keys, values, args.session)
}

pub(super) fn register(library: &mut Library) {
    constructors(library);
    for (name, index) in [("map_keys", 0), ("map_values", 1)] {
        let typing = move |call: &Call<'_>| {
            let (key, value) = map_parts(call.types.first()?)?;
            Some((vec![call.types[0].clone()], array_of([key, value][index].clone())))
        };
        library.add(name, typing, move |args| {
            let map = Lists::of(&args.values[0])?;
            let part = map.field(index)?;
            map.with_values(part).into_array()
        });
    }
    let entry = |key: &DataType, value: &DataType| {
        vec![Field::new("key", key.clone(), true), Field::new("value", value.clone(), true)]
    };
    library.add(
        "map_entries",
        move |call| {
            let (key, value) = map_parts(call.types.first()?)?;
            Some((vec![call.types[0].clone()], array_of(DataType::Struct(entry(key, value).into()))))
        },
        move |args| {
            let map = Lists::of(&args.values[0])?;
            let (keys, values) = (map.field(0)?, map.field(1)?);
            let entries =
                StructArray::try_new(entry(keys.data_type(), values.data_type()).into(), vec![keys, values], None)?;
            map.with_values(Arc::new(entries)).into_array()
        },
    );
    let lookup = |call: &Call<'_>| {
        let (key, value) = map_parts(call.types.first()?)?;
        let key = common_type(key, call.types.get(1)?)?;
        Some((vec![map_of(key.clone(), value.clone()), key], value.clone()))
    };
    for name in ["subscript", "element_at", "try_element_at"] {
        library.add(name, lookup, |args| {
            let search = Search::new(args)?;
            pick(&search.lists.field(1)?, (0..args.rows).map(|row| search.find(row).flatten()))
        });
    }
    library.add(
        "map_contains_key",
        move |call| Some((lookup(call)?.0, DataType::Boolean)),
        |args| {
            let search = Search::new(args)?;
            Ok(Arc::new((0..args.rows).map(|row| Some(search.find(row)?.is_some())).collect::<BooleanArray>()))
        },
    );
}

fn constructors(library: &mut Library) {
    let alternating = |call: &Call<'_>| {
        let common = |first| common_type_of(call.types.iter().skip(first).step_by(2));
        let (key, value) = (common(0)?, common(1)?);
        let wanted = [key.clone(), value.clone()].into_iter().cycle().take(call.types.len() / 2 * 2).collect();
        Some((wanted, map_of(key, value)))
    };
    library.add("map", alternating, |args| {
        let part =
            |first| side_by_side(&args.values.iter().skip(first).step_by(2).cloned().collect::<Vec<_>>(), args.rows);
        let (rows, values) = (part(0)?, part(1)?.values);
        let keys = Arc::clone(&rows.values);
        unique_map(rows, keys, values, args.session)
    });
    let arrays = |call: &Call<'_>| {
        let (key, value) = (item_type(call.types.first()?)?.clone(), item_type(call.types.get(1)?)?.clone());
        Some((vec![array_of(key.clone()), array_of(value.clone())], map_of(key, value)))
    };
    library.add("map_from_arrays", arrays, |args| {
        let parts = all_lists(args)?;
        let lengths = |row| Some((parts[0].get(row)?.len(), parts[1].get(row)?.len()));
        if let Some((keys, values)) = (0..args.rows).filter_map(lengths).find(|(keys, values)| keys != values) {
            return exec_err!("map_from_arrays got {keys} keys and {values} values. Give it a value for each key");
        }
        let (rows, columns) = Lists::align(&parts, args.rows)?;
        unique_map(rows, Arc::clone(&columns[0]), Arc::clone(&columns[1]), args.session)
    });
    let entries = |call: &Call<'_>| {
        let DataType::Struct(fields) = item_type(call.types.first()?)? else { return None };
        let [key, value] = &fields[..] else { return None };
        Some((vec![call.types[0].clone()], map_of(key.data_type().clone(), value.data_type().clone())))
    };
    library.add("map_from_entries", entries, |args| {
        let lists = Lists::of(&args.values[0])?;
        let is_valid = validity(&lists.values);
        let whole = Lists::gather(&lists.values, args.rows, |row, picks| {
            picks.extend(lists.range(row));
            Ok(lists.is_valid(row) && lists.range(row).all(&is_valid))
        });
        from_entries(whole?, args)
    });
    library.add(
        "map_concat",
        |call| all_alike(call).filter(|(_, ty)| map_parts(ty).is_some()),
        |args| from_entries(end_to_end(&all_lists(args)?, args.rows)?, args),
    );
}
