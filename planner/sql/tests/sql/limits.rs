//! Absurd sizes are refused, large ones work, and neither overflows the stack of a test's thread.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rillway_sql::{STACK_BYTES, parse_job};

use crate::fixture::{catalog, declare, lines, run};

fn joined(count: usize, separator: &str, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect::<Vec<_>>().join(separator)
}

#[test]
fn deep_or_long_queries_are_refused() {
    let catalog = catalog();
    let doubling = joined(60, ", ", |n| format!("c{} AS (SELECT * FROM c{n} UNION ALL SELECT * FROM c{n})", n + 1));
    for (query, wanted) in [
        (format!("SELECT {}1{}", "(".repeat(50_000), ")".repeat(50_000)), "nested more than 64 deep"),
        (format!("SELECT {}1", "CASE WHEN true THEN ".repeat(5_000)), "nested more than 64 deep"),
        (format!("SELECT 1{}", " + 1".repeat(50_000)), "more than 2000 operators"),
        (format!("SELECT 1{}", " + 1".repeat(1_900)), "more than 200 operations deep"),
        (format!("SELECT {}true", "NOT ".repeat(1_900)), "nested too deeply"),
        (format!("SELECT s{} FROM nest", ".geo".repeat(50_000)), "more than 2000 operators"),
        (format!("SELECT 1{}", " UNION SELECT 1, 1".repeat(5_000)), "more than 2000 operators"),
        (format!("SELECT CAST(1 AS {}INT", "ARRAY<".repeat(1_000)), "nested less deeply"),
        (format!("SELECT 1 FROM u{}", ", u".repeat(5_000)), "the query is too large"),
        (format!("WITH c0 AS (SELECT 1), {doubling} SELECT * FROM c60"), "the query is too large"),
        (
            format!("SELECT 1 FROM t GROUP BY CUBE ({})", joined(20, ", ", |n| format!("id + {n}"))),
            "4096 grouping sets",
        ),
        (format!("SELECT '{}'", "x".repeat(5 << 20)), "limit of 4 MiB"),
    ] {
        let message = catalog.plan_sql(&query).map(drop).unwrap_err().to_string();
        assert!(message.contains(wanted), "{}: {message}", &query[..40]);
    }
}

#[test]
fn aliases_that_double_an_expression_are_refused() {
    let query = format!("SELECT true a0, {}", joined(60, ", ", |n| format!("a{n} AND a{n} a{}", n + 1)));
    assert!(catalog().plan_sql(&query).map(drop).unwrap_err().to_string().contains("too large"));
}

#[test]
fn long_generated_queries_run_on_the_stated_stack() {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(run_long_queries).unwrap().join().unwrap();
}

#[test]
fn steps_that_would_merge_into_a_deep_expression_are_refused() {
    let steps = joined(20, ", ", |n| format!("c{} AS (SELECT id{} AS id FROM c{n})", n + 1, " + 1".repeat(60)));
    let catalog = catalog();
    let plan = catalog.plan_sql(&format!("WITH c0 AS (SELECT id FROM t), {steps} SELECT * FROM c20")).unwrap();
    assert!(catalog.optimize(plan).map(drop).unwrap_err().message.contains("1000 operations in a row"));
}

fn run_long_queries() {
    let catalog = catalog();
    let steps = joined(40, ", ", |n| format!("c{} AS (SELECT id + 1 + 1 + 1 + 1 + 1 + 1 + 1 AS id FROM c{n})", n + 1));
    for (query, wanted) in [
        (format!("SELECT count(*) FROM t WHERE {}", joined(300, " OR ", |n| format!("id > {}", n + 3))), "2"),
        (format!("SELECT count(*) FROM t WHERE {}", joined(300, " AND ", |n| format!("kind <> 'k{n}'"))), "4"),
        (format!("SELECT count(*) FROM t WHERE id IN ({})", joined(5_000, ", ", |n| (2 * n).to_string())), "2"),
        (format!("SELECT count(*) FROM ({})", joined(100, " UNION ALL ", |n| format!("SELECT {n}"))), "100"),
        (format!("SELECT {} FROM t WHERE id = 1", joined(50, " + ", |_| "n".to_owned())), "500"),
        (format!("WITH c0 AS (SELECT id FROM t), {steps} SELECT max(id) FROM c40"), "285"),
        (format!("SELECT {}id{} FROM t WHERE id = 1", "abs(".repeat(60), ")".repeat(60)), "1"),
        (format!("SELECT count(*) FROM {}t{}", "(SELECT id FROM ".repeat(60), ")".repeat(60)), "5"),
    ] {
        let rows = catalog.plan_sql(&query).and_then(|plan| run(&catalog, plan));
        assert_eq!(lines(&rows.unwrap()), [wanted], "{}", &query[..40]);
    }
}

#[test]
fn no_damage_to_a_job_causes_a_panic() {
    let queries = [
        include_str!("answers/relations.txt"),
        include_str!("answers/groups.txt"),
        include_str!("answers/subqueries.txt"),
    ];
    let queries: Vec<_> =
        queries.iter().flat_map(|file| file.split("\n\n")).filter_map(|case| case.lines().next()).collect();
    let words: Vec<_> = queries.iter().flat_map(|query| query.split(' ')).collect();
    let catalog = catalog();
    let config = Config { cases: 600, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let (queries, words) = (prop::sample::select(queries), prop::sample::select(words));
    proptest!(config, |(query in queries, word in words, at: prop::sample::Index)| {
        let mut parts: Vec<_> = query.split(' ').collect();
        *at.get_mut(&mut parts) = word;
        let job = format!("INSERT INTO s {}", parts.join(" "));
        if let Err(error) = declare(&mut catalog.clone(), &job, |_| vec![]) {
            prop_assert!(!error.message.is_empty() && !error.message.contains("DataFusion"), "{error}");
        }
        if let Err(error) = parse_job(&job[..at.index(job.len())], "job.sql") {
            prop_assert!(error.place.is_some(), "{error}");
        }
    });
}
