//! The watermark after a step, as a function of what the step reads.

use std::collections::BTreeMap;

use rillway_connector::{EventTime, Status};
use serde::{Deserialize, Serialize};

use crate::watermark::{Observation, Watermarks};
use crate::{Reading, WatermarkOptions};

/// All but the rows that the watermark after a step follows from. With it, tasks in other processes can go on from the
/// readers to the stateful operators without asking the driver.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outlook {
    before: Watermarks,
    sources: Vec<Seen>,
    now: EventTime,
    drains: bool,
}

/// An [`Observation`] without its reading.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Seen {
    name: String,
    options: WatermarkOptions,
    status: Option<Status>,
    is_cut: bool,
    surveyed_at: EventTime,
    unsettled: Vec<String>,
}

impl Outlook {
    pub(crate) fn new<'a>(
        before: &Watermarks,
        observations: impl Iterator<Item = Observation<'a>>,
        now: EventTime,
        drains: bool,
    ) -> Self {
        let seen = |Observation { name, options, status, is_cut, surveyed_at, unsettled, .. }| Seen {
            name: name.to_owned(),
            options,
            status: status.cloned(),
            is_cut,
            surveyed_at,
            unsettled: unsettled.to_vec(),
        };
        Self { before: before.clone(), sources: observations.map(seen).collect(), now, drains }
    }

    /// The watermark that the driver will come to, if the sources had `readings`.
    pub fn watermark(&self, readings: &BTreeMap<String, Reading>) -> EventTime {
        let observations = self.sources.iter().map(|seen| Observation {
            name: &seen.name,
            options: seen.options,
            status: seen.status.as_ref(),
            is_cut: seen.is_cut,
            reading: readings.get(&seen.name),
            surveyed_at: seen.surveyed_at,
            unsettled: &seen.unsettled,
        });
        let mut after = self.before.clone();
        after.advance(observations, self.now);
        if self.drains { EventTime::MAX } else { after.query }
    }
}
