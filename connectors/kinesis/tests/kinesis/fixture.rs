//! Sources and sinks on a server, and a query that reads one as the driver would.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use md5::{Digest, Md5};
use rillway_connector::{
    Budget, Column, Connector, Cursor, Options, OutputMode, Position, Result, Scan, Sink, SinkDefinition, Source,
    SourceContext, SourceDefinition, kit,
};
use rillway_kinesis::KinesisConnector;
use rillway_storage::Folder;

use crate::server::Server;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) const ANY: Budget = Budget::Limited { rows: None, bytes: u64::MAX };
/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) fn json(id: i64) -> Vec<u8> {
    format!(r#"{{"id":{id},"name":"n{id}"}}"#).into_bytes()
}

pub(crate) fn rows(ids: Range<i64>) -> Vec<String> {
    kit::rows(&[kit::numbered(ids)])
}

pub(crate) fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// An aggregated record, spelt out byte by byte from the published format. Part `n` has the key `a` or `b` in turn.
pub(crate) fn aggregate(ids: Range<i64>) -> Vec<u8> {
    let mut body = b"\x0a\x01a\x0a\x01b\x12\x0242".to_vec();
    for (part, data) in ids.map(json).enumerate() {
        let length = data.len() as u8;
        body.extend([0x1a, length + 6, 0x08, part as u8 % 2, 0x10, 0, 0x1a, length].into_iter().chain(data));
    }
    [&[0xf3, 0x89, 0x9a, 0xc2], &body[..], &Md5::digest(&body)].concat()
}

/// Later pairs replace earlier ones.
pub(crate) fn options(address: Pairs, extra: Pairs) -> Options {
    let credentials = [("access_key_id", "test"), ("secret_access_key", "test"), ("session_token", "hunter2")];
    let all = [&[("region", "us-east-1"), ("stream", "s"), ("format", "json")], &credentials, address, extra].concat();
    Options::new(std::collections::BTreeMap::from_iter(all)).unwrap()
}

/// A source of the columns of `kit::numbered`, and then those of `metadata`.
pub(crate) async fn source(mut options: Options, metadata: &[(&str, DataType)]) -> Result<Arc<dyn Source>> {
    let schema = kit::numbered(0..0).schema();
    let own = schema.fields().iter().map(|field| Column { field: (**field).clone(), metadata_key: None });
    let metadata = metadata
        .iter()
        .map(|(key, ty)| Column { field: Field::new(*key, ty.clone(), true), metadata_key: Some((*key).to_owned()) });
    let columns = own.chain(metadata).collect();
    let definition = SourceDefinition { name: "in".into(), columns, is_table: false, time_zone: "UTC".into() };
    let source = KinesisConnector::default().source(&definition, &mut options).await?;
    options.finish().map(|()| source)
}

/// A sink for the columns of `like`. Unless rows are appended, the first is the result's key.
pub(crate) async fn sink(mut options: Options, like: &RecordBatch, mode: OutputMode) -> Result<Arc<dyn Sink>> {
    let key = (mode != OutputMode::Append).then(|| vec![0]);
    let definition = SinkDefinition { name: "out".into(), schema: like.schema(), mode, key, time_zone: "UTC".into() };
    let sink = KinesisConnector::default().sink(&definition, &mut options).await?;
    options.finish().map(|()| sink)
}

pub(crate) fn context(query: &str, scratch: &Folder) -> SourceContext {
    SourceContext { query: query.to_owned(), scratch: scratch.clone(), is_continuous: false, is_read_elsewhere: false }
}

impl Server {
    pub(crate) fn options(&self, extra: Pairs) -> Options {
        options(&[("endpoint", &self.endpoint), ("ca_file", self.certificate.path().to_str().unwrap())], extra)
    }

    pub(crate) async fn source(&self, extra: Pairs<'_>) -> Arc<dyn Source> {
        source(self.options(extra), &[]).await.unwrap()
    }

    /// Starts a run, which has read nothing yet.
    pub(crate) async fn open(&self, from: &Checkpoint, extra: Pairs<'_>) -> Result<Run> {
        let source = self.source(extra).await.for_query(&context("q", &from.scratch)).unwrap();
        let cursor = source.open(from.position.as_ref()).await?;
        Ok(Run { source, cursor })
    }

    /// Reads all that there is after the checkpoint, and moves that on.
    pub(crate) async fn run(&self, checkpoint: &mut Checkpoint, extra: Pairs<'_>) -> Result<Vec<String>> {
        let mut run = self.open(checkpoint, extra).await?;
        let rows = run.finish(ANY).await?;
        checkpoint.position = Some(run.cursor.position());
        Ok(rows)
    }
}

pub(crate) struct Checkpoint {
    pub(crate) position: Option<Position>,
    pub(crate) scratch: Folder,
}

impl Checkpoint {
    pub(crate) fn new() -> Self {
        Self { position: None, scratch: Folder::memory() }
    }
}

pub(crate) struct Run {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) cursor: Box<dyn Cursor>,
}

impl Run {
    pub(crate) async fn read(&self, range: &rillway_connector::Range) -> Result<Vec<String>> {
        let scan = Scan { columns: (0..self.source.schema().fields().len()).collect(), ..Scan::default() };
        Ok(kit::rows(&kit::read(&*self.source, range, 1, &scan).await?))
    }

    pub(crate) async fn finish(&mut self, budget: Budget) -> Result<Vec<String>> {
        self.cursor.freeze().await?;
        let mut rows = Vec::new();
        while let Some(range) = tokio::time::timeout(PATIENCE, self.cursor.next(budget)).await.unwrap()? {
            rows.extend(self.read(&range).await?);
        }
        Ok(rows)
    }

    /// Follows the stream until at least `count` more rows have come.
    pub(crate) async fn follow(&mut self, count: usize) -> Result<Vec<String>> {
        let mut rows = Vec::new();
        while rows.len() < count {
            match self.cursor.next(ANY).await? {
                Some(range) => rows.extend(self.read(&range).await?),
                None => tokio::time::timeout(PATIENCE, self.cursor.ready()).await.expect("more rows come"),
            }
        }
        Ok(rows)
    }
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, part: &str) {
    let text = result.err().unwrap_or_else(|| panic!("no error with {part:?}")).to_string();
    assert!(text.contains(part) && !text.contains("hunter2"), "{text}");
}
