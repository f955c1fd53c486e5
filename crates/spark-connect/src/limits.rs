//! What the service takes at most, and how long it keeps things.

use std::time::Duration;

/// How deep a request's messages may nest. A step of a plan, or a call in an expression, takes two.
pub const NESTED_MESSAGES: usize = 2_000;
/// How many views may stand on one another.
pub const NESTED_VIEWS: usize = 100;
/// The size of one request. The client sends larger local data in parts.
pub const REQUEST_BYTES: usize = 64 << 20;
/// The size of all the parts that one session keeps.
pub const UPLOADED_BYTES: usize = 1 << 30;
/// How many sessions there may be.
pub const SESSIONS: usize = 1_000;
/// How many actions of one session may be under way or unread.
pub const OPERATIONS: usize = 1_000;
/// How many ended queries a session can still be asked about.
pub const ENDED_QUERIES: usize = 1_000;
/// How many events may wait for a slow listener. Later ones are dropped, with a warning.
pub const WAITING_EVENTS: usize = 10_000;
/// How long an action goes on while no client reads its answer.
pub const UNREAD_OPERATION: Duration = Duration::from_secs(300);
/// gRPC hangs up after half an hour without a call. A client that was silent for this long may have done only that.
pub const SILENCE: Duration = Duration::from_secs(20 * 60);
/// How long the session of such a client is kept at least.
pub const SILENT_SESSION: Duration = Duration::from_secs(24 * 3600);
