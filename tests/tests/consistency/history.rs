//! Generates what happens to a job: the rows that arrive, how they are cut into epochs, and how each run ends.

use std::time::Duration;

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use rillway::{Executor, Trigger};
use serde_json::{Value, json};

use crate::world::{Ending, Run};

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const SOURCES: [&str; 4] = ["a", "b", "c", CHANGES];
/// The source that also deletes and updates rows.
pub(crate) const CHANGES: &str = "d";
/// The delay of each source's watermark.
pub(crate) const DELAY: i64 = 3 * SECOND;
/// Eight seconds before a midnight in UTC, so that calendar windows have an edge among the rows.
pub(crate) const START: i64 = 86_392 * SECOND;
/// A time by which every window of the other rows has long closed.
pub(crate) const MUCH_LATER: i64 = START + 10 * 86_400 * SECOND;

#[derive(Debug, Clone)]
pub(crate) struct Event {
    key: Option<&'static str>,
    value: Option<i64>,
    /// How many seconds its source's clock moves on before it.
    step: i64,
    /// How far it is dated behind that clock. This is less than the delay, so it is never late.
    behind: Option<i64>,
    is_repeated: bool,
    /// In a changelog, whether it deletes (`d`) or updates (`u`) an earlier row.
    change: Option<&'static str>,
}

/// Files arrive, and then the job runs.
#[derive(Debug, Clone)]
pub(crate) struct Round {
    /// Each file has a number that picks one of the query's sources.
    pub(crate) files: Vec<(usize, Vec<Event>)>,
    pub(crate) runs: Vec<Run>,
}

#[derive(Debug, Clone)]
pub(crate) struct History {
    pub(crate) rounds: Vec<Round>,
    /// The runs that try to drain the stream before the one that does.
    pub(crate) drains: Vec<Run>,
    /// The option that cuts each source into epochs.
    pub(crate) cut: &'static str,
    pub(crate) has_null_times: bool,
    /// Whether each source ends in a row that is [`MUCH_LATER`], and that the query filters out.
    pub(crate) has_last_word: bool,
}

pub(crate) fn event() -> impl Strategy<Value = Event> {
    let key = weighted(0.9, select(&["x", "x", "x", "y", "y", "z"][..]));
    let behind = weighted(0.92, select(&[0, 0, 0, SECOND, SECOND, 2 * SECOND, 2 * SECOND, 1, 1_000, DELAY - 1][..]));
    let step = select(&[0, 0, 0, 1, 1, 1, 2, 2, 5][..]);
    let change = weighted(0.4, select(&["d", "u"][..]));
    (key, weighted(0.9, -1..5i64), step, behind, prop::bool::weighted(0.15), change).prop_map(
        |(key, value, step, behind, is_repeated, change)| Event { key, value, step, behind, is_repeated, change },
    )
}

fn run(cut: &'static str, drain: bool) -> impl Strategy<Value = Run> {
    let crash = |writes| (writes, any::<bool>()).prop_map(|(write, applied)| Ending::Crash { write, applied });
    // A run's first few writes are those of its recovery.
    let ending =
        prop_oneof![2 => Just(Ending::Finish), 1 => Just(Ending::Stop), 2 => crash(1..6u64), 6 => crash(4..20)];
    // With a limit on rows an interval would limit the rate, and without the continuous executor it would be waited for.
    let live = if cut.starts_with("max_rows") { Trigger::Eager } else { Trigger::Interval(Duration::from_secs(3_600)) };
    let schedule = prop_oneof![
        4 => Just((Executor::MicroBatch, Trigger::AvailableNow)),
        1 => Just((Executor::MicroBatch, Trigger::Once)),
        1 => Just((Executor::Continuous, Trigger::AvailableNow)),
        1 => Just((Executor::Continuous, Trigger::Once)),
        4 => Just((Executor::Continuous, live)),
    ];
    let backends = ["memory", if cfg!(feature = "rocksdb") { "rocksdb" } else { "memory" }];
    let cadences = [
        ("checkpoint.commit_every", "2 epochs"),
        ("checkpoint.state_every", "2 epochs"),
        ("checkpoint.state_every", "1 hour"),
        ("checkpoint.background", "false"),
    ];
    let (store, cadence) = (select(backends.to_vec()), weighted(0.6, select(cadences.to_vec())));
    (select(&[1, 2, 3, 5][..]), schedule, store, cadence, 2..5usize, ending).prop_map(
        move |(partitions, (executor, trigger), backend, cadence, steps, ending)| Run {
            partitions,
            executor,
            backend,
            cadence,
            trigger,
            steps,
            ending,
            drain,
        },
    )
}

pub(crate) fn history() -> impl Strategy<Value = History> {
    select(&["max_files_per_epoch = 1", "max_files_per_epoch = 2", "max_rows_per_epoch = 2"][..]).prop_flat_map(|cut| {
        let file = (0..12usize, vec(event(), 1..5));
        let round = (vec(file, 1..6), vec(run(cut, false), 1..3)).prop_map(|(files, runs)| Round { files, runs });
        (vec(round, 2..5), vec(run(cut, true), 0..2), any::<bool>(), any::<bool>()).prop_map(
            move |(rounds, drains, has_null_times, has_last_word)| History {
                rounds,
                drains,
                cut,
                has_null_times,
                has_last_word,
            },
        )
    })
}

/// What writes to one source.
pub(crate) struct Producer {
    clock: i64,
    /// The rows that a changelog may still take back, which it must do before the watermark reaches them.
    recent: Vec<Value>,
}

impl Producer {
    pub(crate) fn new() -> Self {
        Self { clock: START, recent: Vec::new() }
    }

    pub(crate) fn records(&mut self, source: &str, events: &[Event], has_null_times: bool) -> Vec<Value> {
        let mut records = Vec::new();
        for event in events.iter().flat_map(|event| std::iter::repeat_n(event, 1 + usize::from(event.is_repeated))) {
            self.clock += if event.is_repeated { 0 } else { event.step * SECOND };
            self.recent.retain(|row| row["us"].as_i64().is_none_or(|time| time > self.clock - DELAY));
            let time = event.behind.or((!has_null_times).then_some(0)).map(|behind| self.clock - behind);
            let row = json!({"k": event.key, "v": event.value, "us": time});
            let change = event.change.filter(|_| source == CHANGES && !self.recent.is_empty());
            let after = (change != Some("d")).then_some(&row);
            records.push(match change {
                Some(op) => json!({"op": op, "before": self.recent.remove(0), "after": after}),
                None => insertion(source, row.clone()),
            });
            self.recent.extend(after.cloned());
        }
        records
    }
}

/// The record that adds `row` to `source`.
pub(crate) fn insertion(source: &str, row: Value) -> Value {
    if source == CHANGES { json!({"op": "c", "after": row}) } else { row }
}

impl History {
    /// Declares `sources`, the views of them that queries read, and the table `t`.
    pub(crate) fn declarations(&self, sources: &[&str]) -> String {
        let filter = if self.has_last_word { " WHERE k IS DISTINCT FROM 'last word'" } else { "" };
        let source = |name: &&str| {
            let source = declare_source(name, self.cut);
            format!("{source}\nCREATE VIEW {name}0 AS SELECT k, v, v % 2 AS n, ts FROM {name}{filter};\n")
        };
        String::from_iter(sources.iter().map(source))
            + "CREATE TABLE t (k STRING, w BIGINT) WITH (connector = 'file', path = 'in/t', format = 'json');\n"
    }
}

pub(crate) fn declare_source(name: &str, cut: &str) -> String {
    let format = if name == CHANGES { "'debezium-json', allow_sparse_deletes = true" } else { "'json'" };
    format!(
        "CREATE SOURCE {name} (k STRING, v BIGINT, us BIGINT, ts AS timestamp_micros(us), \
         WATERMARK FOR ts DELAY '{DELAY} microseconds') \
         WITH (connector = 'file', path = 'in/{name}', format = {format}, order = 'name', {cut});"
    )
}

/// The static table. It lacks one key, repeats another, and has nulls.
pub(crate) fn table() -> Vec<Value> {
    vec![json!({"k": "x", "w": 1}), json!({"k": "y", "w": 2}), json!({"k": "y"}), json!({"w": 3})]
}
