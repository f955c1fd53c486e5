//! One action and its responses. It outlives the call that began it, since the client gives each call a deadline and
//! then asks for the rest.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::interrupter::INTERRUPTED;
use crate::limits;
use crate::plan::{Error, Result};
use crate::proto::execute_plan_response::ResponseType;
use crate::proto::{DataType, ExecutePlanResponse, Opaque};
use crate::session::Session;
use crate::status::{failure, status};

/// How many responses an action may be ahead of its reader.
const LEAD: u64 = 4;
/// How much that was sent is kept for a client that asks again.
const KEPT_BYTES: usize = 32 << 20;

pub(crate) type Responses = BoxStream<'static, std::result::Result<ExecutePlanResponse, Status>>;

pub(crate) struct Operation {
    pub(crate) tags: Vec<String>,
    /// What each response starts from.
    header: ExecutePlanResponse,
    log: watch::Sender<Log>,
    interrupted: CancellationToken,
}

/// Responses are numbered from 0, and a number is also the response's id.
struct Log {
    responses: VecDeque<ExecutePlanResponse>,
    bytes: usize,
    /// The numbers of the first that is kept, the first that was never sent, and the first that the client has not
    /// said that it has.
    first: u64,
    unsent: u64,
    unreleased: u64,
    end: Option<std::result::Result<(), Status>>,
    readers: usize,
    last_read: Instant,
}

impl Log {
    fn len(&self) -> u64 {
        self.first + self.responses.len() as u64
    }

    fn trim(&mut self) {
        while self.first < self.unreleased || (self.first < self.unsent && self.bytes > KEPT_BYTES) {
            let Some(response) = self.responses.pop_front() else { return };
            (self.first, self.bytes) = (self.first + 1, self.bytes - response.encoded_len());
        }
    }
}

impl Operation {
    /// Starts `action` as the operation `id` of `session`.
    pub(crate) fn start<Done: Future<Output = Result<()>> + Send + 'static>(
        session: &Arc<Session>,
        id: String,
        tags: Vec<String>,
        action: impl FnOnce(Arc<Self>) -> Done,
    ) -> Result<Arc<Self>> {
        let mut operations = session.operations.lock();
        if operations.contains_key(&id) {
            return Err(failure("INVALID_HANDLE.OPERATION_ALREADY_EXISTS", format!("the operation {id} has begun")));
        }
        if operations.len() >= limits::OPERATIONS {
            operations.retain(|_, operation| !operation.is_delivered());
        }
        if operations.len() >= limits::OPERATIONS {
            let most = limits::OPERATIONS;
            return Err(Error::invalid(format!("the session has {most} actions under way. Wait for some to end")));
        }
        let header = ExecutePlanResponse {
            session_id: session.id.clone(),
            server_side_session_id: session.own_id.clone(),
            operation_id: id.clone(),
            ..ExecutePlanResponse::default()
        };
        let log = Log {
            responses: VecDeque::new(),
            bytes: 0,
            first: 0,
            unsent: 0,
            unreleased: 0,
            end: None,
            readers: 0,
            last_read: Instant::now(),
        };
        let operation =
            Arc::new(Self { tags, header, log: watch::Sender::new(log), interrupted: CancellationToken::new() });
        operations.insert(id, Arc::clone(&operation));
        let (own, session, action) = (Arc::clone(&operation), Arc::clone(session), action(Arc::clone(&operation)));
        tokio::spawn(async move {
            let action = INTERRUPTED.scope(own.interrupted.clone(), AssertUnwindSafe(action).catch_unwind());
            let result = match own.interrupted.run_until_cancelled(action).await {
                Some(Ok(result)) if result.is_ok() || !own.interrupted.is_cancelled() => result,
                Some(Err(_)) => Err(failure("INTERNAL_ERROR", "rillway panicked. The server's log says where")),
                _ => Err(failure("OPERATION_CANCELED", "the action was interrupted")),
            };
            if result.is_ok() {
                own.push(None, Some(ResponseType::ResultComplete(Opaque {})));
            }
            own.log.send_modify(|log| log.end = Some(result.map_err(|error| session.status(&error))));
        });
        Ok(operation)
    }

    fn push(&self, schema: Option<DataType>, response_type: Option<ResponseType>) {
        self.log.send_modify(|log| {
            let response_id = log.len().to_string();
            let response = ExecutePlanResponse { response_id, schema, response_type, ..self.header.clone() };
            log.bytes += response.encoded_len();
            log.responses.push_back(response);
        });
    }

    /// Says what the columns of the rows to come are.
    pub(crate) fn describe(&self, schema: DataType) {
        self.push(Some(schema), None);
    }

    /// Adds a response, once the reader is near enough.
    pub(crate) async fn send(&self, response: ResponseType) {
        let _ = self.log.subscribe().wait_for(|log| log.len() < log.unsent + LEAD).await;
        self.push(None, Some(response));
    }

    /// Waits until the client has said that it has every response so far.
    pub(crate) async fn received(&self) {
        let _ = self.log.subscribe().wait_for(|log| log.unreleased >= log.len()).await;
    }

    /// The responses after the one with the id `last`. `reader` is dropped when they are no longer read.
    pub(crate) fn read(self: Arc<Self>, last: Option<&str>, reader: impl Send + 'static) -> Result<Responses> {
        let next = last.map(|id| self.after(id)).transpose()?.unwrap_or(0);
        self.log.send_modify(|log| log.readers += 1);
        let step = |state: Option<(Reading, u64, _)>| async move {
            let (reading, next, reader) = state?;
            let response = reading.0.response(next).await?;
            let state = response.is_ok().then_some((reading, next + 1, reader));
            Some((response, state))
        };
        Ok(stream::unfold(Some((Reading(self), next, reader)), step).boxed())
    }

    async fn response(&self, number: u64) -> Option<std::result::Result<ExecutePlanResponse, Status>> {
        let _ = self.log.subscribe().wait_for(|log| number < log.len() || log.end.is_some()).await;
        let mut response = None;
        self.log.send_modify(|log| {
            response = match number.checked_sub(log.first).map(|place| log.responses.get(place as usize)) {
                Some(Some(found)) => Some(Ok(found.clone())),
                Some(None) => log.end.clone().and_then(std::result::Result::err).map(Err),
                None => {
                    let message = "that part of the answer is no longer kept. Run the action again";
                    Some(Err(status(&failure("INVALID_CURSOR.POSITION_NOT_AVAILABLE", message), |_| None)))
                }
            };
            log.unsent = log.unsent.max(number + 1).min(log.len());
            log.trim();
        });
        response
    }

    fn after(&self, id: &str) -> Result<u64> {
        let number = id.parse::<u64>().ok().filter(|&number| number < self.log.borrow().len());
        let unknown = || failure("INVALID_CURSOR.POSITION_NOT_FOUND", "the action has no response with that id");
        number.map(|number| number + 1).ok_or_else(unknown)
    }

    /// Forgets the responses up to the one with the id `last`.
    pub(crate) fn release(&self, last: &str) -> Result<()> {
        let next = self.after(last)?;
        self.log.send_modify(|log| {
            log.unreleased = log.unreleased.max(next);
            log.trim();
        });
        Ok(())
    }

    pub(crate) fn interrupt(&self) {
        self.interrupted.cancel();
    }

    pub(crate) fn is_running(&self) -> bool {
        self.log.borrow().end.is_none()
    }

    fn is_delivered(&self) -> bool {
        let log = self.log.borrow();
        log.end.is_some() && log.unsent == log.len() && log.readers == 0
    }

    pub(crate) fn is_unread(&self) -> bool {
        let log = self.log.borrow();
        log.readers == 0 && log.last_read.elapsed() >= limits::UNREAD_OPERATION
    }
}

struct Reading(Arc<Operation>);

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.log.send_modify(|log| (log.readers, log.last_read) = (log.readers - 1, Instant::now()));
    }
}
