//! Brokers that fail.

use std::time::Duration;

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr::*};
use rillway_connector::{Budget, kit};
use rillway_storage::Folder;

use crate::fixture::{Kafka, all, appended, assert_fails, follow, json, numbered, publish, rows, until};

#[tokio::test]
async fn failed_fetches_lose_and_repeat_nothing() {
    let kafka = Kafka::mock(1);
    kafka.fill(0, 0..5000).await;
    let source = kafka.source(&[("kafka.max.partition.fetch.bytes", "1000")]).await;
    let errors = [
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_NO_ERROR,
        RD_KAFKA_RESP_ERR_INVALID_MSG,
        RD_KAFKA_RESP_ERR__TRANSPORT,
        RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE,
    ];
    kafka.faults().request_errors(RDKafkaApiKey::Fetch, &errors);
    assert_eq!(all(&*source).await.unwrap(), numbered(0..5000));
}

#[tokio::test]
async fn a_source_rides_out_an_outage() {
    let kafka = Kafka::mock(1);
    kafka.fill(0, 0..3).await;
    let source = kafka.source(&[("discovery_interval", "50 milliseconds")]).await;
    let mut cursor = source.open(None).await.unwrap();
    assert_eq!(follow(&*source, &mut *cursor, 3).await.unwrap(), numbered(0..3));
    kafka.faults().broker_down(1).unwrap();
    let recover = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        kafka.faults().broker_up(1).unwrap();
        kafka.fill(0, 3..6).await;
    };
    assert_eq!(tokio::join!(follow(&*source, &mut *cursor, 3), recover).0.unwrap(), numbered(3..6));
}

#[tokio::test]
async fn a_source_follows_its_partition_as_each_broker_fails_in_turn() {
    let kafka = Kafka::mock_of(2, 1);
    let source = kafka.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    for (down, up, ids) in [(1, 2, 0..3), (2, 1, 3..6)] {
        kafka.faults().broker_up(up).unwrap();
        kafka.faults().partition_leader("orders", 0, Some(up)).unwrap();
        kafka.faults().broker_down(down).unwrap();
        kafka.on("orders").fill(0, ids.clone()).await;
        assert_eq!(follow(&*source, &mut *cursor, 3).await.unwrap(), numbered(ids));
    }
}

#[tokio::test]
async fn an_outage_past_retry_timeout_fails_planning_reading_and_writing() {
    let kafka = Kafka::mock(1);
    kafka.fill(0, 0..3).await;
    let brief = ("retry_timeout", "1 second");
    let (source, reader) =
        (kafka.source(&[brief, ("discovery_interval", "50 milliseconds")]).await, kafka.source(&[brief]).await);
    let mut cursor = source.open(None).await.unwrap();
    let range = cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    let batch = kit::numbered(0..1);
    let sink = kafka.sink(&appended(&batch), &[brief, ("format", "json"), ("delivery", "at_once")]).await.unwrap();
    let sink = sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap();

    kafka.faults().broker_down(1).unwrap();
    sink.forward(batch).await.unwrap();
    let (planned, read, flushed) =
        tokio::join!(follow(&*source, &mut *cursor, 1), rows(&*reader, &range), sink.flush());
    assert_fails(planned, &format!("cannot reach Kafka at {}", kafka.servers));
    assert_fails(read, "cannot read topic 'orders' partition 0 at offset 0");
    assert_fails(flushed, "cannot write the sink `output`");
}

#[tokio::test]
async fn a_denied_read_or_write_fails_with_the_cause() {
    let kafka = Kafka::mock(1);
    kafka.fill(0, 0..3).await;
    let denied = [RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 100];
    kafka.faults().request_errors(RDKafkaApiKey::Fetch, &denied);
    assert_fails(all(&*kafka.source(&[]).await).await, "Grant this user access");
    kafka.faults().request_errors(RDKafkaApiKey::Produce, &denied);
    let batch = kit::numbered(0..1);
    assert_fails(kafka.write(&appended(&batch), &[("format", "json")], &[batch]).await, "Grant this user access");
}

#[tokio::test]
async fn transactions_that_are_denied_fail_the_run_before_it_has_rows() {
    let kafka = Kafka::mock(1);
    let denied = [RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED; 100];
    kafka.faults().request_errors(RDKafkaApiKey::InitProducerId, &denied);
    let sink = kafka.sink(&appended(&kit::numbered(0..0)), &[("format", "json")]).await.unwrap();
    let sink = sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap();
    until(async || sink.due_in() == Some(Duration::ZERO)).await;
    assert_fails(sink.tend().await, "Grant this user access");
}

#[tokio::test]
async fn a_transaction_that_cannot_begin_is_tried_again_in_a_new_session() {
    let kafka = Kafka::mock(1);
    let sink = kafka.sink(&appended(&kit::numbered(0..0)), &[("format", "json")]).await.unwrap();
    let sink = sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap();
    publish(&*sink, 0, &[kit::numbered(0..1)]).await.unwrap();
    // The mock shows aborted messages too, so the fault must come before any is written.
    kafka.faults().request_errors(RDKafkaApiKey::AddPartitionsToTxn, &[RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH]);
    publish(&*sink, 1, &[kit::numbered(1..2)]).await.unwrap();
    assert_eq!(kafka.texts(2).await, [0, 1].map(|id| format!("NULL={}", json(id))));
}

#[tokio::test]
async fn forwarded_rows_keep_their_order_through_retries_and_a_full_queue() {
    let kafka = Kafka::mock(1);
    let options = [("format", "json"), ("delivery", "at_once"), ("kafka.queue.buffering.max.messages", "20")];
    let sink = kafka.sink(&appended(&kit::numbered(0..0)), &options).await.unwrap();
    let sink = sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap();
    let errors = [RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION, RD_KAFKA_RESP_ERR__TRANSPORT];
    kafka.faults().request_errors(RDKafkaApiKey::Produce, &errors);
    for start in (0..300).step_by(30) {
        sink.forward(kit::numbered(start..start + 30)).await.unwrap();
    }
    // The second flush has no rows of its own, and must still wait for those before it.
    let (mut first, second) = (sink.flush(), sink.flush());
    if futures::poll!(&mut first).is_pending() {
        second.await.unwrap();
    }
    assert_eq!(kafka.texts(0).await, Vec::from_iter((0..300).map(|id| format!("NULL={}", json(id)))));
}

#[tokio::test]
async fn a_forwarded_row_that_cannot_be_sent_fails_the_flush_and_all_later_rows() {
    let kafka = Kafka::mock(1);
    let options = [("format", "json"), ("delivery", "at_once"), ("kafka.message.max.bytes", "1000")];
    let small = kit::numbered(0..1);
    let name = std::sync::Arc::new(arrow::array::StringArray::from(vec!["n".repeat(2000)]));
    let large = arrow::array::RecordBatch::try_new(small.schema(), vec![small.column(0).clone(), name]).unwrap();
    let sink = kafka.sink(&appended(&small), &options).await.unwrap();
    let sink = sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap();
    sink.forward(large).await.unwrap();
    assert_fails(sink.flush().await, "Raise kafka.message.max.bytes");
    assert_fails(sink.forward(small).await, "Raise kafka.message.max.bytes");
}
