//! Rows that a program feeds to a job, or reads from one, in the same process.

mod sink;
mod source;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Connector, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};

use self::sink::{MemorySink, Table};
use self::source::{Feed, MemorySource};

/// The connector `memory`. Clones share their rows, which are found by the name of the source or sink, in any case.
///
/// It keeps every row for as long as a clone lives, so a job that restarts in the same process loses and repeats none.
#[derive(Debug, Clone, Default)]
pub struct MemoryConnector {
    tables: Arc<Mutex<HashMap<String, Arc<Mutex<Table>>>>>,
    feeds: Arc<Mutex<HashMap<String, Arc<Feed>>>>,
}

impl MemoryConnector {
    /// What a sink holds as of one commit, or `None` if no job has opened it.
    pub fn rows(&self, sink_name: &str) -> Option<(SchemaRef, Vec<RecordBatch>)> {
        let contents = self.tables.lock().get(&sink_name.to_lowercase())?.lock().visible.clone()?;
        Some((Arc::clone(contents.schema()), contents.into_batches().collect()))
    }

    /// Lets go of a sink's rows. The next job with a sink of that name starts with none.
    pub fn forget(&self, sink_name: &str) {
        self.tables.lock().remove(&sink_name.to_lowercase());
    }

    /// Adds rows to a source, before or while a job reads it. Columns match by name, and are cast to the declared
    /// types.
    pub fn push(&self, source_name: &str, batch: RecordBatch) {
        self.feed(source_name).push(batch);
    }

    /// Ends a source: it finishes once a job has taken all that was pushed.
    pub fn close(&self, source_name: &str) {
        self.feed(source_name).close();
    }

    fn feed(&self, name: &str) -> Arc<Feed> {
        Arc::clone(self.feeds.lock().entry(name.to_lowercase()).or_default())
    }
}

#[async_trait]
impl Connector for MemoryConnector {
    fn name(&self) -> &str {
        "memory"
    }

    async fn source(&self, definition: &SourceDefinition, _options: &mut Options) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(MemorySource::new(definition, self.feed(&definition.name))?))
    }

    async fn sink(&self, definition: &SinkDefinition, _options: &mut Options) -> Result<Arc<dyn Sink>> {
        let table = Arc::clone(self.tables.lock().entry(definition.name.to_lowercase()).or_default());
        Ok(Arc::new(MemorySink { definition: definition.clone(), table }))
    }
}
