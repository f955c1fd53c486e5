//! Which rounds are better kept on one core, as more tasks would cost more than the work that they share.
//!
//! The scheduler gathers a round that has no home yet, if few rows come to it. Here it is kept so until it grows.

use std::collections::BTreeMap;

use rillway_state::Manifest;

use crate::protocol::Report;

/// A light round stays within all of these: the rows that it takes and gives, its time, and its state.
const MOST_ROWS: u64 = 50_000;
const MOST_MILLIS: f64 = 250.0;
const MOST_STATE_ROWS: u64 = 500_000;
const MOST_STATE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Layout {
    /// A bundle for each core.
    Spread,
    /// The same, but the scheduler may give all to one worker.
    Undecided,
    /// One bundle.
    Gathered,
}

/// For each light round that one worker has, the greatest weight of input under which it has been so.
#[derive(Default)]
pub(super) struct LightRounds(BTreeMap<usize, u64>);

impl LightRounds {
    /// For a round that workers have run before, in an epoch whose input has `weight`.
    pub(super) fn layout(&self, round: usize, weight: u64) -> Layout {
        match self.0.get(&round) {
            None => Layout::Spread,
            Some(known) if weight <= known.saturating_mul(2) => Layout::Gathered,
            Some(_) => Layout::Undecided,
        }
    }

    /// Learns from the `reports` of one round.
    pub(super) fn note(&mut self, round: usize, weight: u64, reports: &[Report]) {
        let tasks = || reports.iter().flat_map(|report| &report.figures.tasks);
        let is_light = reports.windows(2).all(|pair| pair[0].worker == pair[1].worker)
            && tasks().map(|task| task.rows_in + task.rows_out).sum::<u64>() <= MOST_ROWS
            && tasks().map(|task| task.duration_ms).sum::<f64>() <= MOST_MILLIS
            && tasks().map(|task| task.state_rows).sum::<u64>() <= MOST_STATE_ROWS
            && tasks().map(|task| task.state_bytes).sum::<u64>() <= MOST_STATE_BYTES;
        if is_light {
            let known = self.0.entry(round).or_default();
            *known = weight.max(*known);
        } else {
            self.0.remove(&round);
        }
    }
}

/// For a round that no worker has yet, whose state is in `files`. In memory that takes several times their size.
pub(super) fn first_layout(files: &BTreeMap<String, Manifest>) -> Layout {
    let bytes: u64 = files.values().flat_map(|files| &files.0).map(|file| file.bytes).sum();
    if bytes <= MOST_STATE_BYTES / 16 { Layout::Undecided } else { Layout::Spread }
}

#[cfg(test)]
mod tests {
    use rillway_driver::progress::TaskProgress;

    use super::*;

    fn after(workers: [&str; 2], change: fn(&mut TaskProgress)) -> LightRounds {
        let report = |worker: &str| {
            let mut report = Report { worker: worker.to_owned(), ..Report::default() };
            report.figures.tasks.push(TaskProgress::new(0, 0));
            change(&mut report.figures.tasks[0]);
            report
        };
        let mut rounds = LightRounds([(1, 10)].into());
        rounds.note(1, 100, &workers.map(report));
        rounds
    }

    #[test]
    fn the_scheduler_looks_again_when_the_input_has_doubled() {
        let rounds = after(["a", "a"], |_| {});
        let layouts = [0, 200, 201].map(|weight| rounds.layout(1, weight));
        assert_eq!(layouts, [Layout::Gathered, Layout::Gathered, Layout::Undecided]);
    }

    #[test]
    fn a_round_that_has_grown_in_any_way_is_spread_and_stays_so() {
        let ways: [fn(&mut TaskProgress); 5] = [
            |task| task.rows_in = 30_000,
            |task| task.rows_out = 30_000,
            |task| task.duration_ms = 200.0,
            |task| task.state_rows = 300_000,
            |task| task.state_bytes = 40 << 20,
        ];
        for grow in ways {
            assert_eq!(after(["a", "a"], grow).layout(1, 0), Layout::Spread);
        }
        assert_eq!(after(["a", "b"], |_| {}).layout(1, 0), Layout::Spread);
    }
}
