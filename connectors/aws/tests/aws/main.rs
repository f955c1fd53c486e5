//! Options, faults and the shared sink. Nothing here calls a server.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::FutureExt;
use rillway_aws::{Aws, Fault, Target, TargetSink, persist};
use rillway_connector::{Error, Options, OutputMode, Result, Retry, Sink, kit};
use rillway_storage::Folder;
use tokio::sync::Mutex;

async fn refusal(pairs: &[(&str, &str)]) -> String {
    let mut options = Options::new(pairs.iter().copied().chain([("region", "us-east-1")])).unwrap();
    match Aws::read(&mut options).await {
        Err(Error::Invalid(text)) => text,
        _ => panic!("{pairs:?} was not refused"),
    }
}

#[tokio::test]
async fn wrong_options_are_refused_without_their_secrets() {
    for (pairs, named) in [
        (&[("endpoint", "https://me:hunter2@host.invalid")][..], "`endpoint`"),
        (&[("endpoint", "hunter2:4566")], "`endpoint`"),
        (&[("endpont", "hunter2")], "Did you mean `endpoint`"),
        (&[("secret_access_key", "hunter2")], "`access_key_id`"),
        (&[("access_key_id", "a"), ("secret_access_key", "b"), ("session_token", "hunter2\n")], "`session_token`"),
    ] {
        let text = refusal(pairs).await;
        assert!(text.contains(named) && !text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn a_file_without_readable_certificates_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("ca.pem");
    assert!(refusal(&[("ca_file", path.to_str().unwrap())]).await.contains("`ca_file`"));
    for text in ["", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", "-----BEGIN CERTIFICATE-----\n"]
    {
        std::fs::write(&path, text).unwrap();
        assert!(refusal(&[("ca_file", path.to_str().unwrap())]).await.contains("`ca_file`"));
    }
}

#[tokio::test]
async fn only_faults_that_may_pass_are_retried() {
    let mut faults = vec![Fault::named("ValidationException", "no."), Fault::named("ThrottlingException", "slow")];
    let call = || std::future::ready(Err::<(), _>(faults.pop().unwrap()));
    let error = persist(Retry::within(Duration::from_secs(60)), "write", call).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot write: ValidationException: no");
}

#[test]
fn a_rejected_signature_is_not_quoted() {
    let text = Fault::named("InvalidSignatureException", "x-amz-security-token:hunter2").to_string();
    assert!(text.contains("credentials were rejected") && !text.contains("hunter2"), "{text}");
}

/// Keeps what it is sent, and fails on the row with the id 13. Holding its lock stalls it.
#[derive(Clone, Default)]
struct Keeper(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Target for Keeper {
    fn describe(&self) -> String {
        "keeper".into()
    }

    fn prepare(&self, rows: RecordBatch) -> Result<RecordBatch> {
        Ok(rows)
    }

    async fn send(&self, batches: &[RecordBatch]) -> Result<()> {
        let (mut kept, rows) = (self.0.lock().await, kit::rows(batches));
        if rows.iter().any(|row| row == "13|n13") {
            return Err(Error::Failed("unlucky".into()));
        }
        kept.extend(rows);
        Ok(())
    }
}

#[tokio::test]
async fn the_sink_keeps_the_contract() {
    let keeper = Keeper::default();
    kit::check_sink(&TargetSink::new(keeper.clone()), OutputMode::Append, async || keeper.0.lock().await.clone()).await;
}

#[tokio::test]
async fn forwarded_rows_arrive_in_order_and_a_failure_fails_all_later_calls() {
    let keeper = Keeper::default();
    let sink = TargetSink::new(keeper.clone()).open(kit::context("q", 1, &Folder::memory())).await.unwrap();
    for id in 0..10 {
        sink.forward(kit::numbered(id..id + 1)).await.unwrap();
    }
    sink.flush().await.unwrap();
    assert_eq!(*keeper.0.lock().await, kit::rows(&[kit::numbered(0..10)]));

    sink.forward(kit::numbered(13..14)).await.unwrap();
    assert_eq!(sink.flush().await.unwrap_err().to_string(), "unlucky");
    assert_eq!(sink.forward(kit::numbered(0..1)).await.unwrap_err().to_string(), "unlucky");
}

#[tokio::test]
async fn forwarding_waits_while_the_target_stalls() {
    let keeper = Keeper::default();
    let sink = TargetSink::new(keeper.clone()).open(kit::context("q", 1, &Folder::memory())).await.unwrap();
    let stall = keeper.0.lock().await;
    sink.forward(kit::numbered(100..10_100)).await.unwrap();
    let mut second = sink.forward(kit::numbered(100..10_100));
    assert!((&mut second).now_or_never().is_none());
    drop(stall);
    second.await.unwrap();
    sink.flush().await.unwrap();
    assert_eq!(keeper.0.lock().await.len(), 20_000);
}
