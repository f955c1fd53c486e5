//! A scanner gives the same whatever was read ahead for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway::{EventTime, Folder, Job, Registry, RunOptions};
use rillway_basic::MemoryConnector;
use rillway_connector::{Budget, Epoch, Split, kit};
use rillway_file::FileConnector;
use rillway_operators::Tick;
use rillway_stages::{Context, Delivery, HeadStart, Scanner, Stages, Statics, Tally};
use tokio::runtime::Runtime;

use crate::rig::{rows, sorted};

/// Enough for two batches of each of the three files.
const ROWS: i64 = 9_000;

struct Scans {
    runtime: Runtime,
    folder: Folder,
    stages: Stages,
    context: Context,
    splits: Vec<Split>,
}

#[derive(Debug, PartialEq)]
struct Found {
    ids: Vec<(i64,)>,
    dead_letters: u64,
    skipped: u64,
    unknown_keys: BTreeMap<String, u64>,
}

fn is_bad(id: i64) -> bool {
    id % 4_000 == 7
}

impl Scans {
    fn new(options: &str) -> Self {
        let (runtime, folder) = (Runtime::new().unwrap(), Folder::memory());
        let line = |id| if is_bad(id) { "{\"id\":\"bad\"}\n".to_owned() } else { format!("{{\"id\":{id},\"x\":1}}\n") };
        let (stages, context, splits) = runtime.block_on(async {
            for file in 0..3 {
                let text = String::from_iter((file * ROWS..(file + 1) * ROWS).map(line));
                folder.put(&format!("in/{file}.json"), text.into()).await.unwrap();
            }
            let sql = format!(
                "CREATE SINK bad WITH (connector = 'memory'); CREATE SINK o WITH (connector = 'memory');
                 CREATE SOURCE a (id BIGINT) WITH (connector = 'file', path = 'in', format = 'json'{options});
                 INSERT INTO o SELECT DISTINCT id FROM a"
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
            let time = EventTime::MIN;
            let tick =
                Tick { epoch: Epoch(0), step: 0, previous_watermark: time, watermark: time, processing_time: time };
            let context = Context::at(tick, Arc::new(sinks), &Statics::new(parts.setup.tables, &stages));
            (stages, context, splits)
        });
        assert_eq!(splits.len(), 3);
        Self { runtime, folder, stages, context, splits }
    }

    fn with_dead_letters() -> Self {
        Self::new(", on_error = 'skip', dead_letter = 'bad'")
    }

    fn ahead(&self, splits: &[Split], goes_on: impl FnMut(usize) -> bool) -> HeadStart {
        HeadStart::read(&self.stages, "a", splits.to_vec(), self.runtime.handle(), goes_on)
    }

    fn scan(&self, head_start: HeadStart, splits: &[Split]) -> rillway_driver::Result<Found> {
        let mut scanner = Scanner::new(&self.stages, "a", 0).after(head_start);
        let reading = scanner.read(&self.context, splits, EventTime::MAX)?;
        let (mut batches, mut dead_letters) = (Vec::new(), 0);
        for delivery in scanner.finish(&self.context)? {
            match delivery {
                Delivery::Sink { rows, .. } => dead_letters += rows,
                other => Tally::default().deliver(other, |_, _, _, chunks| {
                    batches.extend(chunks.into_iter().map(|chunk| chunk.rows.project(&[0]).unwrap()));
                }),
            }
        }
        let ids = sorted(rows(&batches));
        assert_eq!(reading.rows, ids.len() as u64);
        Ok(Found { ids, dead_letters, skipped: reading.skipped, unknown_keys: reading.unknown_keys })
    }

    fn remove(&self, file: i64) {
        self.runtime.block_on(self.folder.delete(&format!("in/{file}.json"))).unwrap();
    }
}

#[test]
fn it_may_stop_at_any_batch() {
    let scans = Scans::with_dead_letters();
    let plain = scans.scan(HeadStart::default(), &scans.splits).unwrap();
    assert_eq!(plain.ids, Vec::from_iter((0..3 * ROWS).filter(|&id| !is_bad(id)).map(|id| (id,))));
    assert_eq!((plain.skipped, plain.dead_letters), (7, 7));
    for most in 0.. {
        let mut asked = 0;
        let head_start = scans.ahead(&scans.splits, |_| {
            asked += 1;
            asked <= most
        });
        assert_eq!(scans.scan(head_start, &scans.splits).unwrap(), plain, "after {most} steps");
        if asked <= most {
            assert!(most >= 12, "each file is opened, and has two batches and an end");
            break;
        }
    }
}

#[test]
fn only_the_splits_that_come_true_count_and_are_not_read_again() {
    let scans = Scans::with_dead_letters();
    let plain = scans.scan(HeadStart::default(), &scans.splits[1..]).unwrap();
    let head_start = scans.ahead(&scans.splits[..2], |_| true);
    scans.remove(1);
    assert_eq!(scans.scan(head_start, &scans.splits[1..]).unwrap(), plain);
}

#[test]
fn it_stops_at_its_bound_on_memory() {
    let scans = Scans::with_dead_letters();
    let head_start = scans.ahead(&scans.splits, |bytes| bytes < 8 * ROWS as usize / 2);
    scans.remove(1);
    let error = scans.scan(head_start, &scans.splits).unwrap_err().to_string();
    assert!(error.contains("1.json vanished"), "{error}");
}

#[test]
fn a_fault_is_met_by_the_task_itself() {
    let scans = Scans::new("");
    let error = scans.scan(scans.ahead(&scans.splits, |_| true), &scans.splits).unwrap_err().to_string();
    assert!(error.contains("0.json line 8"), "{error}");
}
