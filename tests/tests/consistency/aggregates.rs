//! Every aggregate function keeps its state across epochs and restarts.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rillway::OutputMode;
use rillway_sql::Catalog;
use serde_json::{Value, json};

use crate::history::{SECOND, START, declare_source};
use crate::verdict::net;
use crate::world::{Row, Run, World, alone};

/// A call of the function `name` whose value does not depend on the order of its rows, in which `us` is unique.
fn call(name: &str) -> String {
    let arguments = match name {
        "bool_and" | "bool_or" | "every" | "some" | "any" | "count_if" => "v > 0",
        "first" | "last" | "any_value" => "CASE WHEN v > 4 THEN 7 END, true",
        "first_value" | "last_value" | "array_agg" => "v ORDER BY us",
        "nth_value" => "v, 2 ORDER BY us",
        "string_agg" | "listagg" => "CAST(v AS STRING), '/' ORDER BY us",
        "min_by" | "max_by" => "v, us",
        "mode" => "CASE WHEN v > 4 THEN 7 END",
        "approx_percentile_cont_with_weight" => "CAST(v AS DOUBLE), 1D, 0.25D",
        "collect_list" | "collect_set" => return format!("sort_array({name}(v))"),
        _ if name.contains("percentile") || name.contains("quantile") => "CAST(v AS DOUBLE), 0.25D",
        _ if ["regr_", "corr", "covar"].iter().any(|start| name.starts_with(start)) => "v, us % 97",
        _ => "v",
    };
    format!("{name}({arguments})")
}

/// One column for each registered function, and some for `DISTINCT` and `FILTER`.
fn every_call() -> String {
    let catalog = Catalog::new("UTC").unwrap();
    let mut names: BTreeSet<_> = catalog.state().aggregate_functions().keys().collect();
    names.retain(|name| *name != "grouping");
    assert!(names.len() > 60);
    let calls = names.into_iter().map(|name| format!("{} AS `{name}`", call(name)));
    let more = ["sum(v) FILTER (WHERE v > 5) AS filtered", "min(CAST(v AS STRING)) AS text", "avg(v * 1.5) AS exact"];
    Vec::from_iter(calls.chain(more.map(String::from))).join(", ")
}

/// Whether two values are equal, but for the rounding of sums taken in another order.
fn is_close(ours: Option<&Value>, theirs: Option<&Value>) -> bool {
    match (ours.and_then(Value::as_f64), theirs.and_then(Value::as_f64)) {
        (Some(ours), Some(theirs)) => (ours - theirs).abs() <= 1e-9 * theirs.abs().max(1.0),
        _ => ours == theirs,
    }
}

/// Streams `SELECT <id> AS id, <every call> <rest>` with two restarts, and compares it with the batch answer.
fn equals_the_batch_answer(mode: OutputMode, id: &str, rest: &str) {
    let query = format!("SELECT {id} AS id, {} {rest}", every_call());
    for partitions in [[1, 1, 3], [3, 3, 1]] {
        let mut world = World::new(&declare_source("a", "max_files_per_epoch = 1"), &query, mode);
        let (mut dice, mut time, mut rows) = (StdRng::seed_from_u64(partitions[0] as u64), START, Vec::new());
        let mut answer = alone(async {
            for (run, count) in partitions.into_iter().enumerate() {
                for _ in 0..2 {
                    let mut row = || {
                        time += dice.random_range(1..SECOND / 2);
                        let key = ["x", "x", "x", "y", "y", "nulls"][dice.random_range(0..6)];
                        let value = (key != "nulls" && dice.random_ratio(5, 6)).then(|| dice.random_range(-2..9));
                        json!({"k": key, "v": value, "us": time})
                    };
                    world.add("a", &Vec::from_iter((0..9).map(|_| row()))).await;
                }
                let mut outcome = world.run(Run { drain: run == 2, ..Run::whole(count) }).await.unwrap();
                rows = outcome.sightings.pop().unwrap().rows;
            }
            world.batch_answer(&world.everything()).await.unwrap()
        });
        let mut rows = if mode == OutputMode::Changelog { net(&rows).unwrap() } else { rows };
        for rows in [&mut rows, &mut answer] {
            rows.sort_by_key(|row: &Row| row["id"].to_string());
        }
        assert!(!answer.is_empty() && rows.len() == answer.len(), "{} rows for {}", rows.len(), answer.len());
        let mut wrong = BTreeSet::new();
        for (ours, theirs) in rows.iter().zip(&answer) {
            for name in ours.keys().chain(theirs.keys()).filter(|name| !is_close(ours.get(*name), theirs.get(*name))) {
                wrong.insert(format!("{name} of {}: {:?} for {:?}", ours["id"], ours.get(name), theirs.get(name)));
            }
        }
        assert!(wrong.is_empty(), "{wrong:#?}");
    }
}

#[test]
fn every_function_by_key_equals_the_batch_answer() {
    equals_the_batch_answer(OutputMode::Changelog, "k", "FROM a GROUP BY k");
}

#[test]
fn every_function_without_a_key_equals_the_batch_answer() {
    equals_the_batch_answer(OutputMode::Complete, "0", "FROM a");
}

#[test]
fn every_function_over_panes_equals_the_batch_answer() {
    let rest = "FROM a GROUP BY k, window(ts, '6 seconds', '2 seconds')";
    equals_the_batch_answer(OutputMode::Append, "concat(k, window.start)", rest);
}

#[test]
fn every_function_over_sessions_equals_the_batch_answer() {
    let rest = "FROM a GROUP BY k, session_window(ts, '1 second')";
    equals_the_batch_answer(OutputMode::Append, "concat(k, session_window.start)", rest);
}

#[test]
fn every_function_over_rows_that_are_taken_back_equals_the_batch_answer() {
    let rest = "FROM (SELECT k, sum(v) AS v, max(us) AS us FROM a GROUP BY k, us % 7) GROUP BY k";
    equals_the_batch_answer(OutputMode::Changelog, "k", rest);
}
