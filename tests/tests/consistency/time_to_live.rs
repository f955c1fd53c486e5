//! `state.ttl` frees the state that no watermark does, by a clock that the test sets.

use rillway::OutputMode::{self, Append, Changelog, Update};
use serde_json::{Value, json};

use crate::history::{SECOND, START, declare_source};
use crate::world::{Run, World, alone};

/// For each step, sets the clock to its second, adds its `(source, key)` rows and starts the job anew, with a time to
/// live of ten seconds. Gives the rows that each step wrote, sorted, and how many rows of state the last one left.
fn play(mode: OutputMode, query: &str, steps: &[(i64, &[(&str, &str)])]) -> (Vec<Value>, u64) {
    let sources = ["a", "b"].map(|name| declare_source(name, "max_files_per_epoch = 9")).concat();
    let mut world = World::new(&format!("SET state.ttl = '10 seconds'; {sources}"), query, mode);
    let (mut written, mut seen, mut kept) = (Vec::new(), 0, 0);
    for (step, (second, rows)) in steps.iter().enumerate() {
        world.clock.set_seconds(*second);
        let mut outcome = alone(async {
            for (source, key) in *rows {
                world.add(source, &[json!({"k": key, "v": step, "us": START + step as i64 * 5 * SECOND})]).await;
            }
            world.run(Run::whole(1 + step % 3)).await.unwrap()
        });
        let rows = outcome.sightings.pop().unwrap().rows.split_off(seen);
        let mut rows: Vec<Value> = rows.into_iter().map(|row| row.into_values().collect()).collect();
        rows.sort_by_key(Value::to_string);
        seen += rows.len();
        written.push(rows.into());
        kept = outcome.reports.pop().unwrap().state_operators.iter().map(|operator| operator.num_rows_total).sum();
    }
    (written, kept)
}

const X: (&str, &str) = ("a", "x");
const Y: (&str, &str) = ("a", "y");

#[test]
fn a_group_lives_on_while_it_is_written_and_then_starts_afresh() {
    let query = "SELECT k, count(*) FROM a GROUP BY k";
    let (written, kept) = play(Update, query, &[(0, &[X, Y]), (9, &[X]), (18, &[X]), (28, &[X])]);
    assert_eq!(json!(written), json!([[["x", 1], ["y", 1]], [["x", 2]], [["x", 3]], [["x", 1]]]));
    assert_eq!(kept, 1);
}

#[test]
fn a_changelog_deletes_a_group_that_is_forgotten() {
    let (written, _) = play(Changelog, "SELECT k, count(*) FROM a GROUP BY k", &[(0, &[X]), (10, &[Y])]);
    assert_eq!(json!(written), json!([[["x", 1, "+"]], [["x", 1, "-"], ["y", 1, "+"]]]));
}

#[test]
fn a_key_s_top_rows_are_forgotten_together() {
    let query = "SELECT k, v FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 2";
    let (written, kept) = play(Changelog, query, &[(0, &[X]), (9, &[X]), (18, &[Y]), (19, &[Y])]);
    let forgotten = json!([["x", 0, "-"], ["x", 1, "-"], ["y", 3, "+"]]);
    assert_eq!(json!(written), json!([[["x", 0, "+"]], [["x", 1, "+"]], [["y", 2, "+"]], forgotten]));
    assert_eq!(kept, 2);
}

#[test]
fn distinct_values_are_forgotten_with_their_group_and_no_sooner() {
    let query = "SELECT count(DISTINCT k) FROM a GROUP BY v < 9";
    let (written, _) = play(Update, query, &[(0, &[X]), (8, &[Y]), (16, &[X]), (30, &[X])]);
    assert_eq!(json!(written), json!([[[1]], [[2]], [[2]], [[1]]]));
}

#[test]
fn a_duplicate_passes_again_once_its_key_is_forgotten() {
    let (written, kept) = play(Append, "SELECT DISTINCT k FROM a", &[(0, &[X, Y]), (9, &[X]), (10, &[X])]);
    assert_eq!(json!(written), json!([[["x"], ["y"]], [], [["x"]]]));
    assert_eq!(kept, 1);
}

#[test]
fn a_join_without_a_time_bound_matches_only_rows_that_are_still_kept() {
    let query = "SELECT a.v AS l, b.v AS r FROM a JOIN b USING (k)";
    let (written, kept) = play(Append, query, &[(0, &[X]), (9, &[("b", "x")]), (10, &[("b", "x")]), (19, &[X])]);
    assert_eq!(json!(written), json!([[], [[0, 1]], [], [[3, 2]]]));
    assert_eq!(kept, 2);
}

#[test]
fn a_running_total_starts_afresh_once_its_key_is_forgotten() {
    let query =
        "SELECT v, count(*) OVER w AS n, lag(v, 1, -1L) OVER w AS l FROM a WINDOW w AS (PARTITION BY k ORDER BY ts)";
    // Each row is yielded in the step after its own, when the watermark passes it.
    let (written, _) = play(Append, query, &[(0, &[X]), (1, &[X]), (2, &[X]), (12, &[X])]);
    assert_eq!(json!(written), json!([[], [[0, 1, -1]], [[1, 2, 0]], [[2, 1, -1]]]));
}

#[test]
fn a_key_that_lives_on_keeps_all_the_rows_that_its_functions_reach() {
    let query = "SELECT v, lag(v, 2, -1L) OVER (PARTITION BY k ORDER BY ts) AS l FROM a";
    let (written, _) = play(Append, query, &[(0, &[X]), (8, &[X]), (16, &[X]), (24, &[X]), (32, &[X])]);
    assert_eq!(json!(written), json!([[], [[0, -1]], [[1, -1]], [[2, 0]], [[3, 1]]]));
}

#[test]
fn state_that_a_watermark_frees_outlives_the_time_to_live() {
    let query = "SELECT count(*) FROM a GROUP BY window(ts, '1 week')";
    let (written, _) = play(Update, query, &[(0, &[X]), (100, &[X])]);
    assert_eq!(json!(written), json!([[[1]], [[2]]]));
}
