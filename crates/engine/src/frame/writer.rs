//! Ends a DataFrame in a sink.

use std::sync::Arc;

use arrow::array::RecordBatch;
use rillway_connector::{Connector, Epoch, OutputMode};
use rillway_operators::processor::UserResult;

use super::DataFrame;
use super::foreach::{ForeachBatch, ForeachRow, ForeachWriter};
use crate::place::Place;
use crate::sink::DeclaredSink;
use crate::{Query, QueryHandle, Result, RunOptions};

/// Describes a query's sink, with the connectors and options of a job file or with a function.
#[must_use]
pub struct StreamWriter {
    rows: DataFrame,
    name: String,
    options: Vec<(String, String)>,
    function: Option<Arc<dyn Connector>>,
}

impl StreamWriter {
    pub(super) fn new(rows: DataFrame, name: &str) -> Self {
        Self { rows, name: name.to_owned(), options: Vec::new(), function: None }
    }

    /// Sets the connector, such as `file`.
    pub fn connector(self, name: &str) -> Self {
        self.option("connector", name)
    }

    /// Sets a connector that the session's registry need not have.
    pub fn to(self, connector: impl Connector + 'static) -> Self {
        Self { function: Some(Arc::new(connector)), ..self }
    }

    /// Sets an option. `${NAME}` in its value reads the environment.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.push((key.to_owned(), value.to_string()));
        self
    }

    /// Sets what the sink gets of each epoch. Append by default.
    pub fn output_mode(self, mode: OutputMode) -> Self {
        self.option("output_mode", mode)
    }

    /// Calls `function` with each epoch and all its rows, in order, once the epoch is committed.
    ///
    /// An epoch comes again, with the same rows, only after a failure or a crash during or just after its call. So a
    /// function that stores the epoch with its output is exactly once.
    pub fn foreach_batch<Done>(self, function: impl Fn(Epoch, Vec<RecordBatch>) -> Done + Send + Sync + 'static) -> Self
    where
        Done: Future<Output = UserResult> + Send + 'static,
    {
        Self { function: Some(Arc::new(ForeachBatch::connector(function))), ..self }
    }

    /// Hands `writer` each row, with the same guarantee as [`foreach_batch`](Self::foreach_batch).
    pub fn foreach<Row: serde::de::DeserializeOwned + 'static>(self, writer: impl ForeachWriter<Row>) -> Self {
        Self { function: Some(Arc::new(ForeachRow::connector(writer))), ..self }
    }

    /// The query, which can be explained, started or run as a batch.
    pub fn query(self) -> Result<Query> {
        let (DataFrame { session, plan }, place) = (self.rows, Place::named(format!("the query `{}`", self.name)));
        let options = crate::session::options(self.options).map_err(|error| error.at(&place))?;
        let sink = match self.function {
            Some(function) => DeclaredSink::with(function, &self.name, place.clone(), options),
            None => DeclaredSink::new(&session.registry, &self.name, place.clone(), options),
        };
        Query::new(session, plan, sink?, place)
    }

    /// Starts the query.
    pub async fn start(self, options: &RunOptions) -> Result<QueryHandle> {
        self.query()?.start(options).await
    }
}
