//! The sink. Each of the query's commits is one version of the table, which also records the commit's id.

mod compact;
mod head;
mod merge;
mod publish;
mod rewrite;
mod stage;
mod undo;
mod unmerge;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use rillway_connector::{
    Error, NetChanges, Obstacle, OpenSink, Options, OutputMode, Reach, Result, Sink, SinkContext, SinkDefinition, Undo,
};
use serde_json::{Value, json};

use self::head::Head;
use self::publish::Run;
use crate::data::{FileWriter, Layout};
use crate::log::{Actions, Metadata, Protocol, Snapshot, Tip, Writes, check_writable, now};
use crate::table::Table;
use crate::types::{is_alike, to_delta};

/// Without column mapping, other engines take no name that has one of these.
const FORBIDDEN: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

pub(crate) struct DeltaSink(Arc<Settings>);

struct Settings {
    /// The sink's name in the job.
    name: String,
    table: Table,
    /// The result's columns, without a changelog's `_op`, and those of them that are its key.
    schema: SchemaRef,
    key: Vec<usize>,
    mode: OutputMode,
    writes: Writes,
    partition_by: Option<Vec<String>>,
    file_bytes: u64,
    compacts: bool,
    checkpoint_interval: Option<u64>,
    commit_interval: Duration,
}

impl DeltaSink {
    pub(crate) async fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let (mode, key) = (definition.mode, NetChanges::key(definition, options)?);
        let width = definition.schema.fields().len() - usize::from(mode == OutputMode::Changelog);
        let schema = Arc::new(definition.schema.project(&Vec::from_iter(0..width))?);
        let writes = match (mode, &key) {
            (OutputMode::Complete, _) => Writes::Overwrites,
            (_, Some(_)) => Writes::Merges,
            _ => Writes::Appends,
        };
        let partition_by = options.text("partition_by").map(|names| partition_columns(&names, &schema)).transpose()?;
        // A merge rewrites whole files, so it does better with smaller ones.
        let file_bytes =
            options.bytes("target_file_size")?.unwrap_or(if writes == Writes::Merges { 16 << 20 } else { 64 << 20 });
        if file_bytes > 1 << 30 {
            return Err(Error::Invalid("the option `target_file_size` may be at most '1 GB'".into()));
        }
        let (compacts, checkpoint_interval) = (options.flag("compact")?, options.positive("checkpoint_interval")?);
        let (commit_interval, table) = (options.duration("min_commit_interval")?, Table::open(options).await?);
        let settings = Settings {
            name: definition.name.clone(),
            commit_interval: commit_interval.unwrap_or(Duration::from_millis(if table.folder.is_remote() {
                5000
            } else {
                100
            })),
            table,
            schema,
            key: key.unwrap_or_default(),
            mode,
            writes,
            partition_by,
            file_bytes,
            compacts: compacts.unwrap_or(true),
            checkpoint_interval,
        };
        let creation = Actions::parse(&head::lines(&settings.creation()?));
        let creation = creation.map_err(|cause| settings.table.failed("create", cause))?;
        let found = Snapshot::latest(&settings.table).await?.map(|it| (it.protocol, it.metadata));
        if let Some((protocol, metadata)) = found.or(creation.protocol.zip(creation.metadata)) {
            settings.layout(&protocol, &metadata)?;
        }
        Ok(Self(Arc::new(settings)))
    }
}

fn partition_columns(names: &str, schema: &SchemaRef) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for name in names.split(',').map(|name| name.trim().trim_matches('`')) {
        let found =
            schema.fields().iter().map(|field| field.name()).find(|own| is_alike(own, name) && !columns.contains(*own));
        columns.push(found.cloned().ok_or_else(|| {
            Error::Invalid(format!("the option `partition_by` names `{name}`. Name columns of the result, once each"))
        })?);
    }
    Ok(columns)
}

impl Settings {
    /// Version 0 of a table for the result.
    fn creation(&self) -> Result<Vec<Value>> {
        for (at, field) in self.schema.fields().iter().enumerate() {
            let name = field.name();
            let why = if to_delta(field.data_type()).is_none() {
                "has a type that Delta lacks. Cast it to STRING"
            } else if name.is_empty() || name.contains(FORBIDDEN) {
                "needs a name without spaces or any of ,;{}()=. Give it one with AS"
            } else if self.schema.fields()[..at].iter().any(|other| is_alike(other.name(), name)) {
                "is selected twice. Rename one with AS"
            } else {
                continue;
            };
            return Err(Error::Invalid(format!("the column `{name}` {why}")));
        }
        let schema = to_delta(&DataType::Struct(self.schema.fields().clone())).unwrap_or_default().to_string();
        let features = ["timestampNtz"];
        let protocol = match schema.contains("Type\":\"timestamp_ntz\"")
            || schema.contains("\"type\":\"timestamp_ntz\"")
        {
            true => {
                json!({ "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features })
            }
            false => json!({ "minReaderVersion": 1, "minWriterVersion": 2 }),
        };
        let metadata = json!({
            "id": uuid::Uuid::new_v4().to_string(), "format": { "provider": "parquet", "options": {} },
            "schemaString": schema, "partitionColumns": self.partition_by.clone().unwrap_or_default(),
            "configuration": {}, "createdTime": now(),
        });
        let info = head::commit_info("CREATE TABLE", &json!({}), false);
        Ok(vec![info, json!({ "protocol": protocol }), json!({ "metaData": metadata })])
    }

    /// Checks that a table can take the result.
    fn layout(&self, protocol: &Protocol, metadata: &Metadata) -> Result<Arc<Layout>> {
        let table = &self.table;
        check_writable(table, protocol, metadata, self.writes)?;
        let (own, lowered) = (&metadata.partition_columns, |names: &[String]| names.join(", ").to_lowercase());
        if self.partition_by.as_ref().is_some_and(|given| lowered(given) != lowered(own)) {
            return Err(table.refused(format!("is partitioned by ({}). Leave out partition_by", own.join(", "))));
        }
        let layout = Layout::new(table, metadata)?;
        let unfilled = layout.sources(&self.schema)?.iter().position(Option::is_none);
        if let Some(column) = unfilled.filter(|_| self.writes == Writes::Merges) {
            let name = layout.schema.field(column).name();
            return Err(table.refused(format!("has the column `{name}`, which a merge would clear. Select it too")));
        }
        Ok(Arc::new(layout))
    }

    /// The key's columns in the table.
    fn key_in(&self, layout: &Layout) -> Vec<usize> {
        let find = |&own: &usize| {
            layout.schema.fields().iter().position(|it| is_alike(it.name(), self.schema.field(own).name()))
        };
        self.key.iter().filter_map(find).collect()
    }

    /// What the table's transactions call this sink.
    fn writer_id(&self, context: &SinkContext) -> String {
        format!("rillway/{}/{}", context.query_id, self.name)
    }

    fn writer(&self, layout: &Arc<Layout>) -> FileWriter {
        FileWriter::new(&self.table, layout, &self.key_in(layout), self.file_bytes)
    }
}

#[async_trait]
impl Sink for DeltaSink {
    fn describe(&self) -> String {
        format!("delta {}", self.0.table.folder)
    }

    /// A worker that wakes late finds its commit recorded in the table, or its version taken.
    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    fn can_undo(&self) -> bool {
        true
    }

    async fn check_undo(&self, context: &SinkContext, undo: &Undo) -> Result<Option<Obstacle>> {
        let Some(snapshot) = Snapshot::latest(&self.0.table).await? else {
            return Ok(Some(Obstacle::Total(format!("{} does not exist", self.0.table))));
        };
        let head = Head::new(Arc::clone(&self.0), self.0.writer_id(context), snapshot).await?;
        undo::check(&head, &context.scratch, undo).await
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let (settings, table) = (&self.0, &self.0.table);
        let mut found = Snapshot::latest(table).await?;
        if found.is_none() {
            if !context.is_fresh {
                tracing::warn!("{table} does not exist, so it is created without the rows of earlier runs");
            }
            // Where another writer comes first, its table is checked like any other.
            Tip::before(0).write(table, head::lines(&settings.creation()?)).await?;
            found = Snapshot::latest(table).await?;
        }
        let snapshot = found.ok_or_else(|| table.failed("create", "it was deleted meanwhile"))?;
        Run::start(Head::new(Arc::clone(settings), settings.writer_id(&context), snapshot).await?, context).await
    }
}
