//! Where a worker keeps one cursor or one sink between the driver's chores.

use std::time::Duration;

use futures::future::BoxFuture;
use rillway_connector::Hosted;
use rillway_driver::Result;
use tokio::sync::{Mutex, MutexGuard, Notify};
use tokio::time::{Instant, sleep};

use crate::chore::{LEASE, Reply};

/// How long one chore waits for input.
const WATCH: Duration = Duration::from_secs(4);
/// How often a call looks at its lease.
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Desk<T> {
    /// The last attempt here to use it, and it as that left it.
    kept: Mutex<Option<(u64, T)>>,
    /// The attempt that opened it, and when its lease ends, if it has one.
    lease: parking_lot::Mutex<Option<(u64, Instant)>>,
    /// Ends a watch.
    wanted: Notify,
}

impl<T> Default for Desk<T> {
    fn default() -> Self {
        Self { kept: Mutex::default(), lease: Default::default(), wanted: Notify::new() }
    }
}

impl<T> Desk<T> {
    async fn lock(&self) -> MutexGuard<'_, Option<(u64, T)>> {
        if let Ok(kept) = self.kept.try_lock() {
            return kept;
        }
        self.wanted.notify_one();
        self.kept.lock().await
    }

    /// Keeps what `open` gives in place of anything earlier. It has a lease if it has clients or `acts_alone`.
    pub(super) async fn open(
        &self,
        attempt: u64,
        acts_alone: bool,
        open: impl Future<Output = Result<Hosted<T>>>,
    ) -> Result<Reply> {
        let mut kept = self.lock().await;
        (*kept, *self.lease.lock()) = (None, None);
        let Hosted { opened, address, .. } = open.await?;
        *self.lease.lock() = (acts_alone || address.is_some()).then(|| (attempt, Instant::now() + LEASE));
        *kept = Some((attempt, opened));
        Ok(Reply::Opened(address))
    }

    /// Makes `call` as `attempt`, if what `base` left is here. The end of the lease cuts it short, like a crash.
    pub(super) async fn call<F>(&self, base: Option<u64>, attempt: u64, call: impl FnOnce(T) -> F) -> Reply
    where
        F: Future<Output = Result<(T, Reply)>>,
    {
        let mut kept = self.lock().await;
        let Some((_, subject)) = kept.take_if(|(last, _)| Some(*last) == base) else { return Reply::Gone };
        let reply = tokio::select! {
            done = call(subject) => match done {
                Ok((subject, reply)) => {
                    *kept = Some((attempt, subject));
                    return reply;
                }
                Err(error) => Reply::Failed(error.into()),
            },
            () = self.expiry() => Reply::Gone,
        };
        *self.lease.lock() = None;
        reply
    }

    /// Whether what `base` left is here, and `ready` does not end for a while.
    pub(super) async fn stays_silent(&self, base: Option<u64>, ready: fn(&mut T) -> BoxFuture<'_, ()>) -> bool {
        let Ok(mut kept) = self.kept.try_lock() else { return false };
        let Some((_, subject)) = kept.as_mut().filter(|(last, _)| Some(*last) == base) else { return false };
        tokio::select! {
            () = ready(subject) => false,
            () = self.wanted.notified() => true,
            () = sleep(WATCH) => true,
        }
    }

    /// Has the lease of what the attempt `opener` opened end after `time`.
    pub(super) fn lease_for(&self, opener: Option<u64>, time: Duration) -> Reply {
        match self.lease.lock().as_mut().filter(|(own, _)| Some(*own) == opener) {
            Some((_, end)) => {
                *end = Instant::now() + time;
                Reply::Done
            }
            None => Reply::Gone,
        }
    }

    pub(super) fn drop_if_expired(&self) {
        if let Ok(mut kept) = self.kept.try_lock()
            && self.lease.lock().take_if(|(_, end)| *end <= Instant::now()).is_some()
        {
            *kept = None;
        }
    }

    async fn expiry(&self) {
        while self.lease.lock().is_none_or(|(_, end)| end > Instant::now()) {
            sleep(POLL).await;
        }
    }
}
