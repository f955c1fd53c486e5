//! State is found by what it computes.

use std::collections::BTreeSet;

use rillway_connector::OutputMode::Update;

use crate::fixture::plan;

/// The name and the layout of each operator's state.
fn states(query: &str) -> BTreeSet<(String, String)> {
    plan(Update, query).stateful().into_iter().map(|(_, it)| (it.name.clone(), it.layout.clone())).collect()
}

fn names(query: &str) -> BTreeSet<String> {
    states(query).into_iter().map(|(name, _)| name).collect()
}

#[test]
fn state_survives_an_added_filter() {
    for query in [
        "SELECT k, sum(v) FROM a {} GROUP BY k, window(ts, '1 hour', '5 minutes')",
        "SELECT count(DISTINCT ts) FROM a {} GROUP BY k",
        "SELECT DISTINCT ON (k) k FROM a {}",
        "SELECT a.k FROM (SELECT * FROM a {}) a JOIN b USING (k)",
        "SELECT lag(k) OVER (PARTITION BY k ORDER BY ts) FROM a {}",
    ] {
        assert_eq!(states(&query.replace("{}", "")), states(&query.replace("{}", "WHERE v > 0")), "{query}");
    }
}

#[test]
fn state_survives_aliases_and_another_order_of_a_union() {
    let (first, second) = ("SELECT k, sum(v) FROM a GROUP BY k", "SELECT k, max(v) FROM a GROUP BY k");
    assert_eq!(states(first), states("SELECT key, sum(n) AS total FROM (SELECT v AS n, k AS key FROM a) GROUP BY key"));
    assert_eq!(states(&format!("{first} UNION ALL {second}")), states(&format!("{second} UNION ALL {first}")));
}

#[test]
fn other_keys_windows_or_sources_get_other_names() {
    let rests = [
        "a GROUP BY k",
        "b GROUP BY k",
        "a GROUP BY v",
        "a GROUP BY k, v",
        "a GROUP BY upper(k)",
        "a GROUP BY k, window(ts, '1 hour')",
        "a GROUP BY k, window(ts, '2 hours')",
        "a GROUP BY k, window(ts, '2 hours', '1 hour')",
        "a GROUP BY k, calendar_window(ts, '1 day', 'UTC')",
        "a GROUP BY k, calendar_window(ts, '1 day', 'America/New_York')",
    ];
    let all: BTreeSet<_> = rests.iter().flat_map(|rest| names(&format!("SELECT count(*) FROM {rest}"))).collect();
    assert_eq!(all.len(), rests.len());
}

#[test]
fn other_aggregates_of_one_key_keep_the_name_and_change_the_layout() {
    let (sum, max) = ("SELECT sum(v) FROM a GROUP BY k", "SELECT max(v) FROM a GROUP BY k");
    assert_eq!(names(sum), names(max));
    assert_ne!(states(sum), states(max));
}

#[test]
fn identical_operators_of_one_query_do_not_share_state() {
    let counts = "SELECT k, count(*) FROM a GROUP BY k";
    assert_eq!(names(&format!("{counts} UNION ALL {counts}")).len(), 2);
}
