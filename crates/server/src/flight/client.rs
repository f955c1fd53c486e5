//! A client of a server's Flight SQL port.

use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use futures::{StreamExt, TryStreamExt};
use rillway::{Answer, Error, Result};
use rustls::RootCertStore;
use tonic::Code;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

const CONNECT_TIME: Duration = Duration::from_secs(10);

/// How a [`Client`] proves itself, and whom it trusts.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The server's token.
    pub token: Option<String>,
    /// The certificates, in PEM, of which one must have signed the server's. Without them, the system's.
    pub authorities: Option<Vec<u8>>,
}

/// Runs statements on a server. It connects again if the connection is lost.
pub struct Client(FlightSqlServiceClient<Channel>);

impl Client {
    /// Connects to `grpc://HOST:PORT`, `grpc+tls://HOST:PORT` or `HOST:PORT`.
    pub async fn connect(url: &str, options: ClientOptions) -> Result<Self> {
        // The text is not shown, as it may hold a password.
        let wrong = || Error::Refused("write the server's address as grpc://HOST:PORT or grpc+tls://HOST:PORT".into());
        let (is_tls, address) = match url.split_once("://") {
            _ if url.contains('@') => return Err(wrong()),
            None => (options.authorities.is_some(), url),
            Some(("grpc" | "grpc+tcp", address)) => (false, address),
            Some(("grpc+tls", address)) => (true, address),
            Some(_) => return Err(wrong()),
        };
        if !is_tls && options.authorities.is_some() {
            return Err(Error::Refused(format!("a certificate authority is for TLS. Use grpc+tls://{address}")));
        }
        let endpoint = Endpoint::from_shared(format!("{}://{address}", if is_tls { "https" } else { "http" }));
        let mut endpoint = endpoint.map_err(|_| wrong())?.connect_timeout(CONNECT_TIME);
        let unreachable = |error: tonic::transport::Error| {
            let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last().unwrap_or(&error);
            let cure = if cause.to_string().contains("certificate") {
                "Name the authority that signed the server's certificate, as with --tls-ca"
            } else {
                "Check that `rillway serve` has its Flight port there"
            };
            Error::Failed(format!("cannot connect to {url}: {cause}. {cure}"))
        };
        if is_tls {
            endpoint = endpoint.tls_config(trust(options.authorities)).map_err(unreachable)?;
        }
        // One row may be larger than the default limit.
        let service = FlightServiceClient::new(endpoint.connect().await.map_err(unreachable)?);
        let mut client = FlightSqlServiceClient::new_from_inner(service.max_decoding_message_size(usize::MAX));
        options.token.into_iter().for_each(|token| client.set_token(token));
        Ok(Self(client))
    }

    /// Runs a job, a statement about queries, or a query.
    pub async fn sql(&mut self, sql: &str) -> Result<Answer> {
        let mut info = self.0.execute(sql.to_owned(), None).await.map_err(reason)?;
        let ticket = info.endpoint.pop().and_then(|endpoint| endpoint.ticket).filter(|_| info.endpoint.is_empty());
        let ticket = ticket.ok_or_else(|| Error::Failed("that server's answers are not rillway's".to_owned()))?;
        let (schema, rows) = (Arc::new(info.try_decode_schema()?), self.0.do_get(ticket).await.map_err(reason)?);
        Ok(Answer { schema, rows: rows.map_err(reason).boxed() })
    }
}

fn trust(authorities: Option<Vec<u8>>) -> ClientTlsConfig {
    let config = ClientTlsConfig::new().timeout(CONNECT_TIME);
    match authorities {
        Some(pem) => config.ca_certificate(Certificate::from_pem(pem)),
        None => {
            let mut system = RootCertStore::empty();
            system.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            config.trust_anchors(system.roots)
        }
    }
}

fn reason(error: FlightError) -> Error {
    let FlightError::Tonic(status) = error else { return Error::Failed(error.to_string()) };
    let message = status.message().to_owned();
    match status.code() {
        Code::InvalidArgument | Code::Unauthenticated | Code::PermissionDenied | Code::OutOfRange => {
            Error::Refused(message)
        }
        _ if status.source().is_some() => Error::Failed(format!(
            "the connection failed: {message}. Check that the server runs, that this is its Flight port, and whether it \
             wants grpc+tls://"
        )),
        _ => Error::Failed(message),
    }
}
