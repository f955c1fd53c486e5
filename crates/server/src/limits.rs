//! What a client may ask for. Past a limit, a request is refused.

use std::time::Duration;

/// The size of an HTTP request's body.
pub const BODY_BYTES: usize = 2 << 20;
/// The size of a request's headers.
pub const HEADER_BYTES: usize = 64 << 10;
/// The length of a job or a statement.
pub const SQL_BYTES: usize = 1 << 20;
/// The rows of an answer in JSON. Flight SQL streams, and has no such limit.
pub const RESULT_ROWS: usize = 10_000;
/// The size of an answer in JSON. One that would be larger is cut short, and says so.
pub const RESULT_BYTES: usize = 16 << 20;
/// The memory that the sorts, joins and groups of one `SELECT` may take.
pub const SELECT_MEMORY: usize = 1 << 30;
/// The size of a message that a Flight SQL client sends.
pub const FLIGHT_MESSAGE_BYTES: usize = 8 << 20;
/// The parameters of a prepared statement.
pub const PARAMETERS: usize = 10_000;
/// The rows of parameters that one call binds.
pub const PARAMETER_ROWS: usize = 1_000;
/// The answers that wait for a Flight SQL client to fetch them. A further one takes the place of the oldest.
pub const TICKETS: usize = 1_024;
/// How long such an answer is sure to wait.
pub const TICKET_TIME: Duration = Duration::from_secs(60);
/// The open connections of one port.
pub const CONNECTIONS: usize = 256;
/// The calls that one gRPC connection may have open.
pub const STREAMS: u32 = 256;
/// How long a client may take over a TLS handshake, a request's headers or its body, or to show the token.
pub const REQUEST_TIME: Duration = Duration::from_secs(30);
/// The queries of one server.
pub const QUERIES: usize = 1_000;
/// The length of a query's name. Each byte other than a letter, a digit, `_`, `-` or `+` counts as three.
pub const NAME_BYTES: usize = 200;
