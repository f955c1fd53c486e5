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
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tonic::Streaming;
use tonic::transport::Channel;

use crate::address::Address;
use crate::round::Codec;
use crate::scheduler::MAX_MESSAGE_BYTES;

/// How long a scheduler or a worker may be silent.
const SILENCE: Duration = Duration::from_secs(10);
/// How many copies of jobs may be without news. A scheduler that is behind makes all jobs late, and more copies would only
/// put it further behind.
const UNANSWERED_COPIES: usize = 8;
/// How long a copy's first news may take. Ballista does not promise any.
const FIRST_NEWS: Duration = Duration::from_secs(60);

/// The right to submit a copy.
pub(super) type Turn = OwnedSemaphorePermit;

pub(super) struct Client {
    pub(super) address: Address,
    scheduler: SchedulerGrpcClient<Channel>,
    /// By Ballista's id.
    workers: Mutex<HashMap<String, BallistaClient>>,
    turns: Arc<Semaphore>,
}

/// Dropping it cancels the job, if the scheduler has told its id by then.
struct Submitted {
    scheduler: SchedulerGrpcClient<Channel>,
    news: Streaming<GetJobStatusResult>,
    /// While it runs.
    id: Option<String>,
    /// Once it has succeeded.
    result: Option<Vec<PartitionLocation>>,
}

impl Submitted {
    async fn await_news(&mut self) -> Result<(), String> {
        let update = self.news.message().await.map_err(cause_of)?.ok_or("the scheduler has forgotten the job")?;
        let Some(update) = update.status else { return Ok(()) };
        self.id = None;
        match update.status {
            Some(Status::Successful(done)) => self.result = Some(done.partition_location),
            Some(Status::Failed(failed)) => return Err(failed.error),
            _ => self.id = Some(update.job_id),
        }
        Ok(())
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        if let (Some(job_id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let mut scheduler = self.scheduler.clone();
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
        Ok(Self { address, scheduler, workers: Mutex::default(), turns: Arc::new(Semaphore::new(UNANSWERED_COPIES)) })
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
        self.finish(self.submit(name, plan).await?).await
    }

    pub(super) async fn await_turn(&self) -> Turn {
        Arc::clone(&self.turns).acquire_owned().await.expect("the semaphore is never closed")
    }

    /// As [`Self::run`], for a copy of another job. One that is given up before its id is known is cancelled when that comes.
    pub(super) async fn run_copy(
        self: &Arc<Self>,
        turn: Turn,
        name: &str,
        plan: Arc<dyn ExecutionPlan>,
    ) -> Result<Vec<RecordBatch>, String> {
        let (client, name) = (Arc::clone(self), name.to_owned());
        let answered = tokio::spawn(timeout(FIRST_NEWS, async move {
            let (_turn, mut job) = (turn, client.submit(&name, plan).await?);
            job.await_news().await.map(|()| job)
        }));
        let answered = answered.await.map_err(|it| it.to_string())?;
        self.finish(answered.map_err(|_| "the scheduler has not taken up the job")??).await
    }

    async fn submit(&self, name: &str, plan: Arc<dyn ExecutionPlan>) -> Result<Submitted, String> {
        Ok(Submitted { scheduler: self.scheduler.clone(), news: self.start(name, plan).await?, id: None, result: None })
    }

    async fn finish(&self, mut job: Submitted) -> Result<Vec<RecordBatch>, String> {
        let places = loop {
            match job.result.take() {
                Some(places) => break places,
                None => job.await_news().await?,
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
            let mut rows = timeout(SILENCE, open).await.map_err(silent)?.map_err(|it| it.to_string())?;
            let mut batches = Vec::new();
            while let Some(batch) =
                timeout(SILENCE, rows.try_next()).await.map_err(silent)?.map_err(|it| it.to_string())?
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

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use ballista_core::serde::protobuf::GetJobStatusParams;
    use datafusion::physical_plan::empty::EmptyExec;
    use futures::FutureExt;
    use tokio::task::JoinSet;

    use super::*;
    use crate::{Scheduler, SchedulerOptions};

    /// A scheduler that does not serve yet, and its client.
    async fn pair() -> (Scheduler, Arc<Client>) {
        let options = SchedulerOptions { listen: ([127, 0, 0, 1], 0).into(), ..SchedulerOptions::default() };
        let scheduler = Scheduler::bind(options).unwrap();
        let client = Client::connect(scheduler.address().to_string().parse().unwrap()).await.unwrap();
        (scheduler, Arc::new(client))
    }

    /// No worker ever gets it.
    fn plan() -> Arc<dyn ExecutionPlan> {
        Arc::new(EmptyExec::new(Arc::new(Schema::empty())))
    }

    #[tokio::test]
    async fn copies_that_were_given_up_keep_their_turns_until_the_scheduler_answers() {
        let (scheduler, client) = pair().await;
        for _ in 0..UNANSWERED_COPIES {
            assert!(client.run_copy(client.await_turn().await, "q", plan()).now_or_never().is_none());
        }
        assert!(timeout(Duration::from_millis(100), client.await_turn()).await.is_err());

        let _serving = JoinSet::from_iter([scheduler.serve()]);
        let all = client.turns.acquire_many(UNANSWERED_COPIES as u32);
        assert!(timeout(FIRST_NEWS / 2, all).await.is_ok());
    }

    #[tokio::test]
    async fn a_job_that_has_finished_no_round_is_cancelled_when_it_is_dropped() {
        let (scheduler, client) = pair().await;
        let _serving = JoinSet::from_iter([scheduler.serve()]);
        let cancel = async {
            let mut job = client.submit("q", plan()).await.unwrap();
            job.await_news().await.unwrap();
            let question = GetJobStatusParams { job_id: job.id.clone().unwrap() };
            drop(job);
            loop {
                let answer = client.scheduler.clone().get_job_status(question.clone()).await.unwrap().into_inner();
                if let Some(Status::Failed(failed)) = answer.status.and_then(|job| job.status) {
                    break failed.error;
                }
            }
        };
        assert_eq!(timeout(FIRST_NEWS, cancel).await.unwrap(), "Cancelled");
    }
}
