//! Rows that are forwarded: they queue up while a send is under way, and leave together in the next.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use rillway_connector::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tracing::Instrument;

use crate::Target;
use crate::sink::{WINDOW_BYTES, weight};

enum Entry {
    Rows(RecordBatch, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

pub(crate) struct Outbox {
    entries: mpsc::UnboundedSender<Entry>,
    /// Bounds the rows that wait or are being sent.
    room: Arc<Semaphore>,
    failure: Arc<OnceLock<String>>,
    sender: JoinHandle<()>,
}

impl Outbox {
    pub(crate) fn new(target: Arc<dyn Target>) -> Self {
        let (entries, queue) = mpsc::unbounded_channel();
        let failure = Arc::new(OnceLock::new());
        let sender = tokio::spawn(send_all(target, queue, Arc::clone(&failure)).in_current_span());
        Self { entries, room: Arc::new(Semaphore::new(WINDOW_BYTES)), failure, sender }
    }

    pub(crate) async fn push(&self, rows: RecordBatch) -> Result<()> {
        let needed = weight(&rows).min(WINDOW_BYTES) as u32;
        let room = Arc::clone(&self.room).acquire_many_owned(needed).await.map_err(|_| self.failure())?;
        self.entries.send(Entry::Rows(rows, room)).map_err(|_| self.failure())
    }

    pub(crate) async fn flush(&self) -> Result<()> {
        let (done, sent) = oneshot::channel();
        self.entries.send(Entry::Flush(done)).map_err(|_| self.failure())?;
        sent.await.map_err(|_| self.failure())
    }

    fn failure(&self) -> Error {
        Error::Failed(self.failure.get().map_or("the sink stopped sending", String::as_str).to_owned())
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.sender.abort();
    }
}

/// Ends at the first failure, which closes the queue and so fails every later call.
async fn send_all(target: Arc<dyn Target>, mut queue: mpsc::UnboundedReceiver<Entry>, failure: Arc<OnceLock<String>>) {
    while let Some(first) = queue.recv().await {
        let (mut batches, mut room, mut flush) = (Vec::new(), Vec::new(), None);
        for entry in std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())) {
            match entry {
                Entry::Rows(rows, taken) => {
                    batches.push(rows);
                    room.push(taken);
                }
                Entry::Flush(done) => {
                    flush = Some(done);
                    break;
                }
            }
        }
        if let Err(error) = target.send(&batches).await {
            failure.get_or_init(|| error.to_string());
            queue.close();
            return;
        }
        if let Some(done) = flush {
            // The caller may have stopped waiting.
            let _ = done.send(());
        }
    }
}
