//! Why a job did not run to its end.

use std::any::Any;
use std::fmt::Display;

use datafusion::error::DataFusionError;

/// The result of a call on the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job did not run to its end. The text names the place and the cure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job was turned away before it read any data.
    #[error("{0}")]
    Refused(String),
    /// The run failed. What was committed stays, and a restart goes on from there.
    #[error("{0}")]
    Failed(String),
}

impl Error {
    pub(crate) fn refused(reason: impl Display) -> Self {
        Self::Refused(reason.to_string())
    }

    pub(crate) fn failed(reason: impl Display) -> Self {
        Self::Failed(reason.to_string())
    }

    /// The failure that a caught panic stands for.
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let message = payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref().map(String::as_str));
        Self::Failed(format!("panicked: {}", message.unwrap_or("without a message")))
    }

    /// The same error, with the lines of the job file `file` that it points at. What may be secret is left out of them.
    #[must_use]
    pub fn with_excerpts(self, sql: &str, file: &str) -> Self {
        match self {
            Self::Refused(reason) => Self::Refused(rillway_sql::with_excerpts(&reason, sql, file)),
            Self::Failed(reason) => Self::Failed(rillway_sql::with_excerpts(&reason, sql, file)),
        }
    }

    /// The same error, said to be about `place`.
    #[must_use]
    pub(crate) fn at(self, place: impl Display) -> Self {
        match self {
            Self::Refused(reason) => Self::Refused(format!("{place}: {reason}")),
            Self::Failed(reason) => Self::Failed(format!("{place}: {reason}")),
        }
    }
}

impl From<rillway_sql::Error> for Error {
    fn from(error: rillway_sql::Error) -> Self {
        Self::refused(error)
    }
}

impl From<rillway_connector::Error> for Error {
    fn from(error: rillway_connector::Error) -> Self {
        if matches!(error, rillway_connector::Error::Invalid(_)) { Self::refused(error) } else { Self::failed(error) }
    }
}

impl From<rillway_driver::Error> for Error {
    fn from(error: rillway_driver::Error) -> Self {
        if error.is_refusal() { Self::refused(error) } else { Self::failed(error) }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        match error.find_root() {
            root @ (DataFusionError::Plan(_)
            | DataFusionError::SchemaError(..)
            | DataFusionError::NotImplemented(_)) => Self::refused(root.message()),
            root => Self::failed(root.message()),
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::failed(error)
    }
}
