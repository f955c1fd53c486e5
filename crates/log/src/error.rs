//! What can go wrong with the log.

/// The result of a log call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write the log.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the log is not what was written.
    #[error("the checkpoint file {place} is damaged: {reason}. Restore it from a backup, or start a new checkpoint")]
    Damaged {
        /// The file.
        place: String,
        /// How that shows.
        reason: String,
    },
    /// A file of the log is of a later format.
    #[error("the checkpoint file {place} has format version {version}. Use the newer rillway that wrote it")]
    TooNew {
        /// The file.
        place: String,
        /// Its version.
        version: u64,
    },
    /// Another process is running on the checkpoint.
    #[error("the checkpoint {0} is in use by another process. Stop that process, or give this one its own checkpoint")]
    InUse(String),
    /// A later writer has taken over.
    #[error("another process has taken over the checkpoint {0}, so this one has stopped. Run only one at a time")]
    Fenced(String),
    /// A file could not be read or written.
    #[error(transparent)]
    Storage(#[from] rillway_storage::Error),
    /// An entry could not be written as JSON.
    #[error("cannot encode a log entry: {0}")]
    Encode(#[from] serde_json::Error),
}
