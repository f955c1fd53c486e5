//! Joins the cluster's crate to the engine and the binary's connectors.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rillway::{Error, Executor, Folder, Job, Parts, Result, RunOptions, Site};
use rillway_cluster::{Cluster, JobFile, Loader, SchedulerOptions, WorkerOptions};

use super::{Scheduler, Submission, Worker};

pub(crate) async fn scheduler(Scheduler { listen, advertise, worker_timeout }: Scheduler) -> Result<()> {
    let (mut options, mut signals) = (SchedulerOptions::default(), crate::signals::listen()?);
    (options.listen, options.advertise) = (listen, advertise);
    options.worker_timeout = Duration::from_secs(worker_timeout.into());
    let scheduler = rillway_cluster::Scheduler::bind(options)?;
    let _ = writeln!(std::io::stderr(), "scheduler: http://{}", scheduler.address());
    tokio::select! {
        result = scheduler.serve() => result.map_err(Error::from),
        _ = signals.recv() => Ok(()),
    }
}

pub(crate) async fn worker(Worker { scheduler, host, port, cores, name, dir }: Worker) -> Result<()> {
    let (mut options, mut signals) = (WorkerOptions::default(), crate::signals::listen()?);
    (options.scheduler, options.host, options.port) = (scheduler, host, port);
    (options.cores, options.name, options.directory) = (cores.map(usize::from), name, dir);
    ignore_second_stops();
    rillway_cluster::work(options, Arc::new(Planner), async { _ = signals.recv().await }).await.map_err(Error::from)
}

/// Ballista panics if a call comes for an executor that has ended, as when a frozen worker wakes to several orders to
/// stop. Only that call fails, and the worker joins again.
fn ignore_second_stops() {
    let outer = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let is_ballistas = panic.location().is_some_and(|place| place.file().ends_with("executor_server.rs"));
        if is_ballistas && panic.payload_as_str().is_some_and(|text| text.contains("SendError")) {
            tracing::debug!("the scheduler called an executor that has ended");
        } else {
            outer(panic);
        }
    }));
}

pub(crate) async fn connect(url: String, job: Submission) -> Result<Arc<dyn Site>> {
    let Submission { name, sql, settings, checkpoint, partitions } = job;
    let directory = std::env::current_dir()
        .map_err(|cause| Error::Refused(format!("cannot find the working directory: {cause}")))?;
    let job = JobFile { name, sql, settings, directory, checkpoint };
    Ok(Arc::new(Cluster::connect(&url, job, partitions.map(usize::from)).await?))
}

struct Planner;

#[async_trait]
impl Loader for Planner {
    async fn load(
        &self,
        file: &JobFile,
        query: &str,
        checkpoint: Folder,
        is_continuous: bool,
    ) -> Result<Parts, rillway_cluster::Error> {
        let mut options = RunOptions::default();
        options.checkpoint = Some(checkpoint);
        options.executor = if is_continuous { Executor::Continuous } else { Executor::MicroBatch };
        let load = async {
            // Only the driver prints rows.
            let connectors = crate::connectors::registry(std::io::sink());
            let job = Job::load(&file.sql, &file.name, connectors, file.settings.clone()).await?;
            let own = job.queries().iter().find(|own| own.name() == query);
            own.ok_or_else(|| Error::Refused(format!("the job has no query `{query}`")))?.parts(&options).await
        };
        load.await.map_err(|error| match error {
            Error::Refused(reason) => rillway_cluster::Error::Refused(reason),
            other => rillway::connector::Error::Interrupted(other.to_string()).into(),
        })
    }
}
