//! An answer as JSON.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use datafusion::physical_plan::SendableRecordBatchStream;
use futures::TryStreamExt;
use rillway::connector::Options;
use rillway::{Error, Result};
use rillway_formats::{Format, WriteFormat};
use rillway_functions::type_name;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::limits::RESULT_BYTES;

/// Rows are encoded this many at a time, so that little is encoded past the limit on bytes.
const ROWS_AT_A_TIME: usize = 64;

#[derive(Serialize)]
pub(super) struct Rows {
    columns: Vec<Column>,
    rows: Vec<Vec<Option<Box<RawValue>>>>,
    /// Whether a limit left rows out.
    truncated: bool,
}

#[derive(Serialize)]
struct Column {
    name: String,
    r#type: String,
}

impl Rows {
    /// The first `limit` rows. Values are spelled as a JSON sink spells them.
    pub(super) async fn of(mut answer: SendableRecordBatchStream, limit: usize) -> Result<Self> {
        let fields = answer.schema().fields().clone();
        let column = |field: &Arc<Field>| Column { name: field.name().clone(), r#type: type_name(field.data_type()) };
        let mut result = Self { columns: fields.iter().map(column).collect(), rows: Vec::new(), truncated: false };
        let mut size = 0;
        while let Some(batch) = answer.try_next().await? {
            let batch = numbered(&batch)?;
            let format = WriteFormat::for_messages(Format::Json, &mut Options::default(), batch.schema(), "UTC")?;
            for start in (0..batch.num_rows()).step_by(ROWS_AT_A_TIME) {
                let objects = format.messages(&batch.slice(start, ROWS_AT_A_TIME.min(batch.num_rows() - start)))?;
                for object in objects.iter().flatten() {
                    size += object.len();
                    if result.rows.len() == limit || size > RESULT_BYTES {
                        return Ok(Self { truncated: true, ..result });
                    }
                    let mut values: HashMap<usize, Box<RawValue>> =
                        serde_json::from_slice(object).map_err(|error| Error::Failed(error.to_string()))?;
                    result.rows.push((0..batch.num_columns()).map(|column| values.remove(&column)).collect());
                }
            }
        }
        Ok(result)
    }
}

/// The batch with its columns named by position, since two may have one name.
fn numbered(batch: &RecordBatch) -> Result<RecordBatch> {
    let fields = batch.columns().iter().enumerate();
    let fields = fields.map(|(index, column)| Field::new(index.to_string(), column.data_type().clone(), true));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::new(Schema::new(Vec::from_iter(fields))),
        batch.columns().to_vec(),
        &options,
    )?)
}
