//! Offsets without messages: those that are harmless, and those that are lost.

use std::sync::Arc;

use rdkafka::producer::{FutureProducer, Producer};
use rillway_connector::{Budget, Cursor, Position, Source, kit};

use crate::fixture::{
    Kafka, PATIENCE, Pairs, all, assert_fails, by_rows, follow, in_query, json, numbered, rest, rows, send, until,
};

const OPT_OUT: &[(&str, &str)] = &[("fail_on_data_loss", "false")];

async fn stop_at_400(kafka: &Kafka) -> Position {
    kafka.fill(0, 0..500).await;
    let mut cursor = kafka.source(&[]).await.open(None).await.unwrap();
    cursor.next(by_rows(400)).await.unwrap();
    cursor.position()
}

async fn restart(source: &dyn Source, position: &Position) -> rillway_connector::Result<Vec<String>> {
    rest(source, &mut *source.open(Some(position)).await?).await
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn deleted_offsets_are_named_unless_the_user_opts_out() {
    let kafka = Kafka::real("expires", 1, &[]).await;
    let position = stop_at_400(&kafka).await;
    let planned =
        kafka.source(&[]).await.open(Some(&position)).await.unwrap().next(by_rows(70)).await.unwrap().unwrap();
    kafka.delete_below(450).await;

    let (strict, lenient) = (kafka.source(&[]).await, kafka.source(OPT_OUT).await);
    assert!(strict.can_replay() && !lenient.can_replay());
    let gap = format!("the offsets 400 to 449 of topic '{}' partition 0 were deleted", kafka.topic);
    assert_fails(restart(&*strict, &position).await, &gap);
    assert_fails(rows(&*strict, &planned).await, &gap);
    assert_fails(strict.open(Some(&position)).await.unwrap().resume(&planned).await, &gap);
    assert_eq!(restart(&*lenient, &position).await.unwrap(), numbered(450..500));
    assert_eq!(rows(&*lenient, &planned).await.unwrap(), numbered(450..470));

    let mut cursor = lenient.open(Some(&position)).await.unwrap();
    let resumed = cursor.resume(&planned).await.unwrap().unwrap();
    assert_eq!(rows(&*lenient, &resumed).await.unwrap(), numbered(450..470));
    assert_eq!(rest(&*lenient, &mut *cursor).await.unwrap(), numbered(470..500));
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_recreated_topic_is_named_by_its_new_id_unless_the_user_opts_out() {
    let kafka = Kafka::real("recreated", 1, &[]).await;
    let position = stop_at_400(&kafka).await;
    let planned =
        kafka.source(&[]).await.open(Some(&position)).await.unwrap().next(by_rows(70)).await.unwrap().unwrap();
    kafka.delete().await;
    kafka.create(&kafka.topic, 1, &[]).await;
    kafka.on(&kafka.topic).fill(0, 1000..1800).await;

    let (strict, lenient) = (kafka.source(&[]).await, kafka.source(OPT_OUT).await);
    let now = strict.open(None).await.unwrap().position();
    let new_id = format!("and is {}", now.0["topics"][&kafka.topic]["id"].as_str().unwrap());
    assert_fails(restart(&*strict, &position).await, &new_id);
    assert_fails(rows(&*strict, &planned).await, &new_id);

    let mut cursor = lenient.open(Some(&position)).await.unwrap();
    let resumed = cursor.resume(&planned).await.unwrap().unwrap();
    assert_eq!(rows(&*lenient, &resumed).await.unwrap(), numbered(0..0));
    assert_eq!(rest(&*lenient, &mut *cursor).await.unwrap(), numbered(1000..1800));
    assert_eq!(restart(&*strict, &cursor.position()).await.unwrap(), numbered(0..0));
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_topic_that_goes_under_a_running_query_stops_it_unless_the_user_opts_out() {
    let kafka = Kafka::real("vanishes", 1, &[]).await;
    kafka.fill(0, 0..3).await;
    let often = ("discovery_interval", "50 milliseconds");
    let (strict, lenient) = (kafka.source(&[often]).await, kafka.source(&[often, OPT_OUT[0]]).await);
    let (mut first, mut second) = (strict.open(None).await.unwrap(), lenient.open(None).await.unwrap());
    follow(&*strict, &mut *first, 3).await.unwrap();
    follow(&*lenient, &mut *second, 3).await.unwrap();

    kafka.delete().await;
    assert_fails(follow(&*strict, &mut *first, 1).await, "was deleted");
    kafka.create(&kafka.topic, 1, &[]).await;
    kafka.on(&kafka.topic).fill(0, 10..20).await;
    assert_eq!(follow(&*lenient, &mut *second, 10).await.unwrap(), numbered(10..20));
}

/// Where the brokers alone can tell a continuous query that its topic is another.
async fn continuous(kafka: &Kafka, options: Pairs<'_>) -> (Arc<dyn Source>, Box<dyn Cursor>) {
    // So long that librdkafka keeps the partition while the topic is away, and then goes on in the new one.
    let unaware = [("discovery_interval", "1 hour"), ("kafka.topic.metadata.propagation.max.ms", "3600000")];
    let source = in_query(&*kafka.source(&[&unaware, options].concat()).await, true);
    let cursor = source.open(None).await.unwrap();
    (source, cursor)
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn a_continuous_query_commits_nothing_of_a_topic_that_replaced_its_own() {
    let kafka = Kafka::real("replaced", 1, &[]).await;
    kafka.fill(0, 0..3).await;
    let ((strict, mut first), (lenient, mut second)) =
        (continuous(&kafka, &[]).await, continuous(&kafka, OPT_OUT).await);
    let early = first.next(by_rows(1)).await.unwrap().unwrap();
    assert_eq!(rows(&*strict, &early).await.unwrap(), numbered(0..1));
    strict.confirm(&[&early]).await.unwrap();
    follow(&*strict, &mut *first, 2).await.unwrap();
    follow(&*lenient, &mut *second, 3).await.unwrap();

    kafka.delete().await;
    assert_fails(strict.confirm(&[&early]).await, "was deleted");
    kafka.create(&kafka.topic, 1, &[]).await;
    kafka.on(&kafka.topic).fill(0, 10..20).await;
    assert_fails(strict.confirm(&[&early]).await, "was created anew");
    assert_eq!(follow(&*lenient, &mut *second, 10).await.unwrap(), numbered(10..20));
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn only_committed_transactions_are_read_and_a_marker_ends_a_range() {
    let kafka = Kafka::real("markers", 1, &[]).await;
    let producer: FutureProducer = kafka.config(&[("transactional.id", &kafka.topic)]).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    let begin = async |id| {
        producer.begin_transaction().unwrap();
        send(&producer, [kafka.record().payload(json(id).as_bytes())]).await;
    };
    begin(0).await;
    producer.commit_transaction(PATIENCE).unwrap();
    begin(100).await;
    producer.abort_transaction(PATIENCE).unwrap();
    begin(1).await;
    kafka.fill(0, 2..3).await;

    let source = kafka.source(&[("commit_offsets", "false")]).await;
    kit::check_source(&*source, &kit::numbered(0..1)).await;
    let mut cursor = source.open(None).await.unwrap();
    let range = cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_eq!(rows(&*source, &range).await.unwrap(), numbered(0..1));
    assert_eq!(cursor.status().offset[&kafka.topic]["0"], 4, "it stops at the open transaction");
    until(async || cursor.next(Budget::Unlimited).await.unwrap().is_none() && !cursor.status().has_backlog()).await;
    let dirty = kafka.source(&[("kafka.isolation.level", "read_uncommitted")]).await;
    assert_eq!(all(&*dirty).await.unwrap().len(), 4);

    producer.commit_transaction(PATIENCE).unwrap();
    assert_eq!(follow(&*source, &mut *cursor, 2).await.unwrap(), numbered(1..3));
}

#[tokio::test]
#[ignore = "needs kafka"]
async fn the_holes_that_compaction_leaves_are_no_loss() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let kafka = Kafka::real("compacted", 1, &settings).await;
    let put = async |key: &str, id: i64| {
        kafka.send([kafka.record().key(key.as_bytes()).payload(json(id).as_bytes()).timestamp(1000 * (id + 1))]).await;
    };
    for (key, id) in [("a", 0), ("a", 1), ("a", 2), ("b", 3)] {
        put(key, id).await;
    }
    let source = kafka.source(&[("commit_offsets", "false")]).await;
    assert!(!source.can_replay());
    until(async || kafka.messages().len() == 2).await;
    kit::check_source(&*source, &kit::numbered(2..4)).await;
}
