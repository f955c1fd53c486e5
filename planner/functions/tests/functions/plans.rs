//! What becomes of expressions in whole plans.

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{LogicalPlan, Volatility};
use datafusion::prelude::SessionContext;
use rillway_functions::with_processing_time;

use crate::query::{catalog, execute, texts, values};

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
    let batch = RecordBatch::try_from_iter([("row", new_null_array(&DataType::Int32, 1))]).unwrap();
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
        ("SELECT coalesce(nullif(b, 2), NULL, a, 1.5) {}", "0.0 6.0 3.0 6.0"),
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
        ("transform(xs, x -> filter(xs, y -> y + k > x + 1))", "[[], [3, 3], []] NULL [] [[4], []]"),
        ("transform(xs, x -> CASE WHEN x > k THEN k WHEN x IS NULL THEN 0 ELSE -x END)", "[1, -1, 1] NULL [] [-4, 0]"),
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
        ("SELECT regexp_replace('ab', '(?<n>a)', '$' || '{n}-')", "a-b"),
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

#[tokio::test]
async fn a_plain_session_gets_sparks_coercions() {
    let builder = rillway_functions::install(SessionStateBuilder::new().with_default_features(), "UTC").unwrap();
    let context = SessionContext::new_with_state(builder.build());
    // A copy registers the functions again, in any order.
    let context = SessionContext::new_with_state(SessionStateBuilder::new_from_existing(context.state()).build());
    for (value, expected) in [
        ("typeof(CASE WHEN 1 < 2 THEN '1' ELSE 2 END)", "bigint"),
        ("max(typeof(v)) FROM (SELECT CAST(2.5 AS DECIMAL(2, 1)) v UNION ALL SELECT CAST(1 AS DOUBLE))", "double"),
        (
            "concat(position('b' IN 'ab'), substring('abc' FROM -1), [5, 6][0], extract(DOW FROM DATE '2024-03-03'))",
            "2c51",
        ),
    ] {
        let batches = context.sql(&format!("SELECT {value}")).await.unwrap().collect().await.unwrap();
        assert_eq!(ScalarValue::try_from_array(batches[0].column(0), 0).unwrap().to_string(), expected);
    }
}

#[tokio::test]
async fn a_long_sum_of_terms_is_planned() {
    let query = format!("SELECT {} AS v FROM (VALUES (1)) t(i)", ["i"; 60].join(" + "));
    assert_eq!(values(&query).await.unwrap(), "60");
}

#[tokio::test]
async fn other_encodings_of_a_type_are_read_as_that_type() {
    let from = r#"FROM (SELECT arrow_cast(s, 'Dictionary(Int32, Utf8)') d, arrow_cast(s, 'Utf8View') w,
                     arrow_cast(int(s), 'UInt8') u, arrow_cast(timestamp(int(s)), 'Timestamp(ns, "+02:00")') ts
                  FROM (VALUES ('200'), (NULL)) t(s))"#;
    for (value, expected) in [
        ("concat(d, w, u)", "200200200 NULL"),
        ("array(d + 1, w + 1, u + u)", "[201, 201, 400] [null, null, null]"),
        ("d = w AND d IN ('1', '200') AND u = w", "true NULL"),
        ("coalesce(d, w, 'none')", "200 none"),
        ("date_format(ts, 'HH:mm:ss')", "00:03:20 NULL"),
        ("concat_ws(' ', collect_set(d), max(d), sum(u), max_by(w, ts))", "200 200 200 200"),
    ] {
        assert_eq!(values(&format!("SELECT {value} {from}")).await.unwrap(), expected, "{value}");
    }
}

#[tokio::test]
async fn aggregates_agree_across_partitions() {
    let mut catalog = catalog("UTC");
    let options = &mut catalog.state_mut().config_mut().options_mut().execution;
    options.target_partitions = 3;
    // Partial aggregates then hand their rows on as states, one for each.
    options.skip_partial_aggregation_probe_rows_threshold = 1;
    options.skip_partial_aggregation_probe_ratio_threshold = 0.0;
    let query =
        "SELECT concat_ws(' ', sum(n), avg(n * 1.0), max_by(n, -n), size(collect_list(n)), count_if(n > 10), median(n))
                 FROM (SELECT explode(sequence(1, 40000)) AS n) GROUP BY n % 2 ORDER BY 1";
    let batch = execute(&catalog, catalog.plan_sql(query).unwrap()).await.unwrap();
    let expected = ["400000000 20000.00000 1 20000 19995 20000.0", "400020000 20001.00000 2 20000 19995 20001.0"];
    assert_eq!(texts(batch.column(0)), expected.map(|row| Some(row.to_owned())));
}
