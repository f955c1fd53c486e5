//! The grammar's operators. Each turns a view into another, and says what it makes of the test's knowledge.

use rillway::OutputMode::{self, Append, Changelog, Complete, Update};

use crate::grammar::{Query, Shown, View, prompt, waiting};
use crate::history::{CHANGES, SECOND};

type Build = fn(&mut Query, View) -> View;

pub(crate) struct Operator {
    pub(crate) name: &'static str,
    pub(crate) is_stateful: bool,
    /// The modes in which some query with it must run.
    pub(crate) modes: &'static [OutputMode],
    pub(crate) build: Build,
}

const ALL: &[OutputMode] = &[Append, Update, Complete, Changelog];
const NEVER_FINAL: &[OutputMode] = &[Update, Complete, Changelog];
const DELETING: &[OutputMode] = &[Complete, Changelog];

const fn stateless(name: &'static str, build: Build) -> Operator {
    Operator { name, is_stateful: false, modes: ALL, build }
}

const fn stateful(name: &'static str, modes: &'static [OutputMode], build: Build) -> Operator {
    Operator { name, is_stateful: true, modes, build }
}

/// How many of the first [`OPERATORS`] keep no state.
pub(crate) const STATELESS: usize = 4;

pub(crate) const OPERATORS: [Operator; 29] = [
    stateless("filter or projection", filter),
    stateless("explode", explode),
    stateless("table join", table_join),
    stateless("union", union),
    stateful("changelog source", &[Append, Complete, Changelog], changes),
    stateful("aggregate", NEVER_FINAL, aggregate),
    stateful("keyless aggregate", NEVER_FINAL, keyless),
    stateful("rollup", NEVER_FINAL, rollup),
    stateful("aggregate by time", ALL, by_time),
    stateful("tumbling window", ALL, |query, input| {
        let (length, size) = query.pick(&[("'2 seconds'", 2), ("'4 seconds', '4 seconds', '1 second'", 4)]);
        windowed(query, input, &format!("window(ts, {length})"), Some(size))
    }),
    stateful("sliding window", ALL, |query, input| {
        let (size, slide) = query.pick(&[(4, 2), (5, 2), (3, 1)]);
        windowed(query, input, &format!("window(ts, '{size} seconds', '{slide} seconds')"), Some(size))
    }),
    stateful("calendar window", ALL, |query, input| {
        let zone = query.pick(&["UTC", "UTC", "America/New_York"]);
        windowed(query, input, &format!("calendar_window(ts, '1 day', '{zone}')"), None)
    }),
    stateful("session", &[Append, Complete, Changelog], |query, input| {
        let gap = query.pick(&[
            "'1 second'",
            "'2 seconds'",
            "CASE WHEN v > 2 THEN '4 seconds' WHEN v > 0 THEN '1 second' END",
        ]);
        windowed(query, input, &format!("session_window(ts, {gap})"), None)
    }),
    stateful("distinct", ALL, distinct),
    stateful("distinct on", ALL, distinct_on),
    stateful("dedup within watermark", ALL, dedup_within_watermark),
    stateful("inner join", ALL, |query, input| join(query, input, "INNER")),
    stateful("left join", ALL, |query, input| join(query, input, "LEFT")),
    stateful("right join", ALL, |query, input| join(query, input, "RIGHT")),
    stateful("full join", ALL, |query, input| join(query, input, "FULL")),
    stateful("semi join", ALL, |query, input| join(query, input, "SEMI")),
    stateful("anti join", ALL, |query, input| join(query, input, "ANTI")),
    stateful("join of aggregates", NEVER_FINAL, join_of_aggregates),
    stateful("temporal join", ALL, temporal_join),
    stateful("top rows of a key", NEVER_FINAL, top_of_key),
    stateful("top rows of a window", ALL, top_of_window),
    stateful("running functions", ALL, running),
    stateful("window functions", NEVER_FINAL, looking_ahead),
    stateful("limit", DELETING, limit),
];

/// Aggregates that can be kept as sums when rows are taken back.
const SUMS: [&str; 7] = [
    "count(*)",
    "count(v)",
    "sum(v)",
    "sum(n)",
    "CAST(avg(v) * 8 AS BIGINT)",
    "sum(v) FILTER (WHERE n = 1)",
    "CAST(sum(CAST(v AS DECIMAL(12, 1))) AS BIGINT)",
];

const OTHER_CALLS: [&str; 12] = [
    "min(v)",
    "max(v)",
    "count(DISTINCT v)",
    "sum(DISTINCT v)",
    "count(DISTINCT k, n)",
    "count(DISTINCT v) FILTER (WHERE n = 0)",
    "count_if(v > 1)",
    "bit_xor(v)",
    "CAST(size(collect_set(v)) AS BIGINT)",
    "CAST(median(v) * 2 AS BIGINT)",
    "CAST(sum(CAST(v AS DOUBLE)) AS BIGINT)",
    "max(n) FILTER (WHERE v < 3)",
];

const NO_KEY: &str = "CAST(NULL AS STRING)";

fn calls(query: &mut Query) -> String {
    let mut call = || if query.one_in(3) { query.pick(&OTHER_CALLS) } else { query.pick(&SUMS) };
    format!("{}, {}", call(), call())
}

fn having(query: &mut Query) -> &'static str {
    if query.one_in(5) { query.pick(&[" HAVING count(*) > 1", " HAVING sum(v) % 2 = 0"]) } else { "" }
}

fn filter(query: &mut Query, input: View) -> View {
    let (columns, test) = query.pick(&[
        ("k, v, n, ts", " WHERE v <> 2"),
        ("k, v, n, ts", " WHERE k <> 'y' OR k IS NULL"),
        ("k, v, coalesce(n, 0) + v, ts", ""),
        ("k, v % 3, 0L, ts", ""),
    ]);
    let key = input.key.clone().filter(|key| !test.is_empty() || !key.contains(&"v") && !key.contains(&"n"));
    query.view(format!("SELECT {columns} FROM {}{test}", input.name), View { key, ..input })
}

fn explode(query: &mut Query, input: View) -> View {
    let call = query.pick(&["explode(array(v, n))", "OUTER explode(CASE WHEN v > 1 THEN array(v, 1L) END)"]);
    query
        .view(format!("SELECT k, x, n, ts FROM {} LATERAL VIEW {call} e AS x", input.name), View { key: None, ..input })
}

fn table_join(query: &mut Query, input: View) -> View {
    let (name, on) = (&input.name, query.pick(&["l.k = t.k", "l.k <=> t.k", "l.k = t.k AND l.v >= t.w", "l.v = t.w"]));
    let select = match query.pick(&["INNER", "LEFT", "RIGHT", "SEMI", "ANTI", "NOT IN", "EXISTS"]) {
        "RIGHT" => format!("SELECT l.k, v, w, ts FROM t RIGHT JOIN {name} l ON {on}"),
        "NOT IN" => format!("SELECT * FROM {name} WHERE v NOT IN (SELECT w FROM t WHERE w > 1)"),
        "EXISTS" => format!("SELECT * FROM {name} l WHERE v = 0 OR EXISTS (SELECT 1 FROM t WHERE t.k = l.k)"),
        kind @ ("SEMI" | "ANTI") => format!("SELECT * FROM {name} l LEFT {kind} JOIN t ON {on}"),
        kind => format!("SELECT l.k, v, w, ts FROM {name} l {kind} JOIN t ON {on}"),
    };
    let key = input.key.clone().filter(|_| select.starts_with("SELECT *"));
    query.view(select, View { key, ..input })
}

fn union(query: &mut Query, input: View) -> View {
    let other = query.branch();
    let select = format!("SELECT * FROM {} UNION ALL SELECT * FROM {}", input.name, other.name);
    let holds_back = input.holds_back || other.holds_back;
    query.view(select, View { shown: prompt(&[&input, &other]), holds_back, key: None, ..input })
}

/// Rows that are deleted and updated, in place of a source or beside a later view.
fn changes(query: &mut Query, input: View) -> View {
    let mut select = format!("SELECT * FROM {CHANGES}0");
    if input.name.starts_with('v') {
        select += &format!(" UNION ALL SELECT * FROM {}", input.name);
    }
    // In append mode, whatever follows must wait until no row can be taken back.
    let shown = match prompt(&[&input]) {
        Shown::All if query.mode == Append => Shown::Closed(0),
        other => other,
    };
    query.view(select, View { shown, key: None, ..input })
}

fn aggregate(query: &mut Query, input: View) -> View {
    let (key, calls, having) = (query.pick(&["k", "k", "CAST(v % 3 AS STRING)"]), calls(query), having(query));
    let time = query.pick(&["max(ts)", "CAST(NULL AS TIMESTAMP)"]);
    let select = format!("SELECT {key}, {calls}, {time} FROM {} GROUP BY 1{having}", input.name);
    query.view(select, View { shown: prompt(&[&input]), key: Some(vec!["k"]), ..input })
}

fn keyless(query: &mut Query, input: View) -> View {
    let (calls, time) = (calls(query), query.pick(&["min(ts)", "CAST(NULL AS TIMESTAMP)"]));
    let select = format!("SELECT 'x', {calls}, {time} FROM {}", input.name);
    query.view(select, View { shown: prompt(&[&input]), key: Some(Vec::new()), ..input })
}

fn rollup(query: &mut Query, input: View) -> View {
    let (sets, calls) = (query.pick(&["ROLLUP(k, n)", "CUBE(k, n)", "GROUPING SETS ((k), (n))"]), calls(query));
    let select =
        format!("SELECT concat_ws('/', k, n, grouping_id()), {calls}, max(ts) FROM {} GROUP BY {sets}", input.name);
    query.view(select, View { shown: prompt(&[&input]), key: None, ..input })
}

fn by_time(query: &mut Query, input: View) -> View {
    let select = format!("SELECT k, {}, ts FROM {} GROUP BY k, ts{}", calls(query), input.name, having(query));
    query.view(select, View { shown: query.closing(&input, None), key: Some(vec!["k", "ts"]), ..input })
}

/// `seconds` is the windows' length, if they all have the same.
fn windowed(query: &mut Query, input: View, call: &str, seconds: Option<i64>) -> View {
    let column = if call.starts_with("session") { "session_window" } else { "window" };
    let (time, behind) = match (query.pick(&["start", "end", "time", "time"]), seconds) {
        ("start", Some(seconds)) => (format!("{column}.start"), seconds * SECOND),
        ("end", _) => (format!("{column}.end"), 0),
        _ => (format!("window_time({column})"), 1),
    };
    let (key, by) = query.pick(&[("k", "k, "), ("k", "k, "), (NO_KEY, "")]);
    let select =
        format!("SELECT {key}, {}, {time} FROM {} GROUP BY {by}{call}{}", calls(query), input.name, having(query));
    let (shown, holds_back) = (query.closing(&input, Some(behind)), input.holds_back || behind > 1);
    query.view(select, View { shown, holds_back, key: Some(vec!["k", "ts"]), ..input })
}

fn distinct(query: &mut Query, input: View) -> View {
    let (columns, shown) = query.pick(&[
        ("k, v, n, ts", input.shown),
        ("k, n AS v, 0L AS n, ts", input.shown),
        ("k, v, n, CAST(NULL AS TIMESTAMP)", prompt(&[&input])),
    ]);
    query.view(format!("SELECT DISTINCT {columns} FROM {}", input.name), View { shown, key: None, ..input })
}

fn distinct_on(query: &mut Query, input: View) -> View {
    let name = &input.name;
    let (select, shown, key) = match query.pick(&[0, 1, 2]) {
        0 => (format!("(k, ts) k, 1L, 0L, ts FROM {name}"), input.shown, vec!["k", "ts"]),
        1 => (format!("(k) * FROM {name} ORDER BY k, ts DESC, v, n"), prompt(&[&input]), vec!["k"]),
        _ => (format!("(k, ts) * FROM {name} ORDER BY k, ts, v DESC, n"), query.closing(&input, None), vec!["k", "ts"]),
    };
    query.view(format!("SELECT DISTINCT ON {select}"), View { shown, key: Some(key), ..input })
}

/// The rows of a key are always closer in time than the delay, so that a stream too yields only one.
fn dedup_within_watermark(query: &mut Query, input: View) -> View {
    if query.one_in(2) {
        let select = format!("SELECT k, v, 0L, ts FROM dedup_within_watermark({}, k, v, ts)", input.name);
        return query.view(select, View { key: None, ..input });
    }
    let select = format!(
        "SELECT k, slot % 5, 0L, timestamp_seconds(slot * 2) \
         FROM dedup_within_watermark((SELECT k, unix_seconds(ts) DIV 2 AS slot, ts FROM {}), k, slot)",
        input.name
    );
    query.view(select, View { shown: prompt(&[&input]), key: None, ..input })
}

fn join(query: &mut Query, input: View, kind: &str) -> View {
    let other = query.branch();
    let (left, right) = if query.one_in(4) { (other, input) } else { (input, other) };
    let bound = query.pick(&[
        "",
        "",
        " AND l.ts = r.ts",
        " AND l.ts <=> r.ts",
        " AND r.ts BETWEEN l.ts AND l.ts + INTERVAL 2 SECONDS",
        " AND r.ts > l.ts - INTERVAL 3 SECONDS AND r.ts < l.ts + INTERVAL 1 SECOND",
        " AND r.ts >= l.ts + INTERVAL 1 SECOND AND r.ts < l.ts + INTERVAL 4 SECONDS",
        " AND r.ts <= l.ts",
        " AND r.ts > l.ts",
    ]);
    let keys =
        query.pick(&["l.k = r.k", "l.k = r.k", "l.k <=> r.k", "l.k = r.k AND l.v <= r.v", "l.v = r.v", "l.v < r.v"]);
    let (columns, spelled) = match kind {
        "SEMI" | "ANTI" => ("l.*".to_owned(), format!("LEFT {kind}")),
        _ => (format!("coalesce(l.k, r.k), l.v, r.v, {}", query.pick(&["l.ts", "r.ts"])), kind.to_owned()),
    };
    let is_outer = !matches!(kind, "INNER" | "SEMI");
    query.has_outer_join |= is_outer;
    query.makes_null_times |= bound.contains("<=>");
    let may_wait = is_outer && matches!(query.mode, Append | Update);
    let shown = if may_wait { Shown::Unstated } else { prompt(&[&left, &right]) };
    let select = format!("SELECT {columns} FROM {} l {spelled} JOIN {} r ON {keys}{bound}", left.name, right.name);
    let key = left.key.clone().filter(|_| columns == "l.*");
    query.view(select, View { shown, holds_back: true, key, ..left })
}

fn join_of_aggregates(query: &mut Query, input: View) -> View {
    let (build, on, key): (Build, _, _) = match query.one_in(2) {
        true => (aggregate, "l.k = r.k", vec!["k"]),
        false => (
            |query, input| windowed(query, input, "window(ts, '4 seconds')", Some(4)),
            "l.k = r.k AND l.ts = r.ts",
            vec!["k", "ts"],
        ),
    };
    let (source, kind) = (query.source(), query.pick(&["INNER", "LEFT", "FULL"]));
    let (left, right) = (build(query, input), build(query, source));
    query.has_outer_join |= kind != "INNER";
    let select = format!("SELECT l.k, l.v, r.v, l.ts FROM {} l {kind} JOIN {} r ON {on}", left.name, right.name);
    let key = (kind != "FULL").then_some(key);
    query.view(select, View { shown: prompt(&[&left, &right]), holds_back: true, key, ..left })
}

/// A version's value follows from its key and time, so that it does not matter which of two at one time holds.
fn temporal_join(query: &mut Query, input: View) -> View {
    let source = query.source();
    let versions = query.view(format!("SELECT k, unix_seconds(ts) % 5, 0L, ts FROM {}", source.name), source);
    let (kind, test) = (query.pick(&["INNER", "LEFT"]), query.pick(&["", "", " AND r.v >= l.v"]));
    let select = format!(
        "SELECT l.k, l.v, r.v, l.ts FROM {} l {kind} JOIN {} FOR SYSTEM_TIME AS OF l.ts AS r ON l.k = r.k{test}",
        input.name, versions.name
    );
    query.view(select, View { shown: waiting(&input, None), key: None, ..input })
}

/// A rank, in an order that leaves ties only where they cannot change the answer.
fn rank(query: &mut Query, partition: &str) -> String {
    let (function, order) = query.pick(&[
        ("row_number", "v DESC, ts, n, k"),
        ("row_number", "ts, v, n, k"),
        ("rank", "v DESC"),
        ("dense_rank", "v"),
    ]);
    format!("CAST({function}() OVER (PARTITION BY {partition} ORDER BY {order}) AS BIGINT)")
}

fn top_of_key(query: &mut Query, input: View) -> View {
    let (rank, test) = (rank(query, "k"), query.pick(&["= 1", "<= 1", "<= 2", "< 4", "= 2"]));
    let timed = if rank.contains("BY ts") { " WHERE ts IS NOT NULL" } else { "" };
    let select = format!("SELECT k, v, r, ts FROM (SELECT *, {rank} AS r FROM {}{timed}) WHERE r {test}", input.name);
    let key = rank.contains("row_number").then(|| vec!["k", "n"]);
    let shown = if rank.contains("BY ts") && query.mode == Append { waiting(&input, None) } else { prompt(&[&input]) };
    query.view(select, View { shown, key, ..input })
}

fn top_of_window(query: &mut Query, input: View) -> View {
    let window = query.pick(&["window(ts, '4 seconds')", "window(ts, '4 seconds', '2 seconds')"]);
    let (partition, top) = (query.pick(&["w", "k, w"]), query.pick(&[1, 1, 2]));
    let select = format!(
        "SELECT k, v, r, window_time(w) FROM (SELECT *, {} AS r FROM (SELECT *, {window} AS w FROM {})) WHERE r <= {top}",
        rank(query, partition),
        input.name
    );
    query.view(select, View { shown: query.closing(&input, Some(1)), key: None, ..input })
}

/// A row without a time would sort before rows that were already yielded, so a stream counts it as late.
fn running(query: &mut Query, input: View) -> View {
    let (partition, is_total) = (query.pick(&["PARTITION BY k ", "PARTITION BY k ", ""]), query.one_in(2));
    let mut call = || {
        let (function, frame) = match is_total {
            true => query.pick(&[
                ("lag(v)", ""),
                ("lag(v, 2, -1L)", ""),
                ("row_number()", ""),
                ("sum(v)", " ROWS UNBOUNDED PRECEDING"),
                ("sum(v)", " ROWS 2 PRECEDING"),
                ("max(v)", " ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING"),
                ("first_value(v)", ""),
                ("last_value(v) IGNORE NULLS", " ROWS UNBOUNDED PRECEDING"),
            ]),
            false => query.pick(&[
                ("rank()", ""),
                ("dense_rank()", ""),
                ("sum(v)", ""),
                ("count(*)", ""),
                ("min(v)", ""),
                ("sum(v)", " RANGE BETWEEN INTERVAL 2 SECONDS PRECEDING AND CURRENT ROW"),
                ("count(v)", " RANGE BETWEEN INTERVAL 4 SECONDS PRECEDING AND INTERVAL 1 SECOND PRECEDING"),
                ("count(*)", " RANGE CURRENT ROW"),
            ]),
        };
        let order = if is_total { "ts, v, k" } else { "ts" };
        format!("CAST({function} OVER ({partition}ORDER BY {order}{frame}) AS BIGINT)")
    };
    let select = format!("SELECT k, {}, {}, ts FROM {} WHERE ts IS NOT NULL", call(), call(), input.name);
    let shown = if query.mode == Update { Shown::Unstated } else { query.closing(&input, None) };
    query.view(select, View { shown, key: None, ..input })
}

fn looking_ahead(query: &mut Query, input: View) -> View {
    let call = query.pick(&[
        "lead(v) OVER (PARTITION BY k ORDER BY ts, v)",
        "sum(v) OVER (PARTITION BY k)",
        "count(*) OVER ()",
        "ntile(2) OVER (PARTITION BY k ORDER BY v, ts)",
        "sum(v) OVER (PARTITION BY n ORDER BY v RANGE BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
    ]);
    let key = input.key.clone().filter(|key| !key.contains(&"n"));
    let select = format!("SELECT k, v, CAST({call} AS BIGINT), ts FROM {}", input.name);
    query.view(select, View { shown: prompt(&[&input]), key, ..input })
}

fn limit(query: &mut Query, input: View) -> View {
    let slice = query.pick(&["LIMIT 1", "LIMIT 4", "LIMIT 3 OFFSET 2"]);
    let select = format!("SELECT * FROM {} ORDER BY v DESC, ts DESC, k, n {slice}", input.name);
    query.view(select, View { shown: prompt(&[&input]), ..input })
}
