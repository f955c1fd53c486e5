use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rillway_connector::kit::{self, commit, context, numbered, stage};
use rillway_connector::*;
use rillway_storage::{Faulty, Folder};
use tokio::sync::Notify;

type Delivery = (u64, u64, Vec<String>);

#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Delivery>>>);

#[async_trait]
impl Deliver for Recorder {
    fn describe(&self) -> String {
        "recorder".into()
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        let batches: Vec<RecordBatch> = rows.try_collect().await?;
        self.0.lock().push((commit.0, epoch.0, kit::rows(&batches)));
        Ok(())
    }
}

impl Recorder {
    async fn run(&self, generation: u64, scratch: &Folder) -> Arc<dyn OpenSink> {
        Staging::new(self.clone()).open(context("q", generation, scratch)).await.unwrap()
    }

    fn rows(&self) -> Vec<String> {
        self.0.lock().iter().flat_map(|(_, _, rows)| rows.clone()).collect()
    }
}

async fn names(folder: &Folder) -> Vec<String> {
    folder.list().await.unwrap().into_iter().map(|file| file.name).collect()
}

#[tokio::test]
async fn staging_keeps_the_contract() {
    let recorder = Recorder::default();
    kit::check_sink(&Staging::new(recorder.clone()), OutputMode::Append, async || recorder.rows()).await;
}

#[tokio::test]
#[should_panic(expected = "the visible rows")]
async fn the_kit_catches_a_sink_that_appends_where_it_should_replace() {
    let recorder = Recorder::default();
    kit::check_sink(&Staging::new(recorder.clone()), OutputMode::Complete, async || recorder.rows()).await;
}

#[tokio::test]
async fn each_epoch_is_delivered_once_even_without_rows_and_nothing_stays_staged() {
    let (recorder, scratch) = (Recorder::default(), Folder::memory());
    let first = recorder.run(1, &scratch).await;
    let rows = stage(&*first, 0, &[numbered(0..1), numbered(1..2)]).await.unwrap();
    let both = commit(7, [rows, stage(&*first, 1, &[]).await.unwrap()]);
    stage(&*first, 2, &[numbered(2..3)]).await.unwrap();
    first.publish(&both).await.unwrap();
    let second = recorder.run(2, &scratch).await;
    second.publish(&both).await.unwrap();
    second.abort().await.unwrap();
    assert_eq!(*recorder.0.lock(), [(7, 0, vec!["0|n0".into(), "1|n1".into()]), (7, 1, vec![])]);
    assert_eq!(names(&scratch).await, ["delivered-7-1.json"]);
}

#[tokio::test]
async fn a_large_epoch_leaves_memory_before_it_ends_and_keeps_its_order() {
    let (recorder, scratch) = (Recorder::default(), Folder::memory());
    let sink = recorder.run(1, &scratch).await;
    let mut writer = sink.writer(Epoch(0), 0).await.unwrap();
    let batches = Vec::from_iter((0..6).map(|batch| numbered(batch * 50_000..(batch + 1) * 50_000)));
    for batch in &batches {
        writer.write(batch.clone()).await.unwrap();
    }
    assert!(!names(&scratch).await.is_empty());
    let parts = Vec::from_iter(writer.finish().await.unwrap());
    sink.publish(&commit(0, [StagedEpoch { epoch: Epoch(0), parts }])).await.unwrap();
    assert!(recorder.rows() == kit::rows(&batches));
}

#[tokio::test]
async fn damaged_or_missing_rows_are_an_error_that_names_the_file() {
    let (recorder, scratch) = (Recorder::default(), Folder::memory());
    let sink = recorder.run(1, &scratch).await;
    let zero = commit(0, [stage(&*sink, 0, &[numbered(0..3)]).await.unwrap()]);
    let name = names(&scratch).await.remove(0);
    scratch.put(&name, "other bytes".into()).await.unwrap();
    for fault in ["damaged", "missing"] {
        let message = sink.publish(&zero).await.unwrap_err().to_string();
        assert!(message.contains(&name) && message.contains(fault), "{message}");
        scratch.delete(&name).await.unwrap();
    }
    assert!(recorder.rows().is_empty());
}

#[tokio::test]
async fn a_crash_repeats_at_most_the_epoch_being_delivered() {
    for (write, applied) in (1..=4).flat_map(|write| [(write, false), (write, true)]) {
        let (recorder, scratch) = (Recorder::default(), Folder::memory());
        let faulty = Faulty::new(scratch.clone());
        let sink = recorder.run(1, &Folder::new(faulty.clone())).await;
        let zero = stage(&*sink, 0, &[numbered(0..1)]).await.unwrap();
        let both = commit(0, [zero, stage(&*sink, 1, &[numbered(1..2)]).await.unwrap()]);
        faulty.crash_at(write, applied);
        assert!(sink.publish(&both).await.is_err());
        recorder.run(2, &scratch).await.publish(&both).await.unwrap();
        let mut rows = recorder.rows();
        assert_eq!(rows.len(), if write % 2 == 1 && !applied { 3 } else { 2 });
        rows.dedup();
        assert_eq!(rows, ["0|n0", "1|n1"]);
        assert_eq!(names(&scratch).await.pop().unwrap(), "delivered-0-1.json");
        assert!(!names(&scratch).await.iter().any(|name| name.ends_with(".arrows")));
    }
}

/// Fails its first deliveries, each after taking a batch.
struct Failing(Mutex<Vec<Error>>, Recorder);

#[async_trait]
impl Deliver for Failing {
    fn describe(&self) -> String {
        "failing".into()
    }

    fn attempts(&self) -> Option<Attempts> {
        Some(Retry::AT_START.attempts("write"))
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        let error = self.0.lock().pop();
        match error {
            Some(error) => rows.try_next().await.and(Err(error)),
            None => self.1.deliver(commit, epoch, rows).await,
        }
    }
}

#[tokio::test]
async fn only_an_interrupted_delivery_is_made_again_and_with_all_its_rows() {
    for (error, expected) in [(Error::Interrupted("away".into()), 2), (Error::Failed("refused".into()), 0)] {
        let recorder = Recorder::default();
        let sink = Staging::new(Failing(Mutex::new(vec![error]), recorder.clone()));
        let sink = sink.open(context("q", 1, &Folder::memory())).await.unwrap();
        let staged = stage(&*sink, 0, &[numbered(0..1), numbered(1..2)]).await.unwrap();
        assert_eq!(sink.publish(&commit(0, [staged])).await.is_ok(), expected > 0);
        assert_eq!(recorder.rows().len(), expected);
    }
}

/// Waits for its turn before it reads a delivery's rows, or after.
struct Pausing {
    reads_first: bool,
    turn: Arc<Notify>,
}

#[async_trait]
impl Deliver for Pausing {
    fn describe(&self) -> String {
        "pausing".into()
    }

    async fn deliver(&self, _: CommitId, _: Epoch, mut rows: BatchStream) -> Result<()> {
        if self.reads_first {
            while rows.try_next().await?.is_some() {}
        }
        self.turn.notified().await;
        if self.reads_first { Ok(()) } else { rows.try_next().await.map(drop) }
    }
}

#[tokio::test]
async fn a_delivery_that_another_overtakes_ends_well_and_takes_no_receipt_back() {
    for reads_first in [true, false] {
        let (recorder, scratch, turn) = (Recorder::default(), Folder::memory(), Arc::new(Notify::new()));
        let late = Staging::new(Pausing { reads_first, turn: Arc::clone(&turn) });
        let late = late.join(context("q", 2, &scratch)).await.unwrap();
        let quick = recorder.run(2, &scratch).await;
        let zero = commit(0, [stage(&*quick, 0, &[numbered(0..1)]).await.unwrap()]);
        let one = commit(1, [stage(&*quick, 1, &[numbered(1..2)]).await.unwrap()]);
        let mut paused = late.publish(&zero);
        assert!(futures::poll!(&mut paused).is_pending());
        quick.publish(&zero).await.unwrap();
        quick.publish(&one).await.unwrap();
        turn.notify_one();
        paused.await.unwrap();
        recorder.run(3, &scratch).await.publish(&one).await.unwrap();
        assert_eq!(recorder.rows(), ["0|n0", "1|n1"]);
    }
}

#[tokio::test]
async fn a_worker_does_not_go_by_the_receipt_of_another_query() {
    let (recorder, scratch) = (Recorder::default(), Folder::memory());
    for (query, id) in [("first", 5), ("second", 5), ("third", 0)] {
        let sink = Staging::new(recorder.clone()).join(context(query, 1, &scratch)).await.unwrap();
        sink.publish(&commit(id, [stage(&*sink, 0, &[numbered(0..1)]).await.unwrap()])).await.unwrap();
        assert_eq!(names(&scratch).await, [format!("delivered-{id}-0.json")]);
    }
    assert_eq!(recorder.rows().len(), 3);
}

#[tokio::test]
async fn a_receipt_that_names_no_query_counts() {
    let (recorder, scratch) = (Recorder::default(), Folder::memory());
    scratch.put("delivered.json", r#"{"version":1,"commit":0,"epoch":0}"#.into()).await.unwrap();
    let sink = recorder.run(2, &scratch).await;
    for id in 0..2 {
        let rows = numbered(id as i64..id as i64 + 1);
        sink.publish(&commit(id, [stage(&*sink, id, &[rows]).await.unwrap()])).await.unwrap();
    }
    assert_eq!((recorder.rows(), names(&scratch).await), (vec!["1|n1".into()], vec!["delivered-1-1.json".into()]));
}
