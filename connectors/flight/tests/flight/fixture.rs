//! Sources, sinks and their clients on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use arrow::datatypes::Schema;
use arrow_flight::FlightClient;
use rillway_connector::*;
use rillway_flight::FlightConnector;
use rillway_storage::Folder;
use tonic::transport::Endpoint;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A free port below those that the system hands out, so that nothing takes it between two runs.
pub(crate) fn port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next = || 20_000 + (std::process::id() % 100) as u16 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(next).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn options(listen: impl ToString, others: Pairs<'_>) -> Result<Options> {
    Options::new(others.iter().copied().chain([("listen", listen.to_string().as_str())]))
}

pub(crate) async fn source(listen: impl ToString, schema: &Schema, others: Pairs<'_>) -> Result<Arc<dyn Source>> {
    let columns = schema.fields().iter().map(|field| Column { field: (**field).clone(), metadata_key: None }).collect();
    let definition = SourceDefinition { name: "events".into(), columns, is_table: false, time_zone: "UTC".into() };
    let mut options = options(listen, others)?;
    let source = FlightConnector::default().source(&definition, &mut options).await?;
    options.finish().map(|()| source)
}

pub(crate) fn in_folder(source: Result<Arc<dyn Source>>, folder: &Folder) -> Arc<dyn Source> {
    let context = SourceContext {
        query: "query".into(),
        scratch: folder.clone(),
        is_continuous: false,
        is_read_elsewhere: false,
    };
    source.unwrap().for_query(&context).unwrap()
}

pub(crate) async fn sink(port: u16, schema: &Schema, mode: OutputMode, others: Pairs<'_>) -> Arc<dyn Sink> {
    let schema = Arc::new(schema.clone());
    let definition = SinkDefinition { name: "result".into(), schema, mode, key: None, time_zone: "UTC".into() };
    let mut options = options(port, others).unwrap();
    let sink = FlightConnector::default().sink(&definition, &mut options).await.unwrap();
    options.finish().map(|()| sink).unwrap()
}

pub(crate) fn client(port: u16) -> FlightClient {
    FlightClient::new(Endpoint::new(format!("http://127.0.0.1:{port}")).unwrap().connect_lazy())
}

/// The columns of `kit::numbered`.
pub(crate) fn numbered() -> Schema {
    (*kit::numbered(0..0).schema()).clone()
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("a failure").to_string();
    assert!(message.contains(words), "{message}");
}
