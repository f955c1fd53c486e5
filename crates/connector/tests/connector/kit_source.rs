//! The kit against sources that each have one fault.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rillway_connector::kit::{self, numbered};
use rillway_connector::versioned::Versioned;
use rillway_connector::*;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::kit_sink::assert_caught;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    JoinDropsTheEarlier,
    JoinStartsAtZero,
    ReplaysBackwards,
    ResumeStandsStill,
    CannotResume,
    ContinuousSkipsARecord,
    StartsFromNowUndeclared,
    DiscardsAhead,
    DiscardsOnlyOnce,
    FreesWhatItReads,
    AcknowledgesBeforeSaving,
    WritesAtOpen,
}

/// The outside system: the records `0..end`, less those freed.
#[derive(Default)]
struct Queue {
    end: i64,
    freed: BTreeSet<i64>,
    read: BTreeSet<i64>,
}

#[derive(Serialize, Deserialize)]
struct Span {
    from: i64,
    to: i64,
}

impl Versioned for Span {
    const WHAT: &'static str = "span";
    const VERSION: u64 = 1;
}

#[derive(Clone)]
struct Reader {
    fault: Fault,
    queue: Arc<Mutex<Queue>>,
    /// Whether it saves records in the scratch folder and then frees them, as one that cannot replay does.
    saves: bool,
    context: Option<SourceContext>,
    next: i64,
}

impl Reader {
    fn scratch(&self) -> Option<&Folder> {
        self.context.as_ref().filter(|_| self.saves).map(|context| &context.scratch)
    }

    async fn has(&self, id: i64) -> Result<bool> {
        Ok(match self.scratch() {
            Some(scratch) if scratch.stat(&id.to_string()).await?.is_some() => true,
            _ => !self.queue.lock().freed.contains(&id),
        })
    }
}

#[async_trait]
impl Source for Reader {
    fn schema(&self) -> SchemaRef {
        numbered(0..0).schema()
    }

    fn describe(&self) -> String {
        "queue".into()
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn for_query(&self, context: &SourceContext) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self { context: Some(context.clone()), ..self.clone() }))
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        let (earlier, later) = (Span::from_json(&earlier.0).ok()?, Span::from_json(&later.0).ok()?);
        let from = match self.fault {
            Fault::JoinDropsTheEarlier => later.from,
            Fault::JoinStartsAtZero => 0,
            _ => earlier.from,
        };
        Some(Range(Span { from, to: later.to }.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        if let (Fault::WritesAtOpen, Some(context)) = (self.fault, &self.context) {
            context.scratch.put("opened", "".into()).await?;
        }
        let next = match position {
            Some(position) => Span::from_json(&position.0)?.to,
            None if self.fault == Fault::StartsFromNowUndeclared => self.queue.lock().end,
            None => {
                i64::from(self.fault == Fault::ContinuousSkipsARecord && self.context.iter().any(|it| it.is_continuous))
            }
        };
        Ok(Box::new(Self { next, ..self.clone() }))
    }

    async fn split(&self, range: &Range, _tasks: usize) -> Result<Vec<Split>> {
        Ok(vec![Split { work: range.0.clone(), weight: 1, partition: String::new() }])
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (Span { from, to }, mut batches) = (Span::from_json(&split.work)?, Vec::new());
        for id in from..to {
            if self.has(id).await? {
                batches.push(Ok(numbered(id..id + 1).project(&scan.columns)?));
            }
        }
        let mut queue = self.queue.lock();
        match self.fault {
            Fault::ReplaysBackwards if !queue.read.insert(from) => batches.reverse(),
            Fault::FreesWhatItReads => queue.freed.extend(from..to),
            _ => {}
        }
        Ok(stream::iter(batches).boxed())
    }
}

#[async_trait]
impl Cursor for Reader {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        let most = if let Budget::Limited { rows: Some(rows), .. } = budget { rows as i64 } else { 1000 };
        let (from, to) = (self.next, self.queue.lock().end.min(self.next + most));
        for id in from..to {
            if let Some(scratch) = self.scratch()
                && self.has(id).await?
            {
                if self.fault == Fault::AcknowledgesBeforeSaving {
                    self.queue.lock().freed.insert(id);
                }
                scratch.put(&id.to_string(), "".into()).await?;
                self.queue.lock().freed.insert(id);
            }
        }
        self.next = to;
        Ok((from < to).then(|| Range(Span { from, to }.to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        Span::from_json(&range.0).map(|span| self.next = span.to)
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        match self.fault {
            Fault::CannotResume => Ok(None),
            Fault::ResumeStandsStill => Ok(Some(range.clone())),
            _ => self.advance(range).map(|()| Some(range.clone())),
        }
    }

    async fn freeze(&mut self) -> Result<()> {
        Ok(())
    }

    fn position(&self) -> Position {
        Position(Span { from: 0, to: self.next }.to_json())
    }

    fn status(&self) -> Status {
        Status::default()
    }

    async fn ready(&mut self) {
        std::future::pending::<()>().await;
    }

    async fn discard(&mut self, range: &Range) -> Result<()> {
        let (span, mut queue) = (Span::from_json(&range.0)?, self.queue.lock());
        if self.fault == Fault::DiscardsOnlyOnce && queue.freed.contains(&span.from) {
            return Err(Error::Failed("it is gone already".into()));
        }
        queue.freed.extend(0..span.to + i64::from(self.fault == Fault::DiscardsAhead));
        Ok(())
    }
}

async fn check_source(fault: Fault) {
    let queue = Arc::new(Mutex::new(Queue { end: 7, ..Queue::default() }));
    kit::check_source(&Reader { fault, queue, saves: false, context: None, next: 0 }, &numbered(0..7)).await;
}

async fn check_recovery(fault: Fault, saves: bool) {
    let reader = Reader { fault, queue: Arc::default(), saves, context: None, next: 0 };
    let append = async |ids: std::ops::Range<i64>| {
        reader.queue.lock().end = ids.end;
        numbered(ids)
    };
    kit::check_recovery(async || Arc::new(reader.clone()) as _, append).await;
}

#[tokio::test]
async fn a_source_without_faults_passes() {
    check_source(Fault::None).await;
    check_recovery(Fault::None, false).await;
    check_recovery(Fault::None, true).await;
}

#[tokio::test]
async fn a_source_that_replays_or_joins_wrongly_is_caught() {
    for (fault, message) in [
        (Fault::JoinDropsTheEarlier, "the rows of a joined range"),
        (Fault::JoinStartsAtZero, "the rows of a joined range"),
        (Fault::ReplaysBackwards, "a replay by three tasks"),
        (Fault::ResumeStandsStill, "a restart after 0 ranges and 1 resumed"),
        (Fault::CannotResume, "`resume` gave no range"),
        (Fault::ContinuousSkipsARecord, "the rows under"),
    ] {
        assert_caught(check_source(fault), &[message]).await;
    }
}

#[tokio::test]
async fn a_source_that_a_crash_trips_up_is_caught() {
    let faults: [(_, _, &[_]); 9] = [
        (Fault::AcknowledgesBeforeSaving, true, &["after a crash before writing", "lost"]),
        (Fault::StartsFromNowUndeclared, false, &["lost"]),
        (Fault::ResumeStandsStill, false, &["repeated"]),
        (Fault::CannotResume, false, &["`can_replay` is true"]),
        (Fault::ReplaysBackwards, false, &["a replay of a range that was not discarded"]),
        (Fault::DiscardsAhead, false, &["a replay of a range that was not discarded"]),
        (Fault::FreesWhatItReads, false, &["a replay of a range that was not discarded"]),
        (Fault::DiscardsOnlyOnce, false, &["the source failed", "gone already"]),
        (Fault::WritesAtOpen, false, &["it wrote to the scratch folder"]),
    ];
    for (fault, saves, message) in faults {
        assert_caught(check_recovery(fault, saves), message).await;
    }
}

/// Each new process finds gone what the last one was sent. Only a source that `saves` has kept any of that.
async fn check_lossy_recovery(fault: Fault, saves: bool) {
    let (reader, sent) = (Reader { fault, queue: Arc::default(), saves, context: None, next: 0 }, Mutex::new(0));
    let append = async |ids: std::ops::Range<i64>| {
        reader.queue.lock().end = ids.end;
        numbered(ids)
    };
    let make = async || {
        let mut queue = reader.queue.lock();
        let lost = std::mem::replace(&mut *sent.lock(), queue.end);
        queue.freed.extend(0..lost);
        Arc::new(reader.clone()) as _
    };
    kit::check_lossy_recovery(make, append).await;
}

#[tokio::test]
async fn a_lossy_source_may_lose_only_what_is_not_logged() {
    check_lossy_recovery(Fault::None, true).await;
    assert_caught(check_lossy_recovery(Fault::None, false), &["after logging a range", "lost"]).await;
    assert_caught(check_lossy_recovery(Fault::ResumeStandsStill, true), &["repeated"]).await;
}
