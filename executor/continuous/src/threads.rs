//! Starts threads, and waits for their end.

use rillway_driver::{Error, Result};
use tokio::sync::watch;

pub(crate) struct Threads {
    stack_bytes: usize,
    /// Each thread holds a receiver while it lives.
    alive: watch::Sender<()>,
}

impl Threads {
    pub(crate) fn new(stack_bytes: usize) -> Self {
        Self { stack_bytes, alive: watch::Sender::default() }
    }

    /// Starts a thread that ends when its channel closes. The caller holds that open, as glibc may crash if a thread
    /// ends while it is being detached.
    pub(crate) fn spawn(&self, name: String, task: impl FnOnce() + Send + 'static) -> Result<()> {
        let alive = self.alive.subscribe();
        let started = std::thread::Builder::new().name(name).stack_size(self.stack_bytes).spawn(move || {
            task();
            drop(alive);
        });
        let failure = |error| Error::Failed(format!("cannot start a thread: {error}. Use fewer --partitions"));
        started.map(drop).map_err(failure)
    }

    /// Waits until every task has returned, and so has dropped all that it held.
    pub(crate) async fn ended(&self) {
        self.alive.closed().await;
    }
}
