#![doc = include_str!("../README.md")]

mod encode;
mod fault;
mod read;
mod server;
mod sink;
mod table;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Connector, Error, Lookup, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};

/// The connector `postgres`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct PostgresConnector;

#[async_trait]
impl Connector for PostgresConnector {
    fn name(&self) -> &str {
        "postgres"
    }

    fn is_public(&self, key: &str, value: &str) -> bool {
        match key {
            "table" | "commit_table" | "create_table" | "key" | "user" | "retry_timeout" => true,
            // A password may follow the user's name, or be a parameter under any spelling.
            "url" => value.split_once("://").is_some_and(|(_, rest)| {
                !rest.contains(['?', '=']) && rest.rsplit_once('@').is_none_or(|(user, _)| !user.contains(':'))
            }),
            _ => false,
        }
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        if !definition.is_table {
            return Err(Error::Invalid(
                "a PostgreSQL table is no stream. Use CREATE TABLE, with refresh_interval or key if it changes".into(),
            ));
        }
        Ok(Arc::new(read::StaticTable::new(definition, options).await?))
    }

    async fn lookup(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Option<Arc<dyn Lookup>>> {
        let Some(key) = options.text("key") else { return Ok(None) };
        Ok(Some(Arc::new(read::LookupTable::new(definition, &key, options).await?)))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::PostgresSink::new(definition, options).await?))
    }
}
