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
    /// The job's time zone.
    pub time_zone: String,
}

/// The connectors that jobs may name.
#[derive(Clone, Default)]
pub struct Registry {
    connectors: BTreeMap<String, Arc<dyn Connector>>,
}

impl Registry {
    /// Adds a connector, in place of any of the same name.
    #[must_use]
    pub fn with(mut self, connector: impl Connector + 'static) -> Self {
        self.connectors.insert(connector.name().to_lowercase(), Arc::new(connector));
        self
    }

    /// The connector that the option `connector` names.
    pub fn select(&self, options: &mut Options) -> Result<Arc<dyn Connector>> {
        let name = options.required("connector")?.to_lowercase();
        self.connectors.get(&name).cloned().ok_or_else(|| {
            let hint = nearest(&name, self.connectors.keys()).map(|near| format!(" Did you mean '{near}'?"));
            let all = Vec::from_iter(self.connectors.keys().map(String::as_str)).join(", ");
            Error::Invalid(format!("unknown connector '{name}'.{} The connectors are {all}", hint.unwrap_or_default()))
        })
    }
}
