//! Queries over `answers/tables.json`, with their answers, in the text files of `answers/`.
//!
//! A case is a query, a line `----`, and then either the column names and the rows, or `error:` and a part of the
//! message. The order of rows counts only if the query's last line has an `ORDER BY` outside parentheses.
//! Apart from those in `extensions.txt` and `refusals.txt`, the answers are Apache Spark's.

use std::path::Path;

use rillway_sql::{Catalog, Result};

use crate::fixture::{catalog, lines, run};

fn answer(catalog: &Catalog, query: &str) -> Result<Vec<String>> {
    let plan = catalog.plan_sql(query)?;
    let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().as_str()).collect();
    let header = names.join(" | ");
    let mut rows = lines(&run(catalog, plan)?);
    if query.rsplit_once("ORDER BY").is_none_or(|(_, rest)| rest.matches(')').count() > rest.matches('(').count()) {
        rows.sort();
    }
    Ok([vec![header], rows].concat())
}

fn check(file: &str) {
    let text = std::fs::read_to_string(Path::new("tests/sql/answers").join(file)).unwrap();
    let (catalog, mut failures) = (catalog(), Vec::new());
    for case in text.trim_end().split("\n\n") {
        let (query, wanted) = case.split_once("\n----\n").unwrap();
        let got = answer(&catalog, query).map_or_else(|error| format!("error: {error}"), |lines| lines.join("\n"));
        let agrees = match (got.strip_prefix("error: "), wanted.strip_prefix("error: ")) {
            (Some(message), Some(part)) => message.contains(part),
            _ => got == wanted,
        };
        if !agrees {
            failures.push(format!("{query}\n-- got\n{got}\n-- wanted\n{wanted}\n"));
        }
    }
    assert!(failures.is_empty(), "{} cases differ:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn expressions_read_as_in_spark() {
    check("expressions.txt");
}

#[test]
fn names_and_relations_resolve_as_in_spark() {
    check("relations.txt");
}

#[test]
fn groups_and_windows_are_sparks() {
    check("groups.txt");
}

#[test]
fn subqueries_give_sparks_rows() {
    check("subqueries.txt");
}

#[test]
fn syntax_that_spark_lacks_gives_the_documented_rows() {
    check("extensions.txt");
}

#[test]
fn refusals_name_the_place_and_the_cure() {
    check("refusals.txt");
}
