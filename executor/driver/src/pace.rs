//! When the epochs of a running stream start, or, under a continuous executor, end.

use std::time::{Duration, Instant};

use crate::steps::Steps;
use crate::{Every, Trigger};

/// An epoch in steps ends early at this many rows, or ranges of one source, so that what it holds stays small.
const MAX_ROWS: u64 = 1 << 20;
const MAX_RANGES: usize = 1_000;
/// Without an interval it ends at this age, even if the last has not been published.
const MAX_AGE: Duration = Duration::from_secs(1);
/// While commits are slow, about this many micro-batches share one. If they all ran at once, they would use up their
/// lead, and input would then wait for a whole commit before it was even read.
const EPOCHS_PER_COMMIT: u32 = 12;
/// The gaps that are worth leaving for that.
const GAPS: std::ops::Range<Duration> = Duration::from_millis(2)..Duration::from_millis(100);

/// The end of `interval`. One too long for the clock ends after a century, which is as good as never.
fn after(began: Instant, interval: Duration) -> Instant {
    began + interval.min(Duration::from_secs(100 * 365 * 86_400))
}

impl Steps {
    /// The time between epochs that the user asked for, directly or by spacing the commits at which rows show.
    fn interval(&self) -> Option<Duration> {
        match (self.query.trigger, self.query.commit_period()) {
            (Trigger::Interval(interval), _) => Some(interval),
            (_, Every::Time(time)) if !self.query.shows_at_once || self.query.executor.is_continuous() => Some(time),
            _ => None,
        }
    }

    /// When the epoch that is open, or one that begins at `now`, is to end.
    pub(crate) fn epoch_ends_at(&self, now: Instant) -> Instant {
        let began = self.open.as_ref().map_or(now, |open| open.began);
        let is_full = self.open.as_ref().is_some_and(|open| {
            open.readings.values().map(|reading| reading.rows).sum::<u64>() >= MAX_ROWS
                || open.plan.ranges.values().any(|ranges| ranges.len() >= MAX_RANGES)
                || self.inputs.are_spent(&open.readings)
        });
        let together = if let Every::Epochs(count) = self.query.commit_period() { count.get() as usize } else { 1 };
        match self.interval() {
            _ if is_full || !self.query.executor.is_continuous() => began,
            Some(interval) => after(began, interval),
            None if self.unpublished < together => began,
            None => began + MAX_AGE,
        }
    }

    /// When the sources are next looked at, if that is to wait, after a look at `began`. `is_limited` says that a limit
    /// on rows ended an epoch, and `has_backlog` that input was left behind.
    pub(crate) fn next_look_at(&self, began: Instant, is_limited: bool, has_backlog: bool) -> Option<Instant> {
        if self.query.executor.is_continuous() {
            // A limit on an epoch's rows and an interval make a limit on the rate.
            let Trigger::Interval(interval) = self.query.trigger else { return None };
            return self.last_began.filter(|_| is_limited).map(|last| after(last, interval));
        }
        match (self.query.trigger, self.interval()) {
            (Trigger::Interval(interval), _) => Some(after(began, interval)),
            _ if has_backlog => None,
            (_, Some(interval)) => self.last_began.filter(|last| *last == began).map(|last| after(last, interval)),
            (_, None) => {
                let gap = (self.commit_time / EPOCHS_PER_COMMIT).min(GAPS.end);
                (self.unpublished > 1 && gap >= GAPS.start && self.last_began == Some(began)).then(|| began + gap)
            }
        }
    }
}
