//! The workers that have nothing to do. Starting one takes about a second, so they serve one query after another.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::worker::Worker;
use crate::{Result, interpreter};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// How workers are started and ended.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The Python to run. Without it, that is `PYSPARK_PYTHON`, or else the one on `PATH`.
    pub interpreter: Option<PathBuf>,
    /// How long a worker is kept with nothing to do. A minute by default.
    pub idle_timeout: Option<Duration>,
}

/// A pool of Python workers. It starts none until a function is called, and ends them when its last clone is dropped.
#[derive(Clone, Default)]
pub struct Python(Arc<Pool>);

#[derive(Default)]
struct Pool {
    config: Config,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// The one that has waited longest is first.
    workers: Vec<(Worker, Instant)>,
    is_watched: bool,
}

impl Python {
    /// An empty pool.
    pub fn new(config: Config) -> Self {
        Self(Arc::new(Pool { config, idle: Mutex::default() }))
    }

    /// An idle worker of Python `version` with these `paths`, if possible one that holds `function`.
    pub(crate) fn take(&self, version: &str, paths: &[PathBuf], function: u64) -> Option<Worker> {
        let mut idle = self.0.idle.lock();
        loop {
            let fit = idle
                .workers
                .iter()
                .enumerate()
                .filter(|(_, (worker, _))| worker.version == version && worker.paths == paths);
            let (place, _) = fit.max_by_key(|(_, (worker, _))| worker.functions.contains(&function))?;
            let (mut worker, _) = idle.workers.remove(place);
            if worker.is_alive() {
                return Some(worker);
            }
        }
    }

    pub(crate) fn spawn(&self, version: &str, paths: &[PathBuf]) -> Result<Worker> {
        Worker::spawn(&interpreter::find(self.0.config.interpreter.as_deref(), version)?, version, paths)
    }

    pub(crate) fn give_back(&self, worker: Worker) {
        let mut idle = self.0.idle.lock();
        if !idle.is_watched {
            let pool = Arc::downgrade(&self.0);
            let watch = move || {
                while let Some(pause) = pool.upgrade().and_then(|pool| pool.retire_idle()) {
                    std::thread::sleep(pause);
                }
            };
            idle.is_watched = std::thread::Builder::new().name("python-pool".to_owned()).spawn(watch).is_ok();
        }
        if idle.is_watched {
            idle.workers.push((worker, Instant::now()));
        }
    }
}

impl Pool {
    /// Ends the workers that have waited too long, and says when to look again, unless none is left.
    fn retire_idle(&self) -> Option<Duration> {
        let timeout = self.config.idle_timeout.unwrap_or(IDLE_TIMEOUT);
        let mut idle = self.idle.lock();
        let due = Vec::from_iter(idle.workers.extract_if(.., |(_, since)| since.elapsed() >= timeout));
        let pause = idle.workers.first().map(|(_, since)| timeout.saturating_sub(since.elapsed()));
        idle.is_watched = pause.is_some();
        drop(idle);
        due.into_iter().for_each(|(worker, _)| worker.retire());
        pause
    }
}
