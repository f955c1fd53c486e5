//! Exactly once, as a reader of committed messages sees it.

use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{FutureProducer, Producer};
use rillway_connector::{OpenSink, OutputMode, Result, kit};
use rillway_storage::Folder;

use crate::fixture::{Kafka, PATIENCE, Record, appended, assert_fails, publish, send, until};

async fn open(kafka: &Kafka, generation: u64, scratch: &Folder) -> Result<Arc<dyn OpenSink>> {
    let options = [("format", "csv"), ("commits_topic", &format!("{}.commits", kafka.topic))];
    let sink = kafka.sink(&appended(&kit::numbered(0..0)), &options).await?;
    sink.open(kit::context(&kafka.topic, generation, scratch)).await
}

/// The checkpoint as it is now, which a later crash would leave.
async fn copy(scratch: &Folder) -> Folder {
    let copy = Folder::memory();
    for file in scratch.list().await.unwrap() {
        copy.put(&file.name, scratch.get(&file.name).await.unwrap()).await.unwrap();
    }
    copy
}

/// Writes one more row, and expects just the rows before it. Waiting for that row rules out a repeat still on its way.
async fn assert_holds(kafka: &Kafka, sink: &dyn OpenSink, count: i64) {
    publish(sink, 99, &[kit::numbered(count..count + 1)]).await.unwrap();
    let expected = Vec::from_iter((0..=count).map(|id| format!("NULL={id},n{id}")));
    until(async || kafka.texts(0).await.last() == expected.last()).await;
    assert_eq!(kafka.texts(0).await, expected);
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn the_sink_keeps_the_contract() {
    let kafka = Kafka::real("contract", 2, &[]).await;
    let options = [("format", "csv"), ("transactional_id_prefix", &kafka.topic)];
    let make = async || kafka.sink(&appended(&kit::numbered(0..0)), &options).await.unwrap();
    let offsets = |isolation| {
        let consumer: BaseConsumer = kafka.config(&[("isolation.level", isolation)]).create().unwrap();
        [0, 1].map(|it| consumer.fetch_watermarks(&kafka.topic, it, PATIENCE).unwrap())
    };
    let visible = async || {
        until(async || offsets("read_committed") == offsets("read_uncommitted")).await;
        Vec::from_iter(kafka.texts(0).await.iter().map(|text| text["NULL=".len()..].replace(',', "|")))
    };
    kit::check_exactly_once(make, OutputMode::Append, visible).await;
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_committed_transaction_is_found_behind_many_notes_and_an_open_transaction() {
    let (kafka, scratch) = (Kafka::real("found", 1, &[]).await, Folder::memory());
    let first = open(&kafka, 1, &scratch).await.unwrap();
    let ledger = kafka.on(&format!("{}.commits", kafka.topic));
    let other: FutureProducer = kafka.config(&[("transactional.id", &ledger.topic)]).create().unwrap();
    other.init_transactions(PATIENCE).unwrap();
    other.begin_transaction().unwrap();
    let foreign = || Record::to(&ledger.topic).key(&b"other"[..]).payload(&b"?"[..]);
    send(&other, [foreign()]).await;

    let commit = kit::commit(0, [kit::stage(&*first, 0, &[kit::numbered(0..100)]).await.unwrap()]);
    let before_the_receipt = copy(&scratch).await;
    first.publish(&commit).await.unwrap();
    ledger.send((0..10_000).map(|_| foreign())).await;

    let second = open(&kafka, 2, &before_the_receipt).await.unwrap();
    let end_the_other = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        other.abort_transaction(PATIENCE).unwrap();
    };
    tokio::join!(second.publish(&commit), end_the_other).0.unwrap();
    assert_holds(&kafka, &*second, 100).await;
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_transaction_that_broke_off_shows_nothing_and_is_sent_again() {
    let (kafka, scratch) = (Kafka::real("broken", 1, &[]).await, Folder::memory());
    let first = open(&kafka, 1, &scratch).await.unwrap();
    let commit =
        kit::commit(0, [kit::stage(&*first, 0, &[kit::numbered(0..50), kit::numbered(50..100)]).await.unwrap()]);
    let whole = copy(&scratch).await;
    scratch.delete("1-0-1-0.arrows").await.unwrap();
    assert_fails(first.publish(&commit).await, "missing");
    assert_eq!(kafka.texts(0).await, [""; 0]);

    let second = open(&kafka, 2, &whole).await.unwrap();
    second.publish(&commit).await.unwrap();
    assert_holds(&kafka, &*second, 100).await;
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_run_can_search_the_topic_of_commits_that_it_has_just_created() {
    let kafka = Kafka::real("created", 1, &[]).await;
    let sink = open(&kafka, 2, &Folder::memory()).await.unwrap();
    tokio::time::timeout(PATIENCE, assert_holds(&kafka, &*sink, 0)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_paused_run_is_fenced_and_does_not_fence_the_new_one() {
    let (kafka, scratch) = (Kafka::real("zombie", 1, &[]).await, Folder::memory());
    let zombie = open(&kafka, 1, &scratch).await.unwrap();
    publish(&*zombie, 0, &[kit::numbered(0..3)]).await.unwrap();
    let live = open(&kafka, 2, &scratch).await.unwrap();
    live.tend().await.unwrap();
    assert_fails(publish(&*zombie, 1, &[kit::numbered(50..60)]).await, "a newer run of this query has taken over");
    assert_fails(open(&kafka, 1, &scratch).await, "a newer run");
    assert_holds(&kafka, &*live, 3).await;
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn an_old_copy_of_the_checkpoint_is_refused_rather_than_skipped() {
    let (kafka, scratch) = (Kafka::real("restored", 1, &[]).await, Folder::memory());
    let first = open(&kafka, 1, &scratch).await.unwrap();
    publish(&*first, 0, &[kit::numbered(0..1)]).await.unwrap();
    let backup = copy(&scratch).await;
    for number in [1, 2] {
        publish(&*first, number, &[kit::numbered(0..1)]).await.unwrap();
    }
    assert_fails(publish(&*open(&kafka, 2, &backup).await.unwrap(), 1, &[kit::numbered(5..6)]).await, "an old copy");
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_topic_that_would_forget_the_commits_is_refused() {
    let kafka = Kafka::real("forgets", 1, &[]).await;
    kafka.create(&format!("{}.commits", kafka.topic), 1, &[]).await;
    assert_fails(open(&kafka, 1, &Folder::memory()).await, "cleanup.policy=delete");
}
