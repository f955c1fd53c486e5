//! What a streaming planner may rely on in an optimized plan.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, LogicalPlanBuilder, col, lit};
use rillway_sql::nodes::{SessionAggregate, TemporalJoin, Watermark, downcast};
use rillway_sql::window::{self, WindowCall, window_call};

use crate::fixture::{catalog, catalog_in, lines, run};

fn optimized(query: &str) -> LogicalPlan {
    let catalog = catalog();
    catalog.optimize(catalog.plan_sql(query).unwrap()).unwrap()
}

/// From the top down.
fn nodes(plan: &LogicalPlan) -> Vec<&LogicalPlan> {
    let mut nodes = Vec::new();
    plan.apply(|node| {
        nodes.push(node);
        Ok(TreeNodeRecursion::Continue)
    })
    .unwrap();
    nodes
}

/// The first word of each node but the projections and aliases.
fn outline(plan: &LogicalPlan) -> String {
    let words = nodes(plan).into_iter().map(|node| node.display().to_string().split(':').next().unwrap().to_owned());
    words.filter(|word| word != "Projection" && word != "SubqueryAlias").collect::<Vec<_>>().join(" < ")
}

fn scanned(plan: &LogicalPlan) -> Vec<String> {
    let scans = nodes(plan).into_iter().filter(|node| matches!(node, LogicalPlan::TableScan(_)));
    scans.flat_map(|scan| scan.schema().field_names()).collect()
}

#[test]
fn a_watermark_sees_every_row_and_is_never_removed() {
    for (query, wanted) in [
        ("SELECT id FROM t WHERE n > 1", "Filter < Watermark < TableScan"),
        ("SELECT id FROM t WHERE 1 = 0", "Filter < Watermark < TableScan"),
        ("SELECT id FROM t WHERE rand() < 0.5", "Filter < Watermark < TableScan"),
        ("SELECT id FROM t LIMIT 0", "Limit < Watermark < TableScan"),
        ("SELECT 1 FROM (SELECT count(*) FROM t)", "Aggregate < Watermark < TableScan"),
        (
            "SELECT id FROM t LEFT JOIN u ON false LIMIT 1",
            "Limit < Left Join < Watermark < TableScan < Filter < TableScan",
        ),
    ] {
        assert_eq!(outline(&optimized(query)), wanted, "{query}");
    }
}

#[test]
fn a_filter_copies_neither_a_parser_nor_a_growing_expression() {
    let text = |query: &str| optimized(query).display_indent().to_string();
    let parsed = text("SELECT * FROM (SELECT from_json(string(id), 'a INT') AS j FROM t) WHERE j.a > 1");
    assert_eq!(parsed.matches("from_json").count(), 1, "{parsed}");

    let step = |inner: String, _| format!("SELECT CASE WHEN n > 1 THEN n - 1 ELSE n + 2 END AS n FROM ({inner})");
    let steps = (0..9).fold("SELECT n FROM t".to_owned(), step);
    let copies = text(&format!("SELECT n FROM ({steps}) WHERE n > 3")).matches("CASE").count();
    assert!(copies < 100, "{copies}");
}

#[test]
fn scans_read_only_what_is_needed_and_the_event_time() {
    for (query, wanted) in [
        ("SELECT id FROM t", &["t.id", "t.ts"][..]),
        ("SELECT count(*) FROM u", &[]),
        ("SELECT id FROM (SELECT DISTINCT ON (n) * FROM t)", &["t.id", "t.n", "t.ts"]),
        ("SELECT sum(n) FROM t GROUP BY window(ts, '2 seconds', '1 second')", &["t.n", "t.ts"]),
        ("SELECT count(*) FROM t GROUP BY kind, session_window(ts, '1 second')", &["t.Kind", "t.ts"]),
        (
            "SELECT n FROM t JOIN prices FOR SYSTEM_TIME AS OF ts USING (kind)",
            &["t.Kind", "t.n", "t.ts", "prices.kind", "prices.since"],
        ),
    ] {
        assert_eq!(scanned(&optimized(query)), wanted, "{query}");
    }
}

#[test]
fn a_scan_keeps_its_provider() {
    let plan = optimized("SELECT id FROM t");
    let [.., above, LogicalPlan::TableScan(scan)] = nodes(&plan)[..] else { panic!("{plan}") };
    assert!(source_as_provider(&scan.source).unwrap().downcast_ref::<MemTable>().is_some());
    let watermark = downcast::<Watermark>(above).unwrap();
    assert_eq!((watermark.source.as_str(), watermark.delay_micros), ("t", 5_000_000));
}

#[test]
fn the_clock_is_not_frozen() {
    let plan = optimized("SELECT current_timestamp() AS a FROM t WHERE ts < now() - INTERVAL 1 HOUR");
    let text = plan.to_string();
    assert!(!text.contains("TimestampMicrosecond(") && !text.contains("TimestampNanosecond("), "{plan}");
}

#[test]
fn distinct_stays_what_it_is() {
    let plan = optimized("SELECT * FROM (SELECT DISTINCT ON (kind) id, n FROM t) WHERE n > 1");
    assert_eq!(outline(&plan), "Filter < DistinctOn < Watermark < TableScan");
    assert!(
        nodes(&optimized("SELECT DISTINCT n FROM t"))
            .iter()
            .any(|node| matches!(node, LogicalPlan::Distinct(Distinct::All(_))))
    );
    assert_eq!(outline(&optimized("SELECT count(DISTINCT n) FROM t")), "Aggregate < Watermark < TableScan");
}

#[test]
fn a_join_keeps_its_time_bounds_as_comparisons() {
    let plan =
        optimized("SELECT id FROM t, prices p WHERE t.kind = p.kind AND since BETWEEN ts AND ts + INTERVAL 1 MINUTE");
    let Some(LogicalPlan::Join(join)) = nodes(&plan).into_iter().find(|node| matches!(node, LogicalPlan::Join(_)))
    else {
        panic!("{plan}")
    };
    assert_eq!(join.on.len(), 1);
    let filter = join.filter.as_ref().unwrap().to_string();
    assert!(filter.starts_with("p.since >= t.ts AND p.since <= t.ts + IntervalMonthDayNano("), "{filter}");
}

#[test]
fn a_temporal_join_separates_keys_from_the_rest() {
    let plan =
        optimized("SELECT id FROM t LEFT JOIN prices FOR SYSTEM_TIME AS OF ts p ON p.kind = t.kind AND price > n");
    let join = nodes(&plan).into_iter().find_map(downcast::<TemporalJoin>).unwrap();
    let parts = [&join.time, &join.right_time, &join.on[0].0, &join.on[0].1].map(Expr::to_string);
    assert_eq!(parts, ["t.ts", "p.since", "t.Kind", "p.kind"]);
    assert!(join.keep_unmatched && join.filter.is_some());
}

#[test]
fn a_second_aggregate_keeps_keys_that_depend_on_others() {
    let plan = optimized("SELECT count(*) FROM (SELECT id, max(ts) AS last FROM t GROUP BY id) GROUP BY id, last");
    let top = nodes(&plan).into_iter().find(|node| matches!(node, LogicalPlan::Aggregate(_))).unwrap();
    assert_eq!(top.schema().fields().len(), 3);
}

fn counted_by(key: Expr) -> (LogicalPlan, Vec<String>) {
    let catalog = catalog();
    let input = LogicalPlanBuilder::from(catalog.plan_sql("SELECT * FROM t").unwrap());
    let plan = input.aggregate([key], [count(lit(1))]).unwrap().build().unwrap();
    let optimized = catalog.optimize(plan.clone()).unwrap();
    assert_eq!(optimized.schema().field_names(), plan.schema().field_names());
    (optimized, lines(&run(&catalog, plan).unwrap()))
}

#[test]
fn windows_from_the_builders_are_lowered_and_recognised() {
    let (plan, rows) = counted_by(window::window(col("ts"), "10 seconds", None, Some("-1 second")));
    let LogicalPlan::Aggregate(aggregate) = &plan else { panic!("{plan}") };
    let wanted = WindowCall::Tumbling { time: &col("t.ts"), size: 10_000_000, offset: -1_000_000 };
    assert_eq!((window_call(&aggregate.group_expr[0]), rows.len()), (Some(wanted), 3));

    let (plan, rows) = counted_by(window::window(col("ts"), "10 seconds", Some("5 seconds"), None).unalias());
    assert_eq!(outline(&plan), "Aggregate < Unnest < Filter < Watermark < TableScan");
    let calls: Vec<_> = nodes(&plan).into_iter().flat_map(LogicalPlan::expressions).collect();
    let wanted = WindowCall::Sliding { time: &col("t.ts"), size: 10_000_000, slide: 5_000_000, offset: 0 };
    assert_eq!((calls.iter().find_map(window_call), rows.len()), (Some(wanted), 6));

    let (plan, rows) = counted_by(window::session_window(col("ts"), lit("6 seconds")));
    let session = downcast::<SessionAggregate>(&plan).unwrap();
    let wanted = WindowCall::Session { time: &col("t.ts") };
    assert_eq!((window_call(&session.group_expr[session.window_index]), rows.len()), (Some(wanted), 2));

    let (_, rows) = counted_by(window::calendar_window(col("ts"), "1 year", "Asia/Tokyo"));
    assert_eq!(rows, ["{start: 2023-12-31T15:00:00Z, end: 2024-12-31T15:00:00Z} | 4"]);
}

#[test]
fn literals_and_dates_are_read_in_the_sessions_zone() {
    let catalog = catalog_in("Asia/Tokyo");
    let plan =
        catalog.plan_sql("SELECT TIMESTAMP '2024-01-01 09:00:00', window(DATE '2024-01-01', '1 day').start").unwrap();
    assert_eq!(lines(&run(&catalog, plan).unwrap()), ["2024-01-01T09:00:00+09:00 | 2023-12-31T09:00:00+09:00"]);
}
