use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use arrow_flight::{Action, Ticket};
use futures::TryStreamExt;
use rillway_connector::{Commit, OpenSink, OutputMode, Result, kit};
use rillway_storage::{Faulty, Folder};
use serde_json::{Value, json};

use crate::fixture::*;

pub(crate) struct Subscription(FlightDataDecoder);

impl Subscription {
    pub(crate) async fn new(port: u16, ticket: Value) -> Result<Self, FlightError> {
        Ok(Self(client(port).do_get(Ticket::new(ticket.to_string())).await?.into_inner()))
    }

    /// The next batch and its metadata.
    pub(crate) async fn next(&mut self) -> Result<Option<(RecordBatch, Value)>, FlightError> {
        while let Some(message) = self.0.try_next().await? {
            if let DecodedPayload::RecordBatch(batch) = message.payload {
                return Ok(Some((batch, serde_json::from_slice(&message.inner.app_metadata).unwrap())));
            }
        }
        Ok(None)
    }

    pub(crate) async fn rows(&mut self) -> (Vec<String>, Value) {
        let (batch, metadata) = self.next().await.unwrap().unwrap();
        (kit::rows(&[batch]), metadata["position"].clone())
    }
}

pub(crate) async fn acknowledge(port: u16, body: Value) -> Result<(), FlightError> {
    client(port).do_action(Action::new("acknowledge", body.to_string())).await?.try_for_each(async |_| Ok(())).await
}

async fn open(port: u16, generation: u64, folder: &Folder, options: Pairs<'_>) -> Result<Arc<dyn OpenSink>> {
    sink(port, &numbered(), OutputMode::Append, options).await.open(kit::context("query", generation, folder)).await
}

pub(crate) async fn stage(sink: &dyn OpenSink, epoch: u64, rows: RecordBatch) -> Commit {
    kit::commit(epoch, [kit::stage(sink, epoch, &[rows]).await.unwrap()])
}

pub(crate) async fn publish(sink: &dyn OpenSink, epoch: u64) -> Result<()> {
    sink.publish(&stage(sink, epoch, kit::numbered(epoch as i64..epoch as i64 + 1)).await).await
}

pub(crate) async fn pieces(folder: &Folder) -> usize {
    folder.list().await.unwrap().iter().filter(|file| file.name.ends_with(".piece")).count()
}

#[tokio::test]
async fn a_large_epoch_comes_in_pieces_and_once_after_a_crash_at_any_write() {
    let all = kit::numbered(0..250_000);
    for (write, applied) in (1..=4).flat_map(|write| [(write, false), (write, true)]) {
        let (port, folder) = (port(), Folder::memory());
        let faulty = Faulty::new(folder.clone());
        let first = open(port, 1, &Folder::new(faulty.clone()), &[]).await.unwrap();
        let commit = stage(&*first, 0, all.clone()).await;
        faulty.crash_at(write, applied);
        assert!(first.publish(&commit).await.is_err());
        drop(first);
        let second = open(port, 2, &folder, &[]).await.unwrap();
        second.publish(&commit).await.unwrap();
        let (mut subscription, mut seen) = (Subscription::new(port, json!({})).await.unwrap(), 0);
        while seen < all.num_rows() {
            let (batch, metadata) = subscription.next().await.unwrap().unwrap();
            assert!(batch.num_rows() < 125_000 && batch == all.slice(seen, batch.num_rows()));
            seen += batch.num_rows();
            assert_eq!((&metadata["epoch"], &metadata["ends_epoch"]), (&json!(0), &json!(seen == all.num_rows())));
        }
        assert_eq!(pieces(&folder).await, 3);
    }
}

#[tokio::test]
async fn rows_are_kept_until_every_subscriber_has_acknowledged_them_across_restarts() {
    let (port, folder, options) = (port(), Folder::memory(), [("subscribers", "a, b")]);
    let first = open(port, 1, &folder, &options).await.unwrap();
    for epoch in 0..3 {
        publish(&*first, epoch).await.unwrap();
    }
    let mut a = Subscription::new(port, json!({ "subscriber": "a" })).await.unwrap();
    let positions = [a.rows().await.1, a.rows().await.1, a.rows().await.1];
    acknowledge(port, json!({ "subscriber": "a", "position": positions[1] })).await.unwrap();
    assert_eq!(pieces(&folder).await, 3);
    drop(first);
    assert_fails(a.next().await, "the query has stopped");

    let _second = open(port, 2, &folder, &options).await.unwrap();
    for (subscriber, row) in [("a", "2|n2"), ("b", "0|n0")] {
        assert_eq!(Subscription::new(port, json!({ "subscriber": subscriber })).await.unwrap().rows().await.0, [row]);
    }
    acknowledge(port, json!({ "subscriber": "b", "position": positions[2] })).await.unwrap();
    assert_eq!(pieces(&folder).await, 1);
    for (ticket, words) in [
        (json!({ "subscriber": "a", "position": positions[0] }), "so they are gone"),
        (json!({ "subscriber": "a", "position": "other:2" }), "another checkpoint"),
        (json!({ "subscriber": "a", "position": "query:4" }), "another checkpoint"),
        (json!({ "subscriber": "a", "position": "2" }), "app_metadata"),
        (json!({ "subscriber": "c" }), "a, b"),
        (json!({}), "a, b"),
        (json!({ "after": 1 }), "unknown field"),
    ] {
        assert_fails(Subscription::new(port, ticket).await, words);
    }
}

#[tokio::test]
async fn a_full_outbox_holds_the_query_until_an_acknowledgement_or_fails_it_in_time() {
    let (port, folder) = (port(), Folder::memory());
    let impatient =
        open(port, 1, &folder, &[("max_retained_size", "1"), ("retry_timeout", "0 seconds")]).await.unwrap();
    publish(&*impatient, 0).await.unwrap();
    let commit = stage(&*impatient, 1, kit::numbered(1..2)).await;
    assert_fails(impatient.publish(&commit).await, "the subscriber 'default' of flight");
    drop(impatient);

    let patient = open(port, 2, &folder, &[("max_retained_size", "1")]).await.unwrap();
    let subscriber = async {
        let mut subscription = Subscription::new(port, json!({})).await.unwrap();
        let (first, position) = subscription.rows().await;
        assert_eq!(pieces(&folder).await, 1);
        acknowledge(port, json!({ "position": position })).await.unwrap();
        [first, subscription.rows().await.0].concat()
    };
    let (published, rows) = tokio::join!(patient.publish(&commit), subscriber);
    assert_eq!((published.unwrap(), rows), ((), vec!["0|n0".to_owned(), "1|n1".to_owned()]));
}

#[tokio::test]
async fn a_run_without_a_checkpoint_ends_well_only_when_all_is_acknowledged() {
    let alone = open(port(), 1, &Folder::memory(), &[("retry_timeout", "0 seconds")]).await.unwrap();
    publish(&*alone, 0).await.unwrap();
    assert_fails(alone.close().await, "Those rows are lost");

    let port = port();
    let followed = open(port, 1, &Folder::memory(), &[]).await.unwrap();
    publish(&*followed, 0).await.unwrap();
    let subscriber = async {
        let mut subscription = Subscription::new(port, json!({})).await.unwrap();
        let (_, position) = subscription.rows().await;
        assert!(subscription.next().await.unwrap().is_none());
        acknowledge(port, json!({ "position": position })).await.unwrap();
    };
    tokio::join!(followed.close(), subscriber).0.unwrap();
}

#[tokio::test]
async fn rows_keep_their_columns_when_the_query_changes_and_a_damaged_file_is_named() {
    let (port, folder, narrow) = (port(), Folder::memory(), kit::numbered(1..2).project(&[1]).unwrap());
    publish(&*open(port, 1, &folder, &[]).await.unwrap(), 0).await.unwrap();
    let changed = sink(port, narrow.schema_ref(), OutputMode::Append, &[]).await;
    let changed = changed.open(kit::context("query", 2, &folder)).await.unwrap();
    changed.publish(&stage(&*changed, 1, narrow).await).await.unwrap();
    let mut subscription = Subscription::new(port, json!({})).await.unwrap();
    let (rows, position) = subscription.rows().await;
    assert_eq!(rows, ["0|n0"]);
    assert_fails(subscription.next().await, "columns change here");
    assert_eq!(Subscription::new(port, json!({ "position": position })).await.unwrap().rows().await.0, ["n1"]);

    folder.put("outbox/00000000000000000001.piece", "nothing\n".into()).await.unwrap();
    assert_fails(Subscription::new(port, json!({})).await, "1.piece is damaged");
}
