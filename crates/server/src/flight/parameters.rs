//! Prepared statements. Their parameters become literals, so a key in one is looked up as any other is.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use rillway::{Error, Result};
use rillway_functions::type_name;
use serde::{Deserialize, Serialize};

use super::text::pieces;
use crate::limits::{PARAMETERS, SQL_BYTES};
use crate::sql::check_length;

/// A prepared statement. The client holds it as its handle, so one that is never closed costs the server nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Prepared {
    pub(super) sql: String,
    /// The literals that are bound to its parameters.
    pub(super) values: Vec<String>,
}

/// Where a parameter is in the text, and its number from 0.
struct Marker(std::ops::Range<usize>, usize);

impl Prepared {
    pub(super) fn from_handle(handle: &[u8]) -> Result<Self> {
        serde_json::from_slice(handle).map_err(|_| Error::Refused("that is no handle of a prepared statement".into()))
    }

    pub(super) fn handle(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(|error| Error::Failed(error.to_string()))
    }

    /// How many parameters it takes.
    pub(super) fn count(&self) -> Result<usize> {
        Ok(self.markers()?.iter().map(|Marker(_, number)| number + 1).max().unwrap_or(0))
    }

    /// The statement with its values in place.
    pub(super) fn text(&self) -> Result<String> {
        let (count, given) = (self.count()?, self.values.len());
        if count != given {
            return Err(Error::Refused(format!("the statement has {count} parameters, and {given} values are bound")));
        }
        let (mut text, mut copied) = (String::new(), 0);
        for Marker(place, number) in self.markers()? {
            // The spaces keep a value from joining its neighbours.
            text.extend([&self.sql[copied..place.start], " ", &self.values[number], " "]);
            copied = place.end;
            check_length(&text)?;
        }
        Ok(text + &self.sql[copied..])
    }

    fn markers(&self) -> Result<Vec<Marker>> {
        check_length(&self.sql)?;
        let (mut pieces, mut markers, mut unnumbered) = (pieces(&self.sql).peekable(), Vec::new(), 0);
        while let Some(piece) = pieces.next() {
            if piece.is("?") {
                markers.push(Marker(piece.at..piece.end(), unnumbered));
                unnumbered += 1;
            } else if let Some(digits) = pieces.next_if(|next| piece.is("$") && next.at == piece.end()) {
                let number = digits.text.parse().ok().and_then(|number: usize| number.checked_sub(1));
                markers.extend(number.map(|number| Marker(piece.at..digits.end(), number)));
            }
        }
        if unnumbered != 0 && unnumbered != markers.len() {
            return Err(Error::Refused("write all parameters as ?, or all as $1, $2 and so on".to_owned()));
        }
        if markers.iter().any(|Marker(_, number)| *number >= PARAMETERS) {
            return Err(Error::Refused(format!("a statement may have at most {PARAMETERS} parameters")));
        }
        Ok(markers)
    }
}

/// The values of one row of `rows`, as literals.
pub(super) fn literals(rows: &RecordBatch, row: usize) -> Result<Vec<String>> {
    let spell = |(index, column): (usize, &ArrayRef)| {
        literal(&column.slice(row, 1)).map_err(|error| Error::Refused(format!("parameter {}: {error}", index + 1)))
    };
    rows.columns().iter().enumerate().map(spell).collect()
}

/// The literal for the only value of `value`.
fn literal(value: &ArrayRef) -> Result<String> {
    use DataType as T;
    if value.logical_null_count() > 0 {
        return Ok("NULL".to_owned());
    }
    let as_type = |kind: &T| cast_with_options(value, kind, &CastOptions { safe: false, ..CastOptions::default() });
    let spelled = |kind: &T| array_value_to_string(&as_type(kind)?, 0);
    let text = match value.data_type() {
        T::Boolean => spelled(&T::Boolean)?,
        kind if kind.is_integer() => spelled(kind)?,
        kind if kind.is_decimal() => spelled(kind)? + "BD",
        kind if kind.is_floating() => {
            let (number, kind) = (as_type(&T::Float64)?.as_primitive::<Float64Type>().value(0), type_name(kind));
            format!("CAST('{}' AS {kind})", format!("{number:e}").replace("inf", "Infinity"))
        }
        T::Utf8 | T::LargeUtf8 | T::Utf8View => {
            format!("'{}'", as_type(&T::Utf8)?.as_string::<i32>().value(0).replace('\\', "\\\\").replace('\'', "\\'"))
        }
        T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => format!("X'{}'", spelled(&T::Binary)?),
        T::Date32 | T::Date64 => format!("DATE '{}'", spelled(&T::Date32)?),
        T::Timestamp(_, None) => format!("TIMESTAMP_NTZ '{}'", spelled(&T::Timestamp(TimeUnit::Microsecond, None))?),
        T::Timestamp(..) => {
            format!("TIMESTAMP '{}'", spelled(&T::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())))?)
        }
        T::Dictionary(_, values) => literal(&as_type(values)?)?,
        T::List(_) => {
            let items = value.as_list::<i32>().value(0);
            let items = (0..items.len().min(SQL_BYTES)).map(|item| literal(&items.slice(item, 1)));
            format!("array({})", items.collect::<Result<Vec<_>>>()?.join(", "))
        }
        other => return Err(Error::Refused(format!("a {} cannot be bound. Pass it as text", type_name(other)))),
    };
    check_length(&text)?;
    Ok(if text.starts_with('-') { format!("({text})") } else { text })
}
