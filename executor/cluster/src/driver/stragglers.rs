//! When an epoch is late, and which workers to do without.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::answers::Answers;

/// Within these bounds an epoch runs alone. A copy that finds no task lagging only costs the scheduler a job.
const LEAST_PATIENCE: Duration = Duration::from_millis(50);
const MOST_PATIENCE: Duration = Duration::from_secs(2);
/// A worker that lost a task to a backup gets none for this long, and twice as long each time that it happens again.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);
const REMEMBERED_EPOCHS: usize = 8;
/// After this many backups in a row that gained nothing, the pause between them stops growing.
const MOST_LOSSES: u32 = 8;

#[derive(Default)]
pub(super) struct Stragglers {
    /// Of recent epochs: the weight of the input, and how long they would have taken had no task been slower than most.
    epochs: VecDeque<(u64, Duration)>,
    /// Of the same epochs: how long the slowest task of each round took.
    rounds: VecDeque<Vec<f64>>,
    /// By worker: when its rest began, and how long it is.
    rests: BTreeMap<String, (Instant, Duration)>,
    futility: Futility,
}

/// Epochs may be late by nature, as with a hot key or on a large cluster. Backups then only cost, so they grow rare.
#[derive(Default)]
struct Futility {
    /// How many backups in a row have gained nothing.
    losses: u32,
    /// For how many more epochs one is submitted only if they take much longer than `last`.
    pause: u32,
    last: Duration,
}

impl Futility {
    fn least_patience(&self) -> Duration {
        if self.pause > 0 { LEAST_PATIENCE + self.last.mul_f64(1.5) } else { Duration::ZERO }
    }

    fn note(&mut self, took: Duration, patience: Duration, has_backup_won: bool) {
        self.last = took;
        if has_backup_won || (self.pause == 0 && took <= patience) {
            (self.losses, self.pause) = (0, 0);
        } else if self.pause > 0 {
            self.pause -= 1;
        } else {
            self.losses = (self.losses + 1).min(MOST_LOSSES);
            self.pause = (1 << self.losses) - 2;
        }
    }
}

/// How much longer input of the weight `now` may take than input of the weight `then`.
fn growth(then: u64, now: u64) -> f64 {
    (now as f64 / then.max(1) as f64).max(1.0)
}

impl Stragglers {
    /// How long an epoch with input of this weight may run before a backup is submitted.
    pub(super) fn patience(&self, weight: u64) -> Duration {
        let scaled = |(then, took): &(u64, Duration)| took.as_secs_f64() * growth(*then, weight);
        let usual = self.epochs.iter().map(scaled).fold(f64::INFINITY, f64::min);
        let patience = Duration::try_from_secs_f64(1.5 * usual).map_or(MOST_PATIENCE, |time| LEAST_PATIENCE + time);
        patience.min(MOST_PATIENCE).max(self.futility.least_patience())
    }

    /// How long a round of such an epoch takes as a rule.
    pub(super) fn usual_millis(&self, round: usize, weight: u64) -> Option<u64> {
        let past = self.epochs.iter().zip(&self.rounds);
        let scaled = past.filter_map(|((then, _), rounds)| Some((rounds.get(round)? * growth(*then, weight)) as u64));
        let mut times = Vec::from_iter(scaled);
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    pub(super) fn resting(&mut self) -> BTreeSet<String> {
        self.rests.retain(|_, (since, _)| since.elapsed() < 2 * LONGEST_REST);
        self.rests.iter().filter(|(_, (since, rest))| since.elapsed() < *rest).map(|(name, _)| name.clone()).collect()
    }

    /// Learns from the job that won an epoch, which ended `took` after the first was submitted.
    pub(super) fn note(&mut self, weight: u64, took: Duration, answers: &Answers) {
        let losers = BTreeSet::from_iter(answers.reports.iter().filter_map(|report| report.grant.instead_of.as_ref()));
        self.futility.note(took, self.patience(weight), !losers.is_empty());
        let (mut millis, mut slowest) = (0.0, Vec::new());
        for round in answers.rounds() {
            let mut times = Vec::from_iter(round.iter().map(|report| report.millis + report.millis_ahead));
            times.sort_by(f64::total_cmp);
            millis += times[(times.len() - 1) / 2];
            slowest.extend(times.last());
        }
        self.rounds.truncate(REMEMBERED_EPOCHS - 1);
        self.rounds.push_front(slowest);
        self.epochs.truncate(REMEMBERED_EPOCHS - 1);
        self.epochs.push_front((weight, Duration::try_from_secs_f64(millis / 1_000.0).unwrap_or_default()));
        for slow in losers {
            let rest = self.rests.get(slow).map_or(FIRST_REST, |(_, last)| (2 * *last).min(LONGEST_REST));
            tracing::warn!("the worker {slow} is slow, so a backup did its work. It rests for {} s", rest.as_secs());
            self.rests.insert(slow.clone(), (Instant::now(), rest));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATE: Duration = Duration::from_millis(300);

    /// Notes a late epoch, and says whether it had a backup.
    fn run_late(futility: &mut Futility, can_backup_win: bool) -> bool {
        let patience = futility.least_patience().max(LEAST_PATIENCE);
        futility.note(LATE, patience, can_backup_win && LATE > patience);
        LATE > patience
    }

    #[test]
    fn backups_that_gain_nothing_grow_rare_and_never_cease() {
        let mut futility = Futility::default();
        let tried = Vec::from_iter((0..800).filter(|_| run_late(&mut futility, false)));
        assert_eq!(tried, [0, 1, 4, 11, 26, 57, 120, 247, 502, 757]);
    }

    #[test]
    fn a_backup_that_wins_ends_the_pauses() {
        let mut futility = Futility::default();
        (0..4).for_each(|_| _ = run_late(&mut futility, false));
        assert!((0..10).all(|_| run_late(&mut futility, true)));
    }
}
