//! What can go wrong with state.

/// The result of a state call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a store or of its checkpoint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A checkpoint file is not what was written.
    #[error("the checkpoint file {place} is damaged: {reason}. Restore it from a backup, or start a new checkpoint")]
    Damaged {
        /// The file.
        place: String,
        /// How that shows.
        reason: String,
    },
    /// A checkpoint file is of a later format.
    #[error("the checkpoint file {place} has format version {version}. Use the newer rillway that wrote it")]
    TooNew {
        /// The file.
        place: String,
        /// Its version.
        version: String,
    },
    /// The memory store has used its budget up.
    #[error(
        "the state has outgrown its memory budget of {}. Set state.backend = rocksdb to keep it on disk, or raise \
         state.memory. Either goes on from the same checkpoint",
        in_units(*.bytes)
    )]
    OverBudget {
        /// The budget.
        bytes: usize,
    },
    /// A store cannot use its working files.
    #[error(
        "cannot keep state in {place}: {reason}. Make room there, or set state.dir to a writable folder on a local \
         disk. The checkpoint is unharmed"
    )]
    Scratch {
        /// The folder.
        place: String,
        /// What went wrong.
        reason: String,
    },
    /// The rows cannot be kept.
    #[error("{0}")]
    Unsupported(String),
    /// A [`Merger`](crate::Merger) failed.
    #[error("cannot merge state files: {0}")]
    Merger(String),
    /// A file could not be read or written.
    #[error(transparent)]
    Storage(#[from] rillway_storage::Error),
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    /// Background work ended without a result.
    #[error("a checkpoint task stopped: {0}")]
    Task(#[from] tokio::task::JoinError),
}

fn in_units(bytes: usize) -> String {
    if bytes < 1 << 20 { format!("{bytes} bytes") } else { format!("{} MB", bytes >> 20) }
}
