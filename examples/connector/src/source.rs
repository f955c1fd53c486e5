//! Reads messages in the order of their numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use rillway_connector::{BadRecord, Report, Result, Sequence};
use rillway_storage::Folder;

pub(crate) struct Inbox(pub(crate) Folder);

#[async_trait]
impl Sequence for Inbox {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, false), Field::new("text", DataType::Utf8, false)]))
    }

    fn describe(&self) -> String {
        format!("mailbox {}", self.0)
    }

    async fn count(&self, mut known: u64) -> Result<u64> {
        while self.0.stat(&known.to_string()).await?.is_some() {
            known += 1;
        }
        Ok(known)
    }

    async fn read(&self, numbers: Range<u64>, report: &Report) -> Result<RecordBatch> {
        let (mut ids, mut texts) = (Vec::new(), Vec::new());
        for id in numbers {
            let Ok(text) = String::from_utf8(self.0.get(&id.to_string()).await?.into()) else {
                let (place, reason) = (self.0.describe(&id.to_string()), "it is not UTF-8. Convert it".into());
                report.bad_record(BadRecord { place, column: None, reason, record: None })?;
                continue;
            };
            ids.push(id as i64);
            texts.push(text);
        }
        let (ids, texts) = (Int64Array::from(ids), StringArray::from(texts));
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(ids), Arc::new(texts)])?)
    }
}
