//! Spark's `rate-micro-batch`: a source that gives every epoch the same number of rows, whatever the clock says.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rillway::connector::versioned::Versioned;
use rillway::connector::{
    BatchStream, Budget, Connector, Cursor, Error, Options, Partition, Position, Range, Result, Scan, Source,
    SourceDefinition, Split, Status,
};
use serde::{Deserialize, Serialize};

pub(super) const NAME: &str = "rate-micro-batch";
const BATCH_ROWS: usize = 8_192;

pub(crate) struct RateBatches;

#[async_trait]
impl Connector for RateBatches {
    fn name(&self) -> &str {
        NAME
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        if definition.is_table || !definition.columns.is_empty() {
            return Err(Error::Invalid(format!(
                "{NAME} is a stream with columns of its own. Use readStream, with no schema"
            )));
        }
        let mut number = |key, least| {
            let expected = format!("a whole number of at least {least}");
            options.parsed(key, &expected, |text| text.trim().parse::<i64>().ok().filter(|&number| number >= least))
        };
        let rows =
            number("rowsperbatch", 1)?.ok_or_else(|| Error::Invalid("the option `rowsPerBatch` is missing".into()))?;
        let (step, millis) =
            (number("advancemillisperbatch", 0)?.unwrap_or(1_000), number("starttimestamp", 0)?.unwrap_or(0));
        let zone = definition.time_zone.as_str().into();
        Ok(Arc::new(Counter { rows, step, zone, next: Mark { value: 0, millis }, left: None }))
    }
}

/// The first value of a batch, and the time of all its rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mark {
    value: i64,
    millis: i64,
}

impl Versioned for Mark {
    const WHAT: &'static str = "position of a rate-micro-batch source";
    const VERSION: u64 = 1;
}

#[derive(Serialize, Deserialize)]
struct Span {
    from: Mark,
    to: Mark,
}

impl Versioned for Span {
    const WHAT: &'static str = "range of a rate-micro-batch source";
    const VERSION: u64 = 1;
}

/// The source, and each of its cursors.
#[derive(Clone)]
struct Counter {
    rows: i64,
    step: i64,
    zone: Arc<str>,
    next: Mark,
    /// Once it is frozen, whether the one batch that counts as available is still to come.
    left: Option<bool>,
}

#[async_trait]
impl Source for Counter {
    fn schema(&self) -> SchemaRef {
        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(&self.zone)));
        Arc::new(Schema::new(vec![Field::new("timestamp", instant, true), Field::new("value", DataType::Int64, true)]))
    }

    fn describe(&self) -> String {
        format!("{NAME} ({} rows a batch)", self.rows)
    }

    fn can_replay(&self) -> bool {
        true
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let next = position.map_or(Ok(self.next), |position| Mark::from_json(&position.0))?;
        Ok(Box::new(Self { next, ..self.clone() }))
    }

    async fn split(&self, range: &Range, _: usize) -> Result<Vec<Split>> {
        Ok(vec![Split { work: range.0.clone(), weight: 1, partition: String::new() }])
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let Span { from, to } = Span::from_json(&split.work)?;
        let (schema, zone, wanted) = (Source::schema(self), Arc::clone(&self.zone), scan.columns.clone());
        let batch = move |first: i64| {
            let values = Int64Array::from_iter_values((first..to.value).take(BATCH_ROWS));
            let times = TimestampMicrosecondArray::from_value(from.millis.saturating_mul(1_000), values.len());
            let columns: Vec<ArrayRef> = vec![Arc::new(times.with_timezone(Arc::clone(&zone))), Arc::new(values)];
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?.project(&wanted)?)
        };
        Ok(stream::iter((from.value..to.value).step_by(BATCH_ROWS)).map(batch).boxed())
    }
}

#[async_trait]
impl Cursor for Counter {
    async fn next(&mut self, _: Budget) -> Result<Option<Range>> {
        if self.left == Some(false) {
            return Ok(None);
        }
        let from = self.next;
        let to = Mark { value: from.value.saturating_add(self.rows), millis: from.millis.saturating_add(self.step) };
        (self.next, self.left) = (to, self.left.map(|_| false));
        Ok(Some(Range(Span { from, to }.to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.next = Span::from_json(&range.0)?.to;
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.advance(range).map(|()| Some(range.clone()))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.left.get_or_insert(true);
        Ok(())
    }

    fn position(&self) -> Position {
        Position(self.next.to_json())
    }

    fn status(&self) -> Status {
        let offset = serde_json::json!({ "offset": self.next.value, "timestamp": self.next.millis });
        Status { offset, partitions: vec![Partition::default()], ..Status::default() }
    }

    async fn ready(&mut self) {}
}
