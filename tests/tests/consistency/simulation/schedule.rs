//! One schedule: when input arrives, and a series of runs with what befalls each. The last is left alone, and drains.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rillway::{Executor, Folder, Progress, RunOptions, Trigger};
use tokio::time::sleep;

use super::SEEDS_PER_SCENARIO;
use super::disk::{File, Happening};
use super::mount::Mount;
use super::scenario::Scenario;
use super::scheduler::{dice, now, simulate, sleep_until, spawn_process};
use super::victim::{Fate, Hazards, MAX_LATENESS, Site, Victim};

/// From this seed on, the seeds of a scenario try one mishap at each step in turn.
const SWEEPS: u64 = 1_000_000;

/// One start of the job.
#[derive(Debug, Clone, Copy)]
struct Run {
    variant: usize,
    executor: Executor,
    partitions: usize,
    trigger: Trigger,
    drain: bool,
    /// When it is asked to stop, if it follows its input.
    lasts: Duration,
    hazards: Hazards,
    /// When the next run starts, even if this one is still at work.
    overlap: Option<Duration>,
}

/// What a schedule has come to.
#[derive(Default)]
pub(super) struct Record {
    pub(super) site: Arc<Site>,
    pub(super) reports: Mutex<Vec<Progress>>,
    /// The errors of runs that were given no reason for any.
    pub(super) complaints: Mutex<Vec<String>>,
}

fn millis(dice: &mut SmallRng, choices: &[u64]) -> Duration {
    Duration::from_millis(*choices.choose(dice).unwrap())
}

impl Run {
    /// On an object store, a run pauses until the next has ended. On a disk, the power fails soon after a kill.
    fn sweep(self, scenario: &Scenario, place: u32) -> Vec<Self> {
        let calm = Self { trigger: Trigger::Eager, drain: false, hazards: Hazards::default(), overlap: None, ..self };
        let spares_reads = !scenario.mount.is_remote;
        let meeting = |step: u32, fate| Self {
            hazards: Hazards { fate: Some((step + 1, fate)), spares_reads, failures: 0 },
            lasts: Duration::from_millis(500),
            ..calm
        };
        match scenario.mount.is_remote {
            true => vec![calm, meeting(place, Fate::Pause(Duration::from_secs(10))), calm],
            false => vec![meeting(place / 7 + 2, Fate::Kill), meeting(place % 7, Fate::PowerCut)],
        }
    }

    fn follows(&self) -> bool {
        matches!(self.trigger, Trigger::Eager | Trigger::Interval(_))
    }

    fn draw(scenario: &Scenario, dice: &mut SmallRng) -> Self {
        let scale: u32 = if scenario.is_long { 10 } else { 1 };
        let pause = Fate::Pause(Duration::from_millis(dice.random_range(10..400)) * scale);
        let fates = match scenario.mount.is_remote {
            true => [Fate::Kill, Fate::Kill, pause, pause, pause, pause, Fate::Stop],
            false => [Fate::Kill, Fate::Kill, Fate::PowerCut, Fate::PowerCut, Fate::PowerCut, pause, Fate::Stop],
        };
        let spares_reads = dice.random_ratio(2, 3);
        let fate = (dice.random_range(1..scale * if spares_reads { 32 } else { 80 }), *fates.choose(dice).unwrap());
        let interval = Trigger::Interval(millis(dice, &[20, 150]));
        let triggers = [Trigger::Eager, Trigger::Eager, interval, interval, Trigger::AvailableNow, Trigger::Once];
        Self {
            variant: dice.random_range(0..scenario.variants.len()),
            executor: *[Executor::MicroBatch, Executor::Continuous].choose(dice).unwrap(),
            partitions: *[1, 1, 2, 3].choose(dice).unwrap(),
            trigger: *triggers.choose(dice).unwrap(),
            drain: false,
            lasts: millis(dice, &[60, 150, 300]) * scale,
            hazards: Hazards {
                fate: dice.random_ratio(5, 6).then_some(fate),
                spares_reads,
                failures: *[0, 0, 30 / scale].choose(dice).unwrap(),
            },
            overlap: dice.random_ratio(1, 8).then(|| millis(dice, &[0, 20, 100])),
        }
    }
}

/// Plays the schedule `seed`. The error says why the simulation did not end.
pub(super) fn play(scenario: &Scenario, seed: u64) -> (Arc<Record>, Result<(), String>) {
    let site = Arc::new(Site { is_remote: scenario.mount.is_remote, ..Site::default() });
    let (record, mut dice) = (Arc::new(Record { site, ..Record::default() }), dice(&[seed, u64::MAX]));
    let file = |(name, text): (&String, &String)| (name.clone(), Bytes::from(text.clone()));
    let (table, mut input): (Vec<_>, Vec<_>) =
        scenario.world.files.iter().map(file).partition(|(name, _)| name.starts_with("in/t/"));
    let table = table.into_iter().map(|(name, contents)| (name, File { contents, written: Duration::ZERO }));
    record.site.disk.lock().files.extend(table);
    input.sort_by(|(a, _), (b, _)| a.rsplit('/').next().cmp(&b.rsplit('/').next()));
    let mut runs = Vec::from_iter((0..dice.random_range(2..=3)).map(|_| Run::draw(scenario, &mut dice)));
    runs.last_mut().unwrap().drain = dice.random_ratio(1, 3);
    if seed >= SWEEPS {
        runs = runs[0].sweep(scenario, (seed % SEEDS_PER_SCENARIO) as u32);
    }
    let (trigger, hazards) = (Trigger::AvailableNow, Hazards::default());
    let last = Run { trigger, drain: true, hazards, ..Run::draw(scenario, &mut dice) };
    let queries = scenario.variants.iter().map(|(_, query)| query.clone()).collect();
    let stage = Arc::new(Stage { mount: Arc::clone(&scenario.mount), queries, record: Arc::clone(&record) });
    (record, simulate(seed, move || stage.conduct(&runs, last, &input, &mut dice)))
}

struct Stage {
    mount: Arc<Mount>,
    queries: Vec<rillway::Query>,
    record: Arc<Record>,
}

impl Stage {
    fn conduct(self: &Arc<Self>, runs: &[Run], last: Run, input: &[(String, Bytes)], dice: &mut SmallRng) {
        let (mut ends, mut arrived) = (Vec::new(), Duration::ZERO);
        // Input arrives while each run is at work, so that all have some to lose.
        for (run, files) in runs.iter().zip(input.chunks(input.len().div_ceil(runs.len()))) {
            for (name, contents) in files {
                arrived = arrived.max(now()) + millis(dice, &[0, 0, 10, 50, 100]);
                let file = File { contents: contents.clone(), written: arrived };
                self.record.site.disk.lock().files.insert(name.clone(), file);
            }
            sleep_until(if run.drain || (!run.follows() && dice.random()) { arrived } else { now() });
            let (way, end) = self.start(*run, dice);
            let _ = way.recv_timeout(run.overlap.unwrap_or(Duration::MAX));
            ends.push(end);
        }
        ends.iter().for_each(|end| _ = end.recv());
        sleep_until(arrived);
        let _ = self.start(last, dice).1.recv();
        self.record.site.disk.lock().cut_power(|| true);
    }

    /// The first channel closes when the next run may start, and the second when nothing of this one is left.
    fn start(self: &Arc<Self>, run: Run, parent: &mut SmallRng) -> (Receiver<()>, Receiver<()>) {
        let ((way, has_made_way), (end, has_ended)) = (channel(), channel::<()>());
        let victim = Victim::new(&self.record.site, run.hazards, dice(&[parent.random()]), Some(way));
        let stage = Arc::clone(self);
        spawn_process(move || {
            stage.mount.admit(&victim);
            victim.site.note(format!("{run:?}"));
            in_runtime(async move {
                stage.live(run, &victim).await;
                victim.die();
                sleep(Duration::from_millis(2 * MAX_LATENESS)).await;
                drop(end);
            })
        });
        (has_made_way, has_ended)
    }

    async fn live(&self, run: Run, victim: &Victim) {
        let (mut options, record, mut handle) = (RunOptions::default(), Arc::clone(&self.record), None);
        options.checkpoint = Some(Folder::new(self.mount.clone()).child("checkpoint"));
        (options.executor, options.partitions) = (run.executor, run.partitions);
        (options.trigger, options.drain) = (run.trigger, run.drain);
        options.listener = Some(Arc::new(move |report| {
            record.reports.lock().push(report.clone());
            Ok(())
        }));
        let work = async {
            let query = handle.insert(self.queries[run.variant].start(&options).await?);
            tokio::select! {
                biased;
                ended = query.await_termination() => return ended,
                () = victim.stops.notified() => {}
                () = sleep(run.lasts), if run.follows() => {}
            }
            query.stop().await
        };
        let result = tokio::select! {
            biased;
            () = victim.dies.notified() => None,
            result = work => Some(result),
        };
        handle.inspect(rillway::QueryHandle::abort);
        victim.site.note(format!("ends with {result:?}"));
        match result {
            Some(Ok(())) if !victim.is_overtaken() => victim.site.disk.lock().story.push(Happening::Finished),
            Some(Err(error)) if !victim.may_fail_with(&error.to_string()) => {
                self.record.complaints.lock().push(format!("a run failed for no reason: {error}"));
            }
            _ => {}
        }
    }
}

/// Runs `future` on a runtime that never joins a thread, which is a wait that the scheduler would not see.
pub(super) fn in_runtime<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().thread_keep_alive(Duration::from_secs(3_600)).build().unwrap();
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
