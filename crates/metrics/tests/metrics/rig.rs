use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use rillway::arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use rillway::{Clock, EventTime, Folder, Job, QueryHandle, Registry, RunOptions};
use rillway_basic::MemoryConnector;
use rillway_file::FileConnector;
use rillway_metrics::view::QueryView;
use rillway_metrics::{Logs, Metrics, Value};

/// Where the clock starts, in seconds since 1970.
pub(crate) const NOON: i64 = 1_800_014_400;

/// The memory sources `a` and `b` and the sink `out`.
pub(crate) const DECLARED: &str = "
    CREATE SOURCE a (key STRING, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds') WITH (connector = 'memory');
    CREATE SOURCE b (key STRING, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds') WITH (connector = 'memory');
    CREATE SINK out WITH (connector = 'memory');";
pub(crate) const COPY: &str = "INSERT INTO out SELECT key FROM a";
pub(crate) const WINDOWS: &str =
    "INSERT INTO out SELECT key, count(*) AS n FROM a GROUP BY key, window(ts, '10 seconds')";
pub(crate) const BOTH: &str = "INSERT INTO out SELECT key, count(*) AS n
    FROM (SELECT * FROM a UNION ALL SELECT * FROM b) WHERE key <> 'noise' GROUP BY key, window(ts, '10 seconds')";

struct TestClock(AtomicI64);

impl Clock for TestClock {
    fn now(&self) -> EventTime {
        EventTime(self.0.load(Ordering::SeqCst) * 1_000_000)
    }
}

pub(crate) struct Rig {
    pub(crate) metrics: Metrics,
    pub(crate) options: RunOptions,
    memory: MemoryConnector,
    clock: Arc<TestClock>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let clock = Arc::new(TestClock(AtomicI64::new(NOON)));
        let (metrics, mut options) = (Metrics::new(clock.clone(), Logs::default()), RunOptions::default());
        (options.observer, options.checkpoint) = (Some(metrics.observer()), Some(Folder::memory()));
        (options.clock, options.partitions) = (clock.clone(), 2);
        Self { metrics, options, memory: MemoryConnector::default(), clock }
    }

    pub(crate) async fn start(&self, insert: &str) -> QueryHandle {
        self.start_job(&format!("{DECLARED}{insert}")).await
    }

    pub(crate) async fn start_job(&self, sql: &str) -> QueryHandle {
        let registry = Registry::default().with(self.memory.clone()).with(FileConnector::default());
        let job = Job::load(sql, "job.sql", registry, Vec::new()).await.unwrap();
        job.start(&self.options).await.unwrap().remove(0)
    }

    /// Adds rows of a key and a time in seconds after [`NOON`].
    pub(crate) fn push(&self, source: &str, rows: &[(&str, i64)]) {
        let keys = StringArray::from_iter_values(rows.iter().map(|(key, _)| key));
        let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|(_, time)| (NOON + time) * 1_000_000));
        let columns = [("key", Arc::new(keys) as ArrayRef), ("ts", Arc::new(times.with_timezone("UTC")))];
        self.memory.push(source, RecordBatch::try_from_iter(columns).unwrap());
    }

    /// Adds rows, and waits until their epoch has been published.
    pub(crate) async fn feed(&self, source: &str, rows: &[(&str, i64)]) -> QueryView {
        let before = self.view().rows_in.total;
        self.push(source, rows);
        self.until(|view| view.rows_in.total == before + rows.len() as u64).await
    }

    pub(crate) fn pass(&self, seconds: i64) {
        self.clock.0.fetch_add(seconds, Ordering::SeqCst);
    }

    pub(crate) fn view(&self) -> QueryView {
        self.metrics.query("out").unwrap()
    }

    /// No test waits long unless it is about to fail.
    pub(crate) async fn until(&self, has_happened: impl Fn(&QueryView) -> bool) -> QueryView {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let view = self.view();
            if has_happened(&view) {
                return view;
            }
            assert!(Instant::now() < deadline, "it never happened: {view:#?}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// The sum of a metric's series that have all of `labels`, or `None` if there is none.
    pub(crate) fn value(&self, name: &str, labels: &[(&'static str, &str)]) -> Option<f64> {
        let metric = self.metrics.collect().into_iter().find(|metric| metric.name == name).expect(name);
        let values = metric.series.into_iter().filter_map(|series| {
            let has_all = labels.iter().all(|(label, value)| series.labels.contains(&(*label, (*value).to_owned())));
            if let (Value::Number(value), true) = (series.value, has_all) { Some(value) } else { None }
        });
        values.reduce(|sum, value| sum + value)
    }
}

/// A job that counts the JSON files under `folder` by window. `options` are added to its source's.
pub(crate) fn file_job(folder: &std::path::Path, options: &str) -> String {
    format!(
        "CREATE SINK out WITH (connector = 'memory');
         CREATE SINK bad WITH (connector = 'memory');
         CREATE SINK late WITH (connector = 'memory');
         CREATE SOURCE logs (key STRING, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds')
           WITH (connector = 'file', path = '{}', format = 'json', {options});
         INSERT INTO out SELECT key, count(*) AS n FROM logs GROUP BY key, window(ts, '1 minute')",
        folder.display()
    )
}

/// Writes a file at once. A number is a row of that minute in 2020, and anything else stands as it is.
pub(crate) fn write(folder: &std::path::Path, name: &str, lines: &[&str]) {
    let line = |line: &&str| match line.parse::<u8>() {
        Ok(minute) => format!("{{\"key\":\"k\",\"ts\":\"2020-01-01T00:{minute:02}:00Z\"}}\n"),
        Err(_) => format!("{line}\n"),
    };
    let (path, hidden) = (folder.join(name), folder.join(".writing"));
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&hidden, lines.iter().map(line).collect::<String>()).unwrap();
    std::fs::rename(hidden, path).unwrap();
}
