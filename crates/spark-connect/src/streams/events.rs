//! What a client's listeners are told. They run in the client, which reads events as the answer to one long action.

use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::limits::WAITING_EVENTS;
use crate::operation::Operation;
use crate::plan::Result;
use crate::proto::execute_plan_response::ResponseType;
use crate::proto::streaming_query_listener_bus_command::Command;
use crate::proto::{
    StreamingQueryEventType, StreamingQueryListenerBusCommand, StreamingQueryListenerEvent,
    StreamingQueryListenerEventsResult as Answer,
};
use crate::status::lacking;

/// How long a call waits for listeners. One of them may be what made the call.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

enum Message {
    Event(StreamingQueryListenerEvent),
    /// What follows waits for this token.
    Pause(CancellationToken),
    /// It is dropped once the listeners have handled all before it.
    Flush(oneshot::Sender<()>),
}

#[derive(Default)]
pub(crate) struct Events(Mutex<Option<mpsc::Sender<Message>>>);

impl Events {
    fn send(&self, message: impl FnOnce() -> Message) {
        let sender = self.0.lock().clone();
        if let Some(Err(TrySendError::Full(_))) = sender.map(|sender| sender.try_send(message())) {
            tracing::warn!("a client's listeners are {WAITING_EVENTS} events behind, so one is dropped");
        }
    }

    pub(super) fn post(&self, kind: StreamingQueryEventType, event: impl FnOnce() -> Value) {
        self.send(|| {
            Message::Event(StreamingQueryListenerEvent { event_json: event().to_string(), event_type: kind.into() })
        });
    }

    /// Holds later events back. The client tells its listeners of a start itself, and an epoch could overtake that.
    pub(super) fn pause_until(&self, token: &CancellationToken) {
        self.send(|| Message::Pause(token.clone()));
    }

    /// Waits for the listeners to catch up. A program that removes one while an event is on its way hangs in the
    /// client, and programs do so right after a query has ended.
    pub(super) async fn flush(&self) {
        let (flush, flushed) = oneshot::channel();
        self.send(|| Message::Flush(flush));
        let _ = timeout(FLUSH_PATIENCE, flushed).await;
    }

    pub(crate) async fn obey(&self, command: StreamingQueryListenerBusCommand, operation: &Operation) -> Result<()> {
        if let Command::RemoveListenerBusListener(_) = command.command.ok_or_else(|| lacking("command"))? {
            self.0.lock().take();
            return Ok(());
        }
        let (sender, mut messages) = mpsc::channel(WAITING_EVENTS);
        *self.0.lock() = Some(sender);
        let answer = |events, listener_bus_listener_added| {
            operation
                .send(ResponseType::StreamingQueryListenerEventsResult(Answer { events, listener_bus_listener_added }))
        };
        answer(Vec::new(), Some(true)).await;
        while let Some(message) = messages.recv().await.filter(|_| !messages.is_closed()) {
            match message {
                Message::Event(event) => answer(vec![event], None).await,
                Message::Pause(token) => token.cancelled().await,
                // The client takes a response only when it is done with the one before.
                Message::Flush(mut flush) => {
                    answer(Vec::new(), None).await;
                    tokio::select! {
                        () = operation.received() => {}
                        () = flush.closed() => {}
                    }
                }
            }
        }
        Ok(())
    }
}
