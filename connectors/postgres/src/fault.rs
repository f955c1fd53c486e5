//! Tells an outage from a failure that trying again will not cure.

use std::error::Error as _;

use rillway_connector::{Error, Result, Retry};
use tokio_postgres::error::DbError;

/// The outcome of one try.
pub(crate) type Attempt<T> = Result<T, Fault>;

pub(crate) enum Fault {
    /// The server is away, or busy.
    Passing(String),
    /// The server, or the client library, will not do it.
    Refused(String),
    /// An error that is already worded.
    Own(Error),
}

impl Fault {
    /// `what` completes "cannot …".
    pub(crate) fn into_error(self, what: &str) -> Error {
        match self {
            Self::Passing(cause) => Error::Interrupted(cause),
            Self::Refused(cause) => Error::Failed(format!("cannot {what}: {cause}")),
            Self::Own(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

impl From<arrow::error::ArrowError> for Fault {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Own(error.into())
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        if let Some(error) = error.as_db_error() {
            return of_server(error);
        }
        let cause = error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {source}"));
        // The library keeps the kinds of its errors to itself, so only their text tells these apart.
        let cures = [
            ("certificate", "Set sslrootcert in `url` to the issuer's certificate, and use the host that it names"),
            ("does not support TLS", "Turn on ssl at the server, or lower sslmode in `url`"),
            ("password missing", "Add the option `password`"),
        ];
        match cures.into_iter().find(|(sign, _)| cause.contains(sign)) {
            Some((_, cure)) => Self::Refused(format!("{cause}. {cure}")),
            None => Self::Passing(format!("{cause}. Check the host and port in `url`, and that the server is up")),
        }
    }
}

fn of_server(error: &DbError) -> Fault {
    let detail = error.detail().map(|detail| format!(" ({})", detail.trim_end_matches('.'))).unwrap_or_default();
    let (code, cause) = (error.code().code(), format!("{}{detail}", error.message()));
    let is_in = |classes: &[&str]| classes.iter().any(|class| code.starts_with(class));
    // A lost connection, a rolled-back transaction, a shortage, a shutdown, a lock, a standby, and an idle timeout.
    if is_in(&["08", "40", "53", "57P", "55P03", "25006", "25P03"]) {
        return Fault::Passing(cause);
    }
    let cure = match code {
        "3D000" => "Check the database in `url`",
        "42501" => "GRANT that to the user",
        "42P10" => "Add a primary key or a unique index on exactly the columns of `key`",
        _ if is_in(&["28"]) => "Check the user and the password, and pg_hba.conf",
        _ if is_in(&["22", "23"]) => "Alter the table so that it takes the row, and run again",
        _ => return Fault::Refused(cause),
    };
    Fault::Refused(format!("{cause}. {cure}"))
}

/// Tries until it works, fails for good, or `retry` runs out. `what` completes "cannot …".
pub(crate) async fn persist<T, Try>(retry: Retry, what: &str, mut attempt: impl FnMut() -> Try) -> Result<T>
where
    Try: Future<Output = Attempt<T>>,
{
    let mut attempts = retry.attempts(what);
    loop {
        match attempt().await.map_err(|fault| fault.into_error(what)) {
            Err(Error::Interrupted(cause)) => attempts.failed(cause).await?,
            result => return result,
        }
    }
}
