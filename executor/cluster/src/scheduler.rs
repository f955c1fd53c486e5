//! Ballista's scheduler, with rillway's codec and placement, and with timings fit for a job an epoch.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::MultiTaskDefinition;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::scheduler::ExecutorMetadata;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_scheduler::cluster::{BallistaCluster, ClusterStateEvent, JobState};
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::metrics::default_metrics_collector;
use ballista_scheduler::scheduler_process::start_grpc_service_with_listener;
use ballista_scheduler::scheduler_server::{JobIdGenerator, SchedulerServer};
use ballista_scheduler::state::executor_manager::ExecutorManager;
use ballista_scheduler::state::task_manager::{TaskLauncher, TaskManager};
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::StreamExt;
use rillway_driver::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::address::{host_of, warn_if_open};
use crate::admission::{self, Admission};
use crate::placement::{Placement, TRIES, name_and_cores};
use crate::round::Codec;

/// The largest message: a job's plan, which has every split of an epoch.
pub(crate) const MAX_MESSAGE_BYTES: u32 = 256 << 20;
/// How long a finished job's results stay for the driver to fetch.
const KEEP_SECONDS: u64 = 10;
/// A job can be cancelled once it has run for this long.
const TELLING: Duration = Duration::from_millis(500);

/// How to run a scheduler.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SchedulerOptions {
    /// Where it listens.
    pub listen: SocketAddr,
    /// The host by which workers reach it. By default the address that it listens on.
    pub advertise: Option<String>,
    /// How long a worker may be silent before its tasks are given to others. Workers speak once a second.
    pub worker_timeout: Duration,
}

impl Default for SchedulerOptions {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 50050).into(), advertise: None, worker_timeout: Duration::from_secs(10) }
    }
}

/// A scheduler that has its port. It keeps nothing on disk, so a new one can take its place at any time.
pub struct Scheduler {
    listener: std::net::TcpListener,
    address: SocketAddr,
    options: SchedulerOptions,
}

impl Scheduler {
    /// Takes the port.
    pub fn bind(options: SchedulerOptions) -> Result<Self> {
        let listen = options.listen;
        if listen.ip().is_unspecified() && options.advertise.is_none() {
            return Err(Error::Refused(format!("workers cannot answer to {listen}. Add --advertise HOST")));
        }
        if options.worker_timeout < Duration::from_secs(2) {
            return Err(Error::Refused("workers speak once a second. Give them 2 seconds or more".to_owned()));
        }
        let open = || {
            let socket = if listen.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit it. Ballista does not set it, and each of its small replies would wait 40 ms.
            socket.set_nodelay(true)?;
            socket.bind(listen)?;
            let listener = socket.listen(1024)?.into_std()?;
            listener.local_addr().map(|address| (listener, address))
        };
        let refusal = |cause| Error::Refused(format!("cannot listen on {listen}: {cause}. Choose another --listen"));
        let (listener, address) = open().map_err(refusal)?;
        warn_if_open(listen.ip(), "the scheduler");
        Ok(Self { listener, address, options })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves, on threads of its own, until the future is dropped.
    pub async fn serve(self) -> Result<()> {
        let (mut result, ended) = oneshot::channel();
        let serve = move || match admission::runtime() {
            Ok(runtime) => runtime.block_on(async {
                tokio::select! {
                    ended = tokio::spawn(self.run()) => drop(result.send(ended.map_err(failed).and_then(|it| it))),
                    () = result.closed() => {}
                }
            }),
            Err(cause) => drop(result.send(Err(failed(cause)))),
        };
        std::thread::Builder::new().spawn(serve).map_err(failed)?;
        ended.await.map_err(failed)?
    }

    async fn run(self) -> Result<()> {
        let listener = TcpListener::from_std(self.listener).map_err(failed)?;
        let config = SchedulerConfig {
            external_host: self.options.advertise.unwrap_or_else(|| host_of(self.address.ip())),
            bind_port: self.address.port(),
            scheduling_policy: TaskSchedulingPolicy::PushStaged,
            task_distribution: TaskDistributionPolicy::Custom(Arc::new(Placement)),
            job_id_generator: Some(Arc::new(JobIds)),
            task_max_failures: TRIES,
            finished_job_data_clean_up_interval_seconds: KEEP_SECONDS,
            finished_job_state_clean_up_interval_seconds: KEEP_SECONDS,
            executor_timeout_seconds: self.options.worker_timeout.as_secs(),
            expire_dead_executor_interval_seconds: 1,
            executor_termination_grace_period: 0,
            grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
            grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
            grpc_client_max_message_size: MAX_MESSAGE_BYTES,
            // A session is made for each job, and rillway's plans name no function.
            override_session_builder: Some(Arc::new(|config| {
                Ok(SessionStateBuilder::new().with_config(config).build())
            })),
            ..SchedulerConfig::default()
        };
        let serve = async {
            let cluster = BallistaCluster::new_from_config(&config).await?;
            let cluster = BallistaCluster::new(cluster.cluster_state(), Arc::new(Admission::new(cluster.job_state())));
            let mut changes = cluster.cluster_state().cluster_state_events().await?;
            let jobs = cluster.job_state();
            let mut announcer = JoinSet::new();
            announcer.spawn(async move {
                while let Some(change) = changes.next().await {
                    announce(&change);
                }
            });
            let codec = BallistaCodec::<LogicalPlanNode, PhysicalPlanNode>::new(
                Arc::new(BallistaLogicalExtensionCodec::default()),
                Arc::new(Codec::default()),
            );
            let (own, metrics) = (config.scheduler_endpoint(), default_metrics_collector()?);
            let launcher = Arc::new(Launcher { scheduler: own.clone() });
            let mut scheduler =
                SchedulerServer::new_with_task_launcher(own, cluster, codec, Arc::new(config), metrics, launcher);
            scheduler.init().await?;
            announcer.spawn(tell_ids(scheduler.state.task_manager.clone(), jobs));
            start_grpc_service_with_listener(listener, scheduler).await
        };
        serve.await.map_err(failed)
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!("the scheduler failed: {cause}"))
}

/// Tells each job's driver that it runs. Ballista first does so when a round ends, and without that news, which has the
/// job's id, the driver cannot cancel it. Copies of a long task would then take all of a worker's slots.
async fn tell_ids(tasks: TaskManager<LogicalPlanNode, PhysicalPlanNode>, jobs: Arc<dyn JobState>) {
    let mut told = Arc::<HashMap<_, _>>::default();
    loop {
        tokio::time::sleep(TELLING).await;
        let running = tasks.get_running_job_cache();
        for (id, job) in running.iter().filter(|(id, _)| !told.contains_key(*id)) {
            let graph = job.execution_graph.read().await;
            if matches!(graph.status().status, Some(Status::Running(_))) {
                // It fails only if the job has ended.
                let _ = jobs.save_job(id, &graph).await;
            }
        }
        told = running;
    }
}

/// Ballista's own ids come from a clock whose thread wakes each millisecond.
struct JobIds;

#[async_trait]
impl JobIdGenerator for JobIds {
    async fn next_id(&self) -> String {
        uuid::Uuid::new_v4().simple().to_string()
    }
}

/// Sends tasks without DataFusion's settings, which are most of a small task's bytes, and which none uses.
struct Launcher {
    scheduler: String,
}

#[async_trait]
impl TaskLauncher for Launcher {
    async fn launch_tasks(
        &self,
        worker: &ExecutorMetadata,
        mut tasks: Vec<MultiTaskDefinition>,
        workers: &ExecutorManager,
    ) -> ballista_core::error::Result<HashSet<JobId>> {
        tasks.iter_mut().for_each(|task| task.props.clear());
        workers.launch_multi_task(&worker.id, tasks, self.scheduler.clone()).await
    }
}

fn announce(change: &ClusterStateEvent) {
    match change {
        ClusterStateEvent::RegisteredExecutor { executor_id } => {
            let (name, cores) = name_and_cores(executor_id);
            tracing::info!("the worker {name} has joined, with {cores} cores");
        }
        ClusterStateEvent::RemovedExecutor { executor_id } => {
            tracing::warn!("the worker {} has left, or does not answer", name_and_cores(executor_id).0);
        }
    }
}
