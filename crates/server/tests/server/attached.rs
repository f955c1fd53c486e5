//! Queries that a program starts under a server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rillway::{Error, Job, Query, RunOptions, Trigger};
use rillway_server::Status;

use crate::rig::{Fault, Rig};

async fn copy(rig: &Rig, sink: &str) -> Query {
    let job = Job::load(&rig.copy(sink), "job.sql", rig.server.registry().clone(), Vec::new()).await.unwrap();
    job.queries()[0].clone()
}

#[tokio::test]
async fn an_attached_query_is_shown_and_stopped_but_not_stored() {
    let mut rig = Rig::new().await;
    let (query, rows, mut options) = (copy(&rig, "out").await, Arc::new(AtomicU64::new(0)), RunOptions::default());
    let counted = Arc::clone(&rows);
    options.listener = Some(Arc::new(move |progress| {
        counted.fetch_add(progress.num_input_rows, Ordering::SeqCst);
        Ok(())
    }));
    let handle = rig.server.attach("Mine", &query, options.clone()).await.unwrap();
    rig.feed(1);
    rig.gets("out", &[1]).await;
    let again = rig.server.attach("mine", &query, options.clone()).await.unwrap_err();
    assert!(matches!(again, Error::Refused(reason) if reason.contains("already")));
    rig.refuses(&format!("CREATE OR REPLACE QUERY mine AS {}", rig.copy("out")), "Stop it").await;
    assert_eq!(rig.sql("STOP QUERY mine").await[0][..2], ["Mine", "stopped"]);
    assert_eq!((handle.is_active(), rows.load(Ordering::SeqCst)), (false, 1));
    rig.refuses("START QUERY mine", "belongs to the program").await;

    rig.server.attach("mine", &query, options.clone()).await.unwrap().stop().await.unwrap();
    let last = rig.server.attach("mine", &query, options).await.unwrap();
    rig.reopen(|_| assert!(!last.is_active())).await;
    assert_eq!((rig.names(), rig.files().await), (vec![], vec![]));
}

#[tokio::test]
async fn an_attached_query_that_fails_is_left_to_its_owner() {
    let rig = Rig::new().await;
    rig.probes.set("out", Some(Fault::Fail));
    rig.feed(1);
    let handle = rig.server.attach("mine", &copy(&rig, "out").await, RunOptions::default()).await.unwrap();
    let error = handle.await_termination().await.unwrap_err();
    rig.reaches("mine", Status::Failed).await;
    assert_eq!(rig.query("mine").error, Some(error.to_string()));
}

#[tokio::test]
async fn only_the_last_hundred_that_ended_stay_listed() {
    let rig = Rig::new().await;
    let (query, mut options) = (copy(&rig, "out").await, RunOptions::default());
    options.trigger = Trigger::Once;
    for name in (0..103).map(|number| format!("{number:03}")) {
        rig.server.attach(&name, &query, options.clone()).await.unwrap();
        rig.reaches(&name, Status::Finished).await;
    }
    assert_eq!((rig.names().len(), &*rig.names()[0]), (101, "002"));
}
