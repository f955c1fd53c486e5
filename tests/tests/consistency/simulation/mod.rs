//! Deterministic simulation: the engine as it ships, with its threads, its clock, its random numbers and its storage
//! under the control of a seed.
//!
//! `SIMULATION_SEEDS` picks schedules, as `7` or `0..10000,12345`, and `SIMULATION_TRACE=1` prints their traces.

mod audit;
mod disk;
mod mount;
mod scenario;
mod schedule;
mod scheduler;
mod system;
mod victim;

use std::collections::BTreeMap;
use std::process::Command;

use rillway::OutputMode;

use self::audit::Auditor;
use self::scenario::Scenario;
use self::victim::Counts;
use crate::verdict::Tally;
use crate::world::alone;

/// This many seeds in a row share a scenario, since planning it and its batch answers cost more than many schedules.
const SEEDS_PER_SCENARIO: u64 = 100;
/// Some schedules of each output mode on each kind of storage, and of a long scenario.
const QUICK: &str = "0..12,100..112,200..212,300..312,400..412,500..512,600..612,700..712,1800..1804";
const TEST: &str = "simulation::seeded_schedules_lose_nothing_repeat_nothing_and_show_only_what_is_committed";
/// Set in the real process that a simulation has to itself.
const IS_ALONE: &str = "SIMULATION_ALONE";

fn parse(seeds: &str) -> Vec<u64> {
    let number = |text: &str| text.trim().parse::<u64>().expect("SIMULATION_SEEDS is written as 7 or 0..10000,12345");
    let range = |text: &str| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    };
    seeds.split(',').flat_map(range).collect()
}

/// The command that plays `seeds` in a process of their own.
fn apart(seeds: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([TEST, "--exact", "--nocapture"]).env(IS_ALONE, "1").env("SIMULATION_SEEDS", seeds);
    // Threads come and go by the thousand, and only one runs at a time.
    let tunables =
        "glibc.malloc.arena_max=1:glibc.malloc.trim_threshold=0x10000000:glibc.pthread.stack_cache_size=0x40000000";
    command.env("GLIBC_TUNABLES", tunables);
    command
}

fn play_all(seeds: &[u64]) -> Counts {
    let (mut counts, mut tally, mut failures) = (Counts::new(), Tally::default(), Vec::new());
    for seeds in seeds.chunk_by(|a, b| a / SEEDS_PER_SCENARIO == b / SEEDS_PER_SCENARIO) {
        let scenario = Scenario::new(seeds[0] / SEEDS_PER_SCENARIO);
        let mut auditor = Auditor::new(&scenario, &mut tally);
        for &seed in seeds {
            let (record, ended) = schedule::play(&scenario, seed);
            let verdict = ended.and_then(|()| alone(auditor.audit(&record)));
            record.site.counts.lock().iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
            if std::env::var_os("SIMULATION_TRACE").is_some() {
                let variants = Vec::from_iter(scenario.variants.iter().map(|(variant, _)| variant));
                println!("\n{}\n{}{variants:?}", scenario.text, scenario.plan);
                record.site.disk.lock().trace.iter().for_each(|line| println!("seed {seed}| {line}"));
            }
            if let Err(error) = verdict {
                eprintln!(
                    "seed {seed} fails: {error}\n  SIMULATION_SEEDS={seed} SIMULATION_TRACE=1 cargo test --workspace \
                     --test consistency seeded_schedules"
                );
                failures.push(seed);
            } else if seed % SEEDS_PER_SCENARIO == 0 && record.site.disk.lock().lose_a_row() {
                // The audit must be able to fail. Only an update may repeat what the sink already has.
                let is_noticed = alone(auditor.audit(&record)).is_err();
                assert!(
                    is_noticed || scenario.query.mode == OutputMode::Update,
                    "seed {seed} may lose a row unnoticed"
                );
                *counts.entry("planted losses found").or_default() += usize::from(is_noticed);
            }
        }
    }
    counts.extend([("exact answers", tally.exact), ("epochs of several steps", tally.stepped)]);
    println!("{} schedules: {counts:?}", seeds.len());
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    counts
}

#[test]
fn seeded_schedules_lose_nothing_repeat_nothing_and_show_only_what_is_committed() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or(QUICK.to_owned());
    if std::env::var_os(IS_ALONE).is_none() {
        assert!(apart(&seeds).status().unwrap().success(), "the simulation has failed, as it says above");
        return;
    }
    let counts = play_all(&parse(&seeds));
    assert!(seeds != QUICK || (counts.len() == 10 && counts.values().all(|count| *count > 0)), "too tame: {counts:?}");
}

/// It once reported damage and lost rows, on finding the files gone that its successor had replaced and published.
#[test]
fn a_run_that_is_overtaken_at_any_step_says_only_that() {
    assert!(apart("1000600..1000700").status().unwrap().success(), "the simulation has failed, as it says above");
}

/// A start once vouched for an entry of the log that was not durable, and the next found the checkpoint damaged.
#[test]
fn a_power_cut_in_the_start_after_a_kill_damages_nothing() {
    assert!(apart("1000000..1000100").status().unwrap().success(), "the simulation has failed, as it says above");
}

/// The calls of the storage in each of `seeds`, with their times and a digest of what they wrote.
fn traces(seeds: &str) -> BTreeMap<String, Vec<String>> {
    let output = apart(seeds).env("SIMULATION_TRACE", "1").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut traces = BTreeMap::<_, Vec<_>>::new();
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        if let Some((seed, call)) = line.strip_prefix("seed ").and_then(|line| line.split_once('|')) {
            traces.entry(seed.to_owned()).or_default().push(call.to_owned());
        }
    }
    traces
}

#[test]
fn a_seed_replays_every_call_of_the_storage_whatever_ran_before_it() {
    let (first, second) = (traces("20..26,520..526"), traces("523..526,520..523,23..26,20..23"));
    assert_eq!((first.len(), second.len()), (12, 12));
    for (seed, trace) in &first {
        let difference = trace.iter().zip(&second[seed]).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, trace.len()), (None, second[seed].len()), "seed {seed}");
        assert!(trace.len() > 50 && first.values().filter(|other| *other == trace).count() == 1, "seed {seed}");
    }
}
