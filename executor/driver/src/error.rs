//! Why a query stopped, or did not start.

/// The result of driving a query.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a query stopped, or did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The query does not fit its checkpoint. No data was read.
    #[error("{0}")]
    Refused(String),
    /// The query cannot compute its answer from these rows. The user is expected to change the rows or the query, so
    /// the epoch is planned anew at the restart.
    #[error("{0}")]
    Data(String),
    /// Anything else went wrong in an epoch.
    #[error("{0}")]
    Failed(String),
    /// A source or a sink failed.
    #[error(transparent)]
    Connector(#[from] rillway_connector::Error),
    /// The log could not be read or written.
    #[error(transparent)]
    Log(#[from] rillway_log::Error),
    /// State could not be read or written.
    #[error(transparent)]
    State(#[from] rillway_state::Error),
}

impl Error {
    /// Whether the job was turned away before it read any data.
    pub fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Refused(_)
                | Self::Connector(rillway_connector::Error::Invalid(_))
                | Self::Log(rillway_log::Error::InUse(_) | rillway_log::Error::TooNew { .. })
                | Self::State(rillway_state::Error::TooNew { .. })
        )
    }

    pub(crate) fn is_about_data(&self) -> bool {
        matches!(self, Self::Data(_) | Self::Connector(rillway_connector::Error::BadRecord(_)))
    }
}
