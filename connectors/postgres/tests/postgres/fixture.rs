use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
pub(crate) use rillway_connector::kit::{batch, changes, fails_with, publish, texts};
use rillway_connector::{
    Budget, Column, Connector, Lookup, OpenSink, Options, OutputMode, Report, Result, Scan, Sink, SinkDefinition,
    SourceDefinition, kit,
};
use rillway_postgres::PostgresConnector;
use rillway_storage::Folder;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A schema of its own, whose table `t` the connector is pointed at.
pub(crate) struct Database {
    pub(crate) url: String,
    pub(crate) schema: String,
    pub(crate) client: Client,
}

impl Database {
    pub(crate) async fn with(setup: &str) -> Self {
        let url = std::env::var("RILLWAY_TEST_POSTGRES").expect("RILLWAY_TEST_POSTGRES is set");
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        let schema = format!("s{}", uuid::Uuid::new_v4().simple());
        let own = format!("CREATE SCHEMA {schema}; SET search_path = {schema}; SET timezone = 'UTC'; {setup}");
        client.batch_execute(&own).await.unwrap();
        Self { url, schema, client }
    }

    /// The answer in the form of [`kit::rows`], sorted.
    pub(crate) async fn rows(&self, query: &str) -> Vec<String> {
        let mut rows = Vec::new();
        for message in self.client.simple_query(query).await.unwrap() {
            if let SimpleQueryMessage::Row(row) = message {
                rows.push(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("NULL"))).join("|"));
            }
        }
        rows.sort();
        rows
    }

    fn options(&self, pairs: Pairs) -> Options {
        let table = format!("{}.t", self.schema);
        let defaults = [("url", self.url.as_str()), ("table", &table)];
        let defaults = defaults.into_iter().filter(|(key, _)| pairs.iter().all(|(given, _)| given != key));
        Options::new(defaults.chain(pairs.iter().copied())).unwrap()
    }

    /// A sink of a result whose key, if `pairs` gives one, is its first column.
    pub(crate) async fn sink(&self, schema: SchemaRef, mode: OutputMode, pairs: Pairs<'_>) -> Result<Arc<dyn Sink>> {
        let key = pairs.iter().any(|(key, _)| *key == "key").then(|| vec![0]);
        let definition = SinkDefinition { name: "out".into(), schema, mode, key, time_zone: "UTC".into() };
        PostgresConnector::default().sink(&definition, &mut self.options(pairs)).await
    }

    pub(crate) async fn open(&self, like: &RecordBatch, mode: OutputMode, pairs: Pairs<'_>) -> Arc<dyn OpenSink> {
        let sink = self.sink(like.schema(), mode, pairs).await.unwrap();
        sink.open(kit::context(&self.schema, 1, &Folder::memory())).await.unwrap()
    }

    pub(crate) async fn read(&self, fields: &[Field], report: &Report) -> Result<Vec<RecordBatch>> {
        let source = PostgresConnector::default().source(&table_of(fields), &mut self.options(&[])).await?;
        let mut cursor = source.open(None).await?;
        let range = cursor.next(Budget::Unlimited).await?.unwrap();
        assert_eq!(cursor.next(Budget::Unlimited).await?, None);
        let columns = Vec::from_iter(0..source.schema().fields().len());
        kit::read(&*source, &range, 2, &Scan { columns, report: report.clone(), ..Scan::default() }).await
    }

    pub(crate) async fn lookup(&self, fields: &[Field], key: &str) -> Result<Arc<dyn Lookup>> {
        let mut options = self.options(&[("key", key)]);
        Ok(PostgresConnector::default().lookup(&table_of(fields), &mut options).await?.unwrap())
    }
}

pub(crate) fn table_of(fields: &[Field]) -> SourceDefinition {
    let columns = fields.iter().map(|field| Column { field: field.clone(), metadata_key: None }).collect();
    SourceDefinition { name: "t".into(), columns, is_table: true, time_zone: "UTC".into() }
}
