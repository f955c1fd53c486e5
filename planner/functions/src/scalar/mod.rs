//! The scalar functions, by kind.

mod array;
mod array_search;
mod avro;
mod conditional;
mod conversions;
mod csv;
mod date_fields;
mod date_shifts;
mod date_text;
mod edits;
mod encoding;
mod java_regex;
mod json;
mod json_columns;
mod map;
mod math;
mod murmur;
mod number_text;
mod options;
mod regex;
mod rounding;
mod sequence;
pub(crate) mod series;
mod string;

use arrow::datatypes::DataType;

pub(crate) use array::field_index;
pub(crate) use map::unique_map;
pub(crate) use sequence::check_count;

use crate::function::{Call, Library, Typed};
use crate::types::common_type_of;

pub(crate) fn register(library: &mut Library) {
    // Among overloads that fit equally well the first wins, so strings come before arrays.
    for register in [
        string::register,
        regex::register,
        encoding::register,
        murmur::register,
        conversions::register,
        number_text::register,
        json::register,
        json_columns::register,
        csv::register,
        avro::register,
        math::register,
        rounding::register,
        conditional::register,
        date_fields::register,
        date_shifts::register,
        date_text::register,
        array::register,
        array_search::register,
        edits::register,
        sequence::register,
        map::register,
    ] {
        register(library);
    }
}

/// Types a call whose arguments and result all have one type.
fn all_alike(call: &Call<'_>) -> Option<Typed> {
    let common = common_type_of(call.types).filter(|_| !call.types.is_empty())?;
    Some((vec![common.clone(); call.types.len()], common))
}

/// The type of an array's elements. A bare `NULL` passes for an array.
fn item_type(ty: &DataType) -> Option<&DataType> {
    match ty {
        DataType::List(item) => Some(item.data_type()),
        DataType::Null => Some(ty),
        _ => None,
    }
}
