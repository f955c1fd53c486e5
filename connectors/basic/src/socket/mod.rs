//! The source that reads lines from a TCP connection.

mod cursor;
mod lines;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use arrow::datatypes::{DataType, Field, SchemaRef};
use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BadRecord, BatchStream, Connector, Cursor, Error, Options, Position, Range, Result, Scan, Source, SourceDefinition,
    Split,
};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use self::cursor::SocketCursor;
use self::lines::Line;
use crate::columns;

const BATCH_ROWS: u64 = 8192;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_LINE_BYTES: u64 = 1 << 30;

/// The connector `socket`: a source of the lines that a TCP server sends. It cannot replay, so a crash loses rows.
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
        Ok(Arc::new(Socket { host, port: port.unwrap_or_default(), max_line_bytes, schema, planned: Arc::default() }))
    }
}

/// The lines `from..to` of a query, which came over one connection.
#[derive(Serialize, Deserialize)]
struct Span {
    connection: String,
    from: u64,
    to: u64,
}

impl Versioned for Span {
    const WHAT: &'static str = "offset of a socket source";
    const VERSION: u64 = 1;
}

/// The lines of each range that has not been discarded, by its connection and start.
type Planned = BTreeMap<(String, u64), Arc<[Line]>>;

#[derive(Clone)]
struct Socket {
    host: String,
    port: u16,
    max_line_bytes: u64,
    schema: SchemaRef,
    planned: Arc<Mutex<Planned>>,
}

impl Socket {
    fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    fn batch(&self, span: &Span, scan: &Scan) -> Result<RecordBatch> {
        let within = (span.connection.clone(), 0)..=(span.connection.clone(), span.from);
        let range =
            self.planned.lock().range(within).next_back().map(|((_, start), lines)| (*start, Arc::clone(lines)));
        let lines = range
            .as_ref()
            .and_then(|(start, lines)| lines.get((span.from - start) as usize..(span.to - start) as usize));
        let lines = lines.ok_or_else(|| {
            Error::Failed(format!(
                "these lines from {} are gone: a socket cannot replay. Use a source that can",
                self.address()
            ))
        })?;
        let mut values = StringBuilder::new();
        for line in lines {
            let reason = match line.text.as_deref().map(str::from_utf8) {
                Some(Ok(text)) => {
                    values.append_value(text);
                    continue;
                }
                Some(Err(_)) => "it is not UTF-8. Send UTF-8".into(),
                None => format!("it is longer than {} bytes. Raise max_line_length", self.max_line_bytes),
            };
            let place = format!("{} line {}", self.address(), line.number);
            let record = line.text.as_deref().map(|text| String::from_utf8_lossy(text).into_owned());
            scan.report.bad_record(BadRecord { place, column: None, reason, record })?;
        }
        let values: ArrayRef = Arc::new(values.finish());
        columns::batch(&self.schema, scan, values.len(), |_| Ok(Arc::clone(&values)))
    }
}

#[async_trait]
impl Source for Socket {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn describe(&self) -> String {
        format!("socket {} (cannot replay)", self.address())
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let taken = position.map(|position| Span::from_json(&position.0)).transpose()?.map_or(0, |span| span.to);
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect((self.host.as_str(), self.port))).await;
        let stream = connected.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).map_err(|cause| {
            let (address, port) = (self.address(), self.port);
            Error::Failed(format!(
                "cannot connect to {address}: {cause}. Start the server first, as with `nc -lk {port}`"
            ))
        })?;
        Ok(Box::new(SocketCursor::new(self.clone(), stream, taken)))
    }

    async fn split(&self, range: &Range, _tasks: usize) -> Result<Vec<Split>> {
        let Span { connection, from, to } = Span::from_json(&range.0)?;
        let split = |from: u64| {
            let span = Span { connection: connection.clone(), from, to: to.min(from + BATCH_ROWS) };
            Split { work: span.to_json(), weight: span.to - from, partition: self.address() }
        };
        Ok((from..to).step_by(BATCH_ROWS as usize).map(split).collect())
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (socket, span, scan) = (self.clone(), Span::from_json(&split.work)?, scan.clone());
        Ok(stream::once(async move { socket.batch(&span, &scan) }).boxed())
    }
}
