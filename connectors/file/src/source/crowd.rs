//! Keeps the idle listings of a process cheap, however many sources it has.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// Idle sources together list about once in this time.
const SPACING: Duration = Duration::from_millis(20);

static MEMBERS: AtomicU32 = AtomicU32::new(0);

/// Counts as one of the process's sources until it is dropped.
pub(super) struct Member(());

impl Member {
    pub(super) fn join() -> Self {
        MEMBERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    /// The wait between listings at which it takes only its share.
    pub(super) fn fair_wait(&self) -> Duration {
        SPACING * MEMBERS.load(Ordering::Relaxed)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        MEMBERS.fetch_sub(1, Ordering::Relaxed);
    }
}
