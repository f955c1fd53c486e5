//! The queries that are followed, by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rillway_driver::{Clock, Event, Observer, SystemClock};

use crate::tracked::Tracked;
use crate::view::QueryView;
use crate::{Level, LogLine, Logs, Metric, Point, Span, catalog, prometheus};

static GLOBAL: LazyLock<Metrics> = LazyLock::new(Metrics::default);

/// Follows queries through their [`Observer`], and offers what it has counted. Clones share it.
///
/// It runs no task and no timer. Rates and ages are worked out when they are asked for, so they go on changing while a
/// query is idle or stuck.
#[derive(Clone)]
pub struct Metrics(Arc<Shared>);

struct Shared {
    clock: Arc<dyn Clock>,
    logs: Logs,
    queries: RwLock<BTreeMap<String, Mutex<Tracked>>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self::new(Arc::new(SystemClock), Logs::global().clone())
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.queries.read().keys()).finish()
    }
}

impl Metrics {
    /// Metrics that go by `clock`, and add each failure to `logs`.
    pub fn new(clock: Arc<dyn Clock>, logs: Logs) -> Self {
        Self(Arc::new(Shared { clock, logs, queries: RwLock::default() }))
    }

    /// The one that the whole process shares.
    pub fn global() -> &'static Self {
        &GLOBAL
    }

    /// What a run is given, to be followed. Runs under one name are one query.
    pub fn observer(&self) -> Observer {
        let metrics = self.clone();
        Arc::new(move |name, event| {
            if matches!(event, Event::Starting { .. }) {
                metrics.admit(name);
            }
            let is_followed = metrics.with(name, |query, now| query.observe(event, now)).is_some();
            if let (Event::Ended(Some(error)), true) = (event, is_followed) {
                metrics.log_failure(name, error);
            }
        })
    }

    /// Counts a start that failed before there was a run to observe, as when a table cannot be reached.
    pub fn failed(&self, name: &str, error: &str) {
        self.admit(name);
        if self.with(name, |query, _| query.fail_to_start(error)) == Some(true) {
            self.log_failure(name, error);
        }
    }

    /// Drops a query's series, history and log lines.
    pub fn forget(&self, name: &str) {
        self.0.queries.write().remove(name);
        self.0.logs.take(name);
    }

    /// The queries' log lines.
    pub fn logs(&self) -> &Logs {
        &self.0.logs
    }

    /// One query, as of now.
    pub fn query(&self, name: &str) -> Option<QueryView> {
        self.with(name, |query, now| query.view(name, now))
    }

    /// Every query as of now, by name.
    pub fn queries(&self) -> Vec<QueryView> {
        let now = self.0.clock.now().0;
        self.0.queries.read().iter().map(|(name, query)| query.lock().view(name, now)).collect()
    }

    /// A query's past, oldest first.
    pub fn history(&self, name: &str, span: Span) -> Vec<Point> {
        self.with(name, |query, now| query.history.read(span, query.period, now)).unwrap_or_default()
    }

    /// Every metric, as of now. One that no query has a value for has no series.
    pub fn collect(&self) -> Vec<Metric> {
        catalog::collect(&self.queries())
    }

    /// Every metric in Prometheus's text format.
    pub fn prometheus(&self) -> String {
        prometheus::text(&self.collect())
    }

    /// Gives every metric to `listener` once in each `period`, until the future is dropped.
    pub async fn listen(&self, period: Duration, mut listener: impl FnMut(&[Metric])) {
        loop {
            tokio::time::sleep(period).await;
            listener(&self.collect());
        }
    }

    pub(crate) fn now(&self) -> i64 {
        self.0.clock.now().0
    }

    fn admit(&self, name: &str) {
        self.0.queries.write().entry(name.to_owned()).or_insert_with(|| Mutex::new(Tracked::new(self.now())));
    }

    fn log_failure(&self, name: &str, error: &str) {
        self.0.logs.push(LogLine { query: Some(name.to_owned()), ..LogLine::new(Level::Error, error) });
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&mut Tracked, i64) -> T) -> Option<T> {
        let queries = self.0.queries.read();
        let mut query = queries.get(name)?.lock();
        Some(work(&mut query, self.now()))
    }
}
