use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, SchemaRef};
pub(crate) use rillway_connector::kit::{batch, changes, fails_with, publish, texts};
use rillway_connector::{
    Budget, Column, Connector, Cursor, OpenSink, Options, OutputMode, Result, Scan, Sink, SinkDefinition, Source,
    SourceDefinition, kit,
};
use rillway_delta::DeltaConnector;
use rillway_storage::Folder;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A place for a table.
pub(crate) struct Lake {
    pub(crate) folder: Folder,
    options: Vec<(String, String)>,
    _directory: Option<TempDir>,
}

impl Lake {
    pub(crate) fn local() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let lake = Self::at(directory.path().join("a table #1%20").to_str().unwrap(), &[]);
        Self { _directory: Some(directory), ..lake }
    }

    pub(crate) fn at(path: &str, settings: Pairs) -> Self {
        let mut options =
            Vec::from_iter(settings.iter().map(|(key, value)| (format!("storage.{key}"), value.to_string())));
        options.push(("path".into(), path.into()));
        Self { folder: Folder::open_with(path, settings).unwrap(), options, _directory: None }
    }

    fn options(&self, pairs: Pairs) -> Options {
        Options::new(
            self.options.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain(pairs.iter().copied()),
        )
        .unwrap()
    }

    /// A sink of a result whose key, if `pairs` gives one, is its first column.
    pub(crate) async fn sink(&self, schema: SchemaRef, mode: OutputMode, pairs: Pairs<'_>) -> Result<Arc<dyn Sink>> {
        let key = pairs.iter().any(|(key, _)| *key == "key").then(|| vec![0]);
        let definition = SinkDefinition { name: "out".into(), schema, mode, key, time_zone: "UTC".into() };
        let mut options = self.options(&[pairs, &[("min_commit_interval", "0 seconds")]].concat());
        let sink = DeltaConnector::default().sink(&definition, &mut options).await?;
        options.finish().map(|()| sink)
    }

    /// The first run of a new query.
    pub(crate) async fn open(&self, like: &RecordBatch, mode: OutputMode, pairs: Pairs<'_>) -> Arc<dyn OpenSink> {
        let context = kit::context(&uuid::Uuid::new_v4().to_string(), 1, &Folder::memory());
        self.sink(like.schema(), mode, pairs).await.unwrap().open(context).await.unwrap()
    }

    /// Appends each batch as a version.
    pub(crate) async fn append(&self, batches: &[RecordBatch], pairs: Pairs<'_>) {
        let sink = self.open(&batches[0], OutputMode::Append, pairs).await;
        for (id, rows) in (0..).zip(batches) {
            publish(&*sink, id, rows).await.unwrap();
        }
    }

    pub(crate) async fn declared(
        &self,
        columns: Vec<Column>,
        is_table: bool,
        pairs: Pairs<'_>,
    ) -> Result<Arc<dyn Source>> {
        let definition = SourceDefinition { name: "t".into(), columns, is_table, time_zone: "UTC".into() };
        let mut options = self.options(pairs);
        let source = DeltaConnector::default().source(&definition, &mut options).await?;
        options.finish().map(|()| source)
    }

    pub(crate) async fn source(&self, pairs: Pairs<'_>) -> Result<Arc<dyn Source>> {
        self.declared(Vec::new(), false, pairs).await
    }

    pub(crate) async fn follow(&self, pairs: Pairs<'_>) -> Reader {
        Reader::of(self.source(pairs).await.unwrap()).await
    }

    /// The table's rows, sorted.
    pub(crate) async fn rows(&self) -> Vec<String> {
        sorted(Reader::of(self.declared(Vec::new(), true, &[]).await.unwrap()).await.rest().await.unwrap())
    }

    pub(crate) async fn actions(&self, version: u64, kind: &str) -> Vec<Value> {
        let lines = self.folder.get(&commit_name(version)).await.unwrap();
        let actions = serde_json::Deserializer::from_slice(&lines).into_iter::<Value>();
        actions.filter_map(|action| action.unwrap().get(kind).cloned()).collect()
    }

    /// Commits as another writer would.
    pub(crate) async fn commit(&self, version: u64, actions: &[Value]) {
        let lines = String::from_iter(actions.iter().map(|action| format!("{action}\n")));
        self.folder.create(&commit_name(version), lines.into()).await.unwrap();
    }

    /// The action that gives the table other columns or properties.
    pub(crate) async fn altered(&self, change: impl FnOnce(&mut Vec<Value>, &mut Value)) -> Value {
        let mut metadata = self.actions(0, "metaData").await.remove(0);
        let mut schema: Value = serde_json::from_str(metadata["schemaString"].as_str().unwrap()).unwrap();
        change(schema["fields"].as_array_mut().unwrap(), &mut metadata["configuration"]);
        metadata["schemaString"] = schema.to_string().into();
        json!({ "metaData": metadata })
    }
}

pub(crate) fn commit_name(version: u64) -> String {
    format!("_delta_log/{version:020}.json")
}

pub(crate) struct Reader {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) cursor: Box<dyn Cursor>,
}

impl Reader {
    pub(crate) async fn of(source: Arc<dyn Source>) -> Self {
        Self { cursor: source.open(None).await.unwrap(), source }
    }

    pub(crate) async fn next(&mut self, budget: Budget) -> Result<Vec<RecordBatch>> {
        self.cursor.ready().await;
        let Some(range) = self.cursor.next(budget).await? else { return Ok(Vec::new()) };
        let columns = Vec::from_iter(0..self.source.schema().fields().len());
        kit::read(&*self.source, &range, 2, &Scan { columns, ..Scan::default() }).await
    }

    pub(crate) async fn rest(&mut self) -> Result<Vec<String>> {
        self.next(Budget::Unlimited).await.map(|batches| kit::rows(&batches))
    }
}

pub(crate) fn column(field: Field, metadata_key: Option<&str>) -> Column {
    Column { field, metadata_key: metadata_key.map(Into::into) }
}

pub(crate) fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}
