//! When an epoch is late, and which workers to do without.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::answers::Answers;

/// Within these bounds an epoch runs alone. A copy that finds no task lagging only costs the scheduler a job.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
const MOST_PATIENCE: Duration = Duration::from_secs(2);
/// A worker that lost a task to a backup gets none for this long, and twice as long each time that it happens again.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);
const REMEMBERED_EPOCHS: usize = 8;

#[derive(Default)]
pub(super) struct Stragglers {
    /// Of recent epochs: the weight of the input, and how long they would have taken had no task been slower than most.
    epochs: VecDeque<(u64, Duration)>,
    /// By worker: when its rest began, and how long it is.
    rests: BTreeMap<String, (Instant, Duration)>,
}

impl Stragglers {
    /// How long an epoch with input of this weight may run before a backup is submitted.
    pub(super) fn patience(&self, weight: u64) -> Duration {
        let scaled =
            |(then, took): &(u64, Duration)| took.as_secs_f64() * (weight as f64 / (*then).max(1) as f64).max(1.0);
        let usual = self.epochs.iter().map(scaled).fold(f64::INFINITY, f64::min);
        Duration::try_from_secs_f64(1.5 * usual).map_or(MOST_PATIENCE, |time| LEAST_PATIENCE + time).min(MOST_PATIENCE)
    }

    pub(super) fn resting(&mut self) -> BTreeSet<String> {
        self.rests.retain(|_, (since, _)| since.elapsed() < 2 * LONGEST_REST);
        self.rests.iter().filter(|(_, (since, rest))| since.elapsed() < *rest).map(|(name, _)| name.clone()).collect()
    }

    /// Learns from the job that won an epoch.
    pub(super) fn note(&mut self, weight: u64, answers: &Answers) {
        let mut millis = 0.0;
        for round in answers.rounds() {
            let mut times = Vec::from_iter(round.iter().map(|report| report.millis));
            times.sort_by(f64::total_cmp);
            millis += times[(times.len() - 1) / 2];
        }
        self.epochs.truncate(REMEMBERED_EPOCHS - 1);
        self.epochs.push_front((weight, Duration::try_from_secs_f64(millis / 1_000.0).unwrap_or_default()));
        for slow in BTreeSet::from_iter(answers.reports.iter().filter_map(|report| report.grant.instead_of.as_ref())) {
            let rest = self.rests.get(slow).map_or(FIRST_REST, |(_, last)| (2 * *last).min(LONGEST_REST));
            tracing::warn!("the worker {slow} is slow, so a backup did its work. It rests for {} s", rest.as_secs());
            self.rests.insert(slow.clone(), (Instant::now(), rest));
        }
    }
}
