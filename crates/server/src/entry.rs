//! What a server knows of one query.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rillway::{Error, Executor, Folder, Progress, Query, QueryHandle, Result, RunOptions, Trigger};
use rillway_driver::folder_name;
use serde::{Serialize, Serializer};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::definition::Definition;

/// What a query is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It is being planned, or is loading its state.
    #[default]
    Starting,
    /// It is reading its sources.
    Running,
    /// It is finishing its epoch.
    Stopping,
    /// It has failed, and waits for its next try.
    Restarting,
    /// It has failed, and will not be tried again.
    Failed,
    /// It was told to stop.
    Stopped,
    /// Its trigger is done, or its sources have ended.
    Finished,
}

impl Status {
    /// Whether the query runs, or will without being told to.
    pub fn is_active(self) -> bool {
        !matches!(self, Self::Failed | Self::Stopped | Self::Finished)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Restarting => "restarting",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Finished => "finished",
        })
    }
}

impl Serialize for Status {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A query at one moment.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueryInfo {
    /// Its name, which no other query of the server has in any letter case.
    pub name: String,
    /// What it is doing.
    pub status: Status,
    /// Whether the server keeps and restarts it. Otherwise it was [attached](crate::Server::attach).
    pub is_stored: bool,
    /// Its last failure. That stays after a restart by the server, until a client starts the query.
    pub error: Option<String>,
    /// What started empty or was dropped when its code was last replaced.
    pub warnings: Vec<String>,
    /// How often the server has started it again after a failure.
    pub restarts: u64,
    /// When its present or last run began, in RFC 3339.
    pub started_at: Option<String>,
    /// When it is tried again, while it is restarting.
    pub retry_at: Option<String>,
    /// When its epochs start.
    pub trigger: String,
    /// What runs its operators.
    pub executor: String,
    /// Into how many partitions its work is cut.
    pub partitions: usize,
    /// The job that a stored query is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<Arc<str>>,
    /// Its incremental plan, once it has been started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Arc<str>>,
    /// The report of its last epoch.
    pub last_progress: Option<Progress>,
    /// Its present or last run.
    #[serde(skip)]
    pub handle: Option<QueryHandle>,
    /// The folder that `--checkpoint` would name.
    #[serde(skip)]
    pub checkpoint: Option<Folder>,
    /// Its own folder in that, with its log and state.
    #[serde(skip)]
    pub folder: Option<Folder>,
    /// The query of its present or last run.
    #[serde(skip)]
    pub query: Option<Arc<Query>>,
}

impl fmt::Debug for QueryInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, status, error, .. } = self;
        f.debug_struct("QueryInfo").field("name", name).field("status", status).field("error", error).finish()
    }
}

impl QueryInfo {
    fn set_folder(&mut self, query: &str) {
        self.folder = self.checkpoint.as_ref().map(|checkpoint| checkpoint.child(&folder_name(query)));
    }

    pub(crate) fn set_options(&mut self, options: &RunOptions) {
        self.trigger = match options.trigger {
            Trigger::Interval(interval) => rillway_time::format_duration(rillway_time::duration_micros(interval)),
            Trigger::Once => "once".to_owned(),
            Trigger::AvailableNow => "available-now".to_owned(),
            _ => "default".to_owned(),
        };
        self.executor = if options.executor == Executor::Continuous { "continuous" } else { "microbatch" }.to_owned();
        self.partitions = options.partitions;
    }
}

/// The time `wait` from now, in RFC 3339.
pub(crate) fn time_after(wait: Duration) -> String {
    let (time, mut text) = ((SystemTime::now() + wait).duration_since(UNIX_EPOCH).unwrap_or_default(), Vec::new());
    rillway_time::write_rfc3339(time.as_millis() as i64 * 1_000, &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

/// The task that looks after a query. Its result tells whether a stop was clean.
#[derive(Clone)]
struct Supervisor {
    stop: CancellationToken,
    ended: Shared<BoxFuture<'static, Result<()>>>,
}

pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) info: watch::Sender<QueryInfo>,
    /// `None` for an attached query, and for one whose file cannot be read.
    pub(crate) definition: Mutex<Option<Definition>>,
    supervisor: Mutex<Option<Supervisor>>,
}

impl Entry {
    pub(crate) fn new(name: &str, is_stored: bool, checkpoint: Option<Folder>) -> Arc<Self> {
        let info = QueryInfo { name: name.to_owned(), is_stored, checkpoint, ..QueryInfo::default() };
        Arc::new(Self {
            name: name.to_owned(),
            info: watch::Sender::new(info),
            definition: Mutex::default(),
            supervisor: Mutex::default(),
        })
    }

    pub(crate) fn snapshot(&self) -> QueryInfo {
        let info = self.info.borrow().clone();
        QueryInfo { last_progress: info.handle.as_ref().and_then(QueryHandle::last_progress), ..info }
    }

    pub(crate) fn status(&self) -> Status {
        self.info.borrow().status
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.info.borrow().is_stored
    }

    pub(crate) fn define(&self, definition: Definition) {
        self.info.send_modify(|info| {
            info.sql = Some(Arc::clone(&definition.sql));
            info.set_folder(&definition.query);
            // A start reports what is wrong with them.
            if let Ok(options) = definition.options() {
                info.set_options(&options);
            }
        });
        *self.definition.lock() = Some(definition);
    }

    pub(crate) fn set_status(&self, status: Status) {
        self.info.send_modify(|info| (info.status, info.retry_at) = (status, None));
    }

    pub(crate) fn set_running(&self, query: Query, handle: QueryHandle, plan: Option<String>) {
        self.info.send_modify(|info| {
            info.set_folder(query.name());
            (info.status, info.retry_at, info.started_at) = (Status::Running, None, Some(time_after(Duration::ZERO)));
            (info.query, info.handle, info.plan) = (Some(Arc::new(query)), Some(handle), plan.map(Arc::from));
        });
    }

    pub(crate) fn set_failure(&self, status: Status, error: &Error, retry_in: Option<Duration>) {
        self.info.send_modify(|info| {
            (info.status, info.error, info.retry_at) = (status, Some(error.to_string()), retry_in.map(time_after));
        });
    }

    /// Runs `work`, which must end soon after `stop` is cancelled. Any earlier supervisor has ended.
    pub(crate) fn supervise(&self, stop: CancellationToken, work: impl Future<Output = Result<()>> + Send + 'static) {
        let ended = tokio::spawn(work).map(|ended| ended.unwrap_or_else(|error| Err(Error::Failed(error.to_string()))));
        *self.supervisor.lock() = Some(Supervisor { stop, ended: ended.boxed().shared() });
    }

    /// Ends the query's run, and any wait for the next. An error means that its last epoch was not finished.
    pub(crate) async fn halt(&self) -> Result<()> {
        let Some(Supervisor { stop, ended }) = self.supervisor.lock().clone() else { return Ok(()) };
        stop.cancel();
        let result = ended.await;
        self.supervisor.lock().take();
        result
    }
}
