//! Turns the event times that the sources have seen into the query's watermark.

use std::collections::BTreeMap;
use std::time::Duration;

use rillway_connector::{EventTime, Status};
use rillway_time::duration_micros;
use serde::{Deserialize, Serialize};

use crate::Reading;

/// How one source's watermark moves.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WatermarkOptions {
    /// How many microseconds it stays behind the greatest event time.
    pub delay: i64,
    /// Whether it follows the slowest partition, rather than the source as a whole.
    pub per_partition: bool,
    /// Whether it stays at its floor until the source has first caught up.
    pub after_backlog: bool,
    /// Whether it stays where it is while the bound on bytes cuts input that is out of order, so that the cut makes no
    /// row late.
    pub waits_at_cuts: bool,
    /// How long a partition must be caught up and silent before nothing waits for it.
    pub idle_timeout: Option<Duration>,
    /// How far ahead of the clock a row may be dated and still move it.
    pub max_future: Option<Duration>,
    /// How far it may run ahead of the slowest source's before this source is paused.
    pub max_drift: Option<Duration>,
}

/// The query's watermark and what it follows from. It is part of every commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Watermarks {
    pub(crate) query: EventTime,
    sources: BTreeMap<String, SourceMark>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct SourceMark {
    watermark: EventTime,
    has_caught_up: bool,
    /// One entry with an empty name, unless the watermark is kept for each partition.
    partitions: BTreeMap<String, PartitionMark>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct PartitionMark {
    max_event_time: EventTime,
    /// The last processing time at which it had rows or a backlog, or else when it was first seen.
    active_at: EventTime,
}

/// What is known of one source at one moment.
pub(crate) struct Observation<'a> {
    pub(crate) name: &'a str,
    pub(crate) options: WatermarkOptions,
    /// `None` while a logged epoch runs again, when the source has not yet looked at what else there is.
    pub(crate) status: Option<&'a Status>,
    /// Whether the bound on bytes ended its last range, and earlier rows may follow.
    pub(crate) is_cut: bool,
    pub(crate) reading: Option<&'a Reading>,
    /// The time up to which a silence is known to have lasted.
    pub(crate) surveyed_at: EventTime,
    /// Partitions that are not silent, whatever `status` says.
    pub(crate) unsettled: &'a [String],
}

impl Default for Watermarks {
    fn default() -> Self {
        Self { query: EventTime::MIN, sources: BTreeMap::new() }
    }
}

impl Watermarks {
    pub(crate) fn of(&self, source: &str) -> EventTime {
        self.sources.get(source).map_or(EventTime::MIN, |mark| mark.watermark)
    }

    /// The watermark that one partition gives, once it has spoken, and whether it is idle.
    pub(crate) fn of_partition(
        &self,
        source: &str,
        partition: &str,
        options: WatermarkOptions,
        surveyed_at: EventTime,
    ) -> Option<(Option<EventTime>, bool)> {
        let mark = self.sources.get(source)?.partitions.get(if options.per_partition { partition } else { "" })?;
        let watermark = (mark.max_event_time > EventTime::MIN).then(|| behind(mark.max_event_time, options.delay));
        Some((watermark, mark.is_idle(options.idle_timeout, surveyed_at)))
    }

    /// Brings the query's watermark down to `to`, with all that would raise it again in `source`, or in every source.
    pub(crate) fn lower(&mut self, source: Option<&str>, to: EventTime) {
        self.query = self.query.min(to);
        for (_, mark) in self.sources.iter_mut().filter(|(name, _)| source.is_none_or(|source| source == *name)) {
            mark.watermark = mark.watermark.min(to);
            mark.partitions.values_mut().for_each(|it| it.max_event_time = it.max_event_time.min(to));
        }
    }

    /// Notes that the sources are new, and so have yet to catch up.
    pub(crate) fn expect_backlogs(&mut self) {
        self.sources.values_mut().for_each(|mark| mark.has_caught_up = false);
    }

    /// Takes in what the sources with watermarks were like at `now`, and names the input that the watermark waits for.
    pub(crate) fn advance<'a>(
        &mut self,
        observations: impl Iterator<Item = Observation<'a>>,
        now: EventTime,
    ) -> Option<String> {
        let (mut slowest, mut fastest) = (None::<(EventTime, String)>, EventTime::MIN);
        for observation in observations {
            let fresh = || SourceMark { watermark: EventTime::MIN, has_caught_up: false, partitions: BTreeMap::new() };
            let mark = self.sources.entry(observation.name.to_owned()).or_insert_with(fresh);
            let holder = mark.advance(&observation, now);
            fastest = fastest.max(mark.watermark);
            if let Some(partition) = holder.filter(|_| slowest.as_ref().is_none_or(|(time, _)| mark.watermark < *time))
            {
                let name = if partition.is_empty() {
                    observation.name.to_owned()
                } else {
                    format!("{}/{partition}", observation.name)
                };
                slowest = Some((mark.watermark, name));
            }
        }
        // When every input is idle, none is waited for.
        self.query = self.query.max(slowest.as_ref().map_or(fastest, |(time, _)| *time));
        slowest.map(|(_, name)| name)
    }
}

/// The watermark that a row at `time` leads to, in whole milliseconds.
fn behind(time: EventTime, delay: i64) -> EventTime {
    // Only a drain may take the watermark to its ceiling.
    let behind = time.min(EventTime(i64::MAX - 1)).minus(delay).0;
    EventTime(behind.saturating_sub(behind.rem_euclid(1_000)))
}

impl PartitionMark {
    fn is_idle(&self, timeout: Option<Duration>, surveyed_at: EventTime) -> bool {
        self.active_at < surveyed_at
            && timeout.is_some_and(|timeout| self.active_at <= surveyed_at.minus(duration_micros(timeout)))
    }
}

impl SourceMark {
    /// Moves the watermark, and gives the partition that it waits for, or `None` if the source is idle.
    fn advance(
        &mut self,
        Observation { options, status, reading, surveyed_at, unsettled, is_cut, .. }: &Observation<'_>,
        now: EventTime,
    ) -> Option<String> {
        let group = |partition: &str| if options.per_partition { partition.to_owned() } else { String::new() };
        let mut listed: BTreeMap<String, bool> = BTreeMap::new();
        for partition in status.iter().flat_map(|status| &status.partitions) {
            *listed.entry(group(&partition.name)).or_default() |= partition.has_backlog;
        }
        for name in reading.iter().flat_map(|reading| reading.partitions.keys()).chain(*unsettled) {
            listed.insert(group(name), true);
        }
        if listed.is_empty() {
            listed.insert(String::new(), false);
        }
        if status.is_some() {
            self.partitions.retain(|name, _| listed.contains_key(name));
        }
        for (name, is_active) in listed {
            let partition =
                self.partitions.entry(name).or_insert(PartitionMark { max_event_time: EventTime::MIN, active_at: now });
            if is_active {
                partition.active_at = now;
            }
        }
        for (name, time) in reading.iter().flat_map(|reading| &reading.partitions) {
            if let (Some(partition), Some(time)) = (self.partitions.get_mut(&group(name)), time) {
                partition.max_event_time = partition.max_event_time.max(*time);
            }
        }
        self.has_caught_up |= status.is_some_and(|status| !status.has_backlog());

        let is_idle = |mark: &PartitionMark| status.is_some() && mark.is_idle(options.idle_timeout, *surveyed_at);
        let slowest =
            self.partitions.iter().filter(|(_, mark)| !is_idle(mark)).min_by_key(|(_, mark)| mark.max_event_time);
        let fastest = self.partitions.values().map(|mark| mark.max_event_time).max();
        let is_held = (options.after_backlog && !self.has_caught_up)
            || (options.per_partition && status.is_none())
            || (options.waits_at_cuts && *is_cut);
        if let Some(time) = slowest.map(|(_, mark)| mark.max_event_time).or(fastest).filter(|_| !is_held) {
            self.watermark = self.watermark.max(behind(time, options.delay));
        }
        slowest.map(|(name, _)| name.clone())
    }
}
