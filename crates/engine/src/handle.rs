//! A running query.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use rillway_driver::{Progress, Recovered};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::state_tables::Tables;
use crate::{Error, Result};

/// A running query. Dropping the handle leaves it running.
#[derive(Debug, Clone)]
pub struct QueryHandle {
    name: String,
    stop: watch::Sender<bool>,
    latest: watch::Receiver<Option<Progress>>,
    ended: watch::Receiver<Option<Result<()>>>,
    task: AbortHandle,
    pub(crate) tables: std::sync::Arc<Tables>,
    attendant: rillway_driver::Attendant,
}

impl QueryHandle {
    pub(crate) fn spawn(
        name: String,
        tables: Tables,
        query: Recovered,
        latest: watch::Receiver<Option<Progress>>,
    ) -> Self {
        let ((stop, stopped), (end, ended)) = (watch::channel(false), watch::channel(None));
        let attendant = query.attendant();
        let task = tokio::spawn(async move {
            end.send_replace(Some(match AssertUnwindSafe(query.run(stopped)).catch_unwind().await {
                Ok(ran) => ran.map_err(Error::failed),
                Err(panic) => Err(Error::from_panic(&*panic)),
            }))
        });
        Self { name, stop, latest, ended, task: task.abort_handle(), tables: tables.into(), attendant }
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
        self.ended.borrow().is_none() && !self.task.is_finished()
    }

    /// The query's id, which lasts as long as its checkpoint.
    pub fn id(&self) -> &str {
        &self.attendant.id
    }

    /// This run's id.
    pub fn run_id(&self) -> &str {
        &self.attendant.run_id
    }

    /// Whether the query is at work, rather than waiting for input or for its trigger.
    pub fn is_busy(&self) -> bool {
        self.is_active() && self.attendant.is_busy()
    }

    /// Waits until all the input that exists now has been read and its output published, or until the query has ended,
    /// and gives its error if it failed. It does not hurry the trigger.
    pub async fn process_all_available(&self) -> Result<()> {
        if self.attendant.caught_up().await { Ok(()) } else { self.await_termination().await }
    }

    /// Asks the query to end after its present epoch.
    pub fn request_stop(&self) {
        self.stop.send_replace(true);
    }

    /// Whether a stop has been asked for.
    pub fn was_told_to_stop(&self) -> bool {
        *self.stop.borrow()
    }

    /// Ends the query without finishing its epoch, which is as safe as a crash.
    pub fn abort(&self) {
        self.task.abort();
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
