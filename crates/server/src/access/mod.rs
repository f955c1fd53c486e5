//! Who may use a port. One rule serves HTTP and every gRPC service.

mod guard;
mod port;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

pub use port::{Connection, Port};
use rillway::{Error, Result};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, lookup_host};

/// Nothing slows a client that guesses, so the token must be out of its reach.
const MIN_TOKEN_BYTES: usize = 16;

/// The rule for ports: loopback, or a token. By default there is no token and no TLS.
#[derive(Clone, Default)]
pub struct Access {
    token: Option<Arc<str>>,
    tls: Option<ServerConfig>,
}

impl Access {
    /// Demands `token` of every client, on loopback too. White space around it is ignored.
    pub fn with_token(mut self, token: &str) -> Result<Self> {
        let token = token.trim();
        if token.len() < MIN_TOKEN_BYTES || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Refused(format!(
                "a token needs at least {MIN_TOKEN_BYTES} characters of ASCII, and no space. Make one with `openssl \
                 rand -hex 24`"
            )));
        }
        self.token = Some(token.into());
        Ok(self)
    }

    /// Speaks only TLS, with a chain of certificates and its private key, both in PEM.
    pub fn with_tls(mut self, certificates: &[u8], key: &[u8]) -> Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        if chain.is_empty() {
            return Err(Error::Refused("the TLS certificate cannot be read. Give it in PEM".to_owned()));
        }
        // The reader's own message may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| Error::Refused("the TLS key cannot be read. Give it in PEM, without a password".to_owned()))?;
        #[allow(deprecated, reason = "it is the provider that the default build has already, for its clients")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| Error::Refused(format!("the TLS certificate and key cannot be used together: {error}")))?;
        self.tls = Some(config);
        Ok(self)
    }

    /// Takes the port at `address`, which is `HOST:PORT`, or a port of 127.0.0.1. Port 0 is any that is free.
    ///
    /// Without a token, an address other than loopback is refused before anything is bound.
    pub async fn bind(&self, address: &str) -> Result<Port> {
        let candidates: Vec<SocketAddr> = match address.parse::<u16>() {
            Ok(port) => vec![([127, 0, 0, 1], port).into()],
            Err(_) => lookup_host(address).await.map(Iterator::collect).map_err(|error| {
                Error::Refused(format!("'{address}' is no address ({error}). Write it like 127.0.0.1:4040"))
            })?,
        };
        let is_loopback = candidates.iter().all(|candidate| candidate.ip().to_canonical().is_loopback());
        if !is_loopback && self.token.is_none() {
            return Err(Error::Refused(format!(
                "{address} can be reached from other machines, so it needs a token. Set RILLWAY_TOKEN or \
                 --token-file, or listen on 127.0.0.1"
            )));
        }
        let cannot = |error| Error::Refused(format!("cannot listen on {address}: {error}. Choose another address"));
        let listener = TcpListener::bind(&candidates[..]).await.map_err(cannot)?;
        let bound = listener.local_addr().map_err(cannot)?;
        if !is_loopback && self.tls.is_none() {
            tracing::warn!("{bound} has no TLS, so the token crosses the network as plain text");
        }
        Ok(Port { listener, address: bound, access: self.clone() })
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access")
            .field("has_token", &self.token.is_some())
            .field("has_tls", &self.tls.is_some())
            .finish()
    }
}
