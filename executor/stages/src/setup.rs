//! What an executor is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::{OnError, Source};
use rillway_driver::{Error, Result};
use rillway_state::Backend;

use crate::StaticTables;

/// What a plan needs around it to run.
#[non_exhaustive]
pub struct Setup {
    /// The name of the sink that gets the answer.
    pub sink: String,
    /// The plan's sources, by name.
    pub sources: BTreeMap<String, SourceSetup>,
    /// Answers the plan's queries over static tables.
    pub tables: Arc<dyn StaticTables>,
    /// Where state is kept.
    pub backend: Arc<dyn Backend>,
    /// Into how many partitions keys are dealt, and how many tasks share a source.
    pub partitions: usize,
}

impl Setup {
    /// One partition, and no static table. `sources` are the plan's, by name, and a bad record in any stops the query.
    pub fn new(
        sources: impl IntoIterator<Item = (String, Arc<dyn Source>)>,
        sink: &str,
        backend: Arc<dyn Backend>,
    ) -> Self {
        let sources = sources.into_iter().map(|(name, source)| (name, SourceSetup::new(source))).collect();
        Self { sink: sink.to_owned(), sources, tables: Arc::new(NoTables), backend, partitions: 1 }
    }
}

struct NoTables;

#[async_trait]
impl StaticTables for NoTables {
    async fn load(&self, _index: usize) -> Result<RecordBatch> {
        Err(Error::Refused("the plan reads a static table. Set `Setup::tables` to what answers it".to_owned()))
    }

    fn refresh_interval(&self, _index: usize) -> Option<Duration> {
        None
    }
}

/// A source, and where its rows go when they cannot be used.
#[derive(Clone)]
#[non_exhaustive]
pub struct SourceSetup {
    /// The source.
    pub source: Arc<dyn Source>,
    /// What to do with its bad records.
    pub on_error: OnError,
    /// The sink for those that are kept.
    pub dead_letter: Option<String>,
    /// The sink for its late rows.
    pub late_rows: Option<String>,
}

impl SourceSetup {
    /// A source whose bad records stop the query, and whose late rows are not kept.
    pub fn new(source: Arc<dyn Source>) -> Self {
        Self { source, on_error: OnError::Fail, dead_letter: None, late_rows: None }
    }
}
