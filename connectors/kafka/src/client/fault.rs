//! Failures, by whether it is worth trying again.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode;
use rillway_connector::{Error, Result, Retry};

/// The result of one try.
pub(crate) type Attempt<T> = Result<T, Fault>;

/// Why a call failed, with the cure where one is known.
#[derive(Debug, Clone)]
pub(crate) struct Fault {
    text: String,
    /// Whether only the user can end it.
    pub(crate) lasts: bool,
}

impl Fault {
    pub(crate) fn passing(text: impl Into<String>) -> Self {
        Self { text: text.into(), lasts: false }
    }

    pub(crate) fn lasting(text: impl Into<String>) -> Self {
        Self { text: text.into(), lasts: true }
    }

    pub(super) fn of(code: RDKafkaErrorCode, reason: &str) -> Self {
        use RDKafkaErrorCode::*;
        let (lasts, cure) = match code {
            // A broker that goes down in mid-handshake gives these two as well, so they may pass.
            Authentication => (false, "Check the credentials and kafka.sasl.mechanism"),
            SSL => (false, "Check kafka.security.protocol and the kafka.ssl.* options"),
            BrokerTransportFailure | Resolve | AllBrokersDown | OperationTimedOut => {
                (false, "Check bootstrap_servers and kafka.security.protocol, and that the brokers are up")
            }
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed => (true, "Grant this user access"),
            MessageSizeTooLarge | MessageBatchTooLarge => {
                (true, "Raise kafka.message.max.bytes and the topic's max.message.bytes")
            }
            UnknownTopic => (true, "Create the topic"),
            UnknownPartition => (true, "Add partitions to the topic"),
            InvalidRecord => (true, "If the topic is compacted, give every message a key"),
            InvalidTimestamp => (true, "Widen the topic's limits on message timestamps"),
            InvalidTransactionTimeout => (true, "Lower kafka.transaction.timeout.ms to the brokers' limit"),
            InvalidTopic | InvalidConfig | InvalidReplicationFactor | PolicyViolation | UnsupportedFeature => {
                (true, "")
            }
            _ => (false, ""),
        };
        let reason = reason.trim_end_matches('.');
        Self { text: if cure.is_empty() { reason.to_owned() } else { format!("{reason}. {cure}") }, lasts }
    }

    /// `what` completes "cannot …".
    pub(crate) fn into_error(self, what: &str) -> Error {
        if self.lasts { Error::Failed(format!("cannot {what}: {self}")) } else { Error::Interrupted(self.text) }
    }

    /// Names the thing at fault.
    pub(crate) fn about(self, thing: &str) -> Self {
        Self { text: format!("{thing}: {}", self.text), ..self }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::lasting(error.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Tries until `attempt` succeeds, its fault is one that lasts, or time is up. `what` completes "cannot …".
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
