//! How far a job has come that the driver has submitted again, and which workers hold it up.

use std::collections::{BTreeMap, BTreeSet};

use ballista_core::serde::protobuf::task_status::Status;
use ballista_scheduler::scheduler_server::timestamp_millis;
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;

use crate::placement::name_and_cores;
use crate::round::RoundExec;

/// A task lags once it has taken twice as long as most others of its round, and this much more. One that is alone is
/// measured against earlier epochs.
const LAG_MILLIS: u128 = 20;

#[derive(Default)]
pub(crate) struct Original {
    /// By stage and task.
    pub(crate) workers: BTreeMap<(usize, usize), String>,
    pub(crate) laggards: BTreeSet<String>,
}

/// One task, by the scheduler's clock.
struct Timing<'a> {
    worker: &'a str,
    millis: u128,
    has_finished: bool,
}

impl Original {
    pub(crate) fn of(graph: &ExecutionGraphBox) -> Self {
        let mut original = Self::default();
        for (&stage, whole) in BTreeMap::from_iter(graph.stages()) {
            let Some((tasks, round)) = whole.task_infos().zip(RoundExec::in_stage(whole.plan())) else { continue };
            let mut timings = Vec::new();
            for task in tasks {
                let (id, end, has_finished) = match &task.task_status {
                    Status::Running(status) => (&status.executor_id, timestamp_millis().into(), false),
                    Status::Successful(status) => (&status.executor_id, task.finish_time, true),
                    Status::Failed(_) => continue,
                };
                let worker = name_and_cores(id).0;
                timings.push(Timing { worker, millis: end.saturating_sub(task.scheduled_time), has_finished });
                let places = task.global_input_partition_ids.iter();
                original.workers.extend(places.map(|&number| ((stage, number), worker.to_owned())));
            }
            // All tasks of a later round wait for a laggard's rows, through no fault of their workers.
            if original.laggards.is_empty() {
                let hints = &round.round.hints;
                original.laggards = laggards(&timings, hints.usual_millis.filter(|_| hints.owners.len() == 1));
            }
        }
        original
    }
}

/// The workers whose tasks lag behind `usual_millis`, or else behind the quicker half of the round once that is done.
fn laggards(round: &[Timing<'_>], usual_millis: Option<u64>) -> BTreeSet<String> {
    let mut took = Vec::from_iter(round.iter().filter(|task| task.has_finished).map(|task| task.millis));
    took.sort_unstable();
    let usual = usual_millis.map(u128::from).or(took.get(round.len().saturating_sub(1) / 2).copied());
    let lags = |task: &&Timing<'_>| usual.is_some_and(|usual| task.millis > 2 * usual + LAG_MILLIS);
    round.iter().filter(lags).map(|task| task.worker.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lagging(round: &[(u128, bool)], usual_millis: Option<u64>) -> String {
        let named = round.iter().zip(["a", "b", "c"]);
        let round = named.map(|(&(millis, has_finished), worker)| Timing { worker, millis, has_finished });
        String::from_iter(laggards(&Vec::from_iter(round), usual_millis))
    }

    #[test]
    fn a_task_lags_whether_or_not_it_has_finished() {
        assert_eq!(lagging(&[(10, true), (15, true), (51, false)], None), "c");
        assert_eq!(lagging(&[(10, true), (15, true), (51, true)], None), "c");
        assert_eq!(lagging(&[(41, true), (10, true)], None), "a");
        assert_eq!(lagging(&[(10, true), (15, true), (50, false)], None), "");
    }

    #[test]
    fn none_lags_before_half_are_done_unless_it_is_alone() {
        assert_eq!(lagging(&[(10, true), (900, false), (900, false)], None), "");
        assert_eq!(lagging(&[(900, false)], None), "");
        assert_eq!(lagging(&[(900, false)], Some(10)), "a");
    }
}
