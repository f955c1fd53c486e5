//! A job over three small sources, whose input comes in three rounds, and versions of it that share a checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway::{Error, Executor, Folder, Job, Registry, Result, RunOptions, Trigger};
use rillway_file::FileConnector;
use rillway_storage::Faulty;
use serde_json::{Map, Value, json};

const SOURCES: &str = "
    CREATE SOURCE events (k STRING, n INT, v INT, f FLOAT, tenth FLOAT, d DECIMAL(6, 2), s BIGINT,
        ts AS timestamp_seconds(s), WATERMARK FOR ts DELAY '5 seconds')
        WITH (connector = 'file', path = 'events', format = 'json');
    CREATE SOURCE others (name STRING, v INT, s BIGINT, ts AS timestamp_seconds(s), WATERMARK FOR ts DELAY '5 seconds')
        WITH (connector = 'file', path = 'others', format = 'json');
    CREATE SOURCE prices (sku STRING, price INT, stock INT)
        WITH (connector = 'file', path = 'prices', format = 'debezium-json');";

/// `k`, `n`, `v`, `s`, and a `tag` that the source does not declare. `f` and `d` follow from `n`.
type Event = (&'static str, i32, i32, i64, &'static str);

const EVENTS: [&[Event]; 3] = [
    &[("a", 1, 1, 1, "x"), ("b", 2, 2, 2, "x")],
    &[("a", 1, 3, 21, "y"), ("c", 3, 4, 22, "y")],
    &[("a", 1, 5, 23, "x"), ("b", 2, 6, 24, "z"), ("d", 4, 7, 41, "z")],
];
const OTHERS: [&[(&str, i32, i64)]; 3] = [&[("a", 10, 3)], &[("b", 20, 22)], &[("c", 30, 25), ("a", 40, 42)]];
/// `sku`, `stock`, and the price before and after. A price of 0 is no row.
const PRICES: [&[(&str, i32, i32, i32)]; 3] = [
    &[("tea", 1, 0, 2), ("jam", 1, 0, 5)],
    &[("oil", 2, 0, 5), ("tea", 1, 2, 3)],
    &[("jam", 1, 5, 0), ("tea", 1, 3, 7)],
];

pub(super) fn job(mode: &str, query: &str) -> String {
    let sink =
        format!("CREATE SINK result WITH (connector = 'file', path = 'out', format = 'json', output_mode = '{mode}')");
    format!("{SOURCES} {sink}; INSERT INTO result {query};")
}

pub(super) fn edited(job: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(job.to_owned(), |job, (from, to)| {
        assert!(job.contains(from), "{from}");
        job.replace(from, to)
    })
}

pub(super) struct Deployment {
    pub(super) files: Folder,
    pub(super) checkpoint: Folder,
    pub(super) options: RunOptions,
    pub(super) settings: Vec<(String, String)>,
}

impl Deployment {
    pub(super) fn new() -> Self {
        let (checkpoint, mut options) = (Folder::memory(), RunOptions::default());
        (options.checkpoint, options.trigger, options.partitions) = (Some(checkpoint.clone()), Trigger::Once, 2);
        Self { files: Folder::memory(), checkpoint, options, settings: Vec::new() }
    }

    /// Runs `job` over the first two rounds, and has the third arrive. With `is_killed`, the job dies once the second
    /// has been published, before the log says so.
    pub(super) async fn after(mut self, job: &str, is_killed: bool) -> Self {
        self.arrive(0).await;
        self.run(job).await.unwrap();
        self.arrive(1).await;
        if is_killed {
            let faulty = Faulty::new(self.checkpoint.clone());
            self.options.checkpoint = Some(Folder::new(faulty.clone()));
            self.options.listener = Some(Arc::new(move |_| {
                faulty.crash_at(1, false);
                Ok(())
            }));
        }
        assert_eq!(self.run(job).await.is_err(), is_killed);
        (self.options.checkpoint, self.options.listener) = (Some(self.checkpoint.clone()), None);
        self.arrive(2).await;
        self
    }

    pub(super) async fn arrive(&self, round: usize) {
        let events = EVENTS[round].iter().map(|&(k, n, v, s, tag)| {
            let (f, d) = (f64::from(n) - 0.5, f64::from(n) * 1.25);
            json!({"k": k, "n": n, "v": v, "f": f, "tenth": 0.1, "d": d, "s": s, "tag": tag})
        });
        let others = OTHERS[round].iter().map(|(name, v, s)| json!({"name": name, "v": v, "s": s}));
        let prices = PRICES[round].iter().map(|&(sku, stock, before, after)| {
            let row = |price| (price > 0).then(|| json!({"sku": sku, "price": price, "stock": stock}));
            let op = if before == 0 { "c" } else { ["u", "d"][usize::from(after == 0)] };
            json!({"before": row(before), "after": row(after), "op": op})
        });
        let files = [("events", Vec::from_iter(events)), ("others", others.collect()), ("prices", prices.collect())];
        for (source, rows) in files {
            let lines: String = rows.iter().map(|row| row.to_string() + "\n").collect();
            self.files.put(&format!("{source}/{round}.json"), lines.into()).await.unwrap();
        }
    }

    /// Goes on with the other executor and another number of partitions, and the other store if there is one.
    pub(super) fn switch(&mut self) {
        let was_continuous = self.options.executor == Executor::Continuous;
        self.options.executor = if was_continuous { Executor::MicroBatch } else { Executor::Continuous };
        self.options.partitions += 1;
        let store = if cfg!(feature = "rocksdb") && !was_continuous { "rocksdb" } else { "memory" };
        self.settings.push(("state.backend".to_owned(), store.to_owned()));
    }

    pub(super) async fn load(&self, job: &str) -> Job {
        let registry = Registry::default().with(FileConnector::within(self.files.clone()));
        Job::load(job, "job.sql", registry, self.settings.clone()).await.unwrap()
    }

    pub(super) async fn run(&self, job: &str) -> Result<()> {
        let mut result = Ok(());
        for query in self.load(job).await.start(&self.options).await? {
            result = result.and(query.await_termination().await);
        }
        result
    }

    /// Expects `job` to be refused in these words, as was forecast, with not a byte of the checkpoint changed.
    pub(super) async fn refuses(&self, job: &str, words: &str) {
        let (before, job) = (contents(&self.checkpoint).await, self.load(job).await);
        let error = job.start(&self.options).await.unwrap_err();
        assert!(matches!(&error, Error::Refused(reason) if reason.contains(words)), "{error}");
        let forecasts = job.forecast(&self.options).await.unwrap();
        assert_eq!(forecasts.into_iter().find_map(|forecast| forecast.refusal), Some(error));
        assert!(contents(&self.checkpoint).await == before, "the checkpoint has changed");
    }

    /// What the sink in `folder` holds, each row as its values that are not null. A delete must find its row.
    pub(super) async fn rows(&self, folder: &str) -> Vec<String> {
        let (mut rows, mut deletes) = (Vec::new(), Vec::new());
        for (_, bytes) in contents(&self.files.child(folder)).await.iter().filter(|(name, _)| name.ends_with(".json")) {
            for row in serde_json::Deserializer::from_slice(bytes).into_iter::<Map<String, Value>>() {
                let mut row = row.unwrap();
                let is_delete = row.get("_op").is_some_and(|op| op == "-");
                row.retain(|name, value| name != "_op" && !value.is_null());
                if is_delete { deletes.push(row) } else { rows.push(row) }
            }
        }
        for delete in deletes {
            let place = rows.iter().position(|row| *row == delete);
            rows.remove(place.unwrap_or_else(|| panic!("{delete:?} was never written")));
        }
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        crate::rig::sorted(rows.iter().map(|row| Vec::from_iter(row.values().map(text)).join(" ")).collect())
    }

    pub(super) async fn batch_answer(&self, job: &str) -> Vec<String> {
        self.load(&job.replace("'out'", "'batch'")).await.queries()[0].run_batch().await.unwrap();
        self.rows("batch").await
    }
}

pub(super) async fn contents(folder: &Folder) -> BTreeMap<String, Vec<u8>> {
    let mut contents = BTreeMap::new();
    for file in folder.list().await.unwrap() {
        contents.insert(file.name.clone(), folder.get(&file.name).await.unwrap().to_vec());
    }
    contents
}
