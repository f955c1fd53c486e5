//! A session's streaming queries: `writeStream`, each query's handle, and `spark.streams`.

mod events;
mod progress;
mod start;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use self::events::Events;
pub(crate) use self::start::start;
use self::stream::Stream;
use crate::limits::ENDED_QUERIES;
use crate::plan::{Error, Result};
use crate::proto::streaming_query_command::Command as OfOne;
use crate::proto::streaming_query_manager_command::Command as OfAll;
use crate::proto::{self, streaming_query_command_result as one, streaming_query_manager_command_result as all};
use crate::status::{java_class, lacking};

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) events: Events,
    /// In the order of their starts.
    known: Mutex<Vec<Arc<Stream>>>,
    /// The query that `awaitAnyTermination` reports: the last to fail, or else the first to end.
    ended: watch::Sender<Option<Arc<Stream>>>,
}

/// What `waited` gives, unless `millis` pass first.
async fn within<T>(millis: Option<i64>, waited: impl Future<Output = T>) -> Option<T> {
    match millis {
        Some(millis) => tokio::time::timeout(Duration::from_millis(millis.max(0) as u64), waited).await.ok(),
        None => Some(waited.await),
    }
}

impl Streams {
    pub(crate) fn active(&self) -> Vec<Arc<Stream>> {
        self.known.lock().iter().filter(|stream| stream.is_active()).cloned().collect()
    }

    pub(crate) fn clear(&self) {
        self.known.lock().clear();
        self.ended.send_replace(None);
    }

    fn add(&self, stream: Arc<Stream>) {
        let mut known = self.known.lock();
        if let Some(oldest) = known.iter().position(|it| !it.is_active()).filter(|_| known.len() >= ENDED_QUERIES) {
            known.remove(oldest);
        }
        known.push(stream);
    }

    fn note_end(&self, stream: &Arc<Stream>) {
        self.ended.send_modify(|ended| {
            if ended.is_none() || stream.error().is_some() {
                *ended = Some(Arc::clone(stream));
            }
        });
    }

    pub(crate) async fn ask_one(
        &self,
        asked: proto::StreamingQueryCommand,
    ) -> Result<proto::StreamingQueryCommandResult> {
        let id = asked.query_id.ok_or_else(|| lacking("query"))?;
        let stream = self.known.lock().iter().rfind(|stream| stream.id == id).cloned();
        let stream = stream.ok_or_else(|| Error::invalid(format!("the session has no query {}", id.id)))?;
        stream.announced.cancel();
        let reports = |most| {
            let recent_progress_json = stream.reports.latest(most);
            Some(one::ResultType::RecentProgress(one::RecentProgressResult { recent_progress_json }))
        };
        let result_type = match asked.command.ok_or_else(|| lacking("command"))? {
            OfOne::Status(_) => Some(one::ResultType::Status(stream.status())),
            OfOne::LastProgress(_) => reports(1),
            OfOne::RecentProgress(_) => reports(usize::MAX),
            OfOne::Explain(_) => Some(one::ResultType::Explain(one::ExplainResult { result: stream.plan.clone() })),
            OfOne::Exception(_) => {
                let error = stream.error();
                let exception_message = error.as_ref().map(|error| format!("{}: {error}", java_class(error)));
                let error_class = error.as_ref().map(|error| java_class(error).to_owned());
                Some(one::ResultType::Exception(one::ExceptionResult {
                    exception_message,
                    error_class,
                    stack_trace: None,
                }))
            }
            OfOne::Stop(_) => {
                stream.stop().await;
                self.events.flush().await;
                None
            }
            OfOne::ProcessAllAvailable(_) => {
                let result = stream.process_all_available().await;
                self.events.flush().await;
                result.map(|()| None)?
            }
            OfOne::AwaitTermination(wait) => {
                let result = within(wait.timeout_ms, stream.end()).await;
                self.events.flush().await;
                let terminated = result.transpose()?.is_some();
                Some(one::ResultType::AwaitTermination(one::AwaitTerminationResult { terminated }))
            }
        };
        Ok(proto::StreamingQueryCommandResult { query_id: Some(id), result_type })
    }

    pub(crate) async fn ask_all(
        &self,
        asked: proto::StreamingQueryManagerCommand,
    ) -> Result<proto::StreamingQueryManagerCommandResult> {
        let instance =
            |it: &Arc<Stream>| all::StreamingQueryInstance { id: Some(it.id.clone()), name: it.name.clone() };
        let result_type = match asked.command.ok_or_else(|| lacking("command"))? {
            OfAll::Active(_) => Some(all::ResultType::Active(all::ActiveResult {
                active_queries: self.active().iter().map(instance).collect(),
            })),
            OfAll::GetQuery(id) => {
                self.active().iter().find(|it| it.id.id == id).map(instance).map(all::ResultType::Query)
            }
            OfAll::ResetTerminated(_) => {
                self.ended.send_replace(None);
                Some(all::ResultType::ResetTerminated(true))
            }
            OfAll::AwaitAnyTermination(wait) => {
                let any = async { self.ended.subscribe().wait_for(Option::is_some).await.ok()?.clone() };
                let ended = within(wait.timeout_ms, any).await.flatten();
                self.events.flush().await;
                ended.as_ref().and_then(|stream| stream.error()).map_or(Ok(()), Err)?;
                Some(all::ResultType::AwaitAnyTermination(all::AwaitAnyTerminationResult {
                    terminated: ended.is_some(),
                }))
            }
            other => {
                return Err(Error::unsupported(format!(
                    "{}, for listeners that run on the server,",
                    proto::arm_name(&other)
                )));
            }
        };
        Ok(proto::StreamingQueryManagerCommandResult { result_type })
    }
}
