//! One run of a streaming query, as its client sees it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rillway::QueryHandle;
use rillway_python::Scope;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::progress::{Reports, now};
use crate::plan::{Error, Result};
use crate::proto::streaming_query_command_result::StatusResult;
use crate::proto::{StreamingQueryEventType as Event, StreamingQueryInstanceId};
use crate::session::Session;
use crate::status::{STREAM_FAILED, failure};

/// How long a query that is to stop may wait for its Python code, which is then ended.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
/// How long the client takes at most, it is assumed, to tell its listeners of a start.
const ANNOUNCING: Duration = Duration::from_millis(500);
const IDLE_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Stream {
    pub(super) id: StreamingQueryInstanceId,
    pub(super) name: Option<String>,
    pub(super) plan: String,
    pub(crate) checkpoint: Option<String>,
    pub(super) reports: Arc<Reports>,
    /// Cancelled once the client's listeners know of the start, so that they can be told more.
    pub(super) announced: CancellationToken,
    /// Until the run ends. It holds the query's tables.
    pub(super) handle: Mutex<Option<QueryHandle>>,
    pub(super) stopping: CancellationToken,
    /// Once the run has ended, why it failed if it did.
    pub(super) outcome: watch::Sender<Option<Option<String>>>,
}

impl Stream {
    pub(super) fn is_active(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    pub(super) fn error(&self) -> Option<Error> {
        let (reason, StreamingQueryInstanceId { id, run_id }) = (self.outcome.borrow().clone()??, &self.id);
        Some(failure(STREAM_FAILED, format!("Query [id = {id}, runId = {run_id}] terminated with exception: {reason}")))
    }

    pub(super) fn status(&self) -> StatusResult {
        let is_busy = self.handle.lock().as_ref().is_some_and(QueryHandle::is_busy);
        let status_message = match &*self.outcome.borrow() {
            Some(Some(reason)) => format!("Terminated with exception: {reason}"),
            Some(None) => "Stopped".to_owned(),
            None if is_busy => "Processing new data".to_owned(),
            None => "Waiting for data to arrive".to_owned(),
        };
        StatusResult {
            status_message,
            is_data_available: is_busy,
            is_trigger_active: is_busy,
            is_active: self.is_active(),
        }
    }

    /// Waits for the run to end, and gives its error.
    pub(super) async fn end(&self) -> Result<()> {
        let _ = self.outcome.subscribe().wait_for(Option::is_some).await;
        self.error().map_or(Ok(()), Err)
    }

    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        let _ = self.end().await;
    }

    pub(super) async fn process_all_available(&self) -> Result<()> {
        let handle = self.handle.lock().clone();
        match handle {
            Some(handle) if handle.process_all_available().await.is_ok() && handle.is_active() => Ok(()),
            _ => self.end().await,
        }
    }

    /// Follows the run to its end, which it brings about if the client asks or the session ends.
    pub(super) async fn follow(self: Arc<Self>, session: Arc<Session>, handle: QueryHandle, scope: Scope) {
        let events = &session.streams.events;
        let ids = json!({ "id": self.id.id, "runId": self.id.run_id });
        let idling = async {
            sleep(ANNOUNCING).await;
            self.announced.cancel();
            loop {
                let before = self.reports.count();
                sleep(IDLE_PERIOD).await;
                if self.reports.count() == before && !handle.is_busy() {
                    let mut event = ids.clone();
                    event["timestamp"] = now().into();
                    events.post(Event::QueryIdleEvent, || event);
                }
            }
        };
        let stopping = async {
            self.stopping.cancelled().await;
            handle.request_stop();
            if timeout(STOP_PATIENCE, handle.await_termination()).await.is_err() {
                scope.interrupt();
            }
            handle.await_termination().await
        };
        let result = tokio::select! {
            result = handle.await_termination() => result,
            result = stopping => result,
            result = idling => result,
        };
        // The epoch that a stop cut short runs again at the next start, so that is no failure.
        let is_cut_short = |reason: &String| scope.is_interrupted() && reason.contains(rillway_python::INTERRUPTED);
        let reason = result.err().map(|error| error.to_string()).filter(|reason| !is_cut_short(reason));
        scope.interrupt();
        self.handle.lock().take();
        let mut event = ids.clone();
        (event["errorClassOnException"], event["exception"]) =
            (json!(reason.as_ref().map(|_| STREAM_FAILED)), json!(reason));
        events.post(Event::QueryTerminatedEvent, || event);
        self.outcome.send_replace(Some(reason));
        session.streams.note_end(&self);
        let _ = timeout(ANNOUNCING, self.announced.cancelled()).await;
        self.announced.cancel();
    }
}
