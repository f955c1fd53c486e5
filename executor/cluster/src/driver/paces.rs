//! Shares a source's input by how fast each worker has read lately, as a round waits for its slowest task.

use std::collections::BTreeMap;
use std::time::Instant;

use rillway_connector::{Range, Source, Split};
use rillway_driver::Result;
use rillway_driver::progress::millis;
use rillway_stages::{share_in_proportion, share_splits};

/// A worker's share stays within this factor of an even one. One that is slower still is left to backups.
const SPREAD: f64 = 2.0;
/// A task that is shorter tells of its fixed costs, and a smaller gain is not worth more splits.
const LEAST_MILLIS: f64 = 3.0;

/// What one task did with its share of a source.
pub(super) struct Sample<'a> {
    pub(super) worker: &'a str,
    pub(super) weight: u64,
    pub(super) millis: f64,
}

#[derive(Default)]
pub(super) struct Paces {
    /// Each worker's speed, where the mean is 1.
    speeds: BTreeMap<String, f64>,
    /// How long a task took lately.
    task_millis: f64,
    /// What it last cost to cut a range finely, which may take a request for each cut.
    cutting_millis: f64,
}

impl Paces {
    /// Learns from all tasks of a source in one epoch.
    pub(super) fn note(&mut self, samples: &[Sample<'_>]) {
        self.task_millis = mean(samples.iter().map(|it| it.millis));
        if samples.len() < 2 || samples.iter().any(|it| it.millis < LEAST_MILLIS) {
            return;
        }
        let rate = |sample: &Sample<'_>| sample.weight.max(1) as f64 / sample.millis;
        let (usual, mut rates) = (mean(samples.iter().map(rate)), BTreeMap::<_, Vec<_>>::new());
        samples.iter().for_each(|sample| rates.entry(sample.worker).or_default().push(rate(sample) / usual));
        let blend = |(worker, rates): (&str, Vec<f64>)| {
            let speed = self.speed(Some(worker)).midpoint(mean(rates.into_iter()));
            (worker.to_owned(), speed.clamp(SPREAD.recip(), SPREAD))
        };
        self.speeds = rates.into_iter().map(blend).collect();
    }

    /// Cuts `range` into a run of splits for each of the tasks that `workers` did last, or into fewer.
    pub(super) async fn share(
        &mut self,
        source: &dyn Source,
        range: &Range,
        workers: &[Option<&str>],
    ) -> Result<Vec<Vec<Split>>> {
        let Some(speeds) = self.uneven(workers) else {
            return Ok(share_splits(source.split(range, workers.len()).await?, workers.len()));
        };
        let began = Instant::now();
        let splits = source.split(range, 2 * workers.len()).await?;
        self.cutting_millis = self.cutting_millis.midpoint(millis(began.elapsed()));
        Ok(share_in_proportion(splits, &speeds))
    }

    fn speed(&self, worker: Option<&str>) -> f64 {
        worker.and_then(|worker| self.speeds.get(worker)).copied().unwrap_or(1.0)
    }

    /// The speeds of `workers`, if even shares would lose more time than finer ones cost.
    fn uneven(&self, workers: &[Option<&str>]) -> Option<Vec<f64>> {
        let speeds = Vec::from_iter(workers.iter().map(|worker| self.speed(*worker)));
        let lag = mean(speeds.iter().copied()) / speeds.iter().copied().fold(SPREAD, f64::min) - 1.0;
        (lag > 0.05 && lag * self.task_millis > LEAST_MILLIS.max(self.cutting_millis)).then_some(speeds)
    }
}

fn mean(numbers: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = numbers.len().max(1);
    numbers.sum::<f64>() / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Option<&str>; 2] = [Some("a"), Some("b")];

    fn after(epochs: usize, millis: [f64; 2]) -> Paces {
        let mut paces = Paces::default();
        let samples =
            [("a", millis[0]), ("b", millis[1])].map(|(worker, millis)| Sample { worker, weight: 50, millis });
        (0..epochs).for_each(|_| paces.note(&samples));
        paces
    }

    fn cut(count: u64, speeds: &[f64]) -> Vec<Vec<u64>> {
        let splits = (0..count).map(|number| Split { work: number.into(), weight: 10, partition: String::new() });
        let numbers = |run: Vec<Split>| run.iter().filter_map(|split| split.work.as_u64()).collect();
        share_in_proportion(splits.collect(), speeds).into_iter().map(numbers).collect()
    }

    #[test]
    fn a_worker_that_is_half_as_fast_gets_a_third() {
        assert_eq!(cut(6, &after(8, [100.0, 200.0]).uneven(&BOTH).unwrap()), [vec![0, 1, 2, 3], vec![4, 5]]);
    }

    #[test]
    fn shares_stay_even_where_little_is_to_gain() {
        assert_eq!(after(8, [100.0, 105.0]).uneven(&BOTH), None);
        assert_eq!(after(8, [1.0, 4.0]).uneven(&BOTH), None);
        assert_eq!(Paces { cutting_millis: 500.0, ..after(8, [100.0, 200.0]) }.uneven(&BOTH), None);
        assert_eq!(after(8, [100.0, 200.0]).uneven(&[Some("c"), None]), None);
    }

    #[test]
    fn the_slowest_worker_keeps_a_share_that_shows_its_recovery() {
        assert_eq!(after(8, [10.0, 10_000.0]).speed(Some("b")), 0.5);
    }

    #[test]
    fn every_split_is_in_one_run_and_in_order() {
        for count in 0..40 {
            for speeds in [&[1.0][..], &[0.5, 2.0], &[2.0, 0.5, 0.5, 1.3, 0.7]] {
                let runs = cut(count, speeds);
                assert!(runs.len() <= speeds.len() && runs.iter().all(|run| !run.is_empty()));
                assert_eq!(runs.concat(), Vec::from_iter(0..count));
            }
        }
    }
}
