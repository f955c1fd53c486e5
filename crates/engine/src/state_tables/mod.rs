//! A query's state and its memory sinks, as tables that SQL reads.

mod catalog;
mod files;
mod keys;
mod listing;
mod provider;
mod snapshot;
mod statement;
mod stored;
mod value;
mod view;

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;

pub(crate) use self::catalog::Tables;
use self::provider::Provider;
pub(crate) use self::view::hints;
use crate::table::scan;
use crate::{QueryHandle, Result, Session};

/// What a [`QueryTable`] shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableKind {
    /// What an operator keeps between epochs.
    State,
    /// The rows of a memory sink.
    Sink,
}

impl fmt::Display for TableKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::State { "state" } else { "sink" })
    }
}

/// A table of a query's state, or one of its memory sinks.
///
/// Each statement reads it anew. All tables of one query that one statement reads are of one committed epoch.
#[derive(Debug, Clone)]
pub struct QueryTable {
    /// Its name in SQL.
    pub name: String,
    /// The name of its query.
    pub query: String,
    /// What it shows.
    pub kind: TableKind,
    /// What people call its operator or its sink.
    pub label: String,
    provider: Arc<Provider>,
}

impl QueryTable {
    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.provider.schema()
    }

    /// The table, for a [`Session`] or for DataFusion.
    pub fn provider(&self) -> Arc<dyn TableProvider> {
        Arc::clone(&self.provider) as _
    }

    /// The time zone of its query.
    pub fn time_zone(&self) -> &str {
        &self.provider.origin.time_zone
    }
}

impl QueryHandle {
    /// The query's memory sinks, under their own names, and its state, under names such as `QUERY_aggregate`.
    ///
    /// Once the query has ended, its state is read from its checkpoint.
    pub fn tables(&self) -> Vec<QueryTable> {
        self.tables_named(self.name())
    }

    /// The same, as if the query's name were `query`.
    pub fn tables_named(&self, query: &str) -> Vec<QueryTable> {
        self.tables.named(query)
    }
}

impl Session {
    /// Lets SQL read each of `tables`. One whose name is taken is passed over, as queries may share a sink.
    pub fn register_tables(&mut self, tables: &[QueryTable]) -> Result<()> {
        for table in tables {
            // A name that is taken is the only reason for a refusal.
            let _ = self.catalog.add_plan(&table.name, scan(&table.name, table.provider())?);
        }
        Ok(())
    }
}
