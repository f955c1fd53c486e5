//! A job run in the test's own process, where the clock and the storage can be replaced.

use std::sync::Arc;

use rillway::connector::EventTime;
use rillway::{Clock, Folder, Job, Progress, QueryHandle, Registry, Result, RunOptions};
use rillway_file::FileConnector;
use tokio::sync::mpsc;

use crate::fixture::PATIENCE;

/// A clock that asks a closure for the seconds since an arbitrary start.
pub(crate) struct Scripted<F>(pub(crate) F);

impl<F: Fn() -> i64 + Send + Sync> Clock for Scripted<F> {
    fn now(&self) -> EventTime {
        EventTime((1_800_000_000 + self.0()) * 1_000_000)
    }
}

pub(crate) struct Embedded {
    pub(crate) query: QueryHandle,
    reports: mpsc::UnboundedReceiver<Progress>,
}

impl Embedded {
    /// Starts the one query of `job`, with its paths inside `root`.
    pub(crate) async fn start(job: &str, root: &Folder, mut options: RunOptions) -> Result<Self> {
        let registry = Registry::default().with(FileConnector::within(root.clone()));
        let (sender, reports) = mpsc::unbounded_channel();
        options.checkpoint.get_or_insert_with(|| root.child("ck"));
        options.listener = Some(Arc::new(move |report| sender.send(report.clone()).map_err(|error| error.to_string())));
        let query = Job::load(job, "job.sql", registry, Vec::new()).await?.start(&options).await?.remove(0);
        Ok(Self { query, reports })
    }

    /// The report of the next epoch, or `None` once the query has ended.
    pub(crate) async fn next(&mut self) -> Option<Progress> {
        tokio::select! {
            biased;
            report = self.reports.recv() => report,
            _ = self.query.await_termination() => self.reports.try_recv().ok(),
            () = tokio::time::sleep(PATIENCE) => panic!("no epoch came"),
        }
    }
}
