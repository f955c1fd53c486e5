//! A whole source for an input of records that are numbered from 0 and never change.

use std::ops;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::versioned::Versioned;
use crate::{
    Backlog, BatchStream, Budget, Cursor, Error, Partition, Position, Range, Report, Result, Scan, Source, Split,
    Status,
};

/// The most records that one call of [`Sequence::read`] is asked for, and the fewest that are worth a task.
const BATCH_RECORDS: u64 = 8192;

/// An input that grows at its end, whose records are numbered from 0 and never change. [`Numbered`] makes a source of it.
#[async_trait]
pub trait Sequence: Send + Sync + 'static {
    /// About how large a record is, for the bound on an epoch's bytes.
    const RECORD_BYTES: u64 = 1024;

    /// The columns.
    fn schema(&self) -> SchemaRef;

    /// What is read, for people. It is logged, and a checkpoint that has read anything else is refused. So it names the
    /// input, and holds no secret.
    fn describe(&self) -> String;

    /// How many records there are now. There have been at least `known`, so a search can start there.
    async fn count(&self, known: u64) -> Result<u64>;

    /// The rows of the records `numbers`, with all columns. A record that cannot be decoded goes to `report`.
    async fn read(&self, numbers: ops::Range<u64>, report: &Report) -> Result<RecordBatch>;

    /// Waits until there may be more records. Dropping the future must lose nothing. By default it sleeps for 50 ms.
    async fn ready(&self) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The source that reads a [`Sequence`], exactly once.
#[derive(Debug)]
pub struct Numbered<S>(Arc<S>);

impl<S: Sequence> Numbered<S> {
    /// A source that starts at the record 0.
    pub fn new(sequence: S) -> Self {
        Self(Arc::new(sequence))
    }

    fn span(&self, numbers: ops::Range<u64>) -> Span {
        Span { input: self.0.describe(), from: numbers.start, to: numbers.end }
    }

    fn numbers(&self, json: &serde_json::Value) -> Result<ops::Range<u64>> {
        let (Span { input, from, to }, own) = (Span::from_json(json)?, self.0.describe());
        if input != own {
            let cure = "Go back to it, or use a new checkpoint";
            return Err(Error::Invalid(format!("the checkpoint has read {input}, not {own}. {cure}")));
        }
        Ok(from..to)
    }
}

/// Some records of an input. It serves as range, split and position.
#[derive(Serialize, Deserialize)]
struct Span {
    input: String,
    from: u64,
    to: u64,
}

impl Versioned for Span {
    const WHAT: &'static str = "offset of a source of numbered records";
    const VERSION: u64 = 1;
}

/// Cuts `numbers` into runs of `size`.
fn runs(numbers: ops::Range<u64>, size: u64) -> impl Iterator<Item = ops::Range<u64>> {
    let starts = numbers.clone().step_by(usize::try_from(size).unwrap_or(usize::MAX));
    starts.map(move |from| from..numbers.end.min(from.saturating_add(size)))
}

#[async_trait]
impl<S: Sequence> Source for Numbered<S> {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn describe(&self) -> String {
        self.0.describe()
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        Some(Range(self.span(self.numbers(&earlier.0).ok()?.start..self.numbers(&later.0).ok()?.end).to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let next = position.map_or(Ok(0..0), |position| self.numbers(&position.0))?.end;
        Ok(Box::new(Bookmark { source: Self(Arc::clone(&self.0)), next, end: next, is_frozen: false }))
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        let numbers = self.numbers(&range.0)?;
        let size = numbers.end.saturating_sub(numbers.start).div_ceil(tasks.max(1) as u64).max(BATCH_RECORDS);
        let split = |run: ops::Range<u64>| {
            let weight = run.end - run.start;
            Split { work: self.span(run).to_json(), weight, partition: String::new() }
        };
        Ok(runs(numbers, size).map(split).collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (sequence, scan) = (Arc::clone(&self.0), Arc::new(scan.clone()));
        let read = move |run| {
            let (sequence, scan) = (Arc::clone(&sequence), Arc::clone(&scan));
            async move { Ok(sequence.read(run, &scan.report).await?.project(&scan.columns)?) }
        };
        Ok(stream::iter(runs(self.numbers(&split.work)?, BATCH_RECORDS)).then(read).boxed())
    }
}

/// The records before `next` are planned, and those before `end` are known to exist.
struct Bookmark<S> {
    source: Numbered<S>,
    next: u64,
    end: u64,
    is_frozen: bool,
}

impl<S: Sequence> Bookmark<S> {
    async fn look(&mut self) -> Result<()> {
        if self.is_frozen {
            return Ok(());
        }
        let count = self.source.0.count(self.end).await?;
        if count < self.end {
            let (input, known) = (self.source.describe(), self.end);
            return Err(Error::Failed(format!(
                "{input} had {known} records, and now has {count}. Restore it, or use a new checkpoint"
            )));
        }
        self.end = count;
        Ok(())
    }
}

#[async_trait]
impl<S: Sequence> Cursor for Bookmark<S> {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        self.look().await?;
        let most = match budget {
            Budget::Unlimited => u64::MAX,
            Budget::Limited { rows, bytes } => rows.unwrap_or(u64::MAX).min(bytes / S::RECORD_BYTES.max(1)).max(1),
        };
        let numbers = self.next..self.end.min(self.next.saturating_add(most));
        self.next = numbers.end;
        Ok((!numbers.is_empty()).then(|| Range(self.source.span(numbers).to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.next = self.source.numbers(&range.0)?.end;
        self.end = self.end.max(self.next);
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        self.advance(range)?;
        self.look().await.map(|()| Some(range.clone()))
    }

    async fn freeze(&mut self) -> Result<()> {
        self.look().await.map(|()| self.is_frozen = true)
    }

    fn position(&self) -> Position {
        Position(self.source.span(0..self.next).to_json())
    }

    fn status(&self) -> Status {
        let partition = Partition { name: String::new(), has_backlog: self.next < self.end };
        Status { offset: self.next.into(), partitions: vec![partition], ..Status::default() }
    }

    fn backlog(&self) -> Option<Backlog> {
        Some(Backlog { unit: "records", partitions: vec![self.end - self.next] })
    }

    async fn ready(&mut self) {
        self.source.0.ready().await;
    }
}
