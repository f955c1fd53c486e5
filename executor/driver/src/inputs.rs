//! The sources' cursors: rebuilding them, and asking them for each epoch's ranges.

mod standing;

use std::collections::{BTreeMap, BTreeSet};

use futures::future::select_all;
use rillway_connector::{Budget, Cursor, Epoch, EventTime, Range, Status};
use rillway_log::{EpochPlan, History, Snapshot};
use rillway_time::duration_micros;

use crate::progress::{SourceProgress, instant};
use crate::watermark::{Observation, Watermarks};
use crate::{QuerySource, Reading, Result};

/// The fewest log entries between two snapshots of the positions.
const SNAPSHOT_ENTRIES: u64 = 32;
/// Larger positions are written less often, so that they cost an epoch this many bytes on average.
const SNAPSHOT_BYTES_PER_ENTRY: u64 = 4096;
/// A row dated further ahead of the clock than this earns a warning.
const SUSPICIOUS_MICROS: i64 = 86_400_000_000;
/// How many undeclared keys of a source are warned of.
const MAX_KEY_WARNINGS: usize = 20;

pub(crate) type Ranges = BTreeMap<String, Range>;

pub(crate) struct Inputs {
    inputs: BTreeMap<String, Input>,
    /// About how many log entries a restart would read, and how many call for a new snapshot.
    entries: u64,
    entries_per_snapshot: u64,
}

struct Input {
    binding: QuerySource,
    cursor: Box<dyn Cursor>,
    status: Status,
    /// When the source last looked at all of its input, and where it then saw more than `status` shows.
    surveyed_at: EventTime,
    unsettled: Vec<String>,
    reported_offset: serde_json::Value,
    /// What has been warned of, so that it is said once in a run.
    warned_keys: BTreeSet<String>,
    has_warned_of_future: bool,
    has_warned_of_skips: bool,
}

impl Inputs {
    pub(crate) async fn open(sources: &BTreeMap<String, QuerySource>, history: &History) -> Result<Self> {
        let mut inputs = BTreeMap::new();
        for (name, binding) in sources {
            let mut cursor = binding.source.open(history.position(name)).await?;
            history.ranges(name).try_for_each(|range| cursor.advance(range))?;
            let (binding, status) = (binding.clone(), cursor.status());
            let (reported_offset, warned_keys) = (status.offset.clone(), BTreeSet::new());
            let input = Input {
                binding,
                cursor,
                status,
                surveyed_at: EventTime::MIN,
                unsettled: Vec::new(),
                reported_offset,
                warned_keys,
                has_warned_of_future: false,
                has_warned_of_skips: false,
            };
            inputs.insert(name.clone(), input);
        }
        // Where a source starts may depend on when it was first opened, so that is logged with its first epoch.
        let is_logged = sources.keys().all(|name| history.position(name).is_some());
        Ok(Self {
            inputs,
            entries: history.entries(),
            entries_per_snapshot: if is_logged { SNAPSHOT_ENTRIES } else { 0 },
        })
    }

    pub(crate) fn cursors(&mut self) -> Vec<(&String, &mut Box<dyn Cursor>)> {
        self.inputs.iter_mut().map(|(name, input)| (name, &mut input.cursor)).collect()
    }

    pub(crate) async fn freeze(&mut self, now: EventTime) -> Result<()> {
        for input in self.inputs.values_mut() {
            input.cursor.freeze().await?;
            (input.surveyed_at, input.unsettled) = (now, Vec::new());
        }
        Ok(())
    }

    /// A source that has new input, for a query that will read none. Those that would give it up are not asked.
    pub(crate) async fn any_with_input(&mut self) -> Result<Option<String>> {
        for (name, input) in &mut self.inputs {
            if !input.binding.source.consumes_input() {
                input.cursor.freeze().await?;
                let range = input.cursor.next(input.binding.budget(Some(1), 1)).await?;
                input.status = input.cursor.status();
                if range.is_some() {
                    return Ok(Some(name.clone()));
                }
            }
        }
        Ok(None)
    }

    /// Takes up the ranges of an epoch that an earlier run planned.
    pub(crate) async fn resume(&mut self, logged: &Ranges) -> Result<Ranges> {
        let mut ranges = Ranges::new();
        for (name, input) in &mut self.inputs {
            if let Some(range) = logged.get(name) {
                ranges.extend(input.cursor.resume(range).await?.map(|range| (name.clone(), range)));
                input.status = input.cursor.status();
            }
        }
        Ok(ranges)
    }

    /// The next range of each source that has one. With `read`, which is what the epoch has had so far, the sources'
    /// limits hold. With `watermarks`, sources that are too far ahead are left out.
    pub(crate) async fn next(
        &mut self,
        read: Option<&BTreeMap<String, Reading>>,
        watermarks: Option<&Watermarks>,
        machines: usize,
        now: EventTime,
    ) -> Result<Ranges> {
        let mut ranges = Ranges::new();
        for (name, input) in &mut self.inputs {
            let rows = read.and_then(|read| input.rows_left(name, read));
            if rows == Some(0) || watermarks.is_some_and(|marks| input.is_paused(name, marks)) {
                // What waits behind a pause is a backlog, so the source must not be taken for idle.
                input.status.partitions.iter_mut().for_each(|partition| partition.has_backlog = true);
                continue;
            }
            if input.has_idle_timeout()
                && let Some(unsettled) = input.cursor.survey().await?
            {
                (input.surveyed_at, input.unsettled) = (now, unsettled);
            }
            let limited = input.binding.budget(rows, machines);
            let range = input.cursor.next(if read.is_some() { limited } else { Budget::Unlimited }).await?;
            ranges.extend(range.map(|range| (name.clone(), range)));
            input.status = input.cursor.status();
        }
        Ok(ranges)
    }

    /// The ranges that are likely to follow `ranges` at once.
    pub(crate) async fn upcoming(&mut self, ranges: &Ranges, machines: usize) -> Ranges {
        let mut upcoming = Ranges::new();
        for (name, input) in self.inputs.iter_mut().filter(|(name, _)| ranges.contains_key(*name)) {
            let budget = input.binding.budget(input.binding.max_rows, machines);
            upcoming.extend(input.cursor.peek(budget).await.map(|range| (name.clone(), range)));
        }
        upcoming
    }

    /// The sources whose status, after the next look, will show all that they hold now.
    pub(crate) async fn settled(&mut self) -> Result<Vec<String>> {
        let mut settled = Vec::new();
        for (name, input) in &mut self.inputs {
            settled.extend(input.cursor.survey().await?.filter(Vec::is_empty).map(|_| name.clone()));
        }
        Ok(settled)
    }

    /// Those of `sources` in which the look that took `ranges` left nothing, each with whether it took anything.
    pub(crate) fn emptied(&self, sources: Vec<String>, ranges: &Ranges) -> Vec<(String, bool)> {
        let emptied = sources.into_iter().filter(|name| !self.inputs[name].status.has_backlog());
        emptied.map(|name| (name.clone(), ranges.contains_key(&name))).collect()
    }

    /// Waits until a source that is not paused may have more.
    pub(crate) async fn ready(&mut self, watermarks: &Watermarks) {
        let waits = self
            .inputs
            .iter_mut()
            .filter(|(name, input)| !input.status.finished && !input.is_paused(name, watermarks))
            .map(|(_, input)| input.cursor.ready());
        let waits: Vec<_> = waits.collect();
        if !waits.is_empty() {
            select_all(waits).await;
        }
    }

    pub(crate) async fn discard(&mut self, plans: &[EpochPlan]) -> Result<()> {
        for (name, input) in &mut self.inputs {
            for range in Vec::from_iter(plans.iter().filter_map(|plan| plan.ranges.get(name)).flatten()) {
                input.cursor.discard(range).await?;
            }
        }
        Ok(())
    }

    /// Adds a step's ranges to its epoch's, joined where the sources can.
    pub(crate) fn join(&self, plan: &mut EpochPlan, ranges: &Ranges) {
        for (name, range) in ranges {
            let all = plan.ranges.entry(name.clone()).or_default();
            match all.last_mut().and_then(|last| Some((self.inputs[name].binding.source.join(last, range)?, last))) {
                Some((joined, last)) => *last = joined,
                None => all.push(range.clone()),
            }
        }
    }

    /// Whether the last look at one of the sources of `ranges` left input behind.
    pub(crate) fn left_backlog(&self, ranges: &Ranges) -> bool {
        ranges.keys().any(|name| self.inputs[name].status.has_backlog())
    }

    pub(crate) fn have_row_limits(&self, ranges: &Ranges) -> bool {
        ranges.keys().any(|name| self.inputs[name].binding.max_rows.is_some())
    }

    /// Whether an epoch that has had `read` has had all the rows that it may of some source.
    pub(crate) fn are_spent(&self, read: &BTreeMap<String, Reading>) -> bool {
        self.inputs.iter().any(|(name, input)| input.rows_left(name, read) == Some(0))
    }

    /// The positions, if one that is not logged would be another at the next start.
    pub(crate) fn starting_point(&mut self, history: &History, before: Epoch) -> Option<Snapshot> {
        let mut unlogged = self.inputs.iter().filter(|(name, _)| history.position(name).is_none());
        unlogged.any(|(_, input)| input.binding.source.starts_from_now()).then(|| self.snapshot(before))
    }

    /// Whether no source will have more, apart from those that wait for one that has finished.
    pub(crate) fn are_finished(&self, watermarks: &Watermarks) -> bool {
        self.inputs.iter().all(|(name, input)| input.status.finished || input.is_paused(name, watermarks))
    }

    pub(crate) fn have_idle_timeouts(&self) -> bool {
        self.inputs.values().any(Input::has_idle_timeout)
    }

    /// Counts one more log entry, and gives the positions if it is time to log them.
    pub(crate) fn snapshot_if_due(&mut self, before: Epoch) -> Option<Snapshot> {
        self.entries += 1;
        (self.entries >= self.entries_per_snapshot).then(|| self.snapshot(before))
    }

    fn snapshot(&mut self, before: Epoch) -> Snapshot {
        let positions: BTreeMap<_, _> =
            self.inputs.iter().map(|(name, input)| (name.clone(), input.cursor.position())).collect();
        let bytes: usize = positions.values().map(|position| position.0.to_string().len()).sum();
        (self.entries, self.entries_per_snapshot) = (0, SNAPSHOT_ENTRIES.max(bytes as u64 / SNAPSHOT_BYTES_PER_ENTRY));
        Snapshot { before, positions, ranges: BTreeMap::new() }
    }

    pub(crate) fn horizons(&self, now: EventTime) -> BTreeMap<String, EventTime> {
        let horizon = |input: &Input| {
            Some(EventTime(now.0.saturating_add(duration_micros(input.binding.watermark?.max_future?))))
        };
        self.inputs.iter().filter_map(|(name, input)| Some((name.clone(), horizon(input)?))).collect()
    }

    /// What is known of the sources that have watermarks. `is_resumed` says that an earlier run planned the epoch.
    pub(crate) fn observe<'a>(
        &'a self,
        readings: &'a BTreeMap<String, Reading>,
        is_resumed: bool,
    ) -> impl Iterator<Item = Observation<'a>> {
        self.inputs.iter().filter_map(move |(name, input)| {
            let (status, reading) = ((!is_resumed).then_some(&input.status), readings.get(name));
            let Input { surveyed_at, ref unsettled, .. } = *input;
            Some(Observation {
                name,
                options: input.binding.watermark?,
                status,
                is_cut: input.status.is_cut,
                reading,
                surveyed_at,
                unsettled,
            })
        })
    }

    /// Each source's share of an epoch's report. What is odd in it is also warned of.
    pub(crate) fn report(
        &mut self,
        mut readings: BTreeMap<String, Reading>,
        watermarks: &Watermarks,
        now: EventTime,
    ) -> Vec<SourceProgress> {
        let report = |(name, input): (&String, &mut Input)| {
            let reading = readings.remove(name).unwrap_or_default();
            input.warn(name, &reading, now);
            SourceProgress {
                name: name.clone(),
                description: input.binding.source.describe(),
                start_offset: std::mem::replace(&mut input.reported_offset, input.status.offset.clone()),
                end_offset: input.status.offset.clone(),
                standing: input.standing(name, &reading, watermarks),
                num_input_rows: reading.rows,
                num_skipped_records: reading.skipped,
                num_future_rows: reading.beyond_horizon,
                unknown_keys: reading.unknown_keys,
                watermark: instant(watermarks.of(name)),
                fraction_read: input.status.fraction,
            }
        };
        self.inputs.iter_mut().map(report).collect()
    }
}

/// The ranges of an epoch that ran in one step.
pub(crate) fn only_ranges(plan: &EpochPlan) -> Ranges {
    plan.ranges.iter().filter_map(|(name, ranges)| Some((name.clone(), ranges.first()?.clone()))).collect()
}

impl Input {
    fn rows_left(&self, name: &str, read: &BTreeMap<String, Reading>) -> Option<u64> {
        Some(self.binding.max_rows?.saturating_sub(read.get(name).map_or(0, |reading| reading.rows)))
    }

    /// Whether it is more than its `max_drift` ahead of the query's watermark.
    fn is_paused(&self, name: &str, watermarks: &Watermarks) -> bool {
        let drift = self.binding.watermark.and_then(|options| options.max_drift);
        drift.is_some_and(|drift| watermarks.of(name).minus(duration_micros(drift)) > watermarks.query)
    }

    fn has_idle_timeout(&self) -> bool {
        self.binding.watermark.is_some_and(|options| options.idle_timeout.is_some())
    }

    fn warn(&mut self, name: &str, reading: &Reading, now: EventTime) {
        for key in reading.unknown_keys.keys() {
            if self.warned_keys.len() < MAX_KEY_WARNINGS && self.warned_keys.insert(key.clone()) {
                tracing::warn!(
                    "the records of `{name}` differ from its declared columns in {key:?}. Progress counts it under unknownKeys"
                );
            }
        }
        if reading.skipped > 0 && !std::mem::replace(&mut self.has_warned_of_skips, true) {
            tracing::warn!(
                "the source `{name}` has skipped {} bad records. Progress counts these and any more",
                reading.skipped
            );
        }
        let latest = reading.partitions.values().flatten().max().filter(|latest| latest.minus(SUSPICIOUS_MICROS) > now);
        let is_unguarded = self.binding.watermark.is_some_and(|options| options.max_future.is_none());
        if let Some(time) = latest.copied().and_then(instant).filter(|_| is_unguarded && !self.has_warned_of_future) {
            self.has_warned_of_future = true;
            tracing::warn!(
                "a row of `{name}` is dated {time}, far in the future. It has moved the source's watermark, so rows \
                 before that time may now be late. Set max_future = '1 hour' to keep such rows from moving it, and \
                 bring it back with rillway repair CHECKPOINT --watermark TIME"
            );
        }
    }
}
