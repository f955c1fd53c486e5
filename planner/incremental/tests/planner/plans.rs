//! The operators that a query gets, and what is said of their state.

use rillway_connector::OutputMode::{Append, Changelog, Complete, Update};
use rillway_planner::Plan;
use rillway_planner::operation::{Emit, GroupFunction, Operation, Regroup};
use rillway_planner::plan::{Kind, Node, Step, Windows};

use crate::fixture::{plan, plan_with};

fn has_step(node: &Node, test: fn(&Step) -> bool) -> bool {
    matches!(&node.kind, Kind::Step(step) if test(step)) || node.inputs.iter().any(|input| has_step(input, test))
}

fn operations(plan: &Plan) -> Vec<&Operation> {
    plan.stateful().into_iter().map(|(_, stateful)| &stateful.operation).collect()
}

fn has_retractions(plan: &Plan) -> bool {
    let retracts = |operation: &Operation| match operation {
        Operation::Aggregate(aggregate) => aggregate.emit == Emit::Retract || aggregate.row_count.is_some(),
        Operation::Session(session) => session.emit == Emit::Retract,
        Operation::Regroup(regroup) => regroup.emit == Emit::Retract,
        Operation::Join(join) => join.is_eager || join.sides.iter().any(|side| side.retracts),
        Operation::Net | Operation::Materialize => true,
        _ => false,
    };
    operations(plan).into_iter().any(retracts)
        || has_step(&plan.root, |step| matches!(step, Step::Negate(_) | Step::KeepInserts))
}

const BOUNDED: [&str; 6] = [
    "SELECT max(n) FROM (SELECT window, count(*) AS n FROM a GROUP BY k, window(ts, '1 minute'))
     GROUP BY window(window, '1 hour')",
    "SELECT count(DISTINCT v) FROM dedup_within_watermark(a, k) GROUP BY window(ts, '1 minute')",
    "SELECT sum(v) FROM a GROUP BY k, session_window(ts, '1 minute')",
    "SELECT count(b.v) FROM a LEFT JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 HOUR
     GROUP BY window(a.ts, '1 minute')",
    "SELECT v FROM (SELECT v, window(ts, '1 minute') AS w FROM a) QUALIFY rank() OVER (PARTITION BY w ORDER BY v) <= 3",
    "SELECT sum(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL 1 MINUTE PRECEDING) FROM a",
];

#[test]
fn a_plan_whose_rows_are_final_holds_no_retraction() {
    for query in BOUNDED {
        assert!(!has_retractions(&plan(Append, query)), "{query}");
    }
}

#[test]
fn update_mode_retracts_only_where_another_operator_reads_the_changes() {
    let counts = "SELECT k, count(*) AS n FROM a GROUP BY k";
    assert!(!has_retractions(&plan(Update, counts)));
    assert!(has_retractions(&plan(Update, &format!("SELECT max(n) FROM ({counts})"))));
}

#[test]
fn sums_of_rows_that_are_taken_back_keep_no_rows_but_extremes_do() {
    let of = |call| plan(Changelog, &format!("SELECT k, {call} FROM changes GROUP BY k"));
    assert!(matches!(operations(&of("sum(v), avg(v), count(*)"))[0], Operation::Aggregate(_)));
    assert!(matches!(operations(&of("max(v)"))[0], Operation::Regroup(_)));
}

#[test]
fn sliding_windows_aggregate_panes_and_copy_no_row() {
    let query = "SELECT window.start, w, sum(v) FROM a JOIN t USING (k) GROUP BY w, window(ts, '1 hour', '5 minutes')";
    let plan = plan(Append, query);
    let [Operation::Aggregate(aggregate)] = operations(&plan)[..] else { panic!("{plan}") };
    assert_eq!(aggregate.panes, Some(Windows { size: 3_600_000_000, slide: 300_000_000, offset: 0 }));
    assert!(!has_step(&plan.root, |step| matches!(step, Step::Unnest { .. })), "{plan}");
}

#[test]
fn a_filter_on_a_rank_bounds_the_rows_that_are_kept() {
    let ranked = "(SELECT *, row_number() OVER (PARTITION BY k ORDER BY v) AS r FROM a)";
    for (test, most) in [("r <= 3", Some(3)), ("4 > r", Some(3)), ("v + r > 1 AND r = 2", Some(2)), ("r > 3", None)] {
        let plan = plan(Changelog, &format!("SELECT * FROM {ranked} WHERE v <= 1 AND {test}"));
        let Operation::Regroup(Regroup { function: GroupFunction::Over { top, prunes, .. }, .. }) =
            operations(&plan)[0]
        else {
            panic!("{plan}")
        };
        assert_eq!((*top, prunes.is_some()), (most, most.is_some()), "{test}");
    }
}

#[test]
fn explain_warns_of_state_that_nothing_frees_unless_it_has_a_time_to_live() {
    for (query, kept) in [
        ("SELECT k, count(*) FROM a GROUP BY k", "aggregate by k keeps one row for each group"),
        ("SELECT DISTINCT k FROM a", "de-duplicate by k keeps each key"),
        ("SELECT a.v FROM a JOIN b ON a.k = b.k AND b.ts <= a.ts", "keeps each right row"),
    ] {
        let text = plan(Update, query).to_string();
        assert_eq!(text.matches("warning: state grows without bound").count(), 1, "{text}");
        assert!(text.contains(kept) && text.contains("state.ttl"), "{text}");
        let text = plan_with(Update, query, Some(3_600_000_000)).unwrap().to_string();
        assert!(!text.contains("warning") && text.contains("freed 1 hour after its last write"), "{text}");
    }
}

#[test]
fn explain_does_not_warn_of_state_that_the_watermark_frees() {
    for query in BOUNDED {
        let text = plan(Append, query).to_string();
        assert!(text.contains("freed when the watermark") && !text.contains("warning"), "{text}");
    }
}

#[test]
fn explain_warns_that_update_mode_keeps_a_group_that_stops_passing_a_filter() {
    let warns = |mode, test| {
        let query = format!("SELECT k, sum(v) FROM a GROUP BY k, window(ts, '1 hour') HAVING {test}");
        plan(mode, &query).to_string().contains("the sink may keep stale rows")
    };
    assert!(warns(Update, "sum(v) < 9"));
    assert!(!warns(Update, "k <> 'x'") && !warns(Append, "sum(v) < 9") && !warns(Changelog, "sum(v) < 9"));
}

#[test]
fn complete_mode_reads_the_clock_over_the_whole_result() {
    let counts = "(SELECT k, count(*) AS n FROM a GROUP BY k) JOIN (SELECT DISTINCT k FROM b) USING (k)";
    let plan = plan(Complete, &format!("SELECT k, n, now() AS at FROM {counts}"));
    assert!(matches!(plan.stateful().last().unwrap().1.operation, rillway_planner::operation::Operation::Materialize));
}

#[test]
fn windows_wait_for_the_watermark_in_any_mode_when_sessions_follow() {
    let windows = "SELECT k, window_time(window) AS t FROM a GROUP BY k, window(ts, '1 minute')";
    let sessions = format!("SELECT k, count(*) AS n FROM ({windows}) GROUP BY k, session_window(t, '5 minutes')");
    for mode in [Complete, Changelog] {
        let plan = plan(mode, &sessions);
        assert!(matches!(&plan.stateful()[0].1.operation, Operation::Aggregate(first) if first.emit == Emit::Final));
        assert!(plan.to_string().contains("wait until rows are final"), "{plan}");
    }
}
