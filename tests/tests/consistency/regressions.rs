//! Faults that generated queries found, each in its smallest form.

use rillway::OutputMode::{self, Append, Complete, Update};
use serde_json::{Value, json};

use crate::history::{SECOND, declare_source};
use crate::verdict::bag;
use crate::world::{Run, World, alone};

/// A row of the source `a`: `k`, `v`, and `ts` in seconds.
type Input = (&'static str, i64, Option<i64>);

/// Runs `query` with an epoch for each row, drains it, and compares it with a batch run. Gives the sink's rows, sorted and without their nulls, and
/// how many rows of state are left.
fn drained(mode: OutputMode, query: &str, rows: &[Input]) -> (Value, u64) {
    let mut world = World::new(&declare_source("a", "max_files_per_epoch = 1"), query, mode);
    let mut outcome = alone(async {
        for (key, value, second) in rows {
            world.add("a", &[json!({"k": key, "v": value, "us": second.map(|second| second * SECOND)})]).await;
        }
        let outcome = world.run(Run { drain: true, ..Run::whole(2) }).await.unwrap();
        if mode != Update {
            let answer = world.batch_answer(&world.everything()).await.unwrap();
            assert_eq!(bag(&outcome.sightings.last().unwrap().rows), bag(&answer));
        }
        outcome
    });
    let rows = outcome.sightings.pop().unwrap().rows.into_iter();
    let mut rows: Vec<Value> = rows.map(|row| row.into_values().collect()).collect();
    rows.sort_by_key(Value::to_string);
    (rows.into(), outcome.reports.pop().unwrap().state_operators.iter().map(|it| it.num_rows_total).sum())
}

const SOME_WITHOUT_A_TIME: [Input; 3] = [("x", 1, None), ("y", 2, Some(5)), ("x", 3, None)];

#[test]
fn a_drain_yields_the_group_of_the_rows_without_a_time() {
    let query = "SELECT k, sum(v) FROM a GROUP BY k, ts";
    assert_eq!(drained(Append, query, &SOME_WITHOUT_A_TIME), (json!([["x", 4], ["y", 2]]), 0));
}

#[test]
fn a_drain_yields_the_top_row_of_those_without_a_time() {
    let query = "SELECT DISTINCT ON (ts) v FROM a ORDER BY ts, v DESC";
    assert_eq!(drained(Append, query, &SOME_WITHOUT_A_TIME), (json!([[2], [3]]), 0));
}

#[test]
fn a_drain_yields_the_unmatched_rows_of_a_join_in_which_null_times_are_equal() {
    let query = "SELECT l.v AS l, r.v AS r FROM a l LEFT JOIN a r ON l.ts <=> r.ts AND l.v < r.v";
    assert_eq!(drained(Append, query, &SOME_WITHOUT_A_TIME), (json!([[1, 3], [2], [3]]), 0));
}

#[test]
fn a_drain_frees_the_keys_without_a_time() {
    let query = "SELECT k FROM dedup_within_watermark(a, k)";
    assert_eq!(drained(Append, query, &SOME_WITHOUT_A_TIME), (json!([["x"], ["y"]]), 0));
}

#[test]
fn grouping_id_without_arguments_can_be_passed_to_a_function() {
    let query = "SELECT concat_ws('/', k, grouping_id()), count(*) FROM a GROUP BY ROLLUP(k)";
    assert_eq!(drained(Complete, query, &SOME_WITHOUT_A_TIME).0, json!([["1", 3], ["x/0", 2], ["y/0", 1]]));
}

#[test]
fn a_filter_on_a_rank_keeps_only_the_top_rows_and_updates_the_first() {
    let rows = [("x", 1, Some(1)), ("x", 3, Some(2)), ("x", 2, Some(3))];
    for query in [
        "SELECT v FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v DESC) = 1",
        "SELECT v FROM (SELECT *, BIGINT(row_number() OVER (PARTITION BY k ORDER BY v DESC)) AS r FROM a) WHERE r < 2",
    ] {
        assert_eq!(drained(Update, query, &rows), (json!([[1], [3]]), 1), "{query}");
    }
}

#[test]
fn a_batch_sorts_before_a_limit_even_if_nothing_else_reads_the_sort_key() {
    let rows = [("x", 1, Some(1)), ("y", 3, Some(2)), ("z", 2, Some(3)), ("w", 4, Some(4))];
    for (slice, answer) in [("LIMIT 2", json!([["w"], ["y"]])), ("LIMIT 1 OFFSET 2", json!([["z"]]))] {
        let query = format!("SELECT k FROM (SELECT k FROM a ORDER BY v DESC {slice}) GROUP BY k");
        assert_eq!(drained(Complete, &query, &rows).0, answer);
    }
    let query = "SELECT k FROM a WHERE k IN (SELECT k FROM VALUES ('x', 2), ('y', 3), ('z', 1) AS t (k, w) ORDER BY w OFFSET 2)";
    assert_eq!(drained(Append, query, &rows).0, json!([["y"]]));
}

#[test]
fn a_batch_sorts_by_a_constant_that_an_outer_join_pads_with_nulls() {
    let query = "SELECT r.k FROM (SELECT 'y' AS k, sum(v) AS v FROM a) l RIGHT JOIN a r ON l.k = r.k
                 ORDER BY l.v DESC, r.k LIMIT 1";
    assert_eq!(drained(Complete, query, &SOME_WITHOUT_A_TIME).0, json!([["y"]]));
}

#[test]
fn a_rollup_of_no_rows_has_no_total_in_a_stream_or_in_a_batch() {
    let query = "SELECT k, count(*) FROM a WHERE v > 7 GROUP BY ROLLUP(k)";
    assert_eq!(drained(Complete, query, &SOME_WITHOUT_A_TIME).0, json!([]));
}
