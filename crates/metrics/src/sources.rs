//! What is counted of a source and its partitions.

use std::collections::HashMap;

use rillway_driver::progress::{Follows, PartitionProgress, SourceProgress, Standing};

use crate::meter::{Meter, Micros, Tick, seconds};
use crate::view::{InputView, SourceView};

pub(crate) struct TrackedSource {
    pub(crate) name: String,
    pub(crate) standing: Standing,
    whole: Heard,
    /// In the order of the standing's partitions.
    partitions: Vec<Heard>,
    bad_rows: Meter,
    future_rows: u64,
}

#[derive(Clone)]
struct Heard {
    rows: Meter,
    first_seen: Micros,
}

impl TrackedSource {
    pub(crate) fn new(name: &str, now: Micros) -> Self {
        Self {
            name: name.to_owned(),
            standing: Standing::default(),
            whole: Heard::new(now),
            partitions: Vec::new(),
            bad_rows: Meter::default(),
            future_rows: 0,
        }
    }

    /// Partitions that are no longer listed are forgotten.
    pub(crate) fn stand(&mut self, standing: &Standing, now: Micros) {
        if !is_same_list(&self.standing.partitions, &standing.partitions) {
            let names = self.standing.partitions.iter().map(|partition| partition.name.as_str());
            let mut known: HashMap<_, _> = names.zip(self.partitions.drain(..)).collect();
            let heard = |it: &PartitionProgress| known.remove(it.name.as_str()).unwrap_or_else(|| Heard::new(now));
            self.partitions = standing.partitions.iter().map(heard).collect();
        }
        self.standing.clone_from(standing);
    }

    pub(crate) fn count(&mut self, progress: &SourceProgress, tick: Tick) {
        self.whole.rows.add(progress.num_input_rows, tick);
        self.bad_rows.add(progress.num_skipped_records, tick);
        self.future_rows += progress.num_future_rows;
        let listed = &self.standing.partitions;
        for (index, partition) in progress.standing.partitions.iter().enumerate() {
            let is_it = |known: &PartitionProgress| known.name == partition.name;
            // The list has changed only if a look for input came between the epoch and its report.
            let place = if listed.get(index).is_some_and(is_it) { Some(index) } else { listed.iter().position(is_it) };
            if let Some(place) = place {
                self.partitions[place].rows.add(partition.num_input_rows, tick);
            }
        }
    }

    /// `held_by` is what the query's watermark waits for.
    pub(crate) fn view(&self, held_by: Option<&str>, tick: Tick) -> SourceView {
        let (standing, follows) = (&self.standing, self.standing.follows);
        let per_partition = follows.is_some_and(|follows| follows.per_partition);
        let rest = held_by.and_then(|held_by| held_by.strip_prefix(&self.name));
        let holder = rest.and_then(|rest| if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') });
        let partition = |(partition, heard): (&PartitionProgress, &Heard)| InputView {
            name: partition.name.clone(),
            rows: heard.rows.read(tick),
            has_backlog: partition.has_backlog,
            backlog: partition.backlog,
            watermark: partition.watermark.filter(|_| per_partition).map(|time| seconds(time.0)),
            silence: heard.silence(tick),
            is_idle: partition.is_idle,
            holds_watermark: per_partition && holder == Some(partition.name.as_str()),
        };
        let watermark = |follows: Follows| Some(follows.watermark.0).filter(|&time| time != Micros::MIN).map(seconds);
        SourceView {
            whole: InputView {
                name: self.name.clone(),
                rows: self.whole.rows.read(tick),
                has_backlog: standing.has_backlog(),
                backlog: standing.backlog(),
                watermark: follows.and_then(watermark),
                silence: self.whole.silence(tick),
                is_idle: standing.is_idle(),
                holds_watermark: holder.is_some(),
            },
            bad_rows: self.bad_rows.read(tick),
            future_rows: self.future_rows,
            backlog_unit: standing.backlog_unit,
            delay: follows.map(|follows| seconds(follows.delay)),
            per_partition,
            may_idle: follows.is_some_and(|follows| follows.may_idle),
            is_paused: standing.is_paused,
            partitions: standing.partitions.iter().zip(&self.partitions).map(partition).collect(),
        }
    }
}

impl Heard {
    fn new(now: Micros) -> Self {
        Self { rows: Meter::default(), first_seen: now }
    }

    fn silence(&self, tick: Tick) -> f64 {
        seconds((tick.now - self.rows.rose_at.unwrap_or(self.first_seen)).max(0))
    }
}

fn is_same_list(ours: &[PartitionProgress], theirs: &[PartitionProgress]) -> bool {
    ours.iter().map(|partition| &partition.name).eq(theirs.iter().map(|partition| &partition.name))
}
