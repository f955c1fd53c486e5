//! A source of the whole numbers below some end.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use rillway_connector::{Report, Result, Sequence};

pub struct Below(pub u64);

#[async_trait]
impl Sequence for Below {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, true)]))
    }

    fn describe(&self) -> String {
        "numbers".into()
    }

    async fn count(&self, _known: u64) -> Result<u64> {
        Ok(self.0)
    }

    async fn read(&self, numbers: Range<u64>, _report: &Report) -> Result<RecordBatch> {
        let column = Int64Array::from_iter_values(numbers.map(|number| number as i64));
        Ok(RecordBatch::try_new(self.schema(), vec![Arc::new(column)])?)
    }
}
