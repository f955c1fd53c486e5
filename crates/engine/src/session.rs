//! The sources, tables, views and sinks that queries can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_connector::{Column, Options, Registry, SourceDefinition};
use rillway_sql::{Catalog, Statement, parse_job};

use crate::relation::Relation;
use crate::sink::DeclaredSink;
use crate::{Error, Job, Query, Result, Settings};

/// The sources, tables, views, sinks and functions that queries can name. A clone goes its own way.
#[derive(Clone)]
pub struct Session {
    pub(crate) catalog: Catalog,
    pub(crate) registry: Registry,
    pub(crate) settings: Settings,
    pub(crate) sinks: BTreeMap<String, DeclaredSink>,
}

/// Options as a user wrote them, with the environment filled in.
pub(crate) fn options(pairs: Vec<(String, String)>) -> Result<Options> {
    Options::new(pairs).and_then(|options| options.expand(|name| std::env::var(name).ok())).map_err(Error::refused)
}

impl Session {
    /// An empty session whose jobs may use the connectors of `registry`.
    pub fn new(registry: Registry, settings: Settings) -> Result<Self> {
        Ok(Self { catalog: Catalog::new(&settings.time_zone)?, registry, settings, sinks: BTreeMap::new() })
    }

    /// Takes in the declarations of `sql`, and gives its `INSERT`s, which have not started.
    pub async fn execute(&mut self, sql: &str) -> Result<Job> {
        let statements = parse_job(sql, "SQL")?.statements;
        if statements.iter().any(|statement| matches!(statement, Statement::Set { .. })) {
            return Err(Error::refused("a session's settings are fixed. Pass them to Session::new in place of SET"));
        }
        self.declare(statements).await
    }

    pub(crate) async fn declare(&mut self, statements: Vec<Statement>) -> Result<Job> {
        let mut inserts = Vec::new();
        for statement in statements {
            match statement {
                Statement::Source(relation) => self.declare_relation(&relation, false).await?,
                Statement::Table(relation) => self.declare_relation(&relation, true).await?,
                Statement::View(view) => self.catalog.add_view(&view)?,
                Statement::Sink(sink) => {
                    let place = format!("{}, sink `{}`", sink.place, sink.name);
                    let options = options(sink.options).map_err(|error| error.at(&place))?;
                    let declared = DeclaredSink::new(&self.registry, &sink.name, place.clone(), options)?;
                    if self.sinks.insert(declared.name.clone(), declared).is_some() {
                        return Err(Error::refused("another sink has this name. Rename one").at(place));
                    }
                }
                Statement::Insert(insert) => inserts.push(insert),
                Statement::Set { .. } => {}
            }
        }
        let query = |insert: &rillway_sql::Insert| {
            let sink = self.sink(&insert.sink).map_err(|error| error.at(&insert.place))?;
            Query::new(self.clone(), self.catalog.plan_insert(insert)?, sink.clone(), insert.place.clone())
        };
        Job::new(inserts.iter().map(query).collect::<Result<_>>()?)
    }

    pub(crate) fn sink(&self, name: &str) -> Result<&DeclaredSink> {
        self.sinks.get(&name.to_lowercase()).ok_or_else(|| {
            let known = Vec::from_iter(self.sinks.keys().map(|name| format!("`{name}`"))).join(", ");
            let known = if known.is_empty() { known } else { format!(", or use {known}") };
            Error::Refused(format!("there is no sink `{name}`. Declare it with CREATE SINK{known}"))
        })
    }

    async fn declare_relation(&mut self, declared: &rillway_sql::Relation, is_table: bool) -> Result<()> {
        let place = format!("{}, {} `{}`", declared.place, if is_table { "table" } else { "source" }, declared.name);
        let columns = self.catalog.stored_columns(declared)?;
        let columns = columns
            .into_iter()
            .map(|column| Column { field: column.field, metadata_key: column.metadata_key })
            .collect();
        let definition = SourceDefinition {
            name: declared.name.clone(),
            columns,
            is_table,
            time_zone: self.settings.time_zone.clone(),
        };
        let options = options(declared.options.clone()).map_err(|error| error.at(&place))?;
        let relation =
            Relation::new(&self.registry, definition, options).await.map_err(|error| Error::from(error).at(&place))?;
        Ok(self.catalog.add_relation(declared, Arc::new(relation))?)
    }
}
