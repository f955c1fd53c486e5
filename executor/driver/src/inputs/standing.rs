//! Where each source stands, for reports.

use super::{Input, Inputs};
use crate::Reading;
use crate::progress::{Follows, PartitionProgress, Standing};
use crate::watermark::Watermarks;

impl Inputs {
    /// Each source's name and standing, after a look that found nothing.
    pub(crate) fn standings(&self, watermarks: &Watermarks) -> Vec<(&str, Standing)> {
        let nothing = Reading::default();
        self.inputs.iter().map(|(name, input)| (name.as_str(), input.standing(name, &nothing, watermarks))).collect()
    }
}

impl Input {
    pub(super) fn standing(&self, name: &str, reading: &Reading, watermarks: &Watermarks) -> Standing {
        let (options, listed) = (self.binding.watermark, &self.status.partitions);
        let backlog = self.cursor.backlog().filter(|backlog| backlog.partitions.len() == listed.len());
        let partition = |(index, partition): (usize, &rillway_connector::Partition)| {
            let mark = options.and_then(|it| watermarks.of_partition(name, &partition.name, it, self.surveyed_at));
            PartitionProgress {
                name: partition.name.clone(),
                num_input_rows: reading.partition_rows.get(&partition.name).copied().unwrap_or(0),
                has_backlog: partition.has_backlog,
                backlog: backlog.as_ref().map(|backlog| backlog.partitions[index]),
                watermark: mark.and_then(|(watermark, _)| watermark),
                is_idle: mark.is_some_and(|(_, is_idle)| is_idle),
            }
        };
        Standing {
            follows: options.map(|options| Follows {
                watermark: watermarks.of(name),
                delay: options.delay,
                per_partition: options.per_partition,
                may_idle: options.idle_timeout.is_some(),
            }),
            is_paused: self.is_paused(name, watermarks),
            partitions: listed.iter().enumerate().map(partition).collect(),
            backlog_unit: backlog.as_ref().map(|backlog| backlog.unit),
        }
    }
}
