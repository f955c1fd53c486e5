//! Submits one job to Ballista, and fetches its result.
//!
//! Ballista's own client connects anew for each job and each result, and cannot cancel a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::config::BALLISTA_JOB_NAME;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, ExecuteQueryParams, GetJobStatusResult, KeyValuePair, PartitionLocation,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use prost::Message;
use rillway_connector::Retry;
use rillway_driver::{Error, Result};
use tonic::Streaming;
use tonic::transport::Channel;

use crate::address::Address;
use crate::round::Codec;
use crate::scheduler::MAX_MESSAGE_BYTES;

/// How long a scheduler or a worker may be silent.
const SILENCE: Duration = Duration::from_secs(10);

pub(super) struct Client {
    pub(super) address: Address,
    scheduler: SchedulerGrpcClient<Channel>,
    /// By Ballista's id.
    workers: Mutex<HashMap<String, BallistaClient>>,
}

/// Cancels a job that nobody waits for any more, if the scheduler has told its id by then.
struct Unfinished(SchedulerGrpcClient<Channel>, Option<String>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(job_id), Ok(runtime)) = (self.1.take(), tokio::runtime::Handle::try_current()) {
            let mut scheduler = self.0.clone();
            runtime.spawn(async move { scheduler.cancel_job(CancelJobParams { job_id }).await });
        }
    }
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn cause_of(status: tonic::Status) -> String {
    std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), root_cause)
}

impl Client {
    pub(super) async fn connect(address: Address) -> Result<Self> {
        let endpoint = address
            .endpoint()?
            .connect_timeout(SILENCE / 2)
            .http2_keep_alive_interval(SILENCE / 2)
            .keep_alive_timeout(SILENCE);
        let mut attempts = Retry::AT_START.attempts(format!("reach the scheduler {address}"));
        let channel = loop {
            match endpoint.connect().await {
                Ok(channel) => break channel,
                Err(cause) => {
                    let cause = format!("{}. Check --cluster, and that `rillway scheduler` runs", root_cause(&cause));
                    attempts.failed(cause).await.map_err(|error| Error::Refused(error.to_string()))?;
                }
            }
        };
        let limit = MAX_MESSAGE_BYTES as usize;
        let scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(limit);
        Ok(Self { address, scheduler, workers: Mutex::default() })
    }

    /// Submits `plan`, which then runs whether or not anybody listens to its news.
    pub(super) async fn start(
        &self,
        name: &str,
        plan: Arc<dyn ExecutionPlan>,
    ) -> Result<Streaming<GetJobStatusResult>, String> {
        let plan = PhysicalPlanNode::try_from_physical_plan(plan, &Codec::default()).map_err(|it| it.to_string())?;
        let mut request = tonic::Request::new(ExecuteQueryParams {
            session_id: "rillway".to_owned(),
            settings: vec![KeyValuePair { key: BALLISTA_JOB_NAME.into(), value: Some(name.into()) }],
            operation_id: uuid::Uuid::new_v4().to_string(),
            query: Some(Query::PhysicalPlan(plan.encode_to_vec())),
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        Ok(self.scheduler.clone().execute_query_push(request).await.map_err(cause_of)?.into_inner())
    }

    /// The rows of `plan`, or why there are none. Dropping the future cancels the job.
    pub(super) async fn run(&self, name: &str, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<RecordBatch>, String> {
        let (mut news, mut job) = (self.start(name, plan).await?, Unfinished(self.scheduler.clone(), None));
        let places = loop {
            let update = news.message().await.map_err(cause_of)?.ok_or("the scheduler has forgotten the job")?;
            let Some(update) = update.status else { continue };
            job.1 = None;
            match update.status {
                Some(Status::Successful(done)) => break done.partition_location,
                Some(Status::Failed(failed)) => return Err(failed.error),
                _ => job.1 = Some(update.job_id),
            }
        };
        Ok(try_join_all(places.into_iter().map(|place| self.fetch(place))).await?.concat())
    }

    async fn fetch(&self, place: PartitionLocation) -> Result<Vec<RecordBatch>, String> {
        let layout = place.layout();
        let (worker, partition) = place.executor_meta.zip(place.partition_id).ok_or("a result has no place")?;
        let known = self.workers.lock().get(&worker.id).cloned();
        let open = async {
            let (port, limit) = (worker.port as u16, MAX_MESSAGE_BYTES as usize);
            let mut client = match known {
                Some(client) => client,
                None => BallistaClient::try_new(&worker.host, port, limit, false, None, 1, 0, 0, 0).await?,
            };
            self.workers.lock().insert(worker.id.clone(), client.clone());
            client.fetch_partition(&worker.id, &partition.into(), place.file_id, layout, false).await
        };
        let fetch = async {
            let silent = |_| "it does not answer".to_owned();
            let mut rows = tokio::time::timeout(SILENCE, open).await.map_err(silent)?.map_err(|it| it.to_string())?;
            let mut batches = Vec::new();
            while let Some(batch) =
                tokio::time::timeout(SILENCE, rows.try_next()).await.map_err(silent)?.map_err(|it| it.to_string())?
            {
                batches.push(batch);
            }
            Ok(batches)
        };
        fetch.await.map_err(|cause: String| {
            // Connections to workers that have left go too.
            self.workers.lock().clear();
            format!("cannot fetch a result from {}:{}: {cause}", worker.host, worker.port)
        })
    }
}
