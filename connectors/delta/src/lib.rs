#![doc = include_str!("../README.md")]

mod data;
mod log;
mod sink;
mod source;
mod table;
mod types;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Connector, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};

/// The connector `delta`.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeltaConnector;

#[async_trait]
impl Connector for DeltaConnector {
    fn name(&self) -> &str {
        "delta"
    }

    fn is_public(&self, key: &str, value: &str) -> bool {
        let is_address = |key: &str| ["region", "endpoint", "allow_http"].iter().any(|end| key.ends_with(end));
        key.strip_prefix("storage.").is_none_or(|key| is_address(key) && !value.contains(['@', '?']))
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::DeltaSource::new(definition, options).await?))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::DeltaSink::new(definition, options).await?))
    }
}
