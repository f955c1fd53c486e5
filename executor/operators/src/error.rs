//! What can go wrong while rows are processed.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

/// The result of running an operator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operator stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An expression or an aggregate failed on a value, as on an overflow.
    #[error("{}", .0.find_root().message())]
    Expression(#[from] DataFusionError),
    /// A batch could not be built.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
    /// The state store failed.
    #[error(transparent)]
    State(#[from] rillway_state::Error),
    /// A source, a sink or a lookup failed.
    #[error(transparent)]
    Connector(#[from] rillway_connector::Error),
    /// A user's function failed, or the plan cannot be run.
    #[error("{0}")]
    Failed(String),
}
