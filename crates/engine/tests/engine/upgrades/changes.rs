//! The kinds of change. Each keeps the right answer or is refused up front, after a kill as after a clean stop.

use Outcome::{Batch, Refused, Rows};

use super::deployment::{Deployment, contents, edited, job};

enum Outcome {
    /// The sink ends with what the new job gives as a batch over all input.
    Batch,
    Rows(&'static [&'static str]),
    /// Even with `allow_drop`.
    Refused,
}

/// `told` is a part of the forecast or the refusal. A change that drops state must first be refused for want of the flag.
async fn check(name: &str, (mode, query): (&str, &str), edits: &[(&str, &str)], told: &str, outcome: Outcome) {
    let old = job(mode, query);
    let new = edited(&old, edits);
    for is_killed in [false, true] {
        let mut deployment = Deployment::new();
        if is_killed == name.len().is_multiple_of(2) {
            deployment.switch();
        }
        let mut deployment = deployment.after(&old, is_killed).await;
        deployment.switch();
        if told.contains("is dropped") || name.ends_with("with_the_flag") {
            deployment.refuses(&new, "--allow-drop").await;
            deployment.options.allow_drop = true;
        }
        let expected = match outcome {
            Refused => {
                deployment.options.allow_drop = true;
                deployment.refuses(&new, told).await;
                continue;
            }
            Batch => deployment.batch_answer(&new).await,
            Rows(rows) => rows.iter().map(ToString::to_string).collect(),
        };
        let before = contents(&deployment.checkpoint).await;
        let forecast = deployment.load(&new).await.forecast(&deployment.options).await.unwrap().remove(0);
        assert!(forecast.to_string().contains(told) && forecast.refusal.is_none(), "{forecast}");
        assert!(contents(&deployment.checkpoint).await == before, "the forecast has changed the checkpoint");

        deployment.run(&new).await.unwrap();
        // The migrated state is the new job's own, so the next start needs no flag.
        (deployment.options.allow_drop, deployment.options.drain) = (false, true);
        deployment.run(&new).await.unwrap();
        assert!(!expected.is_empty());
        assert_eq!(deployment.rows("out").await, expected, "killed: {is_killed}\n{forecast}");
    }
}

macro_rules! changes {
    ($($name:ident: $job:expr, [$($from:literal => $to:literal),*], $told:literal, $outcome:expr;)*) => {$(
        #[tokio::test]
        async fn $name() {
            check(stringify!($name), $job, &[$(($from, $to)),*], $told, $outcome).await;
        }
    )*};
}

type Job = (&'static str, &'static str);

const SUMS: Job = ("complete", "SELECT k, sum(v) AS total FROM events GROUP BY k");
const SEVERAL: Job =
    ("complete", "SELECT k, n, min(v) AS least, max(v) AS most, avg(v) AS mean FROM events GROUP BY k, n");
const TYPED: Job =
    ("complete", "SELECT n, f, d, max(f) AS most, sum(d) AS total, count(*) AS c FROM events GROUP BY n, f, d");
const DISTINCT: Job = ("complete", "SELECT k, count(DISTINCT n) AS kinds FROM events GROUP BY k");
const TWINS: Job = (
    "complete",
    "SELECT k, sum(v) AS total FROM events WHERE v > 0 GROUP BY k UNION ALL SELECT k, sum(v) FROM events WHERE v > 3 GROUP BY k",
);
const WINDOWS: Job =
    ("append", "SELECT second(window.start) AS start, sum(v) AS total FROM events GROUP BY window(ts, '20 seconds')");
const SLIDING: Job = (
    "append",
    "SELECT second(window.end) AS e, sum(v) AS total FROM events GROUP BY window(ts, '20 seconds', '10 seconds')",
);
const SESSIONS: Job = ("append", "SELECT k, sum(v) AS total FROM events GROUP BY k, session_window(ts, '10 seconds')");
const JOIN: Job = (
    "append",
    "SELECT e.k, e.v, o.v AS w FROM events e JOIN others o
     ON e.k = o.name AND o.ts BETWEEN e.ts - INTERVAL 5 SECONDS AND e.ts + INTERVAL 5 SECONDS",
);
const JOINED_SUMS: Job =
    ("complete", "SELECT k, sum(e.v) AS ours, sum(o.v) AS theirs FROM events e JOIN others o ON k = name GROUP BY k");
const JOINED_TOTALS: Job = (
    "complete",
    "SELECT * FROM (SELECT k, sum(v) AS total FROM events GROUP BY k) JOIN (SELECT name FROM others) ON k = name",
);
const LOGGED: Job = ("changelog", "SELECT k, sum(v) AS total FROM events GROUP BY k HAVING sum(v) > 0");
const LATEST: Job = ("changelog", "SELECT DISTINCT ON (k) k, v FROM events ORDER BY k, v DESC");
const PRICES: Job = ("complete", "SELECT sum(price) AS total FROM prices WHERE price > 0");
const EXTREMES: Job = ("changelog", "SELECT price, min(stock) AS least FROM prices GROUP BY price");

changes! {
    a_filter_added: SUMS, ["GROUP" => "WHERE v <> 5 GROUP"], "`aggregate by k` is kept",
        Rows(&["a 4", "b 8", "c 4", "d 7"]);
    a_filter_after_the_aggregate: SUMS, ["BY k" => "BY k HAVING sum(v) > 7"], "sum(v) is kept", Batch;
    a_projection_changed: SUMS, ["k, sum(v) AS total" => "sum(v) * 2 AS twice, upper(k) AS key"], "k is kept", Batch;
    one_of_two_like_aggregates_filtered_anew: TWINS, ["v > 3" => "v > 3 AND v <> 6"], "is kept", Batch;
    the_arms_of_a_union_swapped: TWINS, ["v > 0" => "v > 9", "v > 3" => "v > 0", "v > 9" => "v > 3"], "is kept", Batch;
    two_like_aggregates_both_filtered_anew: TWINS, ["v > 0" => "v > 1", "v > 3" => "v > 4"], "one at a time", Refused;

    aggregates_and_keys_reordered: SEVERAL,
        ["min(v) AS least, max(v) AS most, avg(v) AS mean" => "avg(v) AS mean, max(v) AS most, min(v) AS least",
         "BY k, n" => "BY n, k"],
        "avg(v).count is kept", Batch;
    aggregates_of_like_named_columns_reordered: JOINED_SUMS,
        ["sum(e.v) AS ours, sum(o.v) AS theirs" => "sum(o.v) AS theirs, sum(e.v) AS ours"], "is kept", Batch;
    aggregates_added: SUMS, ["AS total" => "AS total, count(*) AS c, sum(n) AS ns, avg(v) AS mean, first(n) AS one"],
        "count(*) starts empty", Rows(&["a 9 1 1 5.0 1", "b 8 1 2 6.0 2", "c 4 0", "d 7 1 4 7.0 4"]);
    an_aggregate_removed: SEVERAL, ["min(v) AS least, " => ""], "min(v) is dropped", Batch;
    an_aggregate_replaced: SUMS, ["sum(v)" => "max(v)"], "sum(v) is dropped", Rows(&["a 5", "b 6", "c", "d 7"]);
    a_distinct_aggregate_added: SUMS, ["AS total" => "AS total, count(DISTINCT n) AS kinds"],
        "count(distinct n) starts empty", Rows(&["a 9 1", "b 8 1", "c 4 0", "d 7 1"]);
    an_aggregate_added_beside_a_distinct_one: DISTINCT, ["k, count" => "k, sum(v) AS total, count"],
        "count(distinct n) is kept", Rows(&["a 5 1", "b 6 1", "c 1", "d 7 1"]);
    an_aggregate_added_over_values_already_seen: DISTINCT, ["kinds" => "kinds, bit_xor(DISTINCT n) AS total"],
        "the values that `bit_xor` has seen", Refused;
    a_distinct_aggregate_added_to_sliding_windows: SLIDING, ["AS total" => "AS total, count(DISTINCT k) AS keys"],
        "window_end is kept", Rows(&["0 7 1", "10 3", "20 3 0", "30 18 2", "40 18 2", "50 7 1"]);
    an_aggregate_added_to_sessions: SESSIONS, ["AS total" => "AS total, count(*) AS c"], "count(*) starts empty",
        Rows(&["a 1", "a 8 1", "b 2", "b 6 1", "c 4 0", "d 7 1"]);
    an_aggregate_added_to_a_changelog: LOGGED, ["AS total" => "AS total, count(*) AS c"], "count(*) starts empty",
        Rows(&["a 9 1", "b 8 1", "c 4", "d 7 1"]);
    an_aggregate_added_below_a_join: JOINED_TOTALS, ["AS total" => "AS total, count(*) AS c"], "count(*) starts empty",
        Rows(&["a 9 1 a", "a 9 1 a", "b 8 1 b", "c 4 c"]);
    a_filter_before_a_changelog_aggregate: LOGGED, ["GROUP" => "WHERE v <> 5 GROUP"], "is kept",
        Rows(&["a 4", "b 8", "c 4", "d 7"]);
    a_filter_on_rows_that_a_changelog_deletes: LOGGED, ["> 0" => "> 3"], "a delete must repeat", Refused;
    a_column_that_a_changelog_deletes_computed_anew: LOGGED, ["sum(v) AS" => "sum(v) * 2 AS"], "`total`", Refused;

    an_aggregate_that_follows_from_signed_sums: PRICES, ["AS total" => "AS total, count(*) AS c, avg(price) AS mean"],
        "count(*) is kept", Batch;
    a_sum_added_over_rows_that_are_taken_back: PRICES, ["AS total" => "AS total, sum(stock) AS stock"],
        "would be subtracted", Refused;
    a_filter_on_rows_that_are_taken_back: PRICES, ["> 0" => "> 4"], "filtered before it", Refused;
    a_column_added_to_a_stored_result: ("complete", "SELECT max(price) AS most FROM prices"),
        ["AS most" => "AS most, min(price) AS least"], "would no longer match", Refused;
    stored_rows_that_become_equal: ("complete", "SELECT count(*) AS c, min(price) AS least, min(sku) AS one FROM prices"),
        [", min(sku) AS one" => ""], "sku is dropped", Batch;
    a_column_added_to_rows_that_are_taken_back: EXTREMES, ["AS least" => "AS least, min(sku) AS one"],
        "would no longer match", Refused;

    whole_numbers_widened: SEVERAL, ["n INT" => "n BIGINT", "v INT" => "v BIGINT"], "n is migrated: from INT to BIGINT",
        Batch;
    floats_widened: TYPED, ["f FLOAT" => "f DOUBLE"], "f is migrated: from FLOAT to DOUBLE", Batch;
    decimals_widened: TYPED, ["(6, 2)" => "(12, 4)"], "from DECIMAL(6, 2) to DECIMAL(12, 4)", Batch;
    a_distinct_value_widened: DISTINCT, ["n INT" => "n BIGINT"], "from INT to BIGINT", Batch;
    a_type_widened_in_rows_that_are_taken_back: EXTREMES, ["price INT, stock INT" => "price BIGINT, stock BIGINT"],
        "from INT to BIGINT", Rows(&["5 2", "7 1"]);
    a_float_key_that_a_double_would_not_find: ("complete", "SELECT tenth, count(*) AS c FROM events GROUP BY tenth"),
        ["tenth FLOAT" => "tenth DOUBLE"], "0.10000000149011612", Refused;
    a_type_narrowed: SEVERAL, ["n INT" => "n SMALLINT"], "SMALLINT is no wider", Refused;
    a_number_made_text: SEVERAL, ["n INT" => "n STRING"], "STRING is no wider", Refused;

    a_source_column_added_to_an_aggregate: SUMS,
        ["(k STRING" => "(tag STRING, k STRING", "AS total" => "AS total, max(tag) AS t"],
        "max(tag) starts empty", Rows(&["a 9 x", "b 8 z", "c 4", "d 7 z"]);
    a_source_column_added_to_a_join: JOIN, ["(k STRING" => "(tag STRING, k STRING", "AS w" => "AS w, tag"],
        "tag starts empty", Rows(&["a 1 10", "b 6 20 z", "c 4 30"]);
    a_source_column_added_to_distinct_rows: ("append", "SELECT DISTINCT k FROM events"),
        ["(k STRING" => "(tag STRING, k STRING", "DISTINCT k" => "DISTINCT k, nullif(tag, 'x') AS tag"], "starts empty",
        Rows(&["a", "b", "b z", "c", "d z"]);
    a_source_column_added_to_a_de_duplication: ("append", "SELECT DISTINCT ON (k) k, v FROM events"),
        ["(k STRING" => "(tag STRING, k STRING", "k, v FROM" => "k, v, tag FROM"], "`de-duplicate by k` is kept",
        Rows(&["a 1", "b 2", "c 4", "d 7 z"]);
    a_source_column_added_to_top_rows: LATEST,
        ["(k STRING" => "(tag STRING, k STRING", "k, v FROM" => "k, v, tag FROM"],
        "tag starts empty", Rows(&["a 5 x", "b 6 z", "c 4", "d 7 z"]);
    a_buffered_column_removed: JOIN, ["e.v, " => ""], "v is dropped", Rows(&["a 1 10", "b 20", "c 30"]);
    a_join_condition_on_a_column_that_was_not_buffered: JOIN, ["o.name AND" => "o.name AND e.n < o.v AND"],
        "would lose their matches", Refused;
    the_sides_of_a_join_swapped: JOIN, ["events e JOIN others o" => "others o JOIN events e"], "(left) is kept", Batch;
    a_join_bound_widened: JOIN, ["e.ts + INTERVAL 5" => "e.ts + INTERVAL 30"], "(left) is kept",
        Rows(&["a 1 10", "a 3 40", "a 5 40", "b 6 20", "c 4 30"]);
    an_inner_join_made_outer: JOIN, [" JOIN" => " LEFT JOIN"], "the kind of join", Refused;

    a_source_added: SUMS, ["FROM events" => "FROM (SELECT name AS k, v FROM others UNION ALL SELECT k, v FROM events)"],
        "source `others` starts empty", Batch;
    a_source_added_whose_first_rows_are_late: SLIDING,
        ["FROM events" => "FROM (SELECT v, ts FROM events UNION ALL SELECT v, ts FROM others)"], "sum(v) is kept",
        Rows(&["0 47", "10 3", "20 13", "30 68", "40 68", "50 47"]);
    a_source_removed: JOINED_SUMS,
        [", sum(o.v) AS theirs" => "", " JOIN others o ON k = name" => ""], "`others`", Refused;

    a_key_changed: SUMS, ["SELECT k" => "SELECT n", "BY k" => "BY n"], "`aggregate by k` is dropped",
        Rows(&["1 5", "2 6", "4 7"]);
    a_window_resized: WINDOWS, ["'20 seconds'" => "'30 seconds'"], "'20 seconds')` is dropped", Rows(&["0 11", "30 7"]);
    a_session_gap_changed: SESSIONS, ["'10 seconds')" => "'20 seconds')"], "another time or gap", Refused;
    a_de_duplication_added_with_the_flag: SUMS, ["FROM events" => "FROM (SELECT DISTINCT ON (n) * FROM events)"],
        "`de-duplicate by n` starts empty", Rows(&["a 9", "b 8", "c 4", "d 7"]);
    an_aggregate_added_over_kept_totals: ("changelog", "SELECT sum(v) AS total FROM events GROUP BY k"),
        ["SELECT sum" => "SELECT max(total) AS total FROM (SELECT sum", "BY k" => "BY k)"], "never seen", Refused;
    a_time_to_live_set: SUMS, ["CREATE SINK" => "SET state.ttl = '1 hour'; CREATE SINK"], "sum(v) is kept", Batch;
    the_output_mode_changed: SUMS, ["'complete'" => "'update'"], "complete mode", Refused;
}
