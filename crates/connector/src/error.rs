//! What can go wrong in a connector.

use crate::BadRecord;

/// The result of a connector call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A connector's failure. Its text names the place and the cure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is wrong: an option, a column or a mode that the connector cannot serve.
    #[error("{0}")]
    Invalid(String),
    /// The input is wrong. The user is expected to change it, so the epoch is planned anew at the restart.
    #[error("{0}")]
    BadRecord(Box<BadRecord>),
    /// A file could not be read or written.
    #[error(transparent)]
    Storage(#[from] rillway_storage::Error),
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    /// The outside system is away or busy, so trying again may help.
    #[error("{0}")]
    Interrupted(String),
    /// The outside system failed, or no longer holds what was planned.
    #[error("{0}")]
    Failed(String),
}

impl From<BadRecord> for Error {
    fn from(record: BadRecord) -> Self {
        Self::BadRecord(Box::new(record))
    }
}
