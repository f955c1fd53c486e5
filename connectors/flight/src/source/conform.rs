//! Fits a client's columns to the declared ones, by name. No value changes, but for fractions of a microsecond.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, SchemaRef};
use arrow::error::ArrowError;

/// `batch` as `declared`, without any other columns, or what is wrong with it.
pub(super) fn conform(batch: &RecordBatch, declared: &SchemaRef) -> Result<RecordBatch, String> {
    let columns = by_name(batch.schema_ref().fields(), batch.columns(), declared.fields(), "")?;
    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(declared), columns, &rows).map_err(|cause| cause.to_string())
}

fn by_name(given: &Fields, arrays: &[ArrayRef], declared: &Fields, parent: &str) -> Result<Vec<ArrayRef>, String> {
    let column = |field: &Arc<Field>| {
        let (name, path) = (field.name(), format!("{parent}{}", field.name()));
        let find =
            |matches: &dyn Fn(&str) -> bool| Vec::from_iter((0..given.len()).filter(|&at| matches(given[at].name())));
        let mut found = find(&|other| other == name);
        if found.is_empty() {
            found = find(&|other| other.to_lowercase() == name.to_lowercase());
        }
        match found[..] {
            [at] => convert(&arrays[at], field.data_type(), &path),
            [] => {
                let all = Vec::from_iter(given.iter().take(50).map(|field| field.name().as_str())).join(", ");
                Err(format!("the column `{path}` is declared, and is not among those sent ({all})"))
            }
            _ => Err(format!("the column `{path}` is sent more than once")),
        }
    };
    declared.iter().map(column).collect()
}

fn convert(array: &ArrayRef, to: &DataType, path: &str) -> Result<ArrayRef, String> {
    use DataType::*;
    let unfit = |cause: ArrowError| format!("the column `{path}` has a value that does not fit {to} ({cause})");
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = |to: &DataType| cast_with_options(array, to, &strict).map_err(unfit);
    Ok(match (array.data_type(), to) {
        (from, to) if from == to => Arc::clone(array),
        (Null, _) => new_null_array(to, array.len()),
        (Dictionary(_, values), _) => convert(&cast(values)?, to, path)?,
        (LargeList(item) | FixedSizeList(item, _), List(_)) => convert(&cast(&List(Arc::clone(item)))?, to, path)?,
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = array.as_list::<i32>().clone().into_parts();
            let items = convert(&items, item.data_type(), path)?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls).map_err(unfit)?)
        }
        (Struct(given), Struct(declared)) => {
            let (array, parent) = (array.as_struct(), format!("{path}."));
            let (columns, nulls) = (by_name(given, array.columns(), declared, &parent)?, array.nulls().cloned());
            Arc::new(StructArray::try_new_with_length(declared.clone(), columns, nulls, array.len()).map_err(unfit)?)
        }
        (Map(..), Map(entry, is_sorted)) => {
            let Struct(pair) = entry.data_type() else {
                return Err(format!("the column `{path}` is declared wrongly"));
            };
            // Writers name a map's two fields in several ways, so these go by position.
            let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            let columns =
                entries.columns().iter().zip(pair).map(|(column, field)| convert(column, field.data_type(), path));
            let entries =
                StructArray::try_new(pair.clone(), columns.collect::<Result<_, _>>()?, None).map_err(unfit)?;
            Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *is_sorted).map_err(unfit)?)
        }
        // Views may share their bytes, and the cast would ask for room for all copies before it found them too many.
        (Utf8View | BinaryView, _) if viewed_bytes(array) > i32::MAX as u64 => {
            return Err(format!("the values of the column `{path}` add up to over 2 GB, too much for one batch"));
        }
        (from, to) if keeps_values(from, to) => cast(to)?,
        (from, to) => return Err(format!("the column `{path}` is sent as {from}, and is declared as {to}")),
    })
}

/// The size of an array of views once each has its own bytes.
fn viewed_bytes(array: &ArrayRef) -> u64 {
    let texts = array.as_string_view_opt().into_iter().flat_map(|views| views.lengths());
    let binaries = array.as_binary_view_opt().into_iter().flat_map(|views| views.lengths());
    texts.chain(binaries).map(u64::from).sum()
}

/// Whether a cast either gives the same value or fails.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (_, Decimal128(..)) if from.is_integer() => true,
        _ if from.is_integer() && to.is_integer() => true,
        (Int8 | Int16 | UInt8 | UInt16 | Float16, Float32 | Float64) | (Int32 | UInt32 | Float32, Float64) => true,
        (Decimal32(_, from) | Decimal64(_, from) | Decimal128(_, from) | Decimal256(_, from), Decimal128(_, to)) => {
            from <= to
        }
        (LargeUtf8 | Utf8View, Utf8) | (LargeBinary | BinaryView | FixedSizeBinary(_), Binary) | (Date64, Date32) => {
            true
        }
        // A time without a zone is no instant.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() == to.is_some(),
        _ => false,
    }
}
