//! The memory source.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    Backlog, BatchStream, Budget, Cursor, Error, Partition, Position, Range, Result, Scan, Source, SourceDefinition,
    Split, Status,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use uuid::Uuid;

use crate::columns;

const PARTITION: &str = "memory";
const BATCH_ROWS: usize = 8192;

/// All that was pushed under one name.
#[derive(Debug)]
pub(super) struct Feed {
    /// Tells this feed's offsets from those of another process.
    id: String,
    pushed: watch::Sender<Pushed>,
}

#[derive(Debug, Default)]
struct Pushed {
    first_schema: Option<SchemaRef>,
    /// Each batch with the offset of its first row.
    batches: Vec<(u64, RecordBatch)>,
    rows: u64,
    bytes: u64,
    is_closed: bool,
}

impl Default for Feed {
    fn default() -> Self {
        Self { id: Uuid::new_v4().to_string(), pushed: watch::Sender::default() }
    }
}

impl Feed {
    pub(super) fn push(&self, batch: RecordBatch) {
        let bytes: usize =
            batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum();
        self.pushed.send_modify(|pushed| {
            pushed.first_schema.get_or_insert_with(|| batch.schema());
            pushed.bytes += bytes as u64;
            for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
                let rows = BATCH_ROWS.min(batch.num_rows() - start);
                pushed.batches.push((pushed.rows, batch.slice(start, rows)));
                pushed.rows += rows as u64;
            }
        });
    }

    pub(super) fn close(&self) {
        self.pushed.send_modify(|pushed| pushed.is_closed = true);
    }
}

/// The rows `from..to`. It serves as range, split and position, the last being all rows so far.
#[derive(Serialize, Deserialize)]
struct Span {
    feed: String,
    from: u64,
    to: u64,
}

impl Versioned for Span {
    const WHAT: &'static str = "offset of a memory source";
    const VERSION: u64 = 1;
}

#[derive(Clone)]
pub(super) struct MemorySource {
    name: String,
    schema: SchemaRef,
    feed: Arc<Feed>,
}

impl MemorySource {
    pub(super) fn new(definition: &SourceDefinition, feed: Arc<Feed>) -> Result<Self> {
        let name = definition.name.clone();
        if let Some(column) = definition.columns.iter().find(|column| column.metadata_key.is_some()) {
            return Err(Error::Invalid(format!(
                "a memory source has no metadata. Remove the column `{}`",
                column.field.name()
            )));
        }
        let schema = match &definition.columns[..] {
            [] => feed.pushed.borrow().first_schema.clone().ok_or_else(|| {
                Error::Invalid(format!(
                    "the memory source `{name}` has no columns. Declare them, or push a batch first"
                ))
            })?,
            columns => Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|column| column.field.clone())))),
        };
        Ok(Self { name, schema, feed })
    }

    fn write(&self, from: u64, to: u64) -> serde_json::Value {
        Span { feed: self.feed.id.clone(), from, to }.to_json()
    }

    fn span(&self, json: &serde_json::Value) -> Result<Span> {
        Some(Span::from_json(json)?).filter(|span| span.feed == self.feed.id).ok_or_else(|| {
            Error::Invalid(format!(
                "the checkpoint has read `{}` from another MemoryConnector, whose rows are gone. Use a new checkpoint",
                self.name
            ))
        })
    }

    /// The parts of batches that hold a span's rows, each with its offset.
    fn slices(&self, span: &Span) -> Vec<(u64, RecordBatch)> {
        let batches = &self.feed.pushed.borrow().batches;
        let first = batches.partition_point(|(start, batch)| start + batch.num_rows() as u64 <= span.from);
        let slice = |(start, batch): &(u64, RecordBatch)| {
            let (from, to) = (span.from.max(*start), span.to.min(start + batch.num_rows() as u64));
            (from, batch.slice((from - start) as usize, to.saturating_sub(from) as usize))
        };
        batches[first..].iter().take_while(|(start, _)| *start < span.to).map(slice).collect()
    }
}

#[async_trait]
impl Source for MemorySource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn describe(&self) -> String {
        format!("memory {}", self.name)
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        Some(Range(self.write(self.span(&earlier.0).ok()?.from, self.span(&later.0).ok()?.to)))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let taken = position.map(|position| self.span(&position.0)).transpose()?.map_or(0, |span| span.to);
        Ok(Box::new(MemoryCursor { source: self.clone(), taken, frozen_at: None, has_seen_close: false }))
    }

    async fn split(&self, range: &Range, _tasks: usize) -> Result<Vec<Split>> {
        let split = |(from, batch): (u64, RecordBatch)| {
            let weight = batch.num_rows() as u64;
            Split { work: self.write(from, from + weight), weight, partition: PARTITION.into() }
        };
        Ok(self.slices(&self.span(&range.0)?).into_iter().map(split).collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (source, scan) = (self.clone(), scan.clone());
        let batches = self.slices(&self.span(&split.work)?).into_iter().map(move |(_, batch)| {
            columns::batch(&source.schema, &scan, batch.num_rows(), |name| {
                let in_any_case =
                    || batch.schema_ref().fields().iter().position(|it| it.name().eq_ignore_ascii_case(name));
                batch.column_by_name(name).or_else(|| Some(batch.column(in_any_case()?))).cloned().ok_or_else(|| {
                    Error::Failed(format!(
                        "a batch pushed to `{}` has no column `{name}`. Push every declared column",
                        source.name
                    ))
                })
            })
        });
        Ok(stream::iter(batches).boxed())
    }
}

struct MemoryCursor {
    source: MemorySource,
    taken: u64,
    frozen_at: Option<u64>,
    /// `ready` announces the end once, so that a job with other sources does not spin on it.
    has_seen_close: bool,
}

#[async_trait]
impl Cursor for MemoryCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        let pushed = self.source.feed.pushed.borrow();
        let most = match budget {
            Budget::Unlimited => u64::MAX,
            Budget::Limited { rows, bytes } => {
                rows.unwrap_or(u64::MAX).min(bytes / (pushed.bytes / pushed.rows.max(1)).max(1)).max(1)
            }
        };
        let (from, to) = (self.taken, self.frozen_at.unwrap_or(pushed.rows).min(self.taken.saturating_add(most)));
        self.taken = from.max(to);
        Ok((from < to).then(|| Range(self.source.write(from, to))))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.taken = self.source.span(&range.0)?.to;
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.advance(range).map(|()| Some(range.clone()))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.frozen_at.get_or_insert(self.source.feed.pushed.borrow().rows);
        Ok(())
    }

    fn position(&self) -> Position {
        Position(self.source.write(0, self.taken))
    }

    fn backlog(&self) -> Option<Backlog> {
        let end = self.frozen_at.unwrap_or(self.source.feed.pushed.borrow().rows);
        Some(Backlog { unit: "records", partitions: vec![end.saturating_sub(self.taken)] })
    }

    fn status(&self) -> Status {
        let pushed = self.source.feed.pushed.borrow();
        let end = self.frozen_at.unwrap_or(pushed.rows);
        Status {
            offset: json!(self.taken),
            partitions: vec![Partition { name: PARTITION.into(), has_backlog: self.taken < end }],
            fraction: (end > 0).then(|| self.taken as f64 / end as f64),
            is_cut: false,
            finished: pushed.is_closed && self.taken >= pushed.rows,
        }
    }

    async fn ready(&mut self) {
        let mut changes = self.source.feed.pushed.subscribe();
        let has_news = |pushed: &Pushed| {
            self.taken < self.frozen_at.unwrap_or(pushed.rows) || (pushed.is_closed && !self.has_seen_close)
        };
        // The cursor keeps the sender alive, so this cannot fail.
        self.has_seen_close |= changes.wait_for(has_news).await.is_ok_and(|pushed| pushed.is_closed);
    }
}
