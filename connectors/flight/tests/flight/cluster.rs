//! The parts that a cluster's driver and workers play.

use std::net::Ipv4Addr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::FlightDescriptor;
use rillway_connector::{Commit, OpenSink, OutputMode, kit};
use rillway_storage::{Faulty, Folder};
use serde_json::json;
use tokio::sync::watch;

use crate::fixture::*;
use crate::sink::{Subscription, acknowledge, pieces, publish, stage};

/// The sink on a worker, and its port.
async fn worker(folder: &Folder) -> (Arc<dyn OpenSink>, u16) {
    let sink = sink(8815, &numbered(), OutputMode::Append, &[]).await;
    let hosted = sink.open_on_worker(kit::context("query", 2, folder), Ipv4Addr::LOCALHOST.into()).await.unwrap();
    (hosted.opened, hosted.address.unwrap().port())
}

async fn locations(port: u16) -> Vec<String> {
    let mut info = client(port).get_flight_info(FlightDescriptor::new_cmd("{}")).await.unwrap();
    let endpoint = info.endpoint.remove(0);
    assert_eq!((info.try_decode_schema().unwrap().fields.len(), &*endpoint.ticket.unwrap().ticket), (2, &b"{}"[..]));
    endpoint.location.into_iter().map(|location| location.uri).collect()
}

#[tokio::test]
async fn the_driver_names_the_worker_and_serves_no_rows() {
    let (port, (whereabouts, to)) = (port(), watch::channel(None));
    sink(port, &numbered(), OutputMode::Append, &[]).await.refer_clients(to).await.unwrap();
    for _ in 0..2 {
        let (_worker, theirs) = worker(&Folder::memory()).await;
        whereabouts.send_replace(None);
        let arrive = async { whereabouts.send_replace(Some((Ipv4Addr::LOCALHOST, theirs).into())) };
        assert_eq!(tokio::join!(locations(port), arrive).0, [format!("grpc://127.0.0.1:{theirs}")]);
        assert!(locations(theirs).await.is_empty());
    }
    assert_fails(Subscription::new(port, json!({})).await, "Ask GetFlightInfo");
    assert_fails(acknowledge(port, json!({})).await, "Ask GetFlightInfo");
}

#[tokio::test]
async fn a_worker_listens_on_the_port_that_is_asked_for_and_beyond_loopback_only_with_a_token() {
    let (wanted, context) = (port(), kit::context("query", 2, &Folder::memory()));
    let sink = sink(8815, &numbered(), OutputMode::Append, &[("worker_port", &wanted.to_string())]).await;
    let hosted = sink.open_on_worker(context.clone(), Ipv4Addr::LOCALHOST.into()).await.unwrap();
    assert_eq!(hosted.address.unwrap().port(), wanted);
    // The refusal comes before anything is bound.
    assert_fails(sink.open_on_worker(context, Ipv4Addr::new(192, 0, 2, 1).into()).await, "Add token");
}

#[tokio::test]
async fn a_worker_that_was_replaced_takes_no_acknowledgement_back() {
    let folder = Folder::memory();
    let (late, late_port) = worker(&folder).await;
    for epoch in 0..4 {
        publish(&*late, epoch).await.unwrap();
    }
    let (_next, next_port) = worker(&folder).await;
    acknowledge(next_port, json!({ "position": "query:3" })).await.unwrap();
    acknowledge(late_port, json!({ "position": "query:1" })).await.unwrap();
    let (_last, last_port) = worker(&folder).await;
    for port in [last_port, next_port, late_port] {
        assert_eq!(Subscription::new(port, json!({})).await.unwrap().rows().await.0, ["3|n3"]);
    }
}

#[tokio::test]
async fn a_worker_goes_on_after_a_commit_that_the_last_one_finished_and_served() {
    let folder = Folder::memory();
    let ((late, late_port), (next, port)) = (worker(&folder).await, worker(&folder).await);
    let commit = stage(&*late, 0, kit::numbered(0..250_000)).await;
    late.publish(&commit).await.unwrap();
    acknowledge(late_port, json!({ "position": "query:3" })).await.unwrap();
    let mut subscription = Subscription::new(port, json!({ "position": "query:3" })).await.unwrap();
    next.publish(&commit).await.unwrap();
    publish(&*next, 1).await.unwrap();
    assert_eq!(subscription.rows().await, (vec!["1|n1".to_owned()], json!("query:4")));
    acknowledge(port, json!({ "position": "query:4" })).await.unwrap();
    assert_eq!(pieces(&folder).await, 1);
}

/// The pieces of a large commit whose first worker dies at the write `crash`, if at all.
async fn cut(rows: &RecordBatch, crash: Option<usize>) -> Vec<usize> {
    let folder = Folder::memory();
    let faulty = Faulty::new(folder.clone());
    let first = worker(&Folder::new(faulty.clone())).await.0;
    let commit: Commit = stage(&*first, 0, rows.clone()).await;
    crash.into_iter().for_each(|write| faulty.crash_at(write as u64, true));
    assert_eq!(first.publish(&commit).await.is_err(), crash.is_some());
    let (second, port) = worker(&folder).await;
    second.publish(&commit).await.unwrap();
    let (mut subscription, mut sizes) = (Subscription::new(port, json!({})).await.unwrap(), Vec::new());
    while sizes.iter().sum::<usize>() < rows.num_rows() {
        sizes.push(subscription.next().await.unwrap().unwrap().0.num_rows());
    }
    sizes
}

#[tokio::test]
async fn a_worker_that_takes_over_within_a_batch_cuts_the_same_pieces() {
    // Later rows are longer, so what is left of the batch would divide otherwise.
    let rows = kit::numbered(0..333_333);
    let whole = cut(&rows, None).await;
    assert!(whole.len() > 2);
    for write in 1..whole.len() {
        assert_eq!(cut(&rows, Some(write)).await, whole);
    }
}
