//! The sources, tables, views and sinks that queries can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use datafusion::catalog::TableProvider;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use rillway_connector::{Column, Lookup, LookupOptions, LookupTable, Options, Registry, SourceDefinition};
use rillway_functions::{parse_ddl_type, with_zone};
use rillway_sql::{Catalog, Statement, parse_job};

use crate::lookup::LookupProvider;
use crate::mistakes::{check_targets, check_unknown};
use crate::place::Place;
use crate::relation::Relation;
use crate::sink::DeclaredSink;
use crate::table::scan;
use crate::{DataFrame, Error, Job, Query, Reader, Result, Settings};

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

    /// The answer of a SQL query over what has been declared and registered.
    pub fn sql(&self, query: &str) -> Result<DataFrame> {
        Ok(DataFrame { session: self.clone(), plan: self.catalog.plan_sql(query)? })
    }

    /// Describes a source. Checkpoints know it by `name`.
    pub fn read_stream(&self, name: &str) -> Reader {
        Reader::new(self.clone(), name, false)
    }

    /// Describes a static table.
    pub fn read(&self, name: &str) -> Reader {
        Reader::new(self.clone(), name, true)
    }

    /// Lets SQL name `rows`.
    pub fn create_view(&mut self, name: &str, rows: DataFrame) -> Result<()> {
        self.catalog.add_plan(name, rows.plan.clone())?;
        self.adopt_late_rows(&rows)
    }

    /// Lets SQL read `provider` as a static table under `name`, and gives its rows.
    pub fn register_table(&mut self, name: &str, provider: Arc<dyn TableProvider>) -> Result<DataFrame> {
        let plan = scan(name, provider)?;
        self.catalog.add_plan(name, plan.clone())?;
        Ok(self.frame(plan))
    }

    /// Lets SQL join `lookup` under `name`, and gives it for DataFrames to join.
    pub fn register_lookup(
        &mut self,
        name: &str,
        lookup: impl Lookup + 'static,
        options: LookupOptions,
    ) -> Result<DataFrame> {
        let provider = LookupProvider::new(LookupTable { name: name.to_owned(), lookup: Arc::new(lookup), options })?;
        self.register_table(name, Arc::new(provider))
    }

    /// Adds a scalar function, in place of any of its name. DataFrames that were made earlier do not see it.
    pub fn register_udf(&mut self, function: ScalarUDF) -> Result<()> {
        self.catalog.state_mut().register_udf(Arc::new(function))?;
        Ok(())
    }

    /// Adds an aggregate function, in place of any of its name. Between epochs, what its accumulator gives from `state`
    /// is stored, and later handed to `merge_batch` of a new one.
    pub fn register_udaf(&mut self, function: AggregateUDF) -> Result<()> {
        self.catalog.state_mut().register_udaf(Arc::new(function))?;
        Ok(())
    }

    pub(crate) async fn declare(&mut self, statements: Vec<Statement>) -> Result<Job> {
        check_targets(&statements, |name| self.sinks.contains_key(name))?;
        let (mut inserts, mut clauses_of_views) = (Vec::new(), Vec::new());
        for statement in statements {
            match statement {
                Statement::Source(relation) => self.declare_relation(&relation, false).await?,
                Statement::Table(relation) => self.declare_relation(&relation, true).await?,
                Statement::View(view) => {
                    self.catalog.add_view(&view)?;
                    clauses_of_views.extend(view.parts);
                }
                Statement::Sink(sink) => {
                    let place = Place::of_declaration("sink", &sink.name, &sink.place, &sink.parts);
                    let options = options(sink.options).map_err(|error| place.blame(error))?;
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
            let place = Place::new(&insert.place, [&insert.parts[..], &clauses_of_views].concat());
            Query::new(self.clone(), self.catalog.plan_insert(insert)?, sink.clone(), place)
        };
        Job::new(inserts.iter().map(query).collect::<Result<_>>()?)
    }

    /// The plan of all the rows and columns that SQL knows as `name`.
    pub(crate) fn select_all(&self, name: &str) -> Result<LogicalPlan> {
        Ok(self.catalog.plan_sql(&format!("SELECT * FROM `{}`", name.replace('`', "``")))?)
    }

    /// A source's late rows are found by its name, which only the session of `rows` may know so far.
    pub(crate) fn adopt_late_rows(&mut self, rows: &DataFrame) -> Result<()> {
        for source in Relation::sources_in(&rows.plan) {
            if source.late_rows.is_some()
                && self.select_all(&source.name).is_err()
                && let Ok(plan) = rows.session.select_all(&source.name)
            {
                self.catalog.add_plan(&source.name, plan)?;
            }
        }
        Ok(())
    }

    pub(crate) fn sink(&self, name: &str) -> Result<&DeclaredSink> {
        self.sinks.get(&name.to_lowercase()).ok_or_else(|| {
            let known = Vec::from_iter(self.sinks.keys().map(|name| format!("`{name}`"))).join(", ");
            let known = if known.is_empty() { known } else { format!(", or use {known}") };
            Error::Refused(format!("there is no sink `{name}`. Declare it with CREATE SINK{known}"))
        })
    }

    async fn declare_relation(&mut self, declared: &rillway_sql::Relation, is_table: bool) -> Result<()> {
        let kind = if is_table { "table" } else { "source" };
        let place = Place::of_declaration(kind, &declared.name, &declared.place, &declared.parts);
        let columns = self.catalog.stored_columns(declared)?;
        let columns = columns
            .into_iter()
            .map(|column| Column { field: column.field, metadata_key: column.metadata_key })
            .collect();
        let definition = SourceDefinition {
            name: declared.name.clone(),
            columns,
            is_table,
            time_zone: self.catalog.time_zone().to_owned(),
        };
        let provider =
            self.provider(definition, declared.options.clone(), &place).await.map_err(|error| place.blame(error))?;
        Ok(self.catalog.add_relation(declared, provider)?)
    }

    /// What the plans of a source, a static table or a lookup table scan.
    pub(crate) async fn provider(
        &self,
        definition: SourceDefinition,
        pairs: Vec<(String, String)>,
        place: &Place,
    ) -> Result<Arc<dyn TableProvider>> {
        let mut options = options(pairs)?;
        let connector = self.registry.select(&mut options)?;
        if definition.is_table
            && let Some(lookup) = connector.lookup(&definition, &mut options).await?
        {
            let table = LookupTable { name: definition.name, lookup, options: LookupOptions::read(&mut options)? };
            check_unknown(&options)?;
            return Ok(Arc::new(LookupProvider::new(table)?));
        }
        Ok(Arc::new(Relation { place: place.clone(), ..Relation::new(connector.as_ref(), definition, options).await? }))
    }

    /// Reads a list of columns, such as `page STRING, ts TIMESTAMP`.
    pub(crate) fn columns(&self, text: &str) -> Result<Fields> {
        match with_zone(parse_ddl_type(text)?, self.catalog.time_zone()) {
            DataType::Struct(fields) => Ok(fields),
            _ => {
                Err(Error::Refused(format!("'{text}' is not a list of columns. Write it like 'page STRING, n BIGINT'")))
            }
        }
    }
}
