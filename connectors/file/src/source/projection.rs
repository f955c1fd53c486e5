//! Puts the columns that are the same throughout a file beside those of its records.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray, UInt32Array,
};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, FieldRef, Schema};
use rillway_connector::{BadRecord, Result, Scan};
use rillway_time::{Zone, parse_date, parse_local_timestamp, parse_timestamp};

use super::columns::{Columns, Metadata, Origin};
use super::logged::Piece;

pub(super) struct Projection {
    /// What to ask of the records.
    pub(super) stored: Scan,
    /// Each constant column with its place in the output, as long as the longest batch so far.
    constants: Vec<(usize, FieldRef, ArrayRef)>,
}

impl Projection {
    /// A folder's value that does not fit its column is an [`Error::BadRecord`](rillway_connector::Error::BadRecord)
    /// that is not yet reported.
    pub(super) fn new(columns: &Columns, piece: &Piece, place: &str, scan: &Scan) -> Result<Self> {
        let mut stored = Scan { wanted: scan.wanted.clone(), report: scan.report.clone(), ..Scan::default() };
        let (mut constants, mut in_record) = (Vec::new(), 0);
        for (column, (origin, field)) in
            columns.origins(&piece.name).into_iter().zip(columns.schema.fields()).enumerate()
        {
            let output = scan.columns.iter().position(|&wanted| wanted == column);
            let value = match (origin, output) {
                (Origin::Record, _) => {
                    stored.columns.extend(output.and(Some(in_record)));
                    stored.dictionaries.extend(scan.dictionaries.contains(&column).then_some(in_record));
                    in_record += 1;
                    continue;
                }
                (_, None) => continue,
                (Origin::Metadata(metadata), _) => convert(&fact(metadata, piece, place), field.data_type())?,
                (Origin::Folder(text), _) => parse(text.as_deref(), field, &columns.zone).ok_or_else(|| BadRecord {
                    place: place.to_owned(),
                    column: Some(field.name().clone()),
                    reason: format!(
                        "its folder says '{}', which the column cannot hold. Rename the folder or declare the \
                         column as STRING",
                        text.as_deref().unwrap_or("NULL")
                    ),
                    record: None,
                })?,
            };
            constants.extend(output.map(|output| (output, Arc::clone(field), value)));
        }
        Ok(Self { stored, constants })
    }

    pub(super) fn apply(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.constants.is_empty() {
            return Ok(batch);
        }
        let (schema, mut arrays, rows) = batch.into_parts();
        let mut fields = schema.fields().to_vec();
        for (output, field, values) in &mut self.constants {
            if values.len() < rows {
                *values = take(values, &UInt32Array::from(vec![0; rows]), None)?;
            }
            fields.insert(*output, Arc::clone(field));
            arrays.insert(*output, values.slice(0, rows));
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }
}

fn fact(metadata: Metadata, piece: &Piece, place: &str) -> ArrayRef {
    match metadata {
        Metadata::Path => Arc::new(StringArray::from(vec![place])),
        Metadata::Name => Arc::new(StringArray::from(vec![place.rsplit(['/', std::path::MAIN_SEPARATOR]).next()])),
        Metadata::Size => Arc::new(Int64Array::from(vec![piece.seen.size as i64])),
        Metadata::Modified => instant(piece.seen.modified),
    }
}

fn instant(micros: i64) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(vec![micros]).with_timezone("UTC"))
}

fn convert(value: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(value, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn parse(text: Option<&str>, field: &FieldRef, zone: &Zone) -> Option<ArrayRef> {
    let to = field.data_type();
    let value: ArrayRef = match (text.filter(|text| !text.is_empty() || to.is_string()), to) {
        (None, _) => return field.is_nullable().then(|| arrow::array::new_null_array(to, 1)),
        (Some(text), DataType::Timestamp(_, Some(_))) => instant(parse_timestamp(text.as_bytes(), zone)?),
        (Some(text), DataType::Timestamp(_, None)) => {
            Arc::new(TimestampMicrosecondArray::from(vec![parse_local_timestamp(text.as_bytes())?]))
        }
        (Some(text), DataType::Date32) => Arc::new(Date32Array::from(vec![parse_date(text.as_bytes())?])),
        (Some(text), _) => Arc::new(StringArray::from(vec![text])),
    };
    convert(&value, to).ok()
}
