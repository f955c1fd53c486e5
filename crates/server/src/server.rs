//! The queries of one process.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use rillway::{Error, Registry, Result, RunOptions};
use rillway_basic::MemoryConnector;
use rillway_metrics::Metrics;
use tokio_util::sync::CancellationToken;

use crate::definition::{Definition, Wanted};
use crate::entry::Entry;
use crate::limits::QUERIES;
use crate::store::Store;
use crate::turns::{Turn, Turns};
use crate::{QueryInfo, Status};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Many queries in one process. Clones share them, and they run until [`shutdown`](Self::shutdown).
///
/// A change that has begun is carried through, even if its future is dropped.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    registry: Registry,
    memory: MemoryConnector,
    /// `None` if clients may only look.
    store: Option<Store>,
    /// By name in lower case.
    entries: Mutex<BTreeMap<String, Arc<Entry>>>,
    turns: Turns,
    stop_timeout: Mutex<Duration>,
    closing: CancellationToken,
}

impl Server {
    /// Takes over the directory `dir`, and resumes its queries in the background. They may use the connectors of
    /// `registry`, and the server's own [`memory`](Self::memory).
    pub async fn open(dir: &Path, registry: Registry) -> Result<Self> {
        let server = Self::new(registry, Some(Store::open(dir).await?));
        let store = server.store()?;
        for (name, definition) in store.recover().await? {
            let entry = Entry::new(&name, true, Some(store.checkpoint(&name)));
            server.0.entries.lock().insert(name.clone(), Arc::clone(&entry));
            match definition {
                Ok(definition) => server.resume(&entry, definition),
                Err(error) => {
                    tracing::warn!(query = %name, "the query `{name}` cannot be resumed: {error}");
                    server.metrics().failed(&name, &error.to_string());
                    entry.set_failure(Status::Failed, &error, None);
                }
            }
        }
        Ok(server)
    }

    /// A server that stores nothing, and only shows the queries that are [attached](Self::attach) to it.
    pub fn read_only(registry: Registry) -> Self {
        Self::new(registry, None)
    }

    fn new(registry: Registry, store: Option<Store>) -> Self {
        let memory = MemoryConnector::default();
        Self(Arc::new(Shared {
            registry: registry.with(memory.clone()),
            memory,
            store,
            entries: Mutex::default(),
            turns: Turns::default(),
            stop_timeout: Mutex::new(STOP_TIMEOUT),
            closing: CancellationToken::new(),
        }))
    }

    /// The connectors that its queries may use.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// The connector `memory` of that registry.
    pub fn memory(&self) -> &MemoryConnector {
        &self.0.memory
    }

    /// What its queries are doing. These are the metrics of the whole process.
    pub fn metrics(&self) -> &Metrics {
        Metrics::global()
    }

    /// Its directory, unless it is read-only.
    pub fn dir(&self) -> Option<&Path> {
        self.0.store.as_ref().map(|store| store.dir.as_path())
    }

    /// Sets how long a query that is told to stop has to finish its epoch, 30 seconds by default. After that it is cut
    /// short, which is as safe as a crash.
    pub fn set_stop_timeout(&self, timeout: Duration) {
        *self.0.stop_timeout.lock() = timeout;
    }

    /// Its queries, sorted by name.
    pub fn queries(&self) -> Vec<QueryInfo> {
        self.entries().iter().map(|entry| entry.snapshot()).collect()
    }

    /// The query of this name, in any letter case.
    pub fn query(&self, name: &str) -> Option<QueryInfo> {
        self.entry(name).ok().map(|entry| entry.snapshot())
    }

    /// A token that is cancelled when the shutdown begins. Cancelling it does nothing to the server.
    pub fn closing(&self) -> CancellationToken {
        self.0.closing.child_token()
    }

    /// Ends every query after its present epoch, and gives up the directory. Those that ran resume when it is opened
    /// again. The error is that of a query whose epoch could not be finished.
    pub async fn shutdown(&self) -> Result<()> {
        self.0.closing.cancel();
        self.0.turns.all_over().await;
        let entries = self.entries();
        let ended = join_all(entries.iter().map(|entry| entry.halt())).await;
        self.0.store.iter().for_each(Store::unlock);
        ended.into_iter().collect()
    }

    /// Makes `definition` the entry's, and runs it if it is meant to run.
    pub(crate) fn resume(&self, entry: &Arc<Entry>, definition: Definition) {
        entry.define(definition.clone());
        match definition.wanted {
            Wanted::Running => self.keep_running(entry, definition, None),
            Wanted::Stopped => entry.set_status(Status::Stopped),
            Wanted::Finished => entry.set_status(Status::Finished),
        }
    }

    pub(crate) fn store(&self) -> Result<&Store> {
        let reason = "this server only shows the job that it runs. To start and stop queries, use `rillway serve`";
        self.0.store.as_ref().ok_or_else(|| Error::Refused(reason.to_owned()))
    }

    pub(crate) fn stop_timeout(&self) -> Duration {
        *self.0.stop_timeout.lock()
    }

    pub(crate) fn entries(&self) -> Vec<Arc<Entry>> {
        self.0.entries.lock().values().cloned().collect()
    }

    pub(crate) fn entry(&self, name: &str) -> Result<Arc<Entry>> {
        let entry = self.0.entries.lock().get(&name.to_lowercase()).cloned();
        entry.ok_or_else(|| Error::Refused(format!("there is no query `{name}`. SHOW QUERIES lists them")))
    }

    /// Lists `entry`, in place of any of its name.
    pub(crate) fn list(&self, entry: &Arc<Entry>) -> Result<()> {
        let (mut entries, key) = (self.0.entries.lock(), entry.name.to_lowercase());
        if entries.len() >= QUERIES && !entries.contains_key(&key) {
            return Err(Error::Refused(format!("the server has {QUERIES} queries, which is its limit. Drop one")));
        }
        entries.insert(key, Arc::clone(entry));
        Ok(())
    }

    pub(crate) fn unlist(&self, entry: &Entry) {
        self.0.entries.lock().remove(&entry.name.to_lowercase());
        self.metrics().forget(&entry.name);
    }

    /// Waits for the right to change the queries `names`.
    pub(crate) async fn turn(&self, names: Vec<String>) -> Result<Turn<'_>> {
        let turn = self.0.turns.take(names.iter().map(|name| name.to_lowercase()).collect::<BTreeSet<_>>()).await;
        if self.0.closing.is_cancelled() { Err(closed()) } else { Ok(turn) }
    }

    /// `options`, with what makes a run show in the metrics and on the page.
    pub(crate) fn observed(&self, mut options: RunOptions) -> RunOptions {
        let (ours, theirs) = (self.metrics().observer(), options.observer.take());
        options.observer =
            Some(Arc::new(move |name, event| theirs.iter().chain([&ours]).for_each(|it| it(name, event))));
        options
    }

    pub(crate) fn options(&self, name: &str, definition: &Definition) -> Result<RunOptions> {
        let mut options = definition.options()?;
        options.checkpoint = Some(self.store()?.checkpoint(name));
        Ok(self.observed(options))
    }
}

pub(crate) fn closed() -> Error {
    Error::Failed("the server is shutting down".to_owned())
}

/// Runs a change in a task of its own, so that a client which hangs up does not leave it half done.
pub(crate) fn carried_through<T: Send + 'static>(
    change: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    // A start is a large future, which would otherwise be part of every caller's, and overflow a small stack.
    let change = Box::pin(change);
    async { tokio::spawn(change).await.unwrap_or_else(|error| Err(Error::Failed(error.to_string()))) }
}
