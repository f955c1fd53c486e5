//! One query's trouble is its own.

use std::time::{Duration, Instant};

use rillway_server::{Status, Submission};

use crate::rig::{Fault, Rig, until};

/// Two queries, of which `sick` has `fault`.
async fn pair(fault: Fault) -> Rig {
    let rig = Rig::new().await;
    rig.sql(&rig.copy("sick")).await;
    rig.sql(&rig.copy("well")).await;
    rig.probes.set("sick", Some(fault));
    rig.feed(1);
    until(|| rig.probes.deliveries("sick") > 0).await;
    rig.gets("well", &[1]).await;
    rig
}

#[tokio::test]
async fn a_query_that_fails_or_panics_restarts_alone_and_loses_nothing() {
    for (fault, words) in [(Fault::Fail, "the probe is broken"), (Fault::Panic, "the probe has blown up")] {
        let rig = pair(fault).await;
        until(|| rig.query("sick").retry_at.is_some()).await;
        assert!(rig.query("sick").error.unwrap().contains(words));
        rig.feed(2);
        rig.gets("well", &[1, 2]).await;
        rig.probes.set("sick", None);
        rig.gets("sick", &[1, 2]).await;
        assert!(rig.query("sick").restarts > 0);
        let well = rig.query("well");
        assert_eq!((well.status, well.restarts, well.error), (Status::Running, 0, None));
    }
}

#[tokio::test]
async fn the_pause_between_restarts_grows_and_a_stop_ends_it() {
    let mut rig = Rig::new().await;
    rig.sql(&rig.copy("sick")).await;
    rig.probes.set("sick", Some(Fault::PanicAtStart));
    let began = Instant::now();
    rig.reopen(|_| {}).await;
    until(|| rig.query("sick").restarts >= 2).await;
    assert!(began.elapsed() >= Duration::from_secs(1 + 2));
    assert_eq!(rig.server.stop("sick").await.unwrap().status, Status::Stopped);
}

#[tokio::test]
async fn a_panic_while_a_job_is_read_refuses_only_that_job() {
    let rig = Rig::new().await;
    rig.probes.set("sick", Some(Fault::PanicAtStart));
    let error = rig.server.submit(Submission::new(rig.copy("sick"))).await.unwrap_err();
    assert_eq!(error.to_string(), "panicked: the probe cannot be made");
    rig.probes.set("sick", None);
    rig.sql(&rig.copy("sick")).await;
}

#[tokio::test]
async fn a_stalled_sink_holds_up_no_other_query_and_can_be_stopped() {
    let rig = pair(Fault::Stall).await;
    rig.server.set_stop_timeout(Duration::from_millis(100));
    rig.feed(2);
    rig.gets("well", &[1, 2]).await;
    let stopped = rig.server.stop("sick").await.unwrap();
    assert_eq!(stopped.status, Status::Stopped);
    assert!(stopped.error.unwrap().contains("was cut short"));
    rig.probes.set("sick", None);
    rig.server.start("sick").await.unwrap();
    rig.gets("sick", &[1, 2]).await;
}

#[tokio::test]
async fn a_shutdown_names_the_query_that_it_cut_short() {
    let rig = pair(Fault::Stall).await;
    rig.sql("STOP QUERY well").await;
    rig.server.set_stop_timeout(Duration::from_millis(100));
    assert!(rig.server.shutdown().await.unwrap_err().to_string().starts_with("query `sick`: it did not finish"));
    assert_eq!(rig.server.start("well").await.unwrap_err().to_string(), "the server is shutting down");
}
