//! A source's metadata in the types that a job declares.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field};
use rillway_connector::{Error, Result};

use crate::values::{sql_name, strict_cast};

/// The offered spelling of the `key` that `field` asks for.
pub(super) fn offered_key(field: &Field, key: &str, offered: &[(&str, DataType)]) -> Result<String> {
    let name = field.name();
    match offered.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
        Some((known, ty)) if fits(ty, field.data_type()) => Ok((*known).to_owned()),
        Some((_, ty)) => Err(Error::Invalid(format!(
            "the column `{name}` holds the metadata '{key}'. Declare it as {}",
            sql_name(ty)
        ))),
        None => Err(Error::Invalid(format!(
            "the column `{name}` asks for the metadata '{key}'. The source has {}",
            Vec::from_iter(offered.iter().map(|(known, _)| format!("'{known}'"))).join(", ")
        ))),
    }
}

fn fits(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Utf8 | Binary, Utf8 | Binary) | (Int8 | Int16 | Int32, Int64) => true,
        (Timestamp(_, Some(_)), Timestamp(_, Some(_))) => true,
        (List(from), List(to)) => fits(from.data_type(), to.data_type()),
        (Map(from, _), Map(to, _)) => match (from.data_type(), to.data_type()) {
            (Struct(from), Struct(to)) => from.iter().zip(to).all(|(from, to)| fits(from.data_type(), to.data_type())),
            _ => false,
        },
        (Struct(from), Struct(to)) if from.len() == to.len() => from
            .iter()
            .zip(to)
            .all(|(from, to)| from.name().eq_ignore_ascii_case(to.name()) && fits(from.data_type(), to.data_type())),
        _ => from == to,
    }
}

/// `values` in the type of `field`, and the rows that it cannot hold, each with the reason.
pub(super) fn convert(values: &ArrayRef, field: &Field) -> Result<(ArrayRef, Vec<(usize, String)>)> {
    let cast = |values: &ArrayRef| strict_cast(values, field.data_type());
    let mut misfits = Vec::new();
    let converted = cast(values).or_else(|_| {
        let (declared, offered) = (sql_name(field.data_type()), sql_name(values.data_type()));
        let fitting = UInt32Array::from_iter((0..values.len() as u32).map(|row| {
            let does_fit = take(values, &UInt32Array::from(vec![row]), None).and_then(|one| cast(&one)).is_ok();
            if !does_fit {
                misfits.push((row as usize, format!("{declared} cannot hold the value. Declare it as {offered}")));
            }
            does_fit.then_some(row)
        }));
        cast(&take(values, &fitting, None)?)
    })?;
    if !field.is_nullable() && values.null_count() > 0 {
        let reason = "the value is null, but the column is NOT NULL. Drop the NOT NULL";
        misfits.extend((0..values.len()).filter(|&row| values.is_null(row)).map(|row| (row, reason.to_owned())));
    }
    Ok((converted, misfits))
}
