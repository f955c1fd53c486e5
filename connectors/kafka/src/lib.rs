#![doc = include_str!("../README.md")]

mod client;
mod registry;
mod sink;
mod source;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Connector, Options, Result, Sink, SinkDefinition, Source, SourceDefinition};
use rillway_formats::Format;

/// The connector `kafka`: a source, a static table and a sink of Apache Kafka topics.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct KafkaConnector;

#[async_trait]
impl Connector for KafkaConnector {
    fn name(&self) -> &str {
        "kafka"
    }

    fn is_public(&self, key: &str, _value: &str) -> bool {
        let reading = ["starting_offsets", "starting_timestamp", "fail_on_data_loss", "group_id", "commit_offsets"];
        matches!(key, "bootstrap_servers" | "topic" | "topic_pattern" | "format") || reading.contains(&key)
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::KafkaSource::new(definition, options).await?))
    }

    async fn sink(&self, definition: &SinkDefinition, options: &mut Options) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::KafkaSink::new(definition, options).await?))
    }
}

/// The format of the messages' values, unless they are left as bytes.
fn value_format(options: &mut Options) -> Result<Option<Format>> {
    options.choice("format", &Format::NAMES)
}
