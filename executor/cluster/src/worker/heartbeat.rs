//! Sends Ballista's heartbeats in place of its executor, whose own loop can hang the worker for good.
//!
//! After a failed heartbeat that loop awaits a second while it holds a blocking lock, which a task that ends needs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ballista_core::serde::protobuf::executor_grpc_client::ExecutorGrpcClient;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{ExecutorStatus, HeartBeatParams, StopExecutorParams};
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::executor_server::TERMINATING;
use tokio::time::{Instant, sleep};
use tonic::transport::Endpoint;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long an answer may take.
const SILENCE: Duration = Duration::from_secs(10);
/// After this many in a row the executor is ended, as its other connections to the scheduler may be dead too.
const FAILURES: usize = 5;

/// Beats until the executor is ending, and never returns. A heartbeat also registers the executor with a scheduler that
/// does not know it.
pub(super) async fn beat(config: &Arc<ExecutorProcessConfig>, scheduler: &Endpoint) -> ! {
    // The executor sends the first itself, once it has registered.
    let began = Instant::now();
    while !config.health.is_ready() && began.elapsed() < SILENCE {
        sleep(INTERVAL / 10).await;
    }
    let heartbeat = HeartBeatParams {
        executor_id: config.executor_id.clone(),
        metrics: Vec::new(),
        status: Some(ExecutorStatus { status: Some(Status::Active(String::new())) }),
        metadata: Some(structure_executor_metadata(config, config.vcores as u32)),
    };
    let channel = scheduler.clone().connect_timeout(SILENCE).timeout(SILENCE).connect_lazy();
    let (mut client, mut failures) = (SchedulerGrpcClient::new(channel), 0);
    while !TERMINATING.load(Ordering::SeqCst) {
        match client.heart_beat_from_executor(heartbeat.clone()).await {
            Ok(_) => failures = 0,
            Err(status) => {
                tracing::debug!("a heartbeat failed: {}", status.message());
                failures += 1;
            }
        }
        if failures >= FAILURES {
            stop(config).await;
        }
        sleep(INTERVAL).await;
    }
    std::future::pending().await
}

/// Ends the executor as a scheduler would. Dropping its future would leave its servers running.
async fn stop(config: &ExecutorProcessConfig) {
    let (executor_id, reason) = (config.executor_id.clone(), "the scheduler does not answer".to_owned());
    if let Ok(mut own) = ExecutorGrpcClient::connect(format!("http://{}:{}", config.bind_host, config.grpc_port)).await
    {
        // It fails if the executor is ending already.
        let _ = own.stop_executor(StopExecutorParams { executor_id, reason, force: true }).await;
    }
}
