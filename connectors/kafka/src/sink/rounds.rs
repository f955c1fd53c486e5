//! A thread that sends rows in rounds: all that has come, and then all that came while the brokers answered.
//!
//! So a row waits for no timer, and requests grow with the load. `linger.ms` cannot do this. librdkafka rounds it up
//! to a millisecond; without it the first row of a batch leaves alone; and its idempotent producer spins while rows
//! that are due wait behind five or more that are in flight.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rillway_connector::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tracing::Instrument;

use super::outbox::Outbox;
use super::outgoing::Outgoing;
use crate::client::{Attempt, Fault, hurry};

/// How many bytes may wait for a round.
const ROOM: usize = 8 << 20;
/// A round of this many bytes fills a request by itself, so the next one gains nothing by waiting.
const FULL_ROUND: usize = 1 << 20;
/// How long a partition whose broker is silent holds up the next round.
const LONGEST_ROUND: Duration = Duration::from_millis(50);

enum Order {
    Send(Box<Outgoing>, OwnedSemaphorePermit),
    /// Says that all before it is in the outbox.
    Mark(oneshot::Sender<()>),
}

pub(super) struct Rounds {
    outbox: Arc<Outbox>,
    orders: mpsc::UnboundedSender<Order>,
    room: Arc<Semaphore>,
    /// Why the thread has ended. It is set before `orders` and `room` close.
    fault: Arc<OnceLock<Fault>>,
    /// Ends the thread even while the outbox is full.
    _alive: oneshot::Sender<()>,
}

impl Rounds {
    /// With `lingers`, the outbox is left to send when it sees fit.
    pub(super) fn start(outbox: Outbox, lingers: bool) -> Result<Self> {
        let failure = |cause| Error::Failed(format!("cannot start a thread for Kafka: {cause}"));
        let ((orders, mut received), (_alive, dropped)) = (mpsc::unbounded_channel(), oneshot::channel());
        let (room, fault) = (Arc::new(Semaphore::new(ROOM)), Arc::default());
        let rounds = Self { outbox: Arc::new(outbox), orders, room, fault, _alive };
        let (outbox, fault) = (Arc::clone(&rounds.outbox), Arc::clone(&rounds.fault));
        let room = Arc::clone(&rounds.room);
        let work = async move {
            let mut round = Vec::new();
            tokio::select! {
                biased;
                _ = dropped => {}
                Err(cause) = serve(&outbox, &mut received, &mut round, lingers) => drop(fault.set(cause)),
            }
            room.close();
        };
        let (work, fault) = (work.in_current_span(), Arc::clone(&rounds.fault));
        // A runtime of its own lets it block, and wakes it with no other thread between.
        let run = move || match tokio::runtime::Builder::new_current_thread().enable_time().build() {
            Ok(runtime) => runtime.block_on(work),
            Err(cause) => drop(fault.set(Fault::lasting(cause.to_string()))),
        };
        std::thread::Builder::new().name("kafka-rounds".into()).spawn(run).map_err(failure)?;
        Ok(rounds)
    }

    /// Has `messages` sent after all earlier ones. It waits only while too many do.
    pub(super) async fn send(&self, messages: Outgoing) -> Attempt<()> {
        let share = Arc::clone(&self.room).acquire_many_owned(messages.memory().min(ROOM) as u32);
        let share = share.await.map_err(|_| self.fault())?;
        self.orders.send(Order::Send(Box::new(messages), share)).map_err(|_| self.fault())
    }

    /// Waits until the brokers have all messages that were sent before this call.
    pub(super) async fn flush(&self) -> Attempt<()> {
        let (mark, passed) = oneshot::channel();
        self.orders.send(Order::Mark(mark)).map_err(|_| self.fault())?;
        tokio::select! {
            Ok(()) = passed => self.outbox.flush().await,
            () = self.orders.closed() => Err(self.fault()),
        }
    }

    fn fault(&self) -> Fault {
        self.fault.get().cloned().unwrap_or_else(|| Fault::lasting("the thread that sends its rows has ended"))
    }
}

async fn serve(
    outbox: &Outbox,
    orders: &mut mpsc::UnboundedReceiver<Order>,
    round: &mut Vec<Order>,
    lingers: bool,
) -> Attempt<()> {
    while orders.recv_many(round, usize::MAX).await > 0 {
        let (mut rows, mut bytes) = (0, 0);
        round.reverse();
        while let Some(order) = round.pop() {
            match order {
                Order::Send(messages, _share) => {
                    outbox.send(&messages, 0..messages.count()).await?;
                    (rows, bytes) = (rows + messages.count(), bytes + messages.values.value_data().len());
                }
                Order::Mark(mark) => drop(mark.send(())),
            }
        }
        if !lingers && rows > 0 && bytes < FULL_ROUND {
            hurry(&outbox.producer, LONGEST_ROUND);
        }
    }
    Ok(())
}
