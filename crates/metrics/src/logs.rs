//! The last log lines of each query.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rillway_driver::{Clock, SystemClock};
use serde::{Deserialize, Serialize};

/// How many lines of one query are kept, and of how many queries.
const MAX_LINES: usize = 500;
const MAX_QUERIES: usize = 2_000;
/// A kept line's message is cut here, and fields beyond this much text are left out.
const MAX_TEXT_BYTES: usize = 2_000;

static GLOBAL: LazyLock<Logs> = LazyLock::new(Logs::default);

/// How much a line matters. The greatest says the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Something failed.
    Error,
    /// Something may need a person.
    Warn,
    /// A query or a task started, ended or was slow.
    Info,
    /// Each epoch.
    Debug,
    /// Each task.
    Trace,
}

/// One line of the log, with where it was written.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    /// When, in RFC 3339.
    pub time: String,
    /// How much it matters.
    pub level: Level,
    /// What happened.
    pub message: String,
    /// The query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    /// The id of the source or operator in the query's pipeline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<u64>,
    /// What people call that node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The task's number among that node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<u64>,
    /// The worker, if it was not this process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// Any other fields.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, serde_json::Value>,
}

impl LogLine {
    /// A line written now, outside any query.
    pub fn new(level: Level, message: &str) -> Self {
        Self {
            time: rillway_driver::progress::instant(SystemClock.now()).unwrap_or_default(),
            level,
            message: message.to_owned(),
            query: None,
            epoch: None,
            node: None,
            operator: None,
            task: None,
            worker: None,
            fields: BTreeMap::new(),
        }
    }
}

/// The last 500 lines of each query. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Logs(Arc<Mutex<BTreeMap<String, VecDeque<LogLine>>>>);

impl Logs {
    /// The one that the whole process shares.
    pub fn global() -> &'static Self {
        &GLOBAL
    }

    /// Keeps a line, if it is of a query.
    pub fn push(&self, mut line: LogLine) {
        let Some(query) = line.query.clone() else { return };
        if line.message.len() > MAX_TEXT_BYTES {
            line.message = format!("{}…", &line.message[..line.message.floor_char_boundary(MAX_TEXT_BYTES)]);
        }
        let mut bytes = 0;
        line.fields.retain(|name, value| {
            bytes += name.len() + value.as_str().map_or(8, str::len);
            bytes <= MAX_TEXT_BYTES
        });
        let mut queries = self.0.lock();
        if queries.len() >= MAX_QUERIES && !queries.contains_key(&query) {
            let quietest = queries.iter().min_by_key(|(_, lines)| lines.back().map(|line| &line.time));
            let quietest = quietest.map(|(name, _)| name.clone()).unwrap_or_default();
            queries.remove(&quietest);
        }
        let lines = queries.entry(query).or_default();
        if lines.len() >= MAX_LINES {
            // Chatter does not push out the last warnings.
            let chatter = lines.iter().take(MAX_LINES / 2).position(|line| line.level > Level::Warn);
            lines.remove(chatter.unwrap_or(0));
        }
        lines.push_back(line);
    }

    /// Keeps the lines that `worker` wrote.
    pub fn extend_from(&self, worker: &str, lines: impl IntoIterator<Item = LogLine>) {
        lines.into_iter().for_each(|line| self.push(LogLine { worker: Some(worker.to_owned()), ..line }));
    }

    /// A query's lines, oldest first.
    pub fn of(&self, query: &str) -> Vec<LogLine> {
        self.0.lock().get(query).into_iter().flatten().cloned().collect()
    }

    /// Takes a query's lines out, as a worker does to send them on.
    pub fn take(&self, query: &str) -> Vec<LogLine> {
        self.0.lock().remove(query).map(Vec::from).unwrap_or_default()
    }
}
