//! The time that `now()` and its kin report.

use std::cell::Cell;

thread_local! {
    static PROCESSING_TIME: Cell<Option<i64>> = const { Cell::new(None) };
    static READS: Cell<u64> = const { Cell::new(0) };
}

/// Runs `f`; whatever it evaluates on this thread sees `micros` as the current time.
///
/// Outside any such scope, the current time is that of [`install`](crate::install).
pub fn with_processing_time<T>(micros: i64, f: impl FnOnce() -> T) -> T {
    /// Restores the outer scope, on a panic too.
    struct Outer(Option<i64>);
    impl Drop for Outer {
        fn drop(&mut self) {
            PROCESSING_TIME.set(self.0);
        }
    }
    let _outer = Outer(PROCESSING_TIME.replace(Some(micros)));
    f()
}

/// How often a function has asked for the current time on this thread. While it stays the same, no result depends on it.
pub fn clock_reads() -> u64 {
    READS.get()
}

pub(crate) fn processing_time() -> Option<i64> {
    READS.set(READS.get() + 1);
    PROCESSING_TIME.get()
}
