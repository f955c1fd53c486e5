//! One connection. It is read only when a range is asked for, so no task runs in the background.

use std::io::{self, ErrorKind};

use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Budget, Cursor, Error, Partition, Position, Range, Result, Status};
use serde_json::json;
use tokio::net::TcpStream;
use uuid::Uuid;

use super::lines::Lines;
use super::{Socket, Span};

const READ_BYTES: usize = 64 << 10;
/// The most reads of one look. It ends a look at a peer that sends one endless line.
const MAX_READS: usize = 256;

pub(super) struct SocketCursor {
    socket: Socket,
    connection: String,
    /// Gone once the connection has ended.
    stream: Option<TcpStream>,
    /// Why it ended, unless the peer closed it. It is reported after the lines that came before.
    failure: Option<io::Error>,
    lines: Lines,
    /// How many lines this query has taken, in all its runs.
    taken: u64,
    is_frozen: bool,
}

impl SocketCursor {
    pub(super) fn new(socket: Socket, stream: TcpStream, taken: u64) -> Self {
        let (connection, lines) = (Uuid::new_v4().to_string(), Lines::new(socket.max_line_bytes));
        Self { socket, connection, stream: Some(stream), failure: None, lines, taken, is_frozen: false }
    }

    fn receive(&mut self) {
        let mut buffer = vec![0; READ_BYTES];
        for _ in 0..MAX_READS {
            let Some(stream) = self.stream.as_ref().filter(|_| !self.is_frozen && !self.lines.is_full()) else {
                return;
            };
            match stream.try_read(&mut buffer) {
                Ok(0) => {
                    self.lines.finish();
                    self.stream = None;
                }
                Ok(length) => self.lines.push(&buffer[..length]),
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                Err(cause) => (self.stream, self.failure) = (None, Some(cause)),
            }
        }
    }
}

#[async_trait]
impl Cursor for SocketCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        self.receive();
        let lines = match budget {
            Budget::Unlimited => self.lines.take(u64::MAX, u64::MAX),
            Budget::Limited { rows, bytes } => self.lines.take(rows.unwrap_or(u64::MAX), bytes),
        };
        if lines.is_empty() {
            let Some(cause) = &self.failure else { return Ok(None) };
            let address = self.socket.address();
            return Err(Error::Failed(format!("the connection to {address} broke: {cause}. Run again to reconnect")));
        }
        let span = Span { connection: self.connection.clone(), from: self.taken, to: self.taken + lines.len() as u64 };
        self.taken = span.to;
        self.socket.planned.lock().insert((span.connection.clone(), span.from), lines.into());
        Ok(Some(Range(span.to_json())))
    }

    fn advance(&mut self, range: &Range) -> Result<()> {
        self.taken = Span::from_json(&range.0)?.to;
        Ok(())
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        let Span { from, to, .. } = Span::from_json(&range.0)?;
        let (lost, address) = (to.saturating_sub(from), self.socket.address());
        tracing::warn!("{lost} lines from {address} were not committed and are lost, as a socket cannot replay");
        Ok(None)
    }

    async fn freeze(&mut self) -> Result<()> {
        self.receive();
        self.is_frozen = true;
        Ok(())
    }

    fn position(&self) -> Position {
        Position(Span { connection: String::new(), from: 0, to: self.taken }.to_json())
    }

    fn status(&self) -> Status {
        Status {
            offset: json!(self.taken),
            partitions: vec![Partition { name: self.socket.address(), has_backlog: !self.lines.is_empty() }],
            fraction: None,
            is_cut: false,
            finished: self.stream.is_none() && self.failure.is_none() && self.lines.is_empty(),
        }
    }

    async fn ready(&mut self) {
        match &self.stream {
            _ if !self.lines.is_empty() || self.failure.is_some() => {}
            // `next` meets any error again, and reports it.
            Some(stream) if !self.is_frozen => drop(stream.readable().await),
            _ => std::future::pending().await,
        }
    }

    async fn discard(&mut self, range: &Range) -> Result<()> {
        let span = Span::from_json(&range.0)?;
        self.socket.planned.lock().retain(|(connection, from), _| *connection != span.connection || *from >= span.to);
        Ok(())
    }
}
