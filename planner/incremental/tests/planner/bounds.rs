use rillway_connector::OutputMode;
use rillway_planner::operation::Operation;

use crate::fixture::{plan, plan_in};

#[test]
fn every_spelling_of_a_time_bound_is_found() {
    const SECOND: i64 = 1_000_000;
    let spellings = [
        ("b.ts BETWEEN a.ts - INTERVAL 2 SECONDS AND a.ts + INTERVAL 1 MINUTE", (-2 * SECOND, 60 * SECOND)),
        ("b.ts - a.ts BETWEEN INTERVAL 0 SECONDS AND INTERVAL 1 MINUTE", (0, 60 * SECOND)),
        ("CAST(b.ts AS LONG) > CAST(a.ts AS LONG) AND CAST(b.ts AS LONG) < CAST(a.ts AS LONG) + 60", (0, 60 * SECOND)),
        ("unix_timestamp(b.ts) - unix_timestamp(a.ts) BETWEEN 0 AND 60", (-2 * SECOND, 62 * SECOND)),
        ("CAST(a.ts AS DOUBLE) - 5 <= CAST(b.ts AS DOUBLE)", (-5 * SECOND - 1, i64::MAX)),
    ];
    for (condition, band) in spellings {
        let plan = plan(OutputMode::Append, &format!("SELECT a.v FROM a JOIN b ON a.k = b.k AND {condition}"));
        let Operation::Join(join) = &plan.stateful()[0].1.operation else { panic!("{plan}") };
        assert_eq!(join.band, Some(band), "{condition}");
    }
}

#[test]
fn a_bound_in_days_allows_for_a_day_on_which_the_clocks_go_back() {
    const HOUR: i64 = 3_600_000_000;
    for (zone, span, hours) in
        [("UTC", "1 DAY", 24), ("America/New_York", "1 DAY", 26), ("America/New_York", "1 HOUR", 1)]
    {
        let query = format!("SELECT a.v FROM a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL {span}");
        let plan = plan_in(zone, OutputMode::Append, &query, None).unwrap();
        let Operation::Join(join) = &plan.stateful()[0].1.operation else { panic!("{plan}") };
        assert_eq!(join.band, Some((0, hours * HOUR)), "{span} in {zone}");
    }
}

#[test]
fn a_difference_of_times_allows_for_a_change_of_the_clocks() {
    const HOUR: i64 = 3_600_000_000;
    for (zone, hours) in [("UTC", 1), ("America/New_York", 3)] {
        let query = "SELECT a.v FROM a JOIN b ON a.k = b.k AND b.ts >= a.ts AND b.ts - a.ts <= INTERVAL 1 HOUR";
        let plan = plan_in(zone, OutputMode::Append, query, None).unwrap();
        let Operation::Join(join) = &plan.stateful()[0].1.operation else { panic!("{plan}") };
        assert_eq!(join.band, Some((0, hours * HOUR)), "{zone}");
    }
}

#[test]
fn a_range_of_days_keeps_rows_for_a_day_on_which_the_clocks_go_back() {
    const HOUR: i64 = 3_600_000_000;
    for (zone, hours) in [("UTC", 24), ("America/New_York", 26)] {
        let query = "SELECT sum(v) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL 1 DAY PRECEDING) AS s FROM a";
        let plan = plan_in(zone, OutputMode::Append, query, None).unwrap();
        let Operation::Running(running) = &plan.stateful()[0].1.operation else { panic!("{plan}") };
        assert_eq!(running.reach_time, Some(hours * HOUR), "{zone}");
    }
}

#[test]
fn a_comparison_that_mixes_units_or_values_bounds_nothing() {
    for condition in ["unix_millis(b.ts) < unix_seconds(a.ts)", "unix_seconds(b.ts) < unix_seconds(a.ts) + a.v"] {
        let plan = plan(OutputMode::Append, &format!("SELECT a.v FROM a JOIN b ON a.k = b.k AND {condition}"));
        assert_eq!(plan.warnings().len(), 2, "{condition}");
    }
}

#[test]
fn a_join_without_a_bound_drops_late_rows_only_where_spark_would() {
    let drops = |mode, columns| {
        let plan = plan(mode, &format!("SELECT {columns} FROM a JOIN b USING (k)"));
        let Operation::Join(join) = &plan.stateful()[0].1.operation else { panic!("{plan}") };
        join.sides.map(|side| side.late_lag.is_some())
    };
    assert_eq!(drops(OutputMode::Append, "a.ts, b.v"), [true, false]);
    assert_eq!(drops(OutputMode::Changelog, "a.ts, b.v"), [false, false]);
}
