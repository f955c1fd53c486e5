//! A running query.

use rillway_driver::{Progress, Recovered};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::{Error, Result};

/// A running query. Dropping the handle leaves it running.
#[derive(Debug, Clone)]
pub struct QueryHandle {
    name: String,
    stop: watch::Sender<bool>,
    latest: watch::Receiver<Option<Progress>>,
    ended: watch::Receiver<Option<Result<()>>>,
    task: AbortHandle,
}

impl QueryHandle {
    pub(crate) fn spawn(name: String, query: Recovered, latest: watch::Receiver<Option<Progress>>) -> Self {
        let ((stop, stopped), (end, ended)) = (watch::channel(false), watch::channel(None));
        let task = tokio::spawn(async move { end.send_replace(Some(query.run(stopped).await.map_err(Error::failed))) });
        Self { name, stop, latest, ended, task: task.abort_handle() }
    }

    /// The query's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The report of the last epoch that was published.
    pub fn last_progress(&self) -> Option<Progress> {
        self.latest.borrow().clone()
    }

    /// Waits for a report that this handle has not yet given, or gives `None` once the query has ended. Reports that
    /// come faster than they are asked for are passed over; a [`Listener`](crate::Listener) gets every one.
    pub async fn next_progress(&mut self) -> Option<Progress> {
        self.latest.changed().await.ok()?;
        self.latest.borrow_and_update().clone()
    }

    /// Whether the query is still running.
    pub fn is_active(&self) -> bool {
        !self.task.is_finished()
    }

    /// Asks the query to end after its present epoch.
    pub fn request_stop(&self) {
        self.stop.send_replace(true);
    }

    /// Ends the query after its present epoch, and waits until that is published.
    pub async fn stop(&self) -> Result<()> {
        self.request_stop();
        self.await_termination().await
    }

    /// Waits for the query to end, and gives its error if it failed. Dropping the future leaves the query running.
    pub async fn await_termination(&self) -> Result<()> {
        let result = self.ended.clone().wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(Error::Failed(format!("the query `{}` ended without a result", self.name))))
    }
}
