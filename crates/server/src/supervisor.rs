//! Keeps a stored query running.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use rillway::{Error, QueryHandle, Result};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::definition::{Definition, Wanted};
use crate::entry::Entry;
use crate::{Server, Status};

/// The pause before a restart doubles between these. A run that lasts the longer one starts it over.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long a run that was cut short gets to let go of its checkpoint.
const ABORT_TIME: Duration = Duration::from_secs(5);

/// Turns a panic in `work`, which runs connectors' and users' code, into an error.
pub(crate) async fn contained<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

impl Server {
    /// Runs `entry` until it is halted or finishes. `first` is its first run, if that has begun.
    pub(crate) fn keep_running(&self, entry: &Arc<Entry>, definition: Definition, first: Option<QueryHandle>) {
        if first.is_none() {
            entry.set_status(Status::Starting);
        }
        let stop = self.closing();
        entry.supervise(stop.clone(), self.clone().retry(Arc::clone(entry), definition, first, stop));
    }

    async fn retry(
        self,
        entry: Arc<Entry>,
        definition: Definition,
        mut first: Option<QueryHandle>,
        stop: CancellationToken,
    ) -> Result<()> {
        let (name, mut pause) = (&entry.name, FIRST_PAUSE);
        loop {
            let launched = match first.take() {
                Some(handle) => Some(Ok(handle)),
                // No epoch has begun, so there is none to finish.
                None => stop.run_until_cancelled(contained(self.launch(&entry, &definition))).await,
            };
            let began = Instant::now();
            let ended = match launched {
                None => Ok(()),
                Some(Ok(handle)) => self.await_end(&entry, &handle, &stop).await,
                Some(Err(error)) => {
                    self.metrics().failed(name, &error.to_string());
                    Err(error)
                }
            };
            let error = match ended {
                _ if stop.is_cancelled() => return note_end(&entry, Status::Stopped, ended),
                Ok(()) => {
                    // If this is lost, the query only finishes once more after the server's restart.
                    if let Err(error) = self.want(&entry, Wanted::Finished).await {
                        tracing::warn!(query = %name, "cannot note that the query `{name}` has finished: {error}");
                    }
                    return note_end(&entry, Status::Finished, Ok(()));
                }
                Err(error) => error,
            };
            if began.elapsed() >= LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
            tracing::warn!(query = %name, "the query `{name}` failed, and restarts in {} s: {error}", pause.as_secs());
            entry.set_failure(Status::Restarting, &error, Some(pause));
            if stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return note_end(&entry, Status::Stopped, Ok(()));
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
            entry.info.send_modify(|info| info.restarts += 1);
            entry.set_status(Status::Starting);
        }
    }

    async fn launch(&self, entry: &Entry, definition: &Definition) -> Result<QueryHandle> {
        let query = definition.load(self.registry()).await?.shown_as(&entry.name);
        let plan = query.explain().await?;
        let handle = query.start(&self.options(&entry.name, definition)?).await?;
        entry.set_running(query, handle.clone(), Some(plan));
        Ok(handle)
    }

    /// Waits for a run to end. Once `stop` is cancelled, the run has the stop timeout to finish its epoch.
    pub(crate) async fn await_end(&self, entry: &Entry, handle: &QueryHandle, stop: &CancellationToken) -> Result<()> {
        if let Some(ended) = stop.run_until_cancelled(handle.await_termination()).await {
            return ended;
        }
        entry.set_status(Status::Stopping);
        let patience = self.stop_timeout();
        if let Ok(ended) = timeout(patience, handle.stop()).await {
            return ended;
        }
        handle.abort();
        // A run that blocks its thread cannot be ended. Its lock on the checkpoint keeps a second one from starting.
        let _ = timeout(ABORT_TIME, handle.await_termination()).await;
        Err(Error::Failed(format!(
            "it did not finish its epoch within {patience:?}, and was cut short. It goes on from its last commit when \
             it is started again"
        )))
    }
}

pub(crate) fn note_end(entry: &Entry, status: Status, ended: Result<()>) -> Result<()> {
    let name = &entry.name;
    match &ended {
        Ok(()) => entry.set_status(status),
        Err(error) => entry.set_failure(status, error, None),
    }
    ended.map_err(|error| Error::Failed(format!("query `{name}`: {error}")))
}
