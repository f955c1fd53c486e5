//! Why a request is turned down, in the terms from which a client picks its exception.

use std::fmt::{self, Display};

use datafusion::error::DataFusionError;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The query makes no sense.
    Analysis,
    /// Its text cannot be read.
    Parse,
    Unsupported,
    /// An argument or a message is wrong.
    Invalid,
    /// It failed while it ran.
    Failed,
}

#[derive(Debug, Clone)]
pub(crate) struct Error {
    pub(crate) kind: Kind,
    /// Spark's name for it, such as `UNRESOLVED_COLUMN.WITH_SUGGESTION`.
    pub(crate) class: Option<&'static str>,
    pub(crate) message: String,
}

impl Error {
    pub(crate) fn analysis(class: &'static str, message: impl Into<String>) -> Self {
        Self { kind: Kind::Analysis, class: Some(class), message: message.into() }
    }

    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self { kind: Kind::Unsupported, class: None, message: format!("{what} is not supported") }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self { kind: Kind::Invalid, class: None, message: message.into() }
    }
}

impl Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.class {
            Some(class) => write!(out, "[{class}] {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl From<rillway::Error> for Error {
    fn from(error: rillway::Error) -> Self {
        let kind = if matches!(error, rillway::Error::Refused(_)) { Kind::Analysis } else { Kind::Failed };
        Self { kind, class: None, message: error.to_string() }
    }
}

impl From<rillway_sql::Error> for Error {
    fn from(error: rillway_sql::Error) -> Self {
        let kind = if error.class == Some("PARSE_SYNTAX_ERROR") { Kind::Parse } else { Kind::Analysis };
        Self { kind, class: error.class, message: error.to_string() }
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        rillway::Error::from(error).into()
    }
}
