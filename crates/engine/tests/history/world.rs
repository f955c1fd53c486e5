//! Input, output and checkpoint in one folder in memory. Each input file is one epoch.

use std::ops::Range;
use std::sync::Arc;

use rillway::{Checkpoint, Folder, Job, QueryCheckpoint, Registry, Result, RunOptions, Trigger};
use rillway_file::FileConnector;
use rillway_storage::Faulty;

pub(crate) const COLUMNS: &str = "id BIGINT, ts TIMESTAMP";
/// Each file closes a window and adds to two that stay open, so wrong state or a wrong watermark shows in the output.
pub(crate) const WINDOWS: &str = "SELECT id % 2 AS odd, window.start AS start, sum(id) AS total FROM events \
                                  GROUP BY id % 2, window(ts, '3 minutes', '1 minute')";
pub(crate) const TOTALS: &str = "SELECT id % 5 AS rest, sum(id) AS total FROM events GROUP BY id % 5";
/// Makes epochs share commits and files.
pub(crate) const SHARED: &str = "SET checkpoint.commit_every = '4 epochs';";

pub(crate) fn job(settings: &str, sink: &str, query: &str) -> String {
    format!(
        "{settings}
         CREATE SOURCE events ({COLUMNS}, WATERMARK FOR ts DELAY '0 seconds')
           WITH (connector = 'file', path = 'in', format = 'json', max_files_per_epoch = 1);
         CREATE SINK result WITH (connector = 'file', path = 'out', format = 'json' {sink});
         INSERT INTO result {query};"
    )
}

#[derive(Clone)]
pub(crate) struct World(pub(crate) Folder);

impl World {
    pub(crate) async fn with_files(minutes: Range<u64>) -> Self {
        let world = Self(Folder::memory());
        world.add("in", minutes).await;
        world
    }

    pub(crate) async fn add(&self, folder: &str, minutes: impl IntoIterator<Item = u64>) {
        for minute in minutes {
            let time = format!("2026-01-01T{:02}:{:02}:30Z", minute / 60, minute % 60);
            let rows = (minute * 3..minute * 3 + 3).map(|id| format!("{{\"id\":{id},\"ts\":\"{time}\"}}\n"));
            self.0.put(&format!("{folder}/{minute:04}.json"), String::from_iter(rows).into()).await.unwrap();
        }
    }

    pub(crate) async fn names(&self, folder: &str) -> Vec<String> {
        let mut names = Vec::from_iter(self.0.child(folder).list().await.unwrap().into_iter().map(|file| file.name));
        names.sort();
        names
    }

    pub(crate) async fn copy(&self) -> Self {
        let copy = Folder::memory();
        for name in self.names("").await {
            copy.put(&name, self.0.get(&name).await.unwrap()).await.unwrap();
        }
        Self(copy)
    }

    /// The same files, through a storage that crashes at a write.
    pub(crate) fn crashing(&self, write: u64, applied: bool) -> (Self, Arc<Faulty>) {
        let faulty = Faulty::new(self.0.clone());
        faulty.crash_at(write, applied);
        (Self(Folder::new(faulty.clone())), faulty)
    }

    /// The lines that a reader of `out/**/*.json` sees, each after its folder.
    pub(crate) async fn output(&self) -> Vec<String> {
        let mut rows = Vec::new();
        for name in self.names("out").await.into_iter().filter(|name| name.ends_with(".json")) {
            let text = String::from_utf8(self.0.get(&format!("out/{name}")).await.unwrap().to_vec()).unwrap();
            let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
            rows.extend(text.lines().map(|line| format!("{folder} {line}")));
        }
        rows.sort();
        rows
    }

    fn registry(&self) -> Registry {
        Registry::default().with(FileConnector::within(self.0.clone()))
    }

    pub(crate) async fn load(&self, sql: &str) -> Result<Job> {
        Job::load(sql, "job.sql", self.registry(), Vec::new()).await
    }

    pub(crate) fn options(&self) -> RunOptions {
        let mut options = RunOptions::default();
        (options.checkpoint, options.trigger, options.partitions) =
            (Some(self.0.child("ck")), Trigger::AvailableNow, 2);
        options
    }

    pub(crate) async fn run_with(&self, sql: &str, options: &RunOptions) -> Result<()> {
        self.load(sql).await?.start(options).await?[0].await_termination().await
    }

    pub(crate) async fn run(&self, sql: &str) {
        self.run_with(sql, &self.options()).await.unwrap();
    }

    /// Runs to the end of the stream, and gives the output.
    pub(crate) async fn drain(&self, sql: &str) -> Vec<String> {
        let mut options = self.options();
        options.drain = true;
        self.run_with(sql, &options).await.unwrap();
        self.output().await
    }

    pub(crate) async fn checkpoint(&self) -> Result<QueryCheckpoint> {
        Ok(Checkpoint::new(self.0.child("ck")).query(None).await?.with_connectors(self.registry()))
    }
}

/// The output of a batch run over the files of `minutes`.
pub(crate) async fn batch(sql: &str, minutes: Range<u64>) -> Vec<String> {
    let world = World::with_files(minutes).await;
    world.load(sql).await.unwrap().queries()[0].run_batch().await.unwrap();
    let rows = world.output().await;
    assert!(!rows.is_empty());
    rows
}
