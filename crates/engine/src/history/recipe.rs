//! What a checkpoint records of sources and sinks, and making them again from that.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use rillway_connector::{Column, Connector, Options, Registry, Sink, Source, SourceDefinition};
use rillway_driver::{Connectors, Error, Rebuild, Recipe, Result};
use rillway_planner::Plan;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use crate::Query;
use crate::relation::{Relation, WATERMARK_OPTIONS};
use crate::sink::DeclaredSink;

/// Options that every connector shares, besides those of watermarks. None holds a secret.
const SHARED_OPTIONS: [&str; 7] =
    ["connector", "output_mode", "delivery", "on_error", "dead_letter", "max_rows_per_epoch", "max_bytes_per_epoch"];

#[derive(Default, Serialize, Deserialize)]
struct Making {
    /// As they were written. There are none if any is withheld.
    options: Vec<(String, String)>,
    /// The keys of those that may hold a secret.
    withheld: Vec<String>,
    /// The columns, as an Arrow IPC stream in base64.
    columns: String,
    /// For a source, each column's `METADATA FROM`, and for a sink, the result's keys.
    metadata_keys: Vec<Option<String>>,
    keys: Vec<Vec<usize>>,
    time_zone: String,
    /// What a relative `path` started from.
    directory: Option<PathBuf>,
}

impl Making {
    fn new(connector: &dyn Connector, options: &Options, columns: &Schema, time_zone: &str) -> Self {
        let is_public = |(key, value): &(&str, &str)| {
            let variable = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            variable.is_some_and(|name| !name.contains('}'))
                || SHARED_OPTIONS.contains(key)
                || WATERMARK_OPTIONS.contains(key)
                || connector.is_public(key, value)
        };
        let withheld = Vec::from_iter(options.written().filter(|it| !is_public(it)).map(|(key, _)| key.to_owned()));
        let written = options.written().filter(|_| withheld.is_empty());
        let encoded = StreamWriter::try_new(Vec::new(), columns).and_then(StreamWriter::into_inner);
        Self {
            options: written.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            withheld,
            columns: BASE64_STANDARD.encode(encoded.unwrap_or_default()),
            time_zone: time_zone.to_owned(),
            directory: local(".").filter(|path| path.to_str().is_some()),
            ..Self::default()
        }
    }

    fn of(recipe: &Recipe) -> Result<(Self, SchemaRef)> {
        let read = || {
            let making = Self::deserialize(&recipe.making).ok()?;
            let encoded = BASE64_STANDARD.decode(&making.columns).ok()?;
            let schema = StreamReader::try_new(encoded.as_slice(), None).ok()?.schema();
            Some((making, schema))
        };
        read().ok_or_else(|| Error::Failed(format!("the checkpoint's record of {} cannot be read", recipe.description)))
    }

    /// The options, with the environment filled in.
    fn options(&self) -> Result<Options> {
        if !self.withheld.is_empty() {
            return Err(Error::Refused(format!(
                "the checkpoint leaves out {}, which may be secret. Give the job file with --job",
                self.withheld.join(", ")
            )));
        }
        crate::session::options(self.options.clone()).map_err(|error| Error::Refused(error.to_string()))
    }

    /// Fails where a relative `path` leads nowhere, though it does from the job's own working directory.
    fn check_directory(&self, options: &Options) -> Result<()> {
        let Some((path, directory)) = options.clone().text("path").zip(self.directory.as_ref()) else { return Ok(()) };
        if local(&path).is_some_and(|here| !here.exists()) && directory.join(&path).exists() {
            let directory = directory.display();
            return Err(Error::Failed(format!("there is no {path} here. Run this where the job ran, in {directory}")));
        }
        Ok(())
    }

    fn into_recipe(self, description: String, is_reversible: bool) -> Recipe {
        Recipe {
            description,
            is_reversible,
            making: serde_json::to_value(self).unwrap_or_default(),
            ..Recipe::default()
        }
    }
}

fn local(path: &str) -> Option<PathBuf> {
    Folder::open(path).ok()?.local_path("")
}

pub(crate) fn of_source(
    connector: &dyn Connector,
    definition: &SourceDefinition,
    options: &Options,
    source: &dyn Source,
) -> Recipe {
    let columns = Schema::new(Vec::from_iter(definition.columns.iter().map(|column| column.field.clone())));
    let metadata_keys = definition.columns.iter().map(|column| column.metadata_key.clone()).collect();
    let making = Making { metadata_keys, ..Making::new(connector, options, &columns, &definition.time_zone) };
    making.into_recipe(source.describe(), !source.consumes_input())
}

/// The recipes of a query's sources and of its `sinks`. `side_sinks` has the columns of those for bad and late rows.
pub(crate) fn connectors(
    query: &Query,
    plan: &Plan,
    side_sinks: &[(String, SchemaRef)],
    sinks: &BTreeMap<String, Arc<dyn Sink>>,
) -> crate::Result<Connectors> {
    let sources = Relation::sources_in(&query.logical).into_iter().filter(|it| plan.sources.contains_key(&it.name));
    let sources = sources.map(|relation| (relation.name, Recipe::clone(&relation.recipe))).collect();
    let mut connectors = Connectors { sources, ..Connectors::default() };
    for (name, sink) in sinks {
        let (declared, columns, keys) = match side_sinks.iter().find(|(side, _)| side == name) {
            Some((_, columns)) => (query.session.sink(name)?, columns, Vec::new()),
            None => (&query.sink, &plan.root.schema, plan.keys.clone()),
        };
        let zone = &query.session.settings.time_zone;
        let making = Making { keys, ..Making::new(declared.connector.as_ref(), &declared.options, columns, zone) };
        let recipe = making.into_recipe(sink.describe(), sink.can_undo());
        connectors.sinks.insert(name.clone(), Recipe { is_at_once: declared.is_at_once, ..recipe });
    }
    Ok(connectors)
}

#[derive(Clone, Default)]
pub(super) struct Rebuilder {
    pub(super) registry: Registry,
    pub(super) query: Option<Query>,
}

#[async_trait]
impl Rebuild for Rebuilder {
    async fn source(&self, name: &str, recipe: &Recipe) -> Result<Arc<dyn Source>> {
        let declared =
            self.query.iter().flat_map(|query| Relation::sources_in(&query.logical)).find(|it| it.name == name);
        if let Some(relation) = declared {
            return Ok(relation.source);
        }
        let (making, schema) = Making::of(recipe)?;
        let mut options = making.options()?;
        making.check_directory(&options)?;
        let connector = self.registry.select(&mut options).map_err(|error| Error::Refused(error.to_string()))?;
        let fields = schema.fields().iter().map(|field| field.as_ref().clone());
        let columns = fields.zip(making.metadata_keys).map(|(field, metadata_key)| Column { field, metadata_key });
        let (name, columns, time_zone) = (name.to_owned(), columns.collect(), making.time_zone);
        let definition = SourceDefinition { name, columns, is_table: false, time_zone };
        Ok(Relation::new(connector.as_ref(), definition, options).await?.source)
    }

    /// The columns are always the recorded ones, which the rows of the last run have.
    async fn sink(&self, name: &str, recipe: &Recipe) -> Result<Arc<dyn Sink>> {
        let (making, schema) = Making::of(recipe)?;
        let worded = |error| match error {
            crate::Error::Refused(why) => Error::Refused(why),
            crate::Error::Failed(why) => Error::Failed(why),
        };
        let given = self
            .query
            .as_ref()
            .and_then(|query| if query.sink.name == name { Some(&query.sink) } else { query.session.sinks.get(name) });
        let declared = match given {
            Some(declared) => declared.clone(),
            None => {
                let place = crate::place::Place::named(format!("sink `{name}`"));
                DeclaredSink::new(&self.registry, name, place, making.options()?).map_err(worded)?
            }
        };
        making.check_directory(&declared.options)?;
        let sink = declared.make(schema, &making.keys, &making.time_zone).await.map_err(worded)?;
        if sink.describe() != recipe.description {
            let (now, then) = (sink.describe(), &recipe.description);
            return Err(Error::Failed(format!(
                "the sink `{name}` is now {now}, but the checkpoint's rows are in {then}"
            )));
        }
        Ok(sink)
    }
}
