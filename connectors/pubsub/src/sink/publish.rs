//! Publishes messages in rounds, one after another, so that each ordering key keeps its order across retries.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use google_cloud_pubsub::client::BasePublisher;
use google_cloud_pubsub::error::PublishError;
use google_cloud_pubsub::model::Message;
use rillway_connector::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use crate::fault::Fault;
use crate::resource::Connection;

/// The most that waits or is on its way. A larger batch goes alone.
const QUEUED_BYTES: usize = 16 << 20;
/// About what the client spends on a message beyond its contents.
const MESSAGE_OVERHEAD: usize = 512;
/// Pub/Sub's limit.
const REQUEST_MESSAGES: u32 = 1000;
/// Well under Pub/Sub's 10 MB, as the client does not count the framing of a thousand messages' attributes.
const REQUEST_BYTES: u32 = 4 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

enum Order {
    Send(Vec<Message>, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

/// A queue of messages, and the task that empties it.
pub(super) struct Publishing {
    orders: mpsc::UnboundedSender<Order>,
    room: Arc<Semaphore>,
    failure: Arc<OnceLock<String>>,
    _task: JoinSet<()>,
}

impl Publishing {
    pub(super) async fn start(connection: Connection) -> Result<Self> {
        let ((orders, mut due), failure) = (mpsc::unbounded_channel(), Arc::new(OnceLock::new()));
        let (mut rounds, mut task) = (Rounds { client: connection.publisher().await?, connection }, JoinSet::new());
        let noted = Arc::clone(&failure);
        let work = async move {
            // Orders are dropped only after the failure is noted, as those who wait for them then look for it.
            let mut taken = Vec::new();
            while due.recv_many(&mut taken, usize::MAX).await > 0 {
                if let Err(error) = rounds.carry_out(&mut taken).await {
                    noted.get_or_init(|| error.to_string());
                    return;
                }
            }
        };
        task.spawn(work.in_current_span());
        Ok(Self { orders, room: Arc::new(Semaphore::new(QUEUED_BYTES)), failure, _task: task })
    }

    /// Queues messages, once there is room.
    pub(super) async fn send(&self, messages: Vec<Message>) -> Result<()> {
        let cost = |message: &Message| {
            let attributes = message.attributes.iter().map(|(name, value)| name.len() + value.len());
            MESSAGE_OVERHEAD + message.data.len() + message.ordering_key.len() + attributes.sum::<usize>()
        };
        let cost = messages.iter().map(cost).sum::<usize>().clamp(MESSAGE_OVERHEAD, QUEUED_BYTES);
        let room = Arc::clone(&self.room).acquire_many_owned(cost as u32).await.map_err(|_| self.failure())?;
        self.orders.send(Order::Send(messages, room)).map_err(|_| self.failure())
    }

    /// Waits until the server has taken all that was queued before.
    pub(super) async fn flush(&self) -> Result<()> {
        let (flushed, is_flushed) = oneshot::channel();
        self.orders.send(Order::Flush(flushed)).map_err(|_| self.failure())?;
        is_flushed.await.map_err(|_| self.failure())
    }

    fn failure(&self) -> Error {
        Error::Failed(self.failure.get().map_or("publishing to Pub/Sub has stopped", String::as_str).to_owned())
    }
}

struct Rounds {
    connection: Connection,
    client: BasePublisher,
}

impl Rounds {
    async fn carry_out(&mut self, orders: &mut Vec<Order>) -> Result<()> {
        let mut messages = Vec::new();
        for order in orders.iter_mut() {
            if let Order::Send(more, _) = order {
                messages.append(more);
            }
        }
        let action = self.connection.resource.action();
        let mut attempts = self.connection.resource.retry.attempts(&action);
        while !messages.is_empty() {
            let before = messages.len();
            let Err(fault) = self.round(&mut messages).await else { break };
            if messages.len() < before {
                attempts.succeeded();
            }
            fault.outlast(&action, &mut attempts).await?;
            // The connection may have died unnoticed.
            self.client = self.connection.publisher().await?;
        }
        for order in orders.drain(..) {
            match order {
                Order::Send(_, room) => drop(room),
                Order::Flush(flushed) => _ = flushed.send(()),
            }
        }
        Ok(())
    }

    /// Tries each message once, and leaves those that failed, with all that follow them under their ordering key.
    async fn round(&self, messages: &mut Vec<Message>) -> Result<(), Fault> {
        // A publisher keeps a task for each key that it has ever seen, so none outlives its round.
        let publisher = (self.client.publisher(&self.connection.resource.name))
            .set_message_count_threshold(REQUEST_MESSAGES)
            .set_byte_threshold(REQUEST_BYTES)
            .build();
        let answers = Vec::from_iter(messages.iter().map(|message| publisher.publish(message.clone())));
        // It now sends all that it holds.
        drop(publisher);
        let (mut fault, mut stalled_keys, mut is_silent) = (None::<Fault>, HashSet::new(), false);
        for (message, answer) in std::mem::take(messages).into_iter().zip(answers) {
            let answer = if is_silent { answer.now_or_never() } else { timeout(ANSWER_TIMEOUT, answer).await.ok() };
            is_silent |= answer.is_none();
            let found = match answer {
                Some(Ok(_)) if !stalled_keys.contains(&message.ordering_key) => continue,
                Some(Err(PublishError::Rpc(error))) => Fault::new(&error),
                _ => Fault::unavailable("no answer came"),
            };
            if fault.as_ref().is_none_or(|first| first.may_pass() && !found.may_pass()) {
                fault = Some(found);
            }
            if !message.ordering_key.is_empty() {
                stalled_keys.insert(message.ordering_key.clone());
            }
            messages.push(message);
        }
        fault.map_or(Ok(()), Err)
    }
}
