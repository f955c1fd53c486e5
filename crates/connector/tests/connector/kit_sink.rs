//! The kit against sinks that each have one fault.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use rillway_connector::*;

/// Asserts that a check fails with a message that holds all of `parts`.
pub(crate) async fn assert_caught(check: impl Future<Output = ()>, parts: &[&str]) {
    let panic = AssertUnwindSafe(check).catch_unwind().await.expect_err("the kit found no fault");
    let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied()).unwrap();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// It does not recognise an epoch that it has. That is right for a sink that promises at least once.
    NoMarker,
    MarkerInMemory,
    MarkerBeforeRows,
    RowsBeforeMarker,
    MarkerOfEpochAlone,
    IgnoresReadErrors,
    FlushDoesNothing,
    ForwardsUndeclared,
    AbortsAtOpen,
    SwallowsPublishErrors,
    ShowsRowsWhenDropped,
}

/// The outside system.
#[derive(Default)]
struct Table {
    rows: Vec<String>,
    marker: Option<(CommitId, Epoch)>,
}

#[derive(Clone)]
struct Target {
    fault: Fault,
    table: Arc<Mutex<Table>>,
    /// What a crash loses.
    memory: Arc<Mutex<Table>>,
}

#[async_trait]
impl Deliver for Target {
    fn describe(&self) -> String {
        "table".into()
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        let marker = Some((if self.fault == Fault::MarkerOfEpochAlone { CommitId(0) } else { commit }, epoch));
        let markers = if self.fault == Fault::MarkerInMemory { &self.memory } else { &self.table };
        if self.fault != Fault::NoMarker && markers.lock().marker >= marker {
            return Ok(());
        }
        if self.fault == Fault::MarkerBeforeRows {
            markers.lock().marker = marker;
        }
        let mut transaction = Vec::new();
        loop {
            match rows.try_next().await {
                Ok(Some(batch)) if self.fault == Fault::RowsBeforeMarker => self.show(batch),
                Ok(Some(batch)) => transaction.push(batch),
                Err(error) if self.fault != Fault::IgnoresReadErrors => return Err(error),
                _ => break,
            }
        }
        transaction.into_iter().for_each(|batch| self.show(batch));
        markers.lock().marker = marker;
        Ok(())
    }

    fn can_forward(&self) -> bool {
        self.fault != Fault::ForwardsUndeclared
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.memory.lock().rows.extend(kit::rows(&[rows]));
        Ok(())
    }

    async fn flush(&self) -> Result<()> {
        if self.fault != Fault::FlushDoesNothing {
            self.table.lock().rows.append(&mut self.memory.lock().rows);
        }
        Ok(())
    }
}

impl Target {
    fn show(&self, batch: RecordBatch) {
        self.table.lock().rows.extend(kit::rows(&[batch]));
    }
}

/// [`Staging`], with the faults that a [`Deliver`] cannot have.
#[async_trait]
impl Sink for Target {
    fn describe(&self) -> String {
        "table".into()
    }

    fn can_forward(&self) -> bool {
        Deliver::can_forward(self)
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let staging = Staging::new(self.clone()).open(context).await?;
        if self.fault == Fault::AbortsAtOpen {
            staging.abort().await?;
        }
        Ok(Arc::new(Run { staging, target: self.clone() }))
    }
}

struct Run {
    staging: Arc<dyn OpenSink>,
    target: Target,
}

#[async_trait]
impl OpenSink for Run {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let writer = Some(self.staging.writer(epoch, task).await?);
        Ok(Box::new(Buffered { writer, target: self.target.clone(), unfinished: Vec::new() }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let result = self.staging.publish(commit).await;
        if self.target.fault == Fault::SwallowsPublishErrors && result.is_err() {
            self.target.table.lock().marker = commit.epochs.last().map(|last| (commit.id, last.epoch));
            return Ok(());
        }
        result
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.staging.forward(rows).await
    }

    async fn flush(&self) -> Result<()> {
        self.staging.flush().await
    }
}

struct Buffered {
    writer: Option<Box<dyn Writer>>,
    target: Target,
    unfinished: Vec<RecordBatch>,
}

#[async_trait]
impl Writer for Buffered {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.unfinished.push(batch.clone());
        self.writer.as_mut().unwrap().write(batch).await
    }

    async fn finish(mut self: Box<Self>) -> Result<Option<Staged>> {
        self.unfinished.clear();
        self.writer.take().unwrap().finish().await
    }
}

impl Drop for Buffered {
    fn drop(&mut self) {
        if self.target.fault == Fault::ShowsRowsWhenDropped {
            self.unfinished.drain(..).for_each(|batch| self.target.show(batch));
        }
    }
}

async fn check(fault: Fault, is_exactly_once: bool) {
    let table = Arc::<Mutex<Table>>::default();
    let make = async || Arc::new(Target { fault, table: table.clone(), memory: Arc::default() }) as Arc<dyn Sink>;
    let visible = async || table.lock().rows.clone();
    if is_exactly_once {
        kit::check_exactly_once(make, OutputMode::Append, visible).await;
    } else {
        kit::check_sink(&*make().await, OutputMode::Append, visible).await;
    }
}

#[tokio::test]
async fn a_sink_that_stores_its_marker_with_the_rows_is_exactly_once() {
    check(Fault::None, true).await;
}

#[tokio::test]
async fn a_sink_that_repeats_only_an_interrupted_delivery_is_at_least_once_and_no_more() {
    for (fault, moment) in [
        (Fault::NoMarker, "before writing delivered-"),
        (Fault::MarkerInMemory, "before writing delivered-"),
        (Fault::RowsBeforeMarker, "before reading"),
    ] {
        check(fault, false).await;
        assert_caught(check(fault, true), &[moment, "repeated"]).await;
    }
}

#[tokio::test]
async fn a_sink_that_loses_or_leaks_rows_is_caught_under_either_guarantee() {
    for (fault, message) in [
        (Fault::MarkerBeforeRows, ["after a crash before reading", "lost"]),
        (Fault::IgnoresReadErrors, ["after a crash before reading", "lost"]),
        (Fault::SwallowsPublishErrors, ["after a crash", "lost"]),
        (Fault::MarkerOfEpochAlone, ["after a rollback", "lost"]),
        (Fault::FlushDoesNothing, ["after `forward` and `flush`", "lost"]),
        (Fault::ForwardsUndeclared, ["`forward` took rows", "`can_forward` is false"]),
        (Fault::AbortsAtOpen, ["the sink failed", "missing"]),
        (Fault::ShowsRowsWhenDropped, ["before any publish", "never committed"]),
    ] {
        for is_exactly_once in [false, true] {
            assert_caught(check(fault, is_exactly_once), &message).await;
        }
    }
}
