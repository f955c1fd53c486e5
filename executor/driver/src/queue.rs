//! The way from the epoch loop to the committer, and back.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_log::{EpochPlan, Snapshot};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::progress::millis;
use crate::watermark::Watermarks;
use crate::{Error, Outcome, Progress, Result};

/// How far epochs may run ahead of publishing. An epoch counts 1, and 1 more for each [`ROWS_PER_SHARE`] rows that it
/// wrote to state or to the sink. This is what makes a slow sink or a slow checkpoint slow the sources.
const SHARES: u32 = 32;
const ROWS_PER_SHARE: u64 = 32_768;

/// An epoch whose last step has been sent.
pub(crate) struct Ended {
    pub(crate) plan: EpochPlan,
    pub(crate) watermarks: Watermarks,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) progress: Progress,
    pub(crate) began: Instant,
}

/// An epoch that has run.
pub(crate) struct Finished {
    pub(crate) ended: Ended,
    pub(crate) outcome: Outcome,
    pub(crate) handed_over: Instant,
    pub(crate) shares: OwnedSemaphorePermit,
}

pub(crate) enum Message {
    /// An epoch is about to run. Someone may be waiting for that to be logged.
    Planned(EpochPlan, Option<oneshot::Sender<()>>),
    Finished(Box<Finished>),
    /// A large epoch waits for the shares of those before it, so their commit is due whatever the cadence.
    Pressed,
    /// A reader waits for the epochs before this, so their commit is due too.
    Awaited(Box<crate::inspector::Held>),
    Close(Closing),
}

/// How a run ends.
pub(crate) enum Closing {
    /// All that was planned has run. The watermarks may have changed in ways that needed no epoch.
    Clean(Watermarks, Option<Snapshot>),
    /// The epochs that were planned and have not run are to be planned anew.
    Withdraw,
    /// They are to run again as they were planned.
    Keep,
}

/// What the committer says once it has published a commit.
pub(crate) struct Receipt {
    pub(crate) epochs: usize,
    /// How long the commit took.
    pub(crate) took: Duration,
    /// The epochs that no recovery will read again.
    pub(crate) spent: Vec<EpochPlan>,
}

/// The epoch loop's end.
pub(crate) struct Queue {
    pub(crate) messages: mpsc::UnboundedSender<Message>,
    shares: Arc<Semaphore>,
    /// It closes when the committer ends.
    pub(crate) receipts: mpsc::UnboundedReceiver<Receipt>,
}

/// The committer's end.
pub(crate) struct Inbox {
    pub(crate) messages: mpsc::UnboundedReceiver<Message>,
    pub(crate) receipts: mpsc::UnboundedSender<Receipt>,
}

pub(crate) fn channel() -> (Queue, Inbox) {
    let ((messages, received), (sent, receipts)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let queue = Queue { messages, shares: Arc::new(Semaphore::new(SHARES as usize)), receipts };
    (queue, Inbox { messages: received, receipts: sent })
}

impl Queue {
    pub(crate) async fn planned(&self, plan: EpochPlan, waits: bool) -> Result<()> {
        let (logged, is_logged) = oneshot::channel();
        self.send(Message::Planned(plan, waits.then_some(logged)))?;
        if waits { is_logged.await.map_err(|_| stopped()) } else { Ok(()) }
    }

    /// Hands an epoch over, once the committer is near enough.
    pub(crate) async fn finished(&self, mut ended: Ended, mut outcome: Outcome) -> Result<()> {
        (ended.progress.nodes, ended.progress.tasks) = (take(&mut outcome.nodes), take(&mut outcome.tasks));
        let changes = outcome.state.values().flat_map(|table| &table.changes);
        let rows = changes.map(|change| change.rows().num_rows() as u64).sum::<u64>().max(outcome.rows_out);
        let (shares, asked) = ((1 + rows / ROWS_PER_SHARE).min(SHARES.into()) as u32, Instant::now());
        if shares > 1 && self.shares.available_permits() < shares as usize {
            self.send(Message::Pressed)?;
        }
        let shares = Arc::clone(&self.shares).acquire_many_owned(shares).await.map_err(|_| stopped())?;
        let times = &mut ended.progress.duration_ms;
        (times.backpressure, times.trigger_execution) = (millis(asked.elapsed()), millis(ended.began.elapsed()));
        self.send(Message::Finished(Box::new(Finished { ended, outcome, handed_over: Instant::now(), shares })))
    }

    pub(crate) fn close(&self, closing: Closing) {
        // A committer that has already ended reports its own error.
        let _ = self.send(Message::Close(closing));
    }

    fn send(&self, message: Message) -> Result<()> {
        self.messages.send(message).map_err(|_| stopped())
    }
}

pub(crate) fn stopped() -> Error {
    Error::Failed("commits have stopped".to_owned())
}
