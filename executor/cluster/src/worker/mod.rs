//! A worker: Ballista's executor, and what rillway keeps between its tasks.

mod ahead;
mod bundle;
mod chores;
mod cursors;
mod desk;
mod epoch;
mod heartbeat;
mod lane;
mod process;
mod run;
mod scratch;
mod shuffle;
mod sinks;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_driver::{Error, Result};
use rillway_metrics::Logs;
use rillway_stages::Parts;
use rillway_storage::Folder;
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, Semaphore};
use tracing::Instrument;

use self::bundle::Bundle;
pub use self::process::{WorkerOptions, work};
use self::run::LoadedRun;
use crate::parcel::{Label, Parcel};
use crate::protocol::{Assignment, Duty, Failure, JobFile, Note, Order, Report, Run, garbled};
use crate::round::Round;

/// A run that has had no task for this long is taken to have died with its driver.
const IDLE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// Plans jobs on a worker, with the connectors that the worker has.
#[async_trait]
pub trait Loader: Send + Sync {
    /// The parts of the query `query` of `job`, whose checkpoint is `checkpoint`.
    async fn load(&self, job: &JobFile, query: &str, checkpoint: Folder, is_continuous: bool) -> Result<Parts>;
}

pub(crate) struct Worker {
    name: String,
    /// Where others reach it.
    host: IpAddr,
    loader: Arc<dyn Loader>,
    /// Tasks run here rather than on Ballista's threads, which end with each registration.
    runtime: Handle,
    /// A task holds one while it computes.
    cores: Semaphore,
    /// By checkpoint and query.
    runs: Mutex<HashMap<(PathBuf, String), Kept>>,
}

struct Kept {
    run: Arc<Run>,
    loaded: Arc<OnceCell<Arc<LoadedRun>>>,
    used_at: Instant,
}

/// What a task made.
#[derive(Clone, Default)]
struct Done {
    report: Report,
    parcels: Vec<Parcel>,
}

impl Worker {
    fn new(name: String, host: IpAddr, cores: usize, loader: Arc<dyn Loader>) -> Self {
        Self { name, host, loader, runtime: Handle::current(), cores: Semaphore::new(cores), runs: Mutex::default() }
    }

    /// Runs a bundle of tasks, and gives what they send on. An error is one that another attempt may not meet.
    ///
    /// If the future is dropped the tasks go on, so that they leave the state whole, and their results are remembered.
    pub(crate) async fn run(
        self: Arc<Self>,
        round: Arc<Round>,
        mut orders: Vec<Order>,
        got: Vec<Parcel>,
    ) -> Result<Vec<Parcel>> {
        let Assignment { run, duty } = serde_json::from_str(round.assignment.get()).map_err(garbled)?;
        orders.sort_by_key(|order| order.task);
        let (tasks, query) = (Vec::from_iter(orders.iter().map(|order| order.task)), run.query.clone());
        let first = *tasks.first().ok_or_else(|| garbled("a bundle has no task"))?;
        let is_onward = |parcel: &&Parcel| match parcel.label {
            Label::Report(_) | Label::Output { .. } => true,
            Label::Note(_) => !round.next.is_empty(),
            Label::Rows { .. } => false,
        };
        let mut sent = Vec::from_iter(got.iter().filter(is_onward).cloned());

        let span = tracing::error_span!(parent: None, "query", query = query.as_str());
        let work = Arc::clone(&self).perform(run, duty, Arc::clone(&round), orders, got).instrument(span);
        let result = self.runtime.spawn(work).await.unwrap_or_else(|error| Err(Error::Data(error.to_string())));
        let done = match result.map_err(Failure::from) {
            Ok(done) => done,
            Err(Failure::Passing(text)) if !round.grant.is_last_try => return Err(Error::Failed(text)),
            Err(failure) => tasks.iter().map(|&task| failed(&round, task, Some(failure.clone()))).collect(),
        };
        for (task, Done { mut report, parcels }) in tasks.into_iter().zip(done) {
            (report.from, report.worker, report.grant) = ((round.number, task), self.name.clone(), round.grant.clone());
            report.grant.workers.retain(|_| task == 0);
            report.logs = Logs::global().take(&query);
            // What is for the driver takes one way, so that it is all of one execution of the bundle.
            let route = |parcel: Parcel| match parcel.label {
                Label::Output { .. } => Parcel { to: first, ..parcel },
                _ => parcel,
            };
            sent.extend(parcels.into_iter().map(route));
            sent.push(Parcel::bare(first, Label::Report(Box::new(report))));
        }
        Ok(sent)
    }

    /// Only an epoch has more than one task in a bundle.
    async fn perform(
        self: Arc<Self>,
        run: Arc<Run>,
        duty: Duty,
        round: Arc<Round>,
        orders: Vec<Order>,
        got: Vec<Parcel>,
    ) -> Result<Vec<Done>> {
        if let Duty::Release = duty {
            self.runs
                .lock()
                .retain(|_, kept| (&kept.run.query_id, kept.run.generation) != (&run.query_id, run.generation));
        }
        let mut report = Report::default();
        match duty {
            Duty::Survey | Duty::Release => {}
            Duty::Greet => drop(self.loaded(&run).await?),
            Duty::Epoch(duty, files) => {
                let (run, span) = (self.loaded(&run).await?, tracing::error_span!("epoch", epoch = duty.step.epoch.0));
                let stages = run.stages(duty.partitions)?;
                let bundle = Bundle { worker: self, run, duty, files, round, stages };
                return bundle.run(orders, got).instrument(span).await;
            }
            Duty::Chore(number, chore) => {
                let (run, base) = (self.loaded(&run).await?, orders.first().and_then(|order| order.base));
                (report.attempt, report.reply) =
                    run.chores.once(number, chores::perform(&self, &run, *chore, base)).await?;
            }
            Duty::Lane { driver, token, source, number } => {
                lane::serve(self.name.clone(), self.loaded(&run).await?, driver, &token, source, number).await?;
            }
        }
        Ok(vec![Done { report, parcels: Vec::new() }])
    }

    /// What is kept of `run`. A later run of the same query takes its place.
    async fn loaded(&self, run: &Arc<Run>) -> Result<Arc<LoadedRun>> {
        let cell = {
            let mut runs = self.runs.lock();
            let place = (run.job.directory.join(run.job.checkpoint()?), run.query.clone());
            let fresh = || Kept { run: Arc::clone(run), loaded: Arc::default(), used_at: Instant::now() };
            let kept = runs.entry(place).or_insert_with(fresh);
            if kept.run.query_id != run.query_id || kept.run.generation < run.generation {
                *kept = fresh();
            } else if kept.run.generation > run.generation {
                return Err(Error::Failed("a later run of this query has taken over. Let that one go on".to_owned()));
            }
            kept.used_at = Instant::now();
            Arc::clone(&kept.loaded)
        };
        let load = || async { LoadedRun::new(self.loader.as_ref(), run).await.map(Arc::new) };
        cell.get_or_try_init(load).await.cloned()
    }

    fn forget_what_is_idle(&self) {
        let mut runs = self.runs.lock();
        runs.retain(|_, kept| kept.used_at.elapsed() < IDLE_LIMIT);
        runs.values().filter_map(|kept| kept.loaded.get()).for_each(|run| {
            run.cursors.drop_expired();
            run.sinks.drop_expired();
        });
    }
}

/// Does `work` where it cannot hold up the worker's heartbeat.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Data(error.to_string()))?
}

/// The same for a future that computes for long between its waits.
async fn poll_on_own_thread<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let (runtime, work) = (Handle::current(), work.in_current_span());
    on_own_thread(move || runtime.block_on(work)).await
}

/// The result of a task that failed, or that follows one which did. It tells later rounds to do nothing.
fn failed(round: &Round, task: usize, failure: Option<Failure>) -> Done {
    let (readings, parcels) = Default::default();
    let note = Note { from: (round.number, task), digest: 0, readings, parcels, has_failed: true };
    let notes = (0..round.next.len()).map(|to| Parcel::bare(to, Label::Note(note.clone())));
    Done { report: Report { failure, ..Report::default() }, parcels: notes.collect() }
}
