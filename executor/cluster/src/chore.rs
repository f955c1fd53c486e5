//! Work of the driver's that touches rows, and so is handed to a worker as a job of one task.
//!
//! A worker keeps a sink or a cursor between chores. Each chore names the attempt that did the last, and says all that
//! another worker needs to take over.

use std::time::Duration;

use rillway_connector::{Budget, CommitId, Epoch, Position, Range, Staged, Status};
use rillway_state::{Merge, Segment};
use serde::{Deserialize, Serialize};

/// A worker drops a cursor of which it has not heard for this long: the driver is gone, or has given it to another.
pub(crate) const LEASE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Chore {
    /// `work` is part of its files' names.
    Merge {
        table: String,
        merge: Merge,
        work: String,
    },
    /// `retained_from` is the first epoch that a rollback may undo, if any.
    Sink {
        name: String,
        retained_from: Option<Epoch>,
        call: SinkCall,
    },
    Cursor {
        source: String,
        standing: Standing,
        call: CursorCall,
    },
    /// Wait a while for a cursor to have input.
    Watch {
        source: String,
    },
    /// Renew a cursor's lease.
    Keep {
        source: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum SinkCall {
    Publish(CommitId, Vec<(Epoch, Vec<Staged>)>),
    Tend,
    Close,
}

/// Where a cursor stands before a call.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub(crate) position: Position,
    pub(crate) is_frozen: bool,
    /// The ranges that it has yet to be told to discard.
    pub(crate) spent: Vec<Range>,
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
