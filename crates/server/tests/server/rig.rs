//! A server in a temporary folder, with jobs that copy numbers from files to a sink that tests can break.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use arrow::util::display::array_value_to_string;
use async_trait::async_trait;
use futures::TryStreamExt;
use parking_lot::Mutex;
use rillway::connector::{self, BatchStream, CommitId, Connector, Deliver, Options, Sink, SinkDefinition, Staging};
use rillway::{Epoch, Error, Registry, Result};
use rillway_file::FileConnector;
use rillway_server::{QueryInfo, Server, Status};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fault {
    Fail,
    Panic,
    Stall,
    PanicAtStart,
}

#[derive(Default)]
struct Received {
    fault: Option<Fault>,
    deliveries: usize,
    numbers: Vec<i64>,
}

/// The connector `probe`: a sink that keeps its first column.
#[derive(Clone, Default)]
pub(crate) struct Probes(Arc<Mutex<HashMap<String, Received>>>);

impl Probes {
    fn with<T>(&self, sink: &str, work: impl FnOnce(&mut Received) -> T) -> T {
        work(self.0.lock().entry(sink.to_owned()).or_default())
    }

    pub(crate) fn set(&self, sink: &str, fault: Option<Fault>) {
        self.with(sink, |it| it.fault = fault);
    }

    pub(crate) fn deliveries(&self, sink: &str) -> usize {
        self.with(sink, |it| it.deliveries)
    }

    pub(crate) fn numbers(&self, sink: &str) -> Vec<i64> {
        self.with(sink, |it| it.numbers.clone())
    }
}

#[async_trait]
impl Connector for Probes {
    fn name(&self) -> &str {
        "probe"
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> connector::Result<Arc<dyn Sink>> {
        assert!(self.with(&definition.name, |it| it.fault != Some(Fault::PanicAtStart)), "the probe cannot be made");
        if options.flag("opens")? == Some(false) {
            return Ok(Arc::new(Shut));
        }
        Ok(Arc::new(Staging::new(Probe { probes: self.clone(), name: definition.name.clone() })))
    }
}

/// A sink whose fault shows only at the last moment of a start.
struct Shut;

#[async_trait]
impl Sink for Shut {
    fn describe(&self) -> String {
        "probe".to_owned()
    }

    async fn open(&self, _: connector::SinkContext) -> connector::Result<Arc<dyn connector::OpenSink>> {
        Err(connector::Error::Invalid("the probe cannot be opened".to_owned()))
    }
}

struct Probe {
    probes: Probes,
    name: String,
}

#[async_trait]
impl Deliver for Probe {
    fn describe(&self) -> String {
        "probe".to_owned()
    }

    async fn deliver(&self, _: CommitId, _: Epoch, rows: BatchStream) -> connector::Result<()> {
        let batches: Vec<RecordBatch> = rows.try_collect().await?;
        let fault = self.probes.with(&self.name, |it| {
            it.deliveries += 1;
            it.fault
        });
        match fault {
            Some(Fault::Fail) => return Err(connector::Error::Invalid("the probe is broken".to_owned())),
            Some(Fault::Panic) => panic!("the probe has blown up"),
            Some(Fault::Stall) => std::future::pending().await,
            _ => {}
        }
        let numbers = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec());
        self.probes.with(&self.name, |it| it.numbers.extend(numbers));
        Ok(())
    }
}

pub(crate) struct Rig {
    pub(crate) server: Server,
    pub(crate) probes: Probes,
    folder: TempDir,
}

/// Waits for something that must come about. No test waits long unless it is about to fail.
pub(crate) async fn until(mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !has_happened() {
        assert!(Instant::now() < deadline, "it never happened");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub(crate) fn registry(probes: &Probes) -> Registry {
    Registry::default().with(FileConnector::default()).with(probes.clone())
}

impl Rig {
    pub(crate) async fn new() -> Self {
        let (folder, probes) = (TempDir::new().unwrap(), Probes::default());
        std::fs::create_dir(folder.path().join("in")).unwrap();
        let server = Server::open(&folder.path().join("data"), registry(&probes)).await.unwrap();
        Self { server, probes, folder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Shuts the server down, calls `meanwhile`, and opens its directory again.
    pub(crate) async fn reopen(&mut self, meanwhile: impl FnOnce(&Self)) {
        self.server.shutdown().await.unwrap();
        meanwhile(self);
        self.server = Server::open(&self.path("data"), registry(&self.probes)).await.unwrap();
    }

    /// Declares `numbers`, with the column `n`.
    pub(crate) fn source(&self) -> String {
        let path = self.path("in").display().to_string();
        format!("CREATE SOURCE numbers (n BIGINT) WITH (connector = 'file', path = '{path}', format = 'json');\n")
    }

    /// A job that writes `query` to the probe `sink`.
    pub(crate) fn job(&self, sink: &str, query: &str) -> String {
        let sink =
            format!("CREATE SINK `{sink}` WITH (connector = 'probe', output_mode = 'update');\nINSERT INTO `{sink}`");
        format!("{}{sink} {query}", self.source())
    }

    pub(crate) fn copy(&self, sink: &str) -> String {
        self.job(sink, "SELECT n FROM numbers")
    }

    pub(crate) fn feed(&self, number: i64) {
        std::fs::write(self.path("next"), format!("{{\"n\": {number}}}\n")).unwrap();
        std::fs::rename(self.path("next"), self.path(&format!("in/{number}.json"))).unwrap();
    }

    async fn try_sql(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let batches: Vec<RecordBatch> = self.server.sql(sql).await?.try_collect().await?;
        let row = |batch: &RecordBatch, row| {
            Vec::from_iter(batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()))
        };
        Ok(batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index))).collect())
    }

    pub(crate) async fn sql(&self, sql: &str) -> Vec<Vec<String>> {
        self.try_sql(sql).await.unwrap()
    }

    /// Checks that `sql` is refused with `words`, and gives all of the reason.
    pub(crate) async fn refuses(&self, sql: &str, words: &str) -> String {
        match self.try_sql(sql).await {
            Err(Error::Refused(reason)) if reason.contains(words) => reason,
            other => panic!("{sql:.300} should be refused with `{words}`, and gave {other:?}"),
        }
    }

    pub(crate) fn query(&self, name: &str) -> QueryInfo {
        self.server.query(name).unwrap()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.server.queries().into_iter().map(|query| query.name).collect()
    }

    pub(crate) async fn reaches(&self, name: &str, status: Status) {
        until(|| self.query(name).status == status).await;
    }

    /// Waits until the probe `sink` has as many numbers as `expected`, and checks them.
    pub(crate) async fn gets(&self, sink: &str, expected: &[i64]) {
        until(|| self.probes.numbers(sink).len() >= expected.len()).await;
        assert_eq!(self.probes.numbers(sink), expected);
    }

    /// The files of the server's directory, by their paths in it.
    pub(crate) async fn files(&self) -> Vec<String> {
        let folder = rillway::Folder::open(self.path("data").to_str().unwrap()).unwrap();
        folder.list().await.unwrap().into_iter().map(|file| file.name).filter(|name| name != "lock").collect()
    }
}
