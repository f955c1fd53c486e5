//! What can go wrong with Python code.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// Is in the text of every error that the user's code raised, whichever errors it was wrapped in since.
pub const EXCEPTION: &str = "An exception was thrown from the Python worker";

/// Is in the text of every error that comes of [`Scope::interrupt`](crate::Scope::interrupt).
pub const INTERRUPTED: &str = "the Python function was interrupted";

/// The result of planning or calling a Python function.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a Python function was not planned, or gave no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It cannot be used in this way.
    #[error("{0}")]
    Refused(String),
    /// It raised an exception, or no worker could run it.
    #[error("{0}")]
    Failed(String),
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Failed(format!("rows could not be exchanged with Python: {error}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(format!("a message from the Python worker could not be read: {error}"))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::Refused(error.find_root().message().into_owned())
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::Execution(error.to_string())
    }
}
