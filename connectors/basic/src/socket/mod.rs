//! The source that reads lines from a TCP connection.

mod connection;
mod lines;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, SchemaRef};
use async_trait::async_trait;
use rillway_connector::{
    BadRecord, Connector, Error, Feed, Inbox, Options, Result, Scan, Seat, Source, SourceDefinition, Spool,
    SpoolOptions,
};
use tokio::net::TcpStream;

use self::connection::Connection;
use crate::columns;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: u64 = 1 << 30;

/// The connector `socket`: a source of the lines that a TCP server sends. A line is safe once it is in the
/// checkpoint; a crash loses those that were on their way.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SocketConnector;

#[async_trait]
impl Connector for SocketConnector {
    fn name(&self) -> &str {
        "socket"
    }

    async fn source(&self, definition: &SourceDefinition, options: &mut Options) -> Result<Arc<dyn Source>> {
        if definition.is_table {
            return Err(Error::Invalid("the connector 'socket' is no table. Use it in CREATE SOURCE".into()));
        }
        let host = options.required("host")?;
        options.required("port")?;
        let port = options
            .parsed("port", "a number from 1 to 65535", |text| text.trim().parse().ok().filter(|&port| port > 0))?;
        let max_line_bytes = options.bytes("max_line_length")?.unwrap_or(DEFAULT_MAX_LINE_BYTES);
        if max_line_bytes > MAX_LINE_BYTES {
            return Err(Error::Invalid("the option `max_line_length` must be at most '1 GB'".into()));
        }
        let schema = columns::choose("socket", definition, &[(Field::new("value", DataType::Utf8, true), "STRING")])?;
        let socket = Socket { host, port: port.unwrap_or_default(), max_line_bytes, schema };
        Ok(Arc::new(Spool::new(socket, SpoolOptions::read(options)?)))
    }
}

struct Socket {
    host: String,
    port: u16,
    max_line_bytes: u64,
    schema: SchemaRef,
}

impl Socket {
    fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

#[async_trait]
impl Feed for Socket {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn describe(&self) -> String {
        format!("socket {}", self.address())
    }

    /// Lines have no ids, so the address may change between runs.
    fn identity(&self) -> String {
        "socket".into()
    }

    fn is_exclusive(&self) -> bool {
        false
    }

    fn seat(&self) -> Seat {
        Seat::OneWorker
    }

    async fn connect(&self) -> Result<Box<dyn Inbox>> {
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((self.host.as_str(), self.port))).await;
        let stream = connected.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).map_err(|cause| {
            let (address, port) = (self.address(), self.port);
            Error::Failed(format!(
                "cannot connect to {address}: {cause}. Start the server first, as with `nc -lk {port}`"
            ))
        })?;
        Ok(Box::new(Connection::new(self.address(), stream, self.max_line_bytes)))
    }

    fn decode(&self, records: &RecordBatch, scan: &Scan) -> Result<Vec<RecordBatch>> {
        let mut values = StringBuilder::new();
        for (number, text) in lines::stored(records) {
            let reason = match text.map(str::from_utf8) {
                Some(Ok(text)) => {
                    values.append_value(text);
                    continue;
                }
                Some(Err(_)) => "it is not UTF-8, and stays in the checkpoint. Use a new checkpoint",
                None => {
                    "it is longer than max_line_length was when it came, and was not kept. Raise that and use a new \
                         checkpoint"
                }
            };
            let place = format!("{} line {number}", self.address());
            let record = text.map(|text| String::from_utf8_lossy(text).into_owned());
            scan.report.bad_record(BadRecord { place, column: None, reason: reason.into(), record })?;
        }
        let values: ArrayRef = Arc::new(values.finish());
        Ok(vec![columns::batch(&self.schema, scan, values.len(), |_| Ok(Arc::clone(&values)))?])
    }
}
