//! Whole columns from and to JSON text, by Spark's rules.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, make_array};
use arrow::datatypes::{DataType, Field};
use rillway_connector::{Error, Report, Result};
use rillway_time::{Pattern, Zone};

use super::token::{peek, skip_space};
use super::value::{self, Context};
use super::{JsonWriter, respell};
use crate::values::{Column, Spelling, Values, sql_name};
use crate::write::{Style, pack_rows};

/// How values are spelled.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rules {
    /// The zone of instants that name none.
    pub zone: Zone,
    /// The pattern of timestamps, in place of ISO 8601.
    pub timestamp_format: Option<Pattern>,
    /// The pattern of dates, in place of ISO 8601.
    pub date_format: Option<Pattern>,
    /// Whether a struct's null fields are written.
    pub writes_nulls: bool,
}

impl Rules {
    /// Spark's defaults.
    pub fn new(zone: Zone) -> Self {
        Self { zone, timestamp_format: None, date_format: None, writes_nulls: false }
    }

    fn spelling(&self) -> Spelling {
        let mut spelling = Spelling::plain(self.zone.clone());
        spelling.time.timestamp_format.clone_from(&self.timestamp_format);
        spelling.time.date_format.clone_from(&self.date_format);
        spelling
    }
}

/// Spark's `from_json`: reads each text as a struct, array or map of type `ty`.
///
/// Keys match exactly, and unknown ones are ignored. A field of the wrong type is null. Broken text gives a struct of
/// nulls, or a null array or map; null or blank text gives null. It also gives the rows that were broken or had such a
/// field.
pub fn parse_column(texts: &StringArray, ty: &DataType, rules: &Rules) -> Result<(ArrayRef, Vec<usize>)> {
    let mut column = Column::new(&Arc::new(Field::new("", ty.clone(), true)))
        .map_err(|part| Error::Invalid(format!("JSON cannot be read as {}. Use STRING", sql_name(&part))))?;
    let (spelling, report, mut malformed) = (rules.spelling(), Report::default(), Vec::new());
    let mut context =
        Context { spelling, is_permissive: true, had_misfit: false, report, scratch: Vec::new(), item_fields: 0 };
    for (row, text) in texts.iter().enumerate() {
        let text = text.unwrap_or_default().as_bytes();
        let at = skip_space(text, 0);
        let mut attempt = |text: &[u8]| {
            column.truncate(row);
            decode(text, at, &mut column, &mut context)
        };
        if at == text.len() {
            column.push_null();
        } else if !attempt(text) && !respell::double_quoted(text).is_some_and(|text| attempt(&text)) {
            column.truncate(row);
            context.had_misfit = true;
            match &mut column.values {
                Values::Struct { rows, columns, .. } if columns.iter().all(|column| column.field.is_nullable()) => {
                    columns.iter_mut().for_each(Column::push_null);
                    *rows += 1;
                }
                _ => column.push_null(),
            }
        }
        malformed.extend(std::mem::take(&mut context.had_misfit).then_some(row));
    }
    Ok((column.finish()?, malformed))
}

/// As in Spark, whatever follows the value is ignored, and a lone object is an array of one struct.
fn decode(text: &[u8], at: usize, column: &mut Column, context: &mut Context) -> bool {
    match (&mut column.values, peek(text, at)) {
        (_, b'n') => false,
        (Values::List { offsets, items }, b'{') if matches!(items.values, Values::Struct { .. }) => {
            value::decode_item(text, at, items, context).map(|_| offsets.push(items.len() as i32)).is_ok()
        }
        _ => value::decode_item(text, at, column, context).is_ok(),
    }
}

/// Spark's `to_json`: by default null fields are left out, and instants are given to the millisecond.
pub fn format_column(values: &dyn Array, rules: &Rules) -> Result<StringArray> {
    let style = Style::spark(rules.spelling().time, rules.writes_nulls)?;
    let (writer, nulls) = (JsonWriter::new(&make_array(values.to_data()), &style)?, values.logical_nulls());
    let (offsets, data) = pack_rows(values.len(), |row, out| {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            writer.write(row, out);
        }
    })?;
    Ok(StringArray::try_new(offsets, data, nulls)?)
}
