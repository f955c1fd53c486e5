//! Why a query cannot be planned.

use datafusion::error::DataFusionError;

/// The result of planning.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a query cannot be planned.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The query cannot be kept current in this output mode. The text says why, and what would make it valid.
    #[error("{0}")]
    Refused(String),
    /// An expression could not be compiled.
    #[error("{}", .0.strip_backtrace())]
    Expression(#[from] DataFusionError),
}

pub(crate) fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Refused(reason.into()))
}
