//! A job's files, in memory: its input, its checkpoint and its output. Runs of the job can be stopped and crashed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::executor::block_on;
use parking_lot::Mutex;
use rillway::connector::EventTime;
use rillway::{Clock, Executor, Folder, Job, OutputMode, Progress, Registry, RunOptions, Trigger};
use rillway_file::FileConnector;
use rillway_log::History;
use rillway_storage::Faulty;
use serde_json::{Map, Value};

use crate::history::SOURCES;
use crate::trickle::Trickle;

pub(crate) type Row = Map<String, Value>;

/// The bytes that have been read of each input file, by its path.
pub(crate) type Prefix = BTreeMap<String, usize>;

/// One start of the job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Run {
    pub(crate) partitions: usize,
    pub(crate) executor: Executor,
    pub(crate) backend: &'static str,
    /// A `checkpoint.*` setting and its value.
    pub(crate) cadence: Option<(&'static str, &'static str)>,
    pub(crate) trigger: Trigger,
    /// Under a trigger that follows the input, how many steps an epoch may have.
    pub(crate) steps: usize,
    pub(crate) ending: Ending,
    pub(crate) drain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It reads all that there is.
    Finish,
    /// It is asked to stop at its first report.
    Stop,
    /// It dies at this write, counted from its start, which takes effect or does not.
    Crash { write: u64, applied: bool },
}

impl Run {
    pub(crate) fn whole(partitions: usize) -> Self {
        Self {
            partitions,
            executor: Executor::MicroBatch,
            backend: "memory",
            cadence: None,
            trigger: Trigger::AvailableNow,
            steps: 1,
            ending: Ending::Finish,
            drain: false,
        }
    }
}

/// The log and the sink at one moment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Sighting {
    pub(crate) epochs: u64,
    pub(crate) prefix: Prefix,
    pub(crate) is_drained: bool,
    /// Whether a restart would have to run committed epochs again.
    pub(crate) needs_replay: bool,
    /// The sink's rows, in the order that they were written.
    pub(crate) rows: Vec<Row>,
}

/// What was seen of a run.
#[derive(Default)]
pub(crate) struct Outcome {
    /// One for the end of recovery, and one for each commit.
    pub(crate) sightings: Vec<Sighting>,
    pub(crate) reports: Vec<Progress>,
    /// What a crash left, in which the last commit may be only partly published.
    pub(crate) wreck: Option<Sighting>,
    pub(crate) has_recovered: bool,
}

#[derive(Default)]
pub(crate) struct FakeClock(AtomicI64);

impl FakeClock {
    pub(crate) fn set_seconds(&self, seconds: i64) {
        self.0.store(seconds * 1_000_000, Ordering::Relaxed);
    }
}

impl Clock for FakeClock {
    fn now(&self) -> EventTime {
        EventTime(self.0.load(Ordering::Relaxed))
    }
}

pub(crate) struct World {
    root: Folder,
    /// The declarations of sources, tables and views.
    declarations: String,
    query: String,
    mode: OutputMode,
    pub(crate) files: BTreeMap<String, String>,
    pub(crate) clock: Arc<FakeClock>,
}

/// Runs `future` on one thread, so that no commit can happen while a [`Sighting`] is taken.
pub(crate) fn alone<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

impl World {
    pub(crate) fn new(declarations: &str, query: &str, mode: OutputMode) -> Self {
        let (declarations, query) = (declarations.to_owned(), query.to_owned());
        Self { root: Folder::memory(), declarations, query, mode, files: BTreeMap::new(), clock: Arc::default() }
    }

    /// Adds a file to the folder `in/<relation>`.
    pub(crate) async fn add(&mut self, relation: &str, rows: &[Value]) {
        let path = format!("in/{relation}/{:04}.json", self.files.len());
        let text: String = rows.iter().map(|row| format!("{row}\n")).collect();
        self.root.put(&path, text.clone().into()).await.unwrap();
        self.files.insert(path, text);
    }

    async fn load(&self, root: Folder, mode: OutputMode, run: Run) -> rillway::Result<Job> {
        let sql = format!(
            "{}\nCREATE SINK result WITH (connector = 'file', path = 'out', format = 'json', output_mode = '{mode}');
             INSERT INTO result {}",
            self.declarations, self.query
        );
        let (files, registry) = (FileConnector::within(root), Registry::default());
        let registry = match run.trigger {
            Trigger::Once | Trigger::AvailableNow => registry.with(files),
            _ => registry.with(Trickle { inner: files, steps: run.steps }),
        };
        // With any more memory, such small states would stay in the store's buffer and never reach RocksDB.
        let budget = (run.backend == "rocksdb").then_some(("state.memory", "1"));
        let settings = [("state.backend", run.backend)].into_iter().chain(run.cadence).chain(budget);
        Job::load(&sql, "job.sql", registry, settings.map(|(key, value)| (key.into(), value.into())).collect()).await
    }

    /// The plan, or the planner's refusal. SQL that cannot even be read is an error of the test's.
    pub(crate) async fn explain(&self) -> rillway::Result<rillway::Result<String>> {
        Ok(self.load(self.root.clone(), self.mode, Run::whole(1)).await?.queries()[0].explain().await)
    }

    pub(crate) async fn run(&self, run: Run) -> Result<Outcome, String> {
        let faulty = Faulty::new(self.root.clone());
        if let Ending::Crash { write, applied } = run.ending {
            faulty.crash_at(write, applied);
        }
        let (outcome, root) = (Arc::new(Mutex::new(Outcome::default())), Folder::new(faulty.clone()));
        let mut options = RunOptions::default();
        (options.checkpoint, options.clock) = (Some(root.child("checkpoint")), self.clock.clone());
        (options.partitions, options.trigger, options.drain) = (run.partitions, run.trigger, run.drain);
        options.executor = run.executor;
        let (seen, files) = (Arc::clone(&outcome), self.root.clone());
        options.listener = Some(Arc::new(move |report| {
            let mut seen = seen.lock();
            seen.sightings.push(sight(&files)?);
            seen.reports.push(report.clone());
            Ok(())
        }));
        let job = self.load(root, self.mode, run).await.map_err(|error| error.to_string())?;
        let result = match job.start(&options).await {
            Ok(mut handles) => {
                outcome.lock().sightings.push(sight(&self.root)?);
                outcome.lock().has_recovered = true;
                if run.ending == Ending::Stop {
                    handles[0].next_progress().await;
                    handles[0].request_stop();
                }
                handles[0].await_termination().await
            }
            Err(error) => Err(error),
        };
        let mut outcome = std::mem::take(&mut *outcome.lock());
        match result {
            _ if faulty.has_crashed() => outcome.wreck = Some(sight(&self.root)?),
            Ok(()) => outcome.sightings.push(sight(&self.root)?),
            Err(error) => return Err(format!("the run failed: {error}")),
        }
        Ok(outcome)
    }

    /// All the input of the sources. The static table is `t`.
    pub(crate) fn everything(&self) -> Prefix {
        let of_sources = self.files.iter().filter(|(path, _)| !path.starts_with("in/t/"));
        of_sources.map(|(path, text)| (path.clone(), text.len())).collect()
    }

    /// The answer over `prefix` by DataFusion's own operators, spelled as the sink spells it.
    pub(crate) async fn batch_answer(&self, prefix: &Prefix) -> Result<Vec<Row>, String> {
        let root = Folder::memory();
        for (path, text) in &self.files {
            let length = if path.starts_with("in/t/") { text.len() } else { prefix.get(path).copied().unwrap_or(0) };
            root.put(path, text[..length].to_owned().into()).await.unwrap();
        }
        let answer = async {
            self.load(root.clone(), OutputMode::Complete, Run::whole(1)).await?.queries()[0].run_batch().await
        };
        answer.await.map_err(|error| format!("the batch run failed: {error}"))?;
        sink_rows(&root).await
    }
}

fn sight(root: &Folder) -> Result<Sighting, String> {
    block_on(async {
        let history = History::read(&root.child("checkpoint/result")).await.map_err(|error| error.to_string())?;
        let mut prefix = Prefix::new();
        for source in SOURCES {
            let known = history.position(source).and_then(|position| position.0["files"].as_object());
            let pieces = history.ranges(source).flat_map(|range| range.0["files"].as_array().unwrap());
            let known = known.into_iter().flatten().map(|(name, file)| (name.as_str(), file));
            for (name, file) in known.chain(pieces.map(|piece| (piece["name"].as_str().unwrap(), piece))) {
                prefix.insert(format!("in/{source}/{name}"), file["to"].as_u64().unwrap() as usize);
            }
        }
        let commit = history.last_commit();
        Ok(Sighting {
            epochs: commit.map_or(0, |commit| commit.next_epoch.0),
            prefix,
            is_drained: commit.is_some_and(|commit| commit.state["watermarks"]["query"] == i64::MAX),
            needs_replay: commit.is_some_and(|commit| commit.replay_from.is_some()),
            rows: sink_rows(root).await?,
        })
    })
}

/// What a reader of `out/**/*.json` finds.
async fn sink_rows(root: &Folder) -> Result<Vec<Row>, String> {
    let (folder, mut rows) = (root.child("out"), Vec::new());
    let mut names: Vec<_> = folder.list().await.unwrap().into_iter().map(|file| file.name).collect();
    names.sort();
    for name in names.iter().filter(|name| name.ends_with(".json")) {
        rows.extend(rows_of(&folder.get(name).await.unwrap()).map_err(|error| format!("{name}: {error}"))?);
    }
    Ok(rows)
}

/// The rows of a file of the sink, without their nulls.
pub(crate) fn rows_of(text: &[u8]) -> Result<Vec<Row>, String> {
    let rows = serde_json::Deserializer::from_slice(text).into_iter::<Row>();
    let mut rows = rows.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
    rows.iter_mut().for_each(|row| row.retain(|_, value| !value.is_null()));
    Ok(rows)
}
