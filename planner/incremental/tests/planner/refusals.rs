//! A refusal says why, and names a cure that works.

use rillway_connector::OutputMode::{self, Append, Changelog, Complete, Update};
use rillway_planner::Error;

use crate::fixture::{plan, plan_with};

#[track_caller]
fn assert_refused(mode: OutputMode, query: &str, reason: &str, cure: &str) {
    let Err(Error::Refused(message)) = plan_with(mode, query, None) else { panic!("{query} was not refused") };
    assert!(message.contains(reason) && message.contains(cure), "{query}: {message}");
    // Every mode that the message offers takes the query.
    for (name, other) in OutputMode::NAMES.into_iter().filter(|(name, _)| message.contains(&format!("'{name}'"))) {
        assert!(plan_with(other, query, None).is_ok(), "{message}: but {name} mode refuses it too");
    }
}

#[test]
fn append_mode_refuses_an_aggregate_that_never_closes() {
    let windowed = |source| format!("SELECT count(*) FROM {source} GROUP BY window(ts, '1 minute')");
    assert_refused(Append, &windowed("untimed"), "no watermark ever closes", "WATERMARK FOR");
    assert_refused(Append, "SELECT k, count(*) FROM a GROUP BY k", "the aggregate by k", "Group by a window");
    plan(Append, &windowed("a"));
}

#[test]
fn append_mode_refuses_an_outer_join_without_a_time_bound() {
    let join = "SELECT a.v, b.v AS w FROM a LEFT JOIN b ON a.k = b.k";
    assert_refused(Append, join, "may always get one later", "b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR");
    plan(Append, &format!("{join} AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR"));
}

#[test]
fn append_mode_refuses_a_window_function_that_looks_ahead() {
    let query = |function| format!("SELECT {function}(v) OVER (PARTITION BY k ORDER BY ts) FROM a");
    assert_refused(Append, &query("lead"), "a later row may change lead()", "look only backwards");
    plan(Append, &query("lag"));
}

#[test]
fn append_mode_refuses_a_source_that_takes_rows_back() {
    assert_refused(Append, "SELECT * FROM changes", "the source `changes` takes rows back", "'changelog'");
}

#[test]
fn update_mode_refuses_whatever_may_delete_a_row() {
    for (query, reason) in [
        ("SELECT n, count(*) FROM (SELECT count(*) AS n FROM a GROUP BY k) GROUP BY n", "a group is left empty"),
        ("SELECT sum(n) AS s FROM (SELECT sum(v) AS n FROM a GROUP BY k) HAVING s < 9", "may stop satisfying"),
        ("SELECT count(*) FROM a GROUP BY k, session_window(ts, '1 minute')", "a session window is replaced"),
        ("SELECT * FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) <= 3", "fall out of the top 3"),
        ("SELECT a.v, b.v AS w FROM a LEFT JOIN b USING (k)", "takes back a row without a match"),
        ("SELECT * FROM a ORDER BY v LIMIT 3", "cannot take a LIMIT"),
    ] {
        assert_refused(Update, query, reason, "'changelog'");
    }
}

#[test]
fn complete_mode_refuses_a_query_that_would_keep_every_row() {
    assert_refused(Complete, "SELECT * FROM a WHERE v > 0", "keep every row for ever", "'append'");
}

#[test]
fn only_complete_mode_sorts() {
    for mode in [Append, Update, Changelog] {
        let query = "SELECT k, count(*) AS n FROM a GROUP BY k ORDER BY n";
        assert_refused(mode, query, "a later row may belong before", "'complete'");
    }
}

#[test]
fn a_row_that_may_be_taken_back_cannot_hold_a_random_value() {
    let query = "SELECT n, rand() AS r FROM (SELECT count(*) AS n FROM a GROUP BY k)";
    assert_refused(Changelog, query, "differs each time", "before the aggregate");
}

#[test]
fn rows_that_may_be_taken_back_cannot_be_chosen_at_random() {
    let counts = "(SELECT k, count(*) AS n FROM a GROUP BY k) c";
    let filtered = format!("SELECT max(n) FILTER (WHERE rand() < 0.5) AS most FROM {counts}");
    assert_refused(Changelog, &filtered, "differs each time", "before the aggregate");
    let joined = format!("SELECT n, w FROM {counts} JOIN t ON c.k = t.k AND n * rand() < w");
    assert_refused(Changelog, &joined, "the same answer each time", "Join before aggregating");
    plan(Append, "SELECT v, w FROM a JOIN t ON a.k = t.k AND v * rand() < w");
}

#[test]
fn a_window_function_that_is_computed_again_cannot_read_a_random_value() {
    for query in [
        "SELECT v, row_number() OVER (PARTITION BY k ORDER BY rand()) AS place FROM a",
        "SELECT v, sum(rand()) OVER (PARTITION BY k) AS total FROM a",
    ] {
        assert_refused(Changelog, query, "the same answer each time", "in a subquery");
    }
    plan(
        Changelog,
        "SELECT v, rank() OVER (PARTITION BY k ORDER BY r) AS place FROM (SELECT k, v, rand() AS r FROM a)",
    );
}

#[test]
fn a_static_table_cannot_stand_in_for_a_source() {
    assert_refused(Append, "SELECT * FROM t", "reads no source", "rillway batch");
    assert_refused(Append, "SELECT k FROM a UNION ALL SELECT k FROM t", "cannot mix", "CREATE SOURCE");
    assert_refused(Changelog, "SELECT w, v FROM t LEFT JOIN a USING (k)", "rows of a static table", "an inner join");
}

#[test]
fn operators_that_go_by_event_time_need_a_watermark() {
    assert_refused(Append, "SELECT * FROM dedup_within_watermark(untimed, k)", "needs a column", "WATERMARK FOR");
    let join = "SELECT u.v, b.v AS w FROM untimed u JOIN b FOR SYSTEM_TIME AS OF u.ts ON u.k = b.k";
    assert_refused(Append, join, "needs rows that are final", "has the watermark");
}
