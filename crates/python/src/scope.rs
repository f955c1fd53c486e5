//! The Python work of one query, which can be ended as a whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, TimeUnit};
use parking_lot::Mutex;
use rillway_functions::with_zone;
use serde_json::{Map, Value, json};

use crate::process::ProcessGroup;
use crate::worker::Worker;
use crate::{Error, INTERRUPTED, Python, Result};

/// The settings of Spark's that workers get. No other does, since some hold secrets.
const SETTINGS: [&str; 6] = [
    "spark.sql.execution.arrow.maxRecordsPerBatch",
    "spark.sql.execution.pandas.convertToArrowArraySafely",
    "spark.sql.execution.pyspark.binaryAsBytes",
    "spark.sql.execution.pythonUDF.pandas.intToDecimalCoercionEnabled",
    "spark.sql.execution.pythonUDF.pandas.preferIntExtensionDtype",
    "spark.sql.legacy.execution.pandas.groupedMap.assignColumnsByName",
];

/// The Python work of one request or one streaming query. Clones share it.
#[derive(Clone)]
pub struct Scope {
    python: Python,
    /// Workers keep apart the copies of a function that different scopes use.
    pub(crate) id: u64,
    pub(crate) time_zone: Arc<str>,
    settings: Arc<Map<String, Value>>,
    paths: Arc<[PathBuf]>,
    busy: Arc<Mutex<Busy>>,
}

#[derive(Default)]
struct Busy {
    workers: Vec<ProcessGroup>,
    is_interrupted: bool,
}

impl Python {
    /// Starts a scope, with a session's time zone and its `spark.*` settings.
    pub fn scope(&self, time_zone: &str, conf: impl IntoIterator<Item = (String, String)>) -> Scope {
        static SCOPES: AtomicU64 = AtomicU64::new(0);
        let time_zone = match with_zone(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), time_zone) {
            DataType::Timestamp(_, Some(known)) => known,
            _ => time_zone.into(),
        };
        let settings = conf.into_iter().filter(|(key, _)| SETTINGS.contains(&key.as_str()));
        Scope {
            python: self.clone(),
            id: SCOPES.fetch_add(1, Ordering::Relaxed),
            time_zone,
            settings: Arc::new(settings.map(|(key, value)| (key, value.into())).collect()),
            paths: Arc::default(),
            busy: Arc::default(),
        }
    }
}

impl Scope {
    /// Lets functions import from these folders and archives too.
    #[must_use]
    pub fn with_paths(self, paths: Vec<PathBuf>) -> Self {
        Self { paths: paths.into(), ..self }
    }

    /// The zone in which its functions see instants.
    pub fn time_zone(&self) -> &str {
        &self.time_zone
    }

    /// Kills the workers that are at work for this scope. Their calls fail, and so do all later ones.
    pub fn interrupt(&self) {
        let mut busy = self.busy.lock();
        busy.is_interrupted = true;
        busy.workers.iter().for_each(|group| group.kill());
    }

    /// Whether [`interrupt`](Self::interrupt) was called.
    pub fn is_interrupted(&self) -> bool {
        self.busy.lock().is_interrupted
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_interrupted() { Err(Error::Failed(INTERRUPTED.to_owned())) } else { Ok(()) }
    }

    /// What a worker must know of the scope.
    pub(crate) fn describe(&self) -> Value {
        let paths = Vec::from_iter(self.paths.iter().map(|path| path.to_string_lossy()));
        json!({ "zone": self.time_zone, "settings": self.settings, "paths": paths })
    }

    /// Takes a worker from the pool, or starts one. The inner error says how one died that was starting.
    pub(crate) fn lease(&self, version: &str, function: u64) -> Result<Result<Lease, String>> {
        self.check()?;
        let idle = self.python.take(version, &self.paths, function);
        let is_new = idle.is_none();
        let worker = idle.map_or_else(|| self.python.spawn(version, &self.paths), Ok)?;
        self.busy.lock().workers.push(worker.group());
        let mut lease = Lease { _watch: Watch(self.clone(), worker.group()), worker };
        self.check()?;
        match if is_new { lease.worker.greet() } else { Ok(Ok(())) } {
            Ok(fitness) => fitness.map(|()| Ok(lease)),
            Err(_) => Ok(Err(lease.end())),
        }
    }

    /// Returns a worker to the pool, between two calls.
    pub(crate) fn release(&self, lease: Lease) {
        let worker = lease.into_worker();
        if !self.is_interrupted() {
            self.python.give_back(worker);
        }
    }
}

/// A worker that an interrupt would kill. Dropping this ends it.
pub(crate) struct Lease {
    /// Dropped first, so that no signal goes to the number of a process that has been waited for.
    _watch: Watch,
    pub(crate) worker: Worker,
}

struct Watch(Scope, ProcessGroup);

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.busy.lock().workers.retain(|group| *group != self.1);
    }
}

impl Lease {
    fn into_worker(self) -> Worker {
        self.worker
    }

    /// See [`Worker::end`].
    pub(crate) fn end(self) -> String {
        self.into_worker().end()
    }
}
