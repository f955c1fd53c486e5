//! Where a source and its partitions stand, whether or not an epoch has run.

use rillway_connector::EventTime;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::instant;

/// Where a source stood at the last look for input.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Standing {
    /// How its watermark moves, if it has one.
    pub follows: Option<Follows>,
    /// Whether it is not read, as it is more than its `max_drift` ahead.
    pub is_paused: bool,
    /// What the partitions' backlogs count, such as `records` or `files`, if the source can count them.
    pub backlog_unit: Option<&'static str>,
    /// Its partitions, those that never had a record included.
    pub partitions: Vec<PartitionProgress>,
}

/// How a source's watermark moves.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Follows {
    /// Where it is. [`EventTime::MIN`] until the source has spoken.
    pub watermark: EventTime,
    /// How many microseconds it stays behind the greatest event time.
    pub delay: i64,
    /// Whether it follows the slowest partition, rather than the source as a whole.
    pub per_partition: bool,
    /// Whether the source has an `idle_timeout`.
    pub may_idle: bool,
}

/// One partition of a source.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartitionProgress {
    /// Its name.
    pub name: String,
    /// How many rows the epoch had of it.
    pub num_input_rows: u64,
    /// Whether it holds input that no epoch has taken.
    #[serde(skip)]
    pub has_backlog: bool,
    /// How much, if the source can tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<u64>,
    /// The watermark that it would give by itself, once it has spoken. Without `watermark_per_partition` all of a
    /// source's partitions share one.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_instant")]
    pub watermark: Option<EventTime>,
    /// Whether it has been silent for its source's `idle_timeout`, so that nothing waits for it.
    #[serde(skip)]
    pub is_idle: bool,
}

impl Standing {
    /// Whether it holds input that no epoch has taken.
    pub fn has_backlog(&self) -> bool {
        self.partitions.iter().any(|partition| partition.has_backlog)
    }

    /// How much, in [`backlog_unit`](Self::backlog_unit).
    pub fn backlog(&self) -> Option<u64> {
        self.backlog_unit.map(|_| self.partitions.iter().filter_map(|partition| partition.backlog).sum())
    }

    /// Whether all of its partitions are idle.
    pub fn is_idle(&self) -> bool {
        !self.partitions.is_empty() && self.partitions.iter().all(|partition| partition.is_idle)
    }
}

/// Only what is news is written, so that the line of a small epoch is short however many partitions there are.
impl Serialize for Standing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(backlog) = self.backlog().filter(|&backlog| backlog > 0) {
            map.serialize_entry("backlog", &backlog)?;
            map.serialize_entry("backlogUnit", &self.backlog_unit)?;
        }
        for (name, is_so) in [("isIdle", self.is_idle()), ("isPaused", self.is_paused)] {
            if is_so {
                map.serialize_entry(name, &true)?;
            }
        }
        if self.partitions.len() > 1 {
            let active = self.partitions.iter().filter(|it| it.num_input_rows > 0 || it.has_backlog);
            map.serialize_entry("partitions", &Vec::from_iter(active))?;
        }
        map.end()
    }
}

fn as_instant<S: Serializer>(time: &Option<EventTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.and_then(instant).serialize(serializer)
}
