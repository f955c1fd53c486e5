//! Totals with their recent rates. Nothing ticks: time is only read when something is counted or asked for.

use std::time::Duration;

use crate::view::Counted;

/// An instant or a length of time, in microseconds.
pub(crate) type Micros = i64;
pub(crate) const SECOND: Micros = 1_000_000;
/// A rate is over this many whole slots.
const SLOTS: u64 = 10;

pub(crate) fn seconds(time: Micros) -> f64 {
    time as f64 / SECOND as f64
}

/// Cuts one query's time into slots.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Slots {
    pub(crate) origin: Micros,
    width: Micros,
}

/// A moment, as a meter needs it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) now: Micros,
    slot: u64,
    /// The seconds that a rate is over.
    covers: f64,
}

impl Slots {
    /// Slots that make a rate cover ten seconds, or five epochs that are `period` apart if that is longer.
    pub(crate) fn new(origin: Micros, period: Micros) -> Self {
        Self { origin, width: (period / 2).max(SECOND) }
    }

    pub(crate) fn window(self) -> Micros {
        self.width * SLOTS as Micros
    }

    pub(crate) fn at(self, now: Micros) -> Tick {
        let age = (now - self.origin).max(0);
        let slot = (age / self.width) as u64;
        let covers = if slot == 0 { age.max(SECOND) } else { self.width * slot.min(SLOTS) as Micros };
        Tick { now, slot, covers: seconds(covers) }
    }
}

/// A period in microseconds, cut to where no sum of a few can overflow.
pub(crate) fn micros(period: Duration) -> Micros {
    period.as_micros().min(1 << 52) as Micros
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Meter {
    total: u64,
    /// The newest slot that has a count, and the counts of it and those before it, in a ring.
    newest: u64,
    counts: [u64; SLOTS as usize + 1],
    /// When it last rose.
    pub(crate) rose_at: Option<Micros>,
}

impl Meter {
    pub(crate) fn add(&mut self, count: u64, tick: Tick) {
        if count == 0 {
            return;
        }
        for stale in (self.newest + 1..=tick.slot).take(self.counts.len()) {
            self.counts[place(stale)] = 0;
        }
        // A clock that was set back counts into the newest slot.
        self.newest = self.newest.max(tick.slot);
        self.counts[place(self.newest)] += count;
        (self.total, self.rose_at) = (self.total + count, Some(tick.now));
    }

    /// The slot that is still filling is left out, as it would make a steady rate waver, unless it is the first.
    pub(crate) fn read(&self, tick: Tick) -> Counted {
        let slots = tick.slot.saturating_sub(SLOTS).max(self.newest.saturating_sub(SLOTS))..tick.slot.max(1);
        let count: u64 = slots.take_while(|&slot| slot <= self.newest).map(|slot| self.counts[place(slot)]).sum();
        Counted { total: self.total, rate: count as f64 / tick.covers }
    }
}

fn place(slot: u64) -> usize {
    (slot % (SLOTS + 1)) as usize
}
