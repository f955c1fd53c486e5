#![doc = include_str!("../README.md")]

mod decode;
mod encode;
mod fence;
mod lookup;
mod number;
mod sink;
mod table;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_aws::TargetSink;
use rillway_connector::{Connector, Error, Lookup, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};

use self::lookup::TableLookup;
use self::sink::Upserts;

/// The connector `dynamodb`: an upsert sink and a lookup table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DynamoDbConnector;

#[async_trait]
impl Connector for DynamoDbConnector {
    fn name(&self) -> &str {
        "dynamodb"
    }

    async fn source(&self, _definition: &SourceDefinition, _options: &mut Options) -> Result<Arc<dyn Source>> {
        Err(Error::Invalid(
            "a DynamoDB table is read only by key. Declare it with CREATE TABLE, and join it on its key".into(),
        ))
    }

    async fn lookup(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Option<Arc<dyn Lookup>>> {
        Ok(Some(Arc::new(TableLookup::new(definition, options).await?)))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(TargetSink::new(Upserts::new(definition, options).await?)))
    }
}
