//! Where the processes of a cluster find each other.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use rillway_driver::{Error, Result};
use tokio::net::{UdpSocket, lookup_host};
use tonic::transport::Endpoint;

/// A scheduler's host and port.
#[derive(Debug, Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let place = rest.trim_end_matches('/').rsplit_once(':').filter(|_| matches!(scheme, "http" | "grpc" | "df"));
        let is_host = |host: &str| !host.is_empty() && !host.contains(['@', '/', ' ']);
        match place.map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) if is_host(host) => Ok(Self { host: host.to_owned(), port }),
            // The text is not repeated, as it may hold a password.
            _ => Err(Error::Refused("a scheduler's URL is written like http://host:50050".to_owned())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Address {
    pub(crate) fn endpoint(&self) -> Result<Endpoint> {
        Endpoint::from_shared(format!("http://{self}"))
            .map_err(|_| Error::Refused(format!("'{self}' is no host and port. Write it like http://host:50050")))
    }

    /// This machine's address on the network that leads to the scheduler. Nothing is sent.
    pub(crate) async fn own_side(&self) -> Result<IpAddr> {
        let find = async {
            let mut found = Vec::from_iter(lookup_host(self.to_string()).await?);
            found.sort_by_key(|address| address.is_ipv6());
            let theirs = *found.first().ok_or(std::io::ErrorKind::NotFound)?;
            let socket = UdpSocket::bind(if theirs.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).await?;
            socket.connect(theirs).await?;
            socket.local_addr().map(|own| own.ip())
        };
        find.await.map_err(|cause| Error::Refused(format!("cannot find the scheduler {self}: {cause}. Check its URL")))
    }
}

/// `address` as it is written before a port.
pub(crate) fn host_of(address: IpAddr) -> String {
    if address.is_ipv6() { format!("[{address}]") } else { address.to_string() }
}

/// Says that a port which runs whatever it is sent can be reached from other machines.
pub(crate) fn warn_if_open(address: IpAddr, what: &str) {
    if !address.is_loopback() {
        tracing::warn!("{what} listens on {address}, and asks for no credentials. Keep it on a private network");
    }
}
