//! Scanners of a query over three files, outside any executor.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use rillway::{EventTime, Folder, Job, Registry, RunOptions};
use rillway_basic::MemoryConnector;
use rillway_connector::{Budget, Epoch, Split, kit};
use rillway_file::FileConnector;
use rillway_operators::Tick;
use rillway_stages::{Context, Delivery, Scanner, Stages, StaticTables, Statics};
use tokio::runtime::Runtime;

/// Enough for two batches of a file.
pub(crate) const ROWS: i64 = 9_000;

pub(crate) struct Scans {
    pub(crate) runtime: Runtime,
    pub(crate) stages: Stages,
    pub(crate) splits: Vec<Split>,
    folder: Folder,
    context: Context,
    tables: Arc<dyn StaticTables>,
}

/// All that a scanner gave, but for how long it took.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Found {
    pub(crate) read: u64,
    pub(crate) skipped: u64,
    pub(crate) late: u64,
    /// What went to stages.
    pub(crate) rows: Vec<RecordBatch>,
    /// How many rows went to sinks.
    pub(crate) written: u64,
    pub(crate) beyond_horizon: u64,
    details: Vec<String>,
}

pub(crate) fn is_bad(id: i64) -> bool {
    id % 4_000 == 7
}

pub(crate) fn second(number: i64) -> EventTime {
    EventTime(number * 1_000_000)
}

impl Scans {
    /// The source `a` has `rows` ids in each file, and each id is also the row's time in seconds.
    pub(crate) fn new(query: &str, options: &str, rows: i64, is_bad: fn(i64) -> bool) -> Self {
        let (runtime, folder) = (Runtime::new().unwrap(), Folder::memory());
        let line = |id| if is_bad(id) { "{\"id\":\"bad\"}\n".to_owned() } else { format!("{{\"id\":{id},\"x\":1}}\n") };
        let (stages, context, splits, tables) = runtime.block_on(async {
            for file in 0..3 {
                let text = String::from_iter((file * rows..(file + 1) * rows).map(line));
                folder.put(&format!("in/{file}.json"), text.into()).await.unwrap();
            }
            let sql = format!(
                "CREATE SINK bad WITH (connector = 'memory'); CREATE SINK o WITH (connector = 'memory');
                 CREATE SOURCE a (id BIGINT, ts AS timestamp_seconds(id), WATERMARK FOR ts DELAY '1 second')
                   WITH (connector = 'file', path = 'in', format = 'json'{options});
                 INSERT INTO o {query}"
            );
            let connectors = Registry::default().with(MemoryConnector::default());
            let job = Job::load(&sql, "job", connectors.with(FileConnector::within(folder.clone())), Vec::new());
            let parts = job.await.unwrap().queries()[0].parts(&RunOptions::default()).await.unwrap();
            let (stages, mut sinks) = (Stages::new(&parts.plan, &parts.setup).unwrap(), BTreeMap::new());
            for (name, sink) in parts.sinks {
                sinks.insert(name, sink.open(kit::context("query", 1, &Folder::memory())).await.unwrap());
            }
            let source = Arc::clone(stages.sources().next().unwrap().1);
            let mut cursor = source.open(None).await.unwrap();
            cursor.freeze().await.unwrap();
            let splits = source.split(&cursor.next(Budget::Unlimited).await.unwrap().unwrap(), 1).await.unwrap();
            let (time, tables) = (EventTime::MIN, parts.setup.tables);
            let tick = Tick {
                epoch: Epoch(0),
                step: 0,
                previous_watermark: time,
                watermark: time,
                processing_time: second(0),
            };
            let context = Context::at(tick, Arc::new(sinks), &Statics::new(Arc::clone(&tables), &stages));
            (stages, context, splits, tables)
        });
        assert_eq!(splits.len(), 3);
        Self { runtime, stages, splits, folder, context, tables }
    }

    /// Seven records are bad, and by `options` they fail the read unless they go to a sink.
    fn with_bad_records(options: &str) -> Self {
        Self::new("SELECT DISTINCT id FROM a", options, ROWS, is_bad)
    }

    pub(crate) fn with_dead_letters() -> Self {
        Self::with_bad_records(", on_error = 'skip', dead_letter = 'bad'")
    }

    pub(crate) fn failing() -> Self {
        Self::with_bad_records("")
    }

    pub(crate) fn scanner(&self) -> Scanner<'_> {
        Scanner::new(&self.stages, "a", 0)
    }

    pub(crate) fn context(&self, watermark: EventTime) -> Context {
        let mut context = self.context.clone();
        (context.tick.previous_watermark, context.tick.watermark) = (watermark, watermark);
        context
    }

    /// A context whose static tables were read anew.
    pub(crate) fn refreshed(&self) -> Context {
        let _runtime = self.runtime.enter();
        Context::at(self.context.tick, Arc::default(), &Statics::new(Arc::clone(&self.tables), &self.stages))
    }

    pub(crate) fn remove(&self, file: i64) {
        self.runtime.block_on(self.folder.delete(&format!("in/{file}.json"))).unwrap();
    }
}

pub(crate) fn scan(
    scanner: &mut Scanner<'_>,
    context: &Context,
    splits: &[Split],
    horizon: EventTime,
) -> rillway_driver::Result<Found> {
    let reading = scanner.read(context, splits, horizon)?;
    let (read, beyond_horizon, details) = (reading.rows, reading.beyond_horizon, vec![format!("{reading:?}")]);
    let mut found = Found { read, skipped: reading.skipped, beyond_horizon, details, ..Found::default() };
    for delivery in scanner.finish(context)? {
        match delivery {
            Delivery::Sink { rows, .. } => found.written += rows,
            Delivery::Stage { shuffled, .. } => {
                found.late += shuffled.late;
                for chunks in shuffled.shares {
                    let batches = Vec::from_iter(chunks.into_iter().map(|chunk| chunk.rows));
                    found.details.push(format!("{} chunks", batches.len()));
                    found.rows.extend(batches);
                }
            }
            Delivery::Figures(figures) => {
                let tasks = Vec::from_iter(figures.tasks.iter().map(|task| (task.rows_in, task.rows_out)));
                found.details.push(format!("{:?} {tasks:?}", figures.nodes));
            }
        }
    }
    Ok(found)
}

/// Calls `check` with a question that is answered yes no times, then once, and so on until it is never answered no.
/// Gives how many times that was.
pub(crate) fn for_each_stop(check: impl Fn(&mut dyn FnMut() -> bool)) -> usize {
    let is_enough = |most: &usize| {
        let mut asked = 0;
        check(&mut || {
            asked += 1;
            asked <= *most
        });
        asked <= *most
    };
    (0..).find(is_enough).unwrap()
}
