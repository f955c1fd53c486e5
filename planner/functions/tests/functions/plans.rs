//! What becomes of expressions in whole plans.

use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{LogicalPlan, Volatility};
use rillway_functions::with_processing_time;

use crate::query::{catalog, values};

fn optimized(zone: &str, query: &str) -> String {
    let catalog = catalog(zone);
    catalog.optimize(catalog.plan_sql(query).unwrap()).unwrap().to_string()
}

const TIMES: &str = "(VALUES (TIMESTAMP '2024-01-01 00:00:00', 1, 2L)) t(ts, i, l)";

#[test]
fn fixed_shifts_comparisons_and_widening_stay_plain() {
    let plan = optimized("UTC", &format!("SELECT ts + INTERVAL 2 DAYS AS a, i = l AS b FROM {TIMES}"));
    assert!(plan.contains("t.ts + IntervalMonthDayNano") && plan.contains("CAST(t.i AS Int64) = t.l"), "{plan}");
    let plan =
        optimized("Europe/Paris", &format!("SELECT ts - INTERVAL 1 HOUR AS a, ts + INTERVAL 1 DAY b FROM {TIMES}"));
    assert!(plan.contains("t.ts - IntervalMonthDayNano") && plan.contains("add(t.ts"), "{plan}");
}

#[test]
fn the_clock_is_never_folded_and_reads_its_scope() {
    let catalog = catalog("Asia/Tokyo");
    let query = "SELECT concat_ws(' ', now(), current_date(), unix_timestamp(), localtimestamp()) AS v";
    let LogicalPlan::Projection(plan) = catalog.optimize(catalog.plan_sql(query).unwrap()).unwrap() else { panic!() };
    let expr = catalog.state().create_physical_expr(plan.expr[0].clone(), &DFSchema::empty()).unwrap();
    let batch = arrow::array::record_batch!(("row", Int32, [1])).unwrap();
    let read =
        || ScalarValue::try_from_array(&expr.evaluate(&batch).unwrap().into_array(1).unwrap(), 0).unwrap().to_string();
    let at_install = read();
    with_processing_time(72_000_000_000, || {
        assert!(with_processing_time(0, read).starts_with("1970-01-01 09:00:00"));
        assert_eq!(read(), "1970-01-02 05:00:00 1970-01-02 72000 1970-01-02 05:00:00");
    });
    assert_eq!(read(), at_install);
    assert_eq!(catalog.state().scalar_functions()["unix_timestamp"].signature().volatility, Volatility::Immutable);
}

#[tokio::test]
async fn a_row_that_is_ruled_out_raises_no_error() {
    let from = "FROM (VALUES (6, 0, 'x'), (6, 2, '2'), (6, 3, '3'), (6, NULL, NULL)) t(a, b, s)";
    for (query, expected) in [
        ("SELECT b {} WHERE b <> 0 AND a / b > 2", "2"),
        ("SELECT b = 0 OR a % b = 0 {}", "true true true NULL"),
        ("SELECT b {} WHERE s <> 'x' AND CAST(s AS INT) > 2", "3"),
        ("SELECT if(b = 0, -1, a DIV b) {}", "-1 3 2 NULL"),
        ("SELECT coalesce(nullif(b, 2), CAST(s AS INT)) {}", "0 2 3 NULL"),
        ("SELECT try_divide(a, b) {}", "NULL 3.0 2.0 NULL"),
        ("SELECT transform(if(b = 0, NULL, array(a)), x -> x DIV b) {}", "NULL [3] [2] [null]"),
    ] {
        assert_eq!(values(&query.replace("{}", from)).await.unwrap(), expected, "{query}");
    }
}

#[tokio::test]
async fn rows_of_different_lengths_stay_apart() {
    let from = "FROM (VALUES (array(3, 1, 3), 1), (NULL, 2), (array(), 3), (array(4, NULL), 4)) t(xs, k)";
    for (call, expected) in [
        ("aggregate(xs, k, (s, x) -> s * k + nvl(x, 0), s -> s + k)", "9 NULL 6 84"),
        ("filter(xs, x -> x > k)", "[3, 3] NULL [] []"),
        ("array_position(xs, k)", "2 NULL 0 1"),
        ("array_union(xs, array(k))", "[3, 1] NULL [3] [4, null]"),
        ("sort_array(xs)", "[1, 3, 3] NULL [] [null, 4]"),
        ("try_element_at(xs, -k)", "3 NULL NULL NULL"),
        ("zip_with(xs, array(k), (a, b) -> nvl(a, 0) + nvl(b, 0))", "[4, 1, 3] NULL [3] [8, 0]"),
        ("concat_ws('-', xs, k)", "3-1-3-1 2 3 4-4"),
    ] {
        assert_eq!(values(&format!("SELECT {call} {from}")).await.unwrap(), expected, "{call}");
    }
}

#[tokio::test]
async fn types_meet_by_sparks_rules_in_every_clause() {
    for (query, expected) in [
        ("SELECT * FROM (SELECT 1 v UNION ALL SELECT 2.5 UNION ALL SELECT 1e0) ORDER BY v", "1.0 1.0 2.5"),
        ("SELECT k FROM (VALUES (' 1')) a(k) JOIN (VALUES (1)) b(j) ON k = j", " 1"),
        (
            "SELECT count(*) FROM (VALUES ('1'), ('01')) t(s) GROUP BY ROLLUP(CAST(s AS INT), -length(s)) ORDER BY 1",
            "1 1 2 2",
        ),
        ("SELECT sum(i) s FROM (VALUES (1), (2)) t(i) HAVING s / 2 = 1.5", "3"),
        ("SELECT sum(i) OVER (ORDER BY i ROWS 1 PRECEDING) FROM (VALUES (1), (2), (4)) t(i)", "1 3 6"),
        ("SELECT avg(i) OVER (ORDER BY i) FROM (VALUES (1), (2), (6)) t(i)", "1.0 1.5 3.0"),
    ] {
        assert_eq!(values(query).await.unwrap(), expected, "{query}");
    }
}

#[test]
fn a_bad_literal_is_refused_when_planned() {
    let catalog = catalog("UTC");
    for (call, reason) in [
        ("regexp_extract(s, '(?<=a)b', 0)", "look-around"),
        ("split(s, 'a*+')", "possessive"),
        ("date_format(s, '%Y')", "strftime"),
        ("date_trunc('fortnight', s)", "not a unit"),
        ("from_json(s, 'a INTEGR')", "INTEGR is not a type"),
        ("from_json(s, s)", "literals"),
        ("upper(array(s))", "ARRAY<STRING>"),
    ] {
        let plan = catalog.plan_sql(&format!("SELECT {call} FROM (VALUES ('x')) t(s)"));
        let error = plan.and_then(|plan| catalog.optimize(plan)).unwrap_err().to_string();
        assert!(error.contains(reason), "{call}: {error}");
    }
}

#[tokio::test]
async fn an_error_shows_the_value() {
    let error = values("SELECT CAST(s AS INT) FROM (VALUES ('1'), (NULL), ('n/a')) t(s)").await.unwrap_err();
    assert!(error.to_string().contains("the STRING 'n/a' cannot be cast to INT"), "{error}");
    let error = values("SELECT i * 2 FROM (VALUES (1), (2000000000)) t(i)").await.unwrap_err();
    assert!(error.to_string().contains("2000000000 * 2 overflows INT. Use try_multiply"), "{error}");
    let error = values("SELECT sequence(1L, 9000000000000000000)").await.unwrap_err();
    assert!(error.to_string().contains("over 100000000 elements"), "{error}");
}

#[test]
fn the_manual_names_every_function() {
    let manual = include_str!("../../../../docs/functions.md");
    let catalog = catalog("UTC");
    let state = catalog.state();
    // This crate's functions print as their bare names.
    let own = state.scalar_functions().iter().filter(|(name, f)| format!("{:?}", f.inner()) == **name);
    let names = own.map(|(name, _)| name).chain(state.aggregate_functions().keys());
    let missing: Vec<_> = names.filter(|name| !manual.contains(&format!("`{name}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}
