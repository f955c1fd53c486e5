//! Connectors by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use async_trait::async_trait;

use crate::options::nearest;
use crate::{Error, Lookup, Options, OutputMode, Result, Sink, Source};

/// Makes the sources and sinks of one outside system.
///
/// Its methods take every option that they know from `options` and check it, so that a wrong job is refused before
/// it reads data. None changes anything outside the process.
#[async_trait]
pub trait Connector: Send + Sync {
    /// What `connector = '…'` calls it.
    fn name(&self) -> &str;

    /// Whether an option is sure to hold no secret. A checkpoint records such options, so that a rollback or a repair
    /// needs no job file. `value` is as it was written, before any `${NAME}` was filled in.
    fn is_public(&self, _key: &str, _value: &str) -> bool {
        false
    }

    /// Makes a source, or a static table, which is a source that is read once and whole.
    async fn source(&self, _definition: &SourceDefinition, _options: &mut Options) -> Result<Arc<dyn Source>> {
        Err(Error::Invalid(format!("the connector '{}' cannot be read. Use it in CREATE SINK", self.name())))
    }

    /// Makes a lookup table, or gives `None` if this table is to be read whole. It is asked first for every table.
    async fn lookup(&self, _definition: &SourceDefinition, _options: &mut Options) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(None)
    }

    /// Makes a sink.
    async fn sink(&self, _definition: &SinkDefinition, _options: &mut Options) -> Result<Arc<dyn Sink>> {
        Err(Error::Invalid(format!("the connector '{}' cannot be written. Use it in CREATE SOURCE", self.name())))
    }
}

/// What a job says of a source or a static table, besides its options.
#[derive(Debug, Clone)]
pub struct SourceDefinition {
    /// Its name in the job.
    pub name: String,
    /// The declared columns, without computed ones. If only metadata columns are declared, or none, the source puts
    /// its own columns before them.
    pub columns: Vec<Column>,
    /// Whether it is a static table.
    pub is_table: bool,
    /// The zone of times that name none.
    pub time_zone: String,
}

/// A declared column.
#[derive(Debug, Clone)]
pub struct Column {
    /// Its name and type.
    pub field: Field,
    /// The key of `METADATA FROM '…'`, if the value is the source's rather than the record's.
    pub metadata_key: Option<String>,
}

/// What a job says of a sink, besides its options.
#[derive(Debug, Clone)]
pub struct SinkDefinition {
    /// Its name in the job.
    pub name: String,
    /// The columns of the rows that it will get.
    pub schema: SchemaRef,
    /// What those rows mean.
    pub mode: OutputMode,
    /// The columns that identify a row of the result, if any are known to.
    pub key: Option<Vec<usize>>,
    /// The job's time zone.
    pub time_zone: String,
}

impl SinkDefinition {
    /// The columns that the option `key` lists, in its order.
    pub fn key_columns(&self, options: &mut Options) -> Result<Option<Vec<usize>>> {
        let Some(names) = options.text("key") else { return Ok(None) };
        let (fields, mut columns) = (self.schema.fields(), Vec::new());
        for name in names.split(',').map(|name| name.trim().trim_matches('`')) {
            let shown = options.shown("key", name);
            let column = fields.iter().position(|field| field.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
                let all = self.names(&Vec::from_iter(0..fields.len()));
                Error::Invalid(format!(
                    "the option `key` names `{shown}`, which the result lacks. Its columns are {all}"
                ))
            })?;
            if columns.contains(&column) {
                return Err(Error::Invalid(format!("the option `key` names `{shown}` twice. Name it once")));
            }
            columns.push(column);
        }
        Ok(Some(columns))
    }

    /// Refuses to let a sink replace or delete rows by `key`, unless that is the result's key. By any other, two rows of
    /// the result could overwrite each other, or a changed row could leave its old self behind.
    ///
    /// Appended rows never change, so there the user's word is taken, unless the result has a key that `key` only
    /// partly covers.
    pub fn check_upsert_key(&self, key: &[usize]) -> Result<()> {
        let covers = |all: &[usize], some: &[usize]| some.iter().all(|column| all.contains(column));
        let rows_change = matches!(self.mode, OutputMode::Update | OutputMode::Changelog);
        let given = self.names(key);
        match self.key.as_deref() {
            Some(own) if covers(key, own) && (covers(own, key) || !rows_change) => Ok(()),
            Some(own) if !rows_change && !covers(own, key) => Ok(()),
            Some([]) => Err(Error::Invalid(format!(
                "the sink's key is '{given}', but the result is one row without a key. Add the key to GROUP BY"
            ))),
            Some(own) => Err(Error::Invalid(format!(
                "the sink's key is '{given}', but the result's is '{0}', so rows would overwrite each other or be left \
                 behind. Set key = '{0}'",
                self.names(own)
            ))),
            None if rows_change => Err(Error::Invalid(format!(
                "the sink's key is '{given}', but no columns are known to identify a row of the result. Select all \
                 that it is grouped by, or group it by the key"
            ))),
            None => Ok(()),
        }
    }

    fn names(&self, columns: &[usize]) -> String {
        Vec::from_iter(columns.iter().map(|&column| self.schema.field(column).name().as_str())).join(", ")
    }
}

/// The connectors that jobs may name.
#[derive(Clone, Default)]
pub struct Registry {
    connectors: BTreeMap<String, Arc<dyn Connector>>,
    /// The cure for each connector that exists and was left out.
    left_out: BTreeMap<String, String>,
}

impl Registry {
    /// Adds a connector, in place of any of the same name.
    #[must_use]
    pub fn with(mut self, connector: impl Connector + 'static) -> Self {
        self.connectors.insert(connector.name().to_lowercase(), Arc::new(connector));
        self
    }

    /// Notes a connector that this build lacks, so that a job that names it is told `cure`.
    #[must_use]
    pub fn lacking(mut self, name: &str, cure: impl Into<String>) -> Self {
        self.left_out.insert(name.to_lowercase(), cure.into());
        self
    }

    /// The connector that the option `connector` names.
    pub fn select(&self, options: &mut Options) -> Result<Arc<dyn Connector>> {
        let all = || Vec::from_iter(self.connectors.keys().map(String::as_str)).join(", ");
        let name = options.required("connector");
        let name = name.map_err(|error| Error::Invalid(format!("{error}, with one of {}", all())))?.to_lowercase();
        self.connectors.get(&name).cloned().ok_or_else(|| {
            if let Some(cure) = self.left_out.get(&name) {
                return Error::Invalid(format!("the connector '{name}' was left out of this build. {cure}"));
            }
            let hint = nearest(&name, self.connectors.keys().chain(self.left_out.keys()))
                .map(|near| format!(" Did you mean '{near}'?"));
            let (all, name) = (all(), options.shown("connector", &name));
            Error::Invalid(format!("unknown connector '{name}'.{} The connectors are {all}", hint.unwrap_or_default()))
        })
    }
}
