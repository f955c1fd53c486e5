#![doc = include_str!("../README.md")]

mod listen;
mod referral;
mod service;
mod sink;
mod source;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Connector, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};

/// The connector `flight`: a source that clients push batches to, and a sink that clients subscribe to.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FlightConnector;

#[async_trait]
impl Connector for FlightConnector {
    fn name(&self) -> &str {
        "flight"
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::spool(definition, options)?))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::FlightSink::new(definition, options)?))
    }
}
