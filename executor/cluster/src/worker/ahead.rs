//! Reads the next epoch's input while this one is shuffled, saved and reported, and the worker would otherwise wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rillway_stages::{HeadStart, Stages};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::protocol::Share;

/// A task reads no further ahead once it holds this many bytes of rows.
const MAX_BYTES: usize = 32 << 20;

/// It stops when it is dropped.
pub(super) struct ReadAhead {
    stages: Arc<Stages>,
    is_over: Arc<AtomicBool>,
    reading: JoinHandle<HeadStart>,
}

impl ReadAhead {
    pub(super) fn start(stages: &Arc<Stages>, Share { source, splits, .. }: Share) -> Self {
        let (is_over, span) = (Arc::new(AtomicBool::new(false)), tracing::Span::current());
        let (shared, has_ended) = (Arc::clone(stages), Arc::clone(&is_over));
        let goes_on = move |bytes| {
            // The tasks and messages of the present epoch come first.
            std::thread::yield_now();
            bytes < MAX_BYTES && !has_ended.load(Ordering::Relaxed)
        };
        let reading = spawn_blocking(move || {
            span.in_scope(|| HeadStart::read(&shared, &source, splits, &Handle::current(), goes_on))
        });
        Self { stages: Arc::clone(stages), is_over, reading }
    }

    /// What has been read for a task of `stages`.
    pub(super) async fn stop(mut self, stages: &Arc<Stages>) -> Option<HeadStart> {
        self.is_over.store(true, Ordering::Relaxed);
        if Arc::ptr_eq(&self.stages, stages) { (&mut self.reading).await.ok() } else { None }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
    }
}
