//! SQL over the state and the memory sinks of a query, while it runs and in its checkpoint.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, TryStreamExt};
use rillway::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use rillway::arrow::util::display::{ArrayFormatter, FormatOptions};
use rillway::datafusion::prelude::SessionContext;
use rillway::{
    Epoch, Error, Executor, Folder, QueryHandle, QueryTable, Registry, RunOptions, Session, Settings, Trigger,
};
use rillway_basic::MemoryConnector;

const EXECUTORS: [Executor; 2] = [Executor::MicroBatch, Executor::Continuous];
const COUNTS: &str = "SELECT k, count(*) AS n FROM events GROUP BY k";

/// A job over the source `events`, in which a row with the number `v` is at `v` seconds and has the key `v % 10`.
struct Running {
    memory: MemoryConnector,
    handle: QueryHandle,
    checkpoint: Option<Folder>,
    session: Session,
}

struct Setup {
    query: String,
    sink: &'static str,
    settings: Vec<(&'static str, &'static str)>,
    options: RunOptions,
}

impl Setup {
    fn new(query: &str, sink: &'static str, executor: Executor) -> Self {
        let mut options = RunOptions::default();
        (options.executor, options.partitions, options.checkpoint) = (executor, 3, Some(Folder::memory()));
        Self { query: query.to_owned(), sink, settings: Vec::new(), options }
    }

    async fn start(self) -> Running {
        let memory = MemoryConnector::default();
        let settings = Settings::from_pairs(self.settings.iter().map(|&(key, value)| (key.into(), value.into())));
        let mut session = Session::new(Registry::default().with(memory.clone()), settings.unwrap()).unwrap();
        let job = format!(
            "CREATE SOURCE events (v BIGINT, k AS CAST(v % 10 AS INT), ts AS timestamp_seconds(v),
               WATERMARK FOR ts DELAY '0 seconds') WITH (connector = 'memory');
             CREATE SINK out WITH (connector = 'memory', {});
             INSERT INTO out {}",
            self.sink, self.query
        );
        let handle = session.execute(&job).await.unwrap().start(&self.options).await.unwrap().remove(0);
        Running { memory, handle, checkpoint: self.options.checkpoint, session }
    }
}

impl Running {
    fn push(&self, numbers: impl IntoIterator<Item = i64>) {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(numbers));
        self.memory.push("events", RecordBatch::try_from_iter([("v", numbers)]).unwrap());
    }

    async fn feed(&self, numbers: impl IntoIterator<Item = i64>) {
        self.push(numbers);
        self.handle.process_all_available().await.unwrap();
    }

    async fn live(&self, sql: &str) -> Vec<String> {
        self.ask(&self.handle.tables(), sql).await.unwrap()
    }

    async fn stored(&self, epoch: Option<u64>, sql: &str) -> Vec<String> {
        let tables = QueryTable::stored(self.checkpoint.as_ref().unwrap(), epoch.map(Epoch)).await.unwrap();
        self.ask(&tables, sql).await.unwrap()
    }

    async fn ask(&self, tables: &[QueryTable], sql: &str) -> rillway::Result<Vec<String>> {
        Ok(lines(&self.session.ask(tables, sql, None).await?.rows.try_collect::<Vec<_>>().await?))
    }

    /// Waits until `sql` gives `wanted`.
    async fn until(&self, sql: &str, wanted: &[&str]) {
        let poll = async {
            while self.live(sql).await != wanted {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), poll).await.unwrap();
    }
}

/// The rows as text, sorted.
fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (options, mut lines) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in batches {
        let columns = Vec::from_iter(batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap()));
        let line = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join(" ");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines.sort();
    lines
}

#[tokio::test]
async fn aggregates_show_their_values_under_the_query_s_names() {
    let calls = "count(*) AS n, sum(v) AS total, avg(CAST(v AS DECIMAL(9, 2))) AS mean, max(ts) AS latest, \
                 stddev(v) AS spread, percentile(v, array(0.5, 0.9)) AS middle, approx_count_distinct(v, 0.1) AS rough, \
                 array_agg(v ORDER BY v DESC) AS falling, max_by(named_struct('at', ts), v) AS top, bool_or(v > 30) AS big";
    let query = format!("SELECT k AS digit, {calls} FROM events GROUP BY k");
    for executor in EXECUTORS {
        let mut setup = Setup::new(&query, "output_mode = 'complete'", executor);
        setup.settings.push(("time_zone", "Asia/Tokyo"));
        let job = setup.start().await;
        job.feed(0..25).await;
        job.feed(25..40).await;
        let (names, wanted) = (job.live("DESCRIBE out").await, job.live("SELECT * FROM out").await);
        assert_eq!(wanted.len(), 10);
        assert_eq!(job.live("DESCRIBE out_aggregate").await, names);
        assert_eq!(job.live("SELECT * FROM out_aggregate").await, wanted);
        assert_eq!(job.stored(None, "SELECT * FROM out_aggregate").await, wanted);
        job.handle.stop().await.unwrap();
        assert_eq!(job.live("SELECT * FROM out_aggregate").await, wanted);
    }
}

#[tokio::test]
async fn each_retained_epoch_has_its_own_rows_and_times_are_timestamps() {
    let query = "SELECT window.start, count(*) FROM events GROUP BY window(ts, '10 seconds')";
    let job = Setup::new(query, "output_mode = 'append'", Executor::MicroBatch).start().await;
    for numbers in [0..3, 3..5, 12..13] {
        job.feed(numbers).await;
    }
    let sql = "SELECT window_end, count FROM out_aggregate";
    assert_eq!(job.stored(Some(0), sql).await, ["1970-01-01T00:00:10Z 3"]);
    assert_eq!(job.stored(Some(1), sql).await, ["1970-01-01T00:00:10Z 5"]);
    assert_eq!(job.stored(Some(2), sql).await, ["1970-01-01T00:00:20Z 1"]);
    let later = QueryTable::stored(job.checkpoint.as_ref().unwrap(), Some(Epoch(3))).await;
    assert!(matches!(later, Err(Error::Refused(reason)) if reason.contains("0 to 2")));

    let query = "SELECT k FROM dedup_within_watermark(events, k)";
    let job = Setup::new(query, "output_mode = 'append'", Executor::MicroBatch).start().await;
    job.feed([7]).await;
    let types = job.handle.tables().pop().unwrap().schema();
    assert_eq!(types.field(1).data_type().to_string(), "Timestamp(µs, \"UTC\")");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_statement_sees_all_tables_of_a_running_query_at_one_epoch() {
    let query = "SELECT k, count(*) AS n FROM (SELECT DISTINCT v, k FROM events) GROUP BY k";
    for (executor, has_checkpoint) in [(Executor::MicroBatch, true), (Executor::Continuous, false)] {
        let mut setup = Setup::new(query, "output_mode = 'complete'", executor);
        setup.options.checkpoint.take_if(|_| !has_checkpoint);
        let job = Arc::new(setup.start().await);
        let names = Vec::from_iter(job.handle.tables().into_iter().map(|table| table.name));
        assert_eq!(names, ["out", "out_aggregate", "out_dedup"]);
        let feeding = Arc::clone(&job);
        let feeder = tokio::spawn(async move {
            for number in 0.. {
                feeding.push([number]);
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        let (mut totals, parts) = (std::collections::BTreeSet::new(), ["out_aggregate", "out"]);
        for table in parts.into_iter().cycle() {
            let sums = Vec::from_iter([table, "out_aggregate"].map(|it| format!("SELECT nvl(sum(n), 0) FROM {it}")));
            let seen =
                job.live(&format!("SELECT count(*) FROM out_dedup UNION ALL {}", sums.join(" UNION ALL "))).await;
            assert!(seen.len() == 3 && seen[0] == seen[2], "{seen:?}");
            totals.insert(seen[0].clone());
            if totals.len() == 20 {
                break;
            }
        }
        feeder.abort();
        job.handle.stop().await.unwrap();
    }
}

#[tokio::test]
async fn what_is_shown_is_in_the_checkpoint_whatever_the_cadence() {
    for executor in EXECUTORS {
        let mut setup = Setup::new(COUNTS, "output_mode = 'update'", executor);
        setup.settings.push(("checkpoint.commit_every", "500 epochs"));
        let job = setup.start().await;
        for count in ["1", "2", "3"] {
            job.push([4]);
            job.until("SELECT n FROM out_aggregate WHERE k = 4", &[count]).await;
            assert_eq!(job.stored(None, "SELECT n FROM out_aggregate").await, [count]);
        }
    }
}

#[tokio::test]
async fn a_key_that_an_open_epoch_has_changed_waits_for_it_and_others_do_not() {
    let mut setup = Setup::new(COUNTS, "output_mode = 'update', delivery = 'at_once'", Executor::Continuous);
    (setup.options.trigger, setup.options.checkpoint) = (Trigger::Interval(Duration::from_secs(3_600)), None);
    let job = setup.start().await;
    job.push([4]);
    job.until("SELECT n FROM out", &["1"]).await;
    let tables = job.handle.tables();
    let mut changed = Box::pin(job.ask(&tables, "SELECT n FROM out_aggregate WHERE k = 4"));
    for _ in 0..3 {
        assert!((&mut changed).now_or_never().is_none());
        assert_eq!(job.live("SELECT count(*) FROM out_aggregate WHERE k IN (5, 6)").await, ["0"]);
    }
    job.handle.stop().await.unwrap();
    assert!(changed.await.unwrap_err().to_string().contains("has ended. With a checkpoint"));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_looked_up_in_the_stores_and_large_scans_read_the_files() {
    const KEYS: i64 = 260_000;
    let query = "SELECT CAST(v AS INT) AS id, concat('k', k) AS name, sum(v) AS total FROM events GROUP BY 1, 2";
    let mut setup = Setup::new(query, "output_mode = 'update'", Executor::MicroBatch);
    setup.settings.push(("checkpoint.state_every", "1 hour"));
    let job = setup.start().await;
    job.feed(0..KEYS).await;
    let cases = [
        ("id = 7 AND name = 'k7'", &["7"][..]),
        ("7L = id AND name <=> 'k7'", &["7"]),
        ("id IN (1, 2, 3, 4, 5, 5, -1) AND name IN ('k2', 'k5')", &["2", "5"]),
        ("(id = 11 AND name = 'k1') OR (id = 12 AND name = 'k2') OR (id = 13 AND name = 'k1')", &["11", "12"]),
        ("id = 7 AND name = 'k7' AND total > 7", &[]),
    ];
    let check = async || {
        for (filter, wanted) in cases {
            assert_eq!(job.live(&format!("SELECT total FROM out_aggregate WHERE {filter}")).await, wanted, "{filter}");
        }
        assert_eq!(job.live("SELECT id FROM out_aggregate LIMIT 3").await.len(), 3);
    };
    let all = "SELECT count(*), max(total) - (SELECT max(total) FROM out) FROM out_aggregate";
    assert_eq!(job.live(all).await, [format!("{KEYS} 0")]);
    let files = job.checkpoint.as_ref().unwrap().child("out").child("state");
    let mut removed = Vec::new();
    for file in files.list().await.unwrap() {
        removed.push((files.get(&file.name).await.unwrap(), files.delete(&file.name).await.unwrap(), file.name));
    }
    check().await;
    assert!(job.ask(&job.handle.tables(), all).await.is_err());
    for (contents, (), name) in removed {
        files.put(&name, contents).await.unwrap();
    }
    job.handle.stop().await.unwrap();
    check().await;
}

#[tokio::test]
async fn a_reader_that_stalls_keeps_its_snapshot_and_holds_no_epoch_up() {
    for executor in EXECUTORS {
        let job = Setup::new(COUNTS, "output_mode = 'update'", executor).start().await;
        job.feed(0..10).await;
        let mut rows = job.session.ask(&job.handle.tables(), "SELECT n FROM out_aggregate", None).await.unwrap().rows;
        let mut seen = vec![rows.try_next().await.unwrap().unwrap()];
        for _ in 0..40 {
            job.feed(0..10).await;
        }
        seen.extend(rows.try_collect::<Vec<_>>().await.unwrap());
        assert_eq!(lines(&seen), ["1"; 10]);
        assert_eq!(job.live("SELECT DISTINCT n FROM out_aggregate").await, ["41"]);
    }
}

#[tokio::test]
async fn a_provider_serves_datafusion_statement_after_statement() {
    let job = Setup::new(COUNTS, "output_mode = 'update'", Executor::MicroBatch).start().await;
    let context = SessionContext::new();
    for table in job.handle.tables() {
        context.register_table(&table.name, table.provider()).unwrap();
    }
    for wanted in ["1 1", "2 2"] {
        job.feed([3]).await;
        let sql = "SELECT max(s.n), count(*) FROM out_aggregate s JOIN out USING (k) WHERE s.k = 3";
        assert_eq!(lines(&context.sql(sql).await.unwrap().collect().await.unwrap()), [wanted]);
    }
}

#[tokio::test]
async fn the_listing_names_and_measures_each_table() {
    let query = "SELECT a.v FROM events a JOIN events b ON a.k = b.k AND b.v > 100";
    let job = Setup::new(query, "output_mode = 'append'", Executor::Continuous).start().await;
    job.feed([1, 2, 3, 101]).await;
    let stored = QueryTable::stored(job.checkpoint.as_ref().unwrap(), None).await.unwrap();
    let state = ["out_join_left state 4", "out_join_right state 1"];
    for (tables, wanted) in [(job.handle.tables(), [&["out sink 2"][..], &state].concat()), (stored, state.to_vec())] {
        let listing = QueryTable::listing(&tables).await.unwrap();
        assert_eq!(lines(&[listing.project(&[0, 2, 6]).unwrap()]), wanted);
    }
    assert_eq!(job.live("SELECT v FROM out_join_left").await, ["1", "101", "2", "3"]);
}
