//! What can go wrong with a file.

/// The result of a storage call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A storage failure. Each names the file by its full path or URL, without credentials.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file does not exist.
    #[error("{0} does not exist")]
    NotFound(String),
    /// A put-if-absent found a file with other contents.
    #[error("{0} already exists")]
    AlreadyExists(String),
    /// Another process holds the lock.
    #[error("{0} is in use by another process. Stop that process first")]
    Locked(String),
    /// The device or the quota has no room.
    #[error("cannot write {0}: the disk is full. Free some space and run again")]
    Full(String),
    /// A path or URL cannot be used.
    #[error("{0}")]
    Location(String),
    /// Any other failure.
    #[error("cannot {action} {place}: {cause}")]
    Failed {
        /// What was tried, such as `read`.
        action: &'static str,
        /// The file.
        place: String,
        /// What the system said.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    /// Sorts a failure of the operating system to `action` the file at `place` into its kind.
    pub fn from_io(action: &'static str, place: String, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::{NotFound, QuotaExceeded, StorageFull};
        match cause.kind() {
            NotFound => Self::NotFound(place),
            StorageFull | QuotaExceeded => Self::Full(place),
            _ => Self::Failed { action, place, cause: cause.into() },
        }
    }
}
