use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, TimeUnit};
use google_cloud_pubsub::model::Message;
use rillway_connector::{Budget, OnError, Report, Result, Scan, Source, kit};
use rillway_storage::Folder;

use crate::fixture::*;

const JSON: (&str, &str) = ("format", "json");

fn message(id: i64) -> Message {
    Message::new().set_data(format!(r#"{{"id": {id}, "name": "n{id}"}}"#))
}

async fn append(topic: &Topic, ids: Range<i64>) -> RecordBatch {
    for id in ids.clone() {
        topic.publish(message(id)).await;
    }
    kit::numbered(ids)
}

/// The rows of the first `count` messages.
async fn rows(source: &dyn Source, count: u64, report: &Report) -> Result<Vec<String>> {
    let scan =
        Scan { columns: (0..source.schema().fields().len()).collect(), report: report.clone(), ..Scan::default() };
    let (mut cursor, mut rows) = (source.open(None).await?, Vec::new());
    while cursor.status().offset.as_u64() < Some(count) {
        cursor.ready().await;
        if let Some(range) = cursor.next(Budget::Unlimited).await? {
            rows.extend(kit::rows(&kit::read(source, &range, 1, &scan).await?));
        }
    }
    Ok(rows)
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn it_keeps_the_contract() {
    let topic = Topic::new().await;
    let source = in_folder(topic.source(numbered(), &[JSON, ("quiet_time", "1 millisecond")]).await, &Folder::memory());
    let expected = append(&topic, 0..3).await;
    assert_eq!(rows(&*source, 3, &Report::default()).await.unwrap(), kit::rows(std::slice::from_ref(&expected)));
    kit::check_source(&*source, &expected).await;
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn it_gives_each_message_once_whenever_its_process_dies() {
    let topic = Topic::new().await;
    let make = async || {
        topic.forget_pulls().await;
        topic.source(numbered(), &[JSON, ("quiet_time", "13 seconds")]).await
    };
    kit::check_recovery(make, async |ids| append(&topic, ids).await).await;
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn metadata_fills_its_columns_and_a_message_without_data_is_a_row_of_nulls() {
    let topic = Topic::new().await;
    let id = topic.publish(message(1).set_ordering_key("k").set_attributes([("b", "2"), ("a", "1")])).await;
    let bare = topic.publish(Message::new().set_attributes([("only", "this")])).await;
    let text = |name, is_nullable| Field::new(name, DataType::Utf8, is_nullable);
    let map = Field::new_map("", "entries", text("key", false), text("value", true), false, true).data_type().clone();
    let columns = vec![
        column("id", DataType::Int64, None),
        column("message", DataType::Utf8, Some("message_id")),
        column("key", DataType::Utf8, Some("ordering_key")),
        column("tags", map, Some("attributes")),
        column("at", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), Some("timestamp")),
    ];
    let source = in_folder(topic.source(columns, &[JSON]).await, &Folder::memory());
    let found = rows(&*source, 2, &Report::default()).await.unwrap();
    assert!(found[0].starts_with(&format!("1|{id}|k|{{a: 1, b: 2}}|20")), "{found:?}");
    assert!(found[1].starts_with(&format!("NULL|{bare}|NULL|{{only: this}}|20")), "{found:?}");
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn messages_with_one_id_attribute_count_once_and_a_bad_one_is_named_until_it_is_skipped() {
    let topic = Topic::new().await;
    for (id, own) in [(1, "a"), (1, "a"), (2, ""), (2, "")] {
        topic.publish(message(id).set_attributes([("row", own)])).await;
    }
    let bad = topic.publish(Message::new().set_data("{")).await;
    let source = in_folder(topic.source(numbered(), &[JSON, ("id_attribute", "row")]).await, &Folder::memory());
    assert_fails(rows(&*source, 4, &Report::default()).await, &format!("{} message {bad}", topic.subscription));
    assert_eq!(rows(&*source, 4, &Report::new(OnError::Skip)).await.unwrap(), ["1|n1", "2|n2", "2|n2"]);
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn a_frozen_cursor_ends_though_messages_keep_coming() {
    let topic = Arc::new(Topic::new().await);
    let source =
        in_folder(topic.source(numbered(), &[JSON, ("quiet_time", "200 milliseconds")]).await, &Folder::memory());
    let publisher = tokio::spawn(async move { append(&topic, 0..100_000).await });
    let mut cursor = source.open(None).await.unwrap();
    cursor.ready().await;
    cursor.freeze().await.unwrap();
    assert!(cursor.next(Budget::Unlimited).await.unwrap().is_some());
    assert_eq!(cursor.next(Budget::Unlimited).await.unwrap(), None);
    assert!(!publisher.is_finished());
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn a_subscription_that_is_deleted_fails_the_run_and_the_next_start() {
    let topic = Topic::new().await;
    let source = in_folder(topic.source(numbered(), &[JSON]).await, &Folder::memory());
    let mut cursor = source.open(None).await.unwrap();
    assert_eq!(cursor.next(Budget::Unlimited).await.unwrap(), None);
    topic.delete().await;
    cursor.ready().await;
    assert_fails(cursor.next(Budget::Unlimited).await, "It does not exist");
    assert_fails(source.open(None).await, &topic.subscription);
}

#[tokio::test]
#[ignore = "needs pubsub"]
async fn an_ordered_subscription_keeps_its_order_with_or_without_exactly_once_delivery() {
    for is_exactly_once in [false, true] {
        let topic = Topic::with(true, is_exactly_once).await;
        for id in 0..30 {
            topic.publish(message(id).set_ordering_key("k")).await;
        }
        let source = in_folder(topic.source(numbered(), &[JSON]).await, &Folder::memory());
        assert_eq!(rows(&*source, 30, &Report::default()).await.unwrap(), kit::rows(&[kit::numbered(0..30)]));
    }
}
