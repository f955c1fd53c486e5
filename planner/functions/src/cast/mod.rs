//! `CAST` and `TRY_CAST`, by the rules of Spark's ANSI mode.

mod atomic;
mod expression;
pub(crate) mod number;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, exec_err, plan_err};

pub(crate) use expression::{SparkCast, cast_expr};
pub(crate) use text::show;

use crate::nested::{Lists, struct_field};
use crate::session::Session;
use crate::types::{DURATION, INTERVAL, is_datetime, is_interval, map_parts, type_name};

/// What becomes of a value that has no result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum OnFailure {
    Error,
    Null,
}

/// Whether Spark casts between two canonical types.
pub(crate) fn is_castable(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    if let Some((from, to)) = map_parts(from).zip(map_parts(to)) {
        return is_castable(from.0, to.0) && is_castable(from.1, to.1);
    }
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, Utf8) => true,
        (List(from), List(to)) => is_castable(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => {
            from.len() == to.len()
                && from.iter().zip(to).all(|(from, to)| is_castable(from.data_type(), to.data_type()))
        }
        (Utf8, _) => to.is_numeric() || is_datetime(to) || matches!(to, Boolean | Binary) || *to == INTERVAL,
        (Boolean | Timestamp(_, Some(_)), number) | (number, Boolean | Timestamp(_, Some(_)))
            if number.is_numeric() =>
        {
            true
        }
        _ if is_interval(from) && to.is_numeric() => *from != INTERVAL && !to.is_floating(),
        _ if is_interval(from) => *to == DURATION || *to == INTERVAL,
        _ => (from.is_numeric() && to.is_numeric()) || (is_datetime(from) && is_datetime(to)),
    }
}

pub(crate) fn refuse<T>(from: &DataType, to: &DataType) -> Result<T> {
    let cure = match (from, to) {
        (DataType::Date32, _) if to.is_numeric() => ". Use unix_date",
        (_, DataType::Date32) if from.is_numeric() => ". Use date_from_unix_date",
        _ => "",
    };
    plan_err!("{} cannot be cast to {}{cure}", type_name(from), type_name(to))
}

/// Casts an array of any Arrow type to a canonical type.
pub(crate) fn cast(array: &ArrayRef, to: &DataType, on_failure: OnFailure, session: &Session) -> Result<ArrayRef> {
    let from = array.data_type();
    if from == to {
        return Ok(Arc::clone(array));
    }
    let child = |array: &ArrayRef, to: &DataType| cast(array, to, on_failure, session);
    match (from, to, map_parts(to)) {
        (DataType::Null, ..) => Ok(new_null_array(to, array.len())),
        (DataType::Map(..), _, Some((key, value))) => {
            let map = Lists::of(array)?;
            let (keys, values) = (child(&map.field(0)?, key)?, child(&map.field(1)?, value)?);
            map.into_map(keys, values)
        }
        (DataType::List(_), DataType::List(item), _) => {
            let lists = Lists::of(array)?;
            let values = child(&lists.values, item.data_type())?;
            lists.with_values(values).into_array()
        }
        (DataType::Struct(from), DataType::Struct(fields), _) if from.len() == fields.len() => {
            let columns = fields.iter().enumerate();
            let columns = columns.map(|(at, field)| child(&struct_field(array.as_struct(), at)?, field.data_type()));
            let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
            Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?))
        }
        _ => {
            let canonical = session.canonical(from);
            if canonical != *from {
                let options = CastOptions { safe: on_failure == OnFailure::Null, ..CastOptions::default() };
                return child(&cast_with_options(array, &canonical, &options)?, to);
            }
            let result = match to {
                DataType::Utf8 => text::to_text(array, session)?,
                _ if is_castable(from, to) => atomic::convert(array, to, session)?,
                _ => return refuse(from, to),
            };
            if on_failure == OnFailure::Error
                && result.null_count() > array.null_count()
                && let Some(row) = first_failure(array, &result)
            {
                return exec_err!(
                    "the {} {} cannot be cast to {}. Correct the value, or use try_cast to get NULL instead",
                    type_name(from),
                    show(array, row, session),
                    type_name(to)
                );
            }
            Ok(result)
        }
    }
}

/// A float that is not finite is a null decimal in Spark, not an error.
fn first_failure(array: &ArrayRef, result: &ArrayRef) -> Option<usize> {
    let doubles = array.data_type().is_floating() && result.data_type().is_decimal();
    let doubles = doubles.then(|| arrow::compute::cast(array, &DataType::Float64).ok()).flatten();
    let is_finite =
        |row| doubles.as_ref().is_none_or(|doubles| doubles.as_primitive::<Float64Type>().value(row).is_finite());
    (0..array.len()).find(|&row| array.is_valid(row) && result.is_null(row) && is_finite(row))
}
