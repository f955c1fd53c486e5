//! The connectors that the binary has.

use std::io::Write;
use std::sync::OnceLock;

use rillway::Registry;
use rillway_basic::{ConsoleConnector, MemoryConnector, NoopConnector, RateConnector, SocketConnector};
use rillway_file::FileConnector;

type Extension = Box<dyn Fn(Registry) -> Registry + Send + Sync>;

/// What a custom binary does to the built-in connectors. A process has one command line, and so one of these.
static EXTENSION: OnceLock<Extension> = OnceLock::new();

pub(crate) fn extend_with(extension: Extension) {
    EXTENSION.get_or_init(|| extension);
}

/// Adds the connector if the feature of its name is on, and otherwise the way to get it.
macro_rules! optional {
    ($registry:ident, $name:literal, $connector:ty) => {
        #[cfg(feature = $name)]
        let $registry = $registry.with(<$connector>::default());
        #[cfg(not(feature = $name))]
        let $registry = $registry.lacking($name, concat!("Build rillway with --features ", $name));
    };
}

pub(crate) fn registry(console: impl Write + Send + 'static) -> Registry {
    let registry = Registry::default()
        .with(ConsoleConnector::to(console))
        .with(FileConnector::default())
        .with(MemoryConnector::default())
        .with(NoopConnector::default())
        .with(RateConnector::default())
        .with(SocketConnector::default());
    optional!(registry, "delta", rillway_delta::DeltaConnector);
    optional!(registry, "dynamodb", rillway_dynamodb::DynamoDbConnector);
    optional!(registry, "flight", rillway_flight::FlightConnector);
    optional!(registry, "kafka", rillway_kafka::KafkaConnector);
    optional!(registry, "kinesis", rillway_kinesis::KinesisConnector);
    optional!(registry, "postgres", rillway_postgres::PostgresConnector);
    optional!(registry, "pubsub", rillway_pubsub::PubSubConnector);
    match EXTENSION.get() {
        Some(extend) => extend(registry),
        None => registry,
    }
}
