//! The memory sinks and the state of a server's queries, as tables.

use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::error::DataFusionError;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use rillway::{Answer, QueryTable, Registry, Result, Session, Settings};

use crate::limits::SELECT_MEMORY;
use crate::{QueryInfo, Server};

/// It has no connector, so a statement can read nothing but the tables that it is given.
static SESSION: LazyLock<Result<Session>> = LazyLock::new(|| Session::new(Registry::default(), Settings::default()));

impl Server {
    /// The memory sinks and the state tables of all queries. A query whose checkpoint cannot be read has none.
    pub async fn tables(&self) -> Vec<QueryTable> {
        let mut tables = Vec::new();
        for query in self.active_first() {
            tables.extend(query.tables().await.unwrap_or_default());
        }
        without_repeats(tables)
    }

    /// Plans a query over the tables, or answers `SHOW TABLES` or `DESCRIBE`.
    pub(crate) async fn select(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        // A look-up must not cost what the number of queries does, nor read the logs of those that are stopped.
        let (text, mut named) = (sql.to_lowercase(), Vec::new());
        for query in self.active_first() {
            let name = query.name.to_lowercase();
            if query.handle.is_some() || name.split(|c: char| !c.is_alphanumeric()).all(|word| text.contains(word)) {
                let tables = query.tables().await.unwrap_or_default();
                named.extend(tables.into_iter().filter(|table| text.contains(&table.name.to_lowercase())));
            }
        }
        let session = SESSION.as_ref().map_err(Clone::clone)?;
        let needs_all = named.is_empty() || (text.contains("show") && text.contains("tables"));
        let answer = if needs_all { None } else { session.ask(&named, sql, Some(SELECT_MEMORY)).await.ok() };
        Ok(streamed(match answer {
            Some(answer) => answer,
            // With all tables, a refusal can suggest the one that was meant.
            None => session.ask(&self.tables().await, sql, Some(SELECT_MEMORY)).await?,
        }))
    }

    /// The queries, with those that run before those that do not, since the first table of a name is the one read.
    fn active_first(&self) -> Vec<QueryInfo> {
        let mut queries: Vec<_> = self.entries().iter().map(|entry| entry.info.borrow().clone()).collect();
        queries.sort_by_key(|query| !query.status.is_active());
        queries
    }
}

impl QueryInfo {
    /// Its memory sinks and its state. If it has not run since the server started, only the state in its checkpoint.
    pub async fn tables(&self) -> Result<Vec<QueryTable>> {
        match (&self.handle, &self.folder) {
            (Some(handle), _) => Ok(handle.tables_named(&self.name)),
            (None, Some(folder)) => QueryTable::stored_as(folder, &self.name, None).await,
            (None, None) => Ok(Vec::new()),
        }
    }
}

pub(crate) fn streamed(Answer { schema, rows }: Answer) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map_err(|error| DataFusionError::Execution(error.to_string()))))
}

/// Queries may share a sink.
fn without_repeats(mut tables: Vec<QueryTable>) -> Vec<QueryTable> {
    let mut names = HashSet::new();
    tables.retain(|table| names.insert(table.name.to_lowercase()));
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    tables
}
