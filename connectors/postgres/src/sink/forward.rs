//! Rows at once: each transaction takes all that came during the one before it.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use rillway_connector::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::run::Transactions;
use crate::fault::persist;

/// How much may wait for the server, or be on its way there. A larger batch goes alone.
const MAX_BYTES: usize = 32 << 20;

enum Message {
    Rows(RecordBatch, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Forwarder {
    messages: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
    /// Set before the task lets go of its channels.
    failure: Arc<OnceLock<String>>,
    task: JoinHandle<()>,
}

impl Forwarder {
    pub(super) fn start(transactions: Arc<Transactions>) -> Self {
        let ((messages, receiver), failure) = (mpsc::unbounded_channel(), Arc::new(OnceLock::new()));
        let task = tokio::spawn(write(transactions, receiver, Arc::clone(&failure)).in_current_span());
        Self { messages, room: Arc::new(Semaphore::new(MAX_BYTES)), failure, task }
    }

    pub(super) async fn send(&self, rows: RecordBatch) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let bytes = rows.get_array_memory_size().min(MAX_BYTES) as u32;
        let permit = Arc::clone(&self.room).acquire_many_owned(bytes).await.map_err(|_| self.error())?;
        self.messages.send(Message::Rows(rows, permit)).map_err(|_| self.error())
    }

    pub(super) async fn flush(&self) -> Result<()> {
        let (done, is_done) = oneshot::channel();
        self.messages.send(Message::Flush(done)).map_err(|_| self.error())?;
        is_done.await.map_err(|_| self.error())
    }

    fn error(&self) -> Error {
        Error::Failed(self.failure.get().cloned().unwrap_or_else(|| "the writer to PostgreSQL has stopped".into()))
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn write(
    transactions: Arc<Transactions>,
    mut receiver: mpsc::UnboundedReceiver<Message>,
    failure: Arc<OnceLock<String>>,
) {
    let (retry, action, mut messages) = (transactions.settings.retry, transactions.settings.action(), Vec::new());
    while receiver.recv_many(&mut messages, usize::MAX).await > 0 {
        let (mut batches, mut permits, mut flushes) = (Vec::new(), Vec::new(), Vec::new());
        for message in messages.drain(..) {
            match message {
                Message::Rows(rows, permit) => {
                    batches.push(rows);
                    permits.push(permit);
                }
                Message::Flush(done) => flushes.push(done),
            }
        }
        let attempt = || transactions.write(None, stream::iter(batches.clone()).map(Ok).boxed());
        if !batches.is_empty()
            && let Err(error) = persist(retry, &action, attempt).await
        {
            failure.get_or_init(|| error.to_string());
            return;
        }
        // A caller that has gone needs no answer.
        flushes.into_iter().for_each(|done| done.send(()).unwrap_or(()));
    }
}
