//! Keeps Ballista's executor registered with the scheduler, whatever becomes of either.

use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ballista_core::config::{
    BALLISTA_CLIENT_IO_RETRIES_TIMES, BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, BALLISTA_SHUFFLE_COMPRESSION_CODEC,
    TaskSchedulingPolicy,
};
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::KeyValuePair;
use ballista_core::utils::default_config_producer;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::executor_server::TERMINATING;
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use datafusion::execution::runtime_env::RuntimeEnv;
use rillway_driver::{Error, Result};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{Loader, Worker, heartbeat, scratch};
use crate::address::{Address, host_of, warn_if_open};
use crate::placement::{SLOTS_PER_CORE, executor_id};
use crate::round::Codec;
use crate::scheduler::MAX_MESSAGE_BYTES;

const POLL: Duration = Duration::from_millis(200);
/// How long an executor that is ending may take to say so. Long-lived tasks would keep it for ever.
const FAREWELL: Duration = Duration::from_secs(1);

/// How to run a worker.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WorkerOptions {
    /// The scheduler's URL.
    pub scheduler: String,
    /// The address that it listens on, and that others reach it by. By default its own on the way to the scheduler.
    pub host: Option<IpAddr>,
    /// The first of its two ports. By default both are any that are free.
    pub port: Option<u16>,
    /// How many tasks it runs at once. By default one for each core.
    pub cores: Option<usize>,
    /// What reports call it. By default its address and process id.
    pub name: Option<String>,
    /// Where shuffled rows wait. By default `/dev/shm` if that has room and `TMPDIR` is not set, and otherwise the
    /// temporary folder.
    pub directory: Option<PathBuf>,
}

/// Runs a worker until `stop` ends, which it should do at SIGINT and SIGTERM: Ballista heeds those too. A worker
/// outlives its scheduler, and keeps its state for the next. A process can have only one.
pub async fn work(options: WorkerOptions, loader: Arc<dyn Loader>, stop: impl Future<Output = ()>) -> Result<()> {
    let scheduler: Address = options.scheduler.parse()?;
    let endpoint = scheduler.endpoint()?;
    let host = match options.host {
        Some(host) if host.is_unspecified() => {
            return Err(Error::Refused(format!("others cannot reach a worker at {host}. Give --host one address")));
        }
        Some(host) => host,
        None => scheduler.own_side().await?,
    };
    warn_if_open(host, "the worker");
    let cores = options.cores.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from)).max(1);
    let name = options.name.unwrap_or_else(|| format!("{host}-{}", std::process::id()));
    let scratch = scratch::make(options.directory)?;
    tracing::debug!("shuffled rows wait in {}", scratch.path().display());
    ports(host, options.port)?;
    let worker = Arc::new(Worker::new(name, host, cores, loader));

    let serve = async {
        loop {
            await_scheduler(&scheduler).await;
            let Ok([port, grpc_port]) = ports(host, options.port) else {
                // The last registration has yet to let go of them.
                sleep(POLL).await;
                continue;
            };
            let config = Arc::new(ExecutorProcessConfig {
                executor_id: executor_id(&worker.name, cores),
                bind_host: host_of(host),
                external_host: Some(host_of(host)),
                port,
                grpc_port,
                scheduler_host: scheduler.host.clone(),
                scheduler_port: scheduler.port,
                vcores: cores * SLOTS_PER_CORE,
                work_dir: Some(scratch.path().display().to_string()),
                override_physical_codec: Some(Arc::new(Codec {
                    worker: Some(Arc::clone(&worker)),
                    ..Codec::default()
                })),
                ..tuned()
            });
            TERMINATING.store(false, Ordering::SeqCst);
            tokio::select! {
                ended = start_executor_process(Arc::clone(&config)) => if let Err(cause) = ended {
                    tracing::warn!("cannot work for the scheduler {scheduler}, and will try again: {cause}");
                },
                () = keep_house(&worker, &config) => {}
                never = heartbeat::beat(&config, &endpoint) => never,
            }
            sleep(POLL).await;
        }
    };
    let stop = async {
        stop.await;
        sleep(POLL).await;
    };
    tokio::select! {
        biased;
        () = stop => {}
        never = serve => never,
    }
    // Threads that have read ahead end with their runs.
    worker.runs.lock().clear();
    Ok(())
}

fn tuned() -> ExecutorProcessConfig {
    let (scalar_functions, aggregate_functions, window_functions, higher_order_functions) = Default::default();
    // These are copied for each task, and rillway's plans name none.
    let none =
        BallistaFunctionRegistry { scalar_functions, aggregate_functions, window_functions, higher_order_functions };
    // A worker that does not answer is better replaced than waited for. Compressing costs more than a private network.
    let settings = [
        (BALLISTA_CLIENT_IO_RETRIES_TIMES, "2"),
        (BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, "50"),
        (BALLISTA_SHUFFLE_COMPRESSION_CODEC, "none"),
    ];
    let settings = settings.map(|(key, value)| KeyValuePair { key: key.into(), value: Some(value.into()) });
    let settings = default_config_producer().update_from_key_value_pair(&settings);
    // Otherwise each task gets one of its own, with a folder.
    let runtime = Arc::new(RuntimeEnv::default());
    ExecutorProcessConfig {
        override_config_producer: Some(Arc::new(move || settings.clone())),
        override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
        override_arrow_flight_service: Some(Arc::new(super::shuffle::serve)),
        task_scheduling_policy: TaskSchedulingPolicy::PushStaged,
        // See `heartbeat`.
        executor_heartbeat_interval_seconds: u64::MAX,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        // A scheduler that died has not had the files of its last jobs removed.
        job_data_ttl_seconds: 3600,
        job_data_clean_up_interval_seconds: 600,
        grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
        grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
        memory_pool_size: Some(0),
        override_function_registry: Some(Arc::new(none)),
        ..ExecutorProcessConfig::default()
    }
}

/// Two ports that are free now. Ballista cannot be handed sockets.
fn ports(host: IpAddr, first: Option<u16>) -> Result<[u16; 2]> {
    let find = || {
        let listeners =
            [first, first.map(|port| port.saturating_add(1))].map(|port| TcpListener::bind((host, port.unwrap_or(0))));
        let [one, other] = listeners;
        let (one, other) = (one?, other?);
        Ok([one.local_addr()?.port(), other.local_addr()?.port()])
    };
    find().map_err(|cause: std::io::Error| {
        Error::Refused(format!("cannot listen on {host}: {cause}. Choose another --host or --port"))
    })
}

async fn await_scheduler(scheduler: &Address) {
    for tries in 1_u32.. {
        match timeout(FAREWELL, TcpStream::connect(scheduler.to_string())).await {
            Ok(Ok(_)) => return,
            _ if tries % 300 == 10 => {
                tracing::warn!("the scheduler {scheduler} does not answer. The worker waits for it")
            }
            _ => {}
        }
        sleep(POLL).await;
    }
}

/// Frees what no driver needs, until the executor has had its time to end.
async fn keep_house(worker: &Worker, config: &ExecutorProcessConfig) {
    let mut has_joined = false;
    while !TERMINATING.load(Ordering::SeqCst) {
        sleep(if has_joined { POLL } else { POLL / 20 }).await;
        if config.health.is_ready() && !std::mem::replace(&mut has_joined, true) {
            tracing::info!("the worker {} has joined its scheduler", worker.name);
        }
        worker.forget_what_is_idle();
    }
    sleep(FAREWELL).await;
}
