//! Work of the driver's that touches rows, and so is handed to a worker as a job of one task.
//!
//! A worker keeps a sink or a cursor between chores. Each call names the attempt that made the last, and only the worker
//! that has what that left takes it. If it is gone, the driver has another open it anew.

use std::net::SocketAddr;
use std::time::Duration;

use rillway_connector::{Budget, CommitId, Epoch, Position, Range, Staged, Status};
use rillway_state::{Merge, Segment};
use serde::{Deserialize, Serialize};

use crate::protocol::Failure;

/// A worker drops a cursor, or a sink with clients, of which it has not heard for this long: the driver is gone, or has
/// given it to another.
pub(crate) const LEASE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Chore {
    /// `work` is part of its files' names.
    Merge { table: String, merge: Merge, work: String },
    /// `standing` is a cursor's. Any other worker than `only_on` gives [`Reply::Gone`].
    Open { subject: Subject, standing: Option<Standing>, only_on: Option<String> },
    /// `retained_from` is the first epoch that a rollback may undo, if any.
    Sink { name: String, retained_from: Option<Epoch>, call: SinkCall },
    /// `spent` are the ranges that it has yet to be told to discard.
    Cursor { source: String, spent: Vec<Range>, call: CursorCall },
    /// Wait a while for a cursor to have input.
    Watch { source: String },
    /// Have a lease end after `time`. It names the attempt that opened the subject.
    Lease { subject: Subject, time: Duration },
}

/// What a worker keeps, by its name in the job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Subject {
    Source(String),
    Sink(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SinkCall {
    Publish(CommitId, Vec<(Epoch, Vec<Staged>)>),
    Tend,
    Close,
}

/// Where a cursor stands between two calls.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) position: Position,
    pub(crate) is_frozen: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum CursorCall {
    Next(Budget),
    Resume(Range),
    Freeze,
    Survey,
    Discard,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) enum Reply {
    #[default]
    Done,
    Merged(Vec<Segment>),
    /// Where it awaits clients.
    Opened(Option<SocketAddr>),
    /// The worker does not have what the chore names, and has done nothing.
    Gone,
    /// The call failed, and the worker has dropped its subject. So Ballista's next try would find nothing.
    Failed(Failure),
    /// When the sink is to be tended.
    DueIn(Option<Duration>),
    Looked(Box<Look>),
    /// The cursor that was watched has nothing yet.
    Silent,
}

/// What a call of a cursor gave, and where it left it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Look {
    pub(crate) range: Option<Range>,
    pub(crate) unsettled: Option<Vec<String>>,
    pub(crate) position: Position,
    pub(crate) status: Status,
}
