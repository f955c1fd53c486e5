//! Where a server listens, whom it lets in, and how long it lives.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use arrow_flight::flight_service_server::FlightServiceServer;
use futures::{Stream, stream};
use parking_lot::Mutex;
use rillway_connector::{Error, Options, Result, Retry, Whereabouts};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{self, Identity, ServerTlsConfig};
use tonic::{Request, Status};

use crate::referral::Referral;
use crate::service::{Calls, Service};

/// A server that has just been dropped gives up its port within moments.
const BIND: Retry = Retry::within(Duration::from_millis(350));
/// One that another worker of the same machine has lost gives it up when its lease ends.
const BIND_ON_WORKER: Retry = Retry::within(Duration::from_secs(30));
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that answers no ping for this long is taken for gone.
const PING: Duration = Duration::from_secs(60);
/// How long the last replies get to leave.
const FAREWELL: Duration = Duration::from_secs(2);

/// The options `listen`, `worker_port`, `token`, `tls_certificate` and `tls_key`.
pub(crate) struct Listen {
    pub(crate) address: SocketAddr,
    /// 0 for any that is free.
    worker_port: u16,
    token: Option<String>,
    builder: transport::Server,
    is_encrypted: bool,
    max_request_bytes: usize,
    running: Mutex<Weak<Server>>,
}

impl Listen {
    pub(crate) fn read(options: &mut Options, max_request_bytes: usize) -> Result<Self> {
        let expected = "a port, or an IP address and a port, as in '8815' or '127.0.0.1:8815'";
        let address = options.parsed("listen", expected, parse_address)?;
        let address =
            address.ok_or_else(|| Error::Invalid("the option `listen` is missing. Add listen = '8815'".into()))?;
        let is_port = |text: &str| text.trim().parse().ok().filter(|&port| port > 0);
        let worker_port = options.parsed("worker_port", "a number from 1 to 65535", is_port)?.unwrap_or(0);
        let token = options.text("token");
        if token.as_ref().is_some_and(|token| token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::Invalid("the option `token` must be ASCII without spaces, and not empty".into()));
        }
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error::Invalid(format!(
                "other machines can reach {address}, so it needs a token. Add token = '${{FLIGHT_TOKEN}}', or listen \
                 on 127.0.0.1"
            )));
        }
        let mut builder = transport::Server::builder()
            .http2_keepalive_interval(Some(PING))
            .http2_keepalive_timeout(Some(PING))
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20);
        let identity = identity(options)?;
        let is_encrypted = identity.is_some();
        if let Some(identity) = identity {
            let tls = ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT);
            // The cause may quote a line of the key.
            builder = builder.tls_config(tls).map_err(|_| {
                Error::Invalid(
                    "`tls_certificate` and `tls_key` do not name a certificate and its key. Give both as PEM files, \
                     the key without a password"
                        .into(),
                )
            })?;
        }
        Ok(Self { address, worker_port, token, builder, is_encrypted, max_request_bytes, running: Mutex::default() })
    }

    /// Serves `calls` until the server is dropped. If an earlier one is still held, it takes these calls from now on.
    pub(crate) async fn serve(&self, calls: Arc<dyn Calls>) -> Result<Arc<Server>> {
        let running = self.running.lock().upgrade().filter(|server| server.stop.lock().is_some());
        if let Some(server) = running {
            server.calls.send_replace(calls);
            return Ok(server);
        }
        let server = self.start(bind(self.address, "listen", BIND).await?, calls)?;
        *self.running.lock() = Arc::downgrade(&server);
        Ok(server)
    }

    /// Serves `calls` on the worker that others reach at `host`, until the server is dropped.
    pub(crate) async fn serve_on_worker(&self, host: IpAddr, calls: Arc<dyn Calls>) -> Result<Arc<Server>> {
        if self.token.is_none() && !host.to_canonical().is_loopback() {
            return Err(Error::Invalid(format!(
                "the clients of flight {} would be served at {host}, which other machines can reach. Add token = \
                 '${{FLIGHT_TOKEN}}'",
                self.address
            )));
        }
        self.start(bind((host, self.worker_port).into(), "worker_port", BIND_ON_WORKER).await?, calls)
    }

    /// Tells clients where a worker serves them, until `to` closes.
    pub(crate) async fn refer(&self, schema: SchemaRef, mut to: Whereabouts) -> Result<()> {
        let server = self.serve(Arc::new(Referral::new(schema, to.clone(), self.is_encrypted))).await?;
        tokio::spawn(async move {
            while to.changed().await.is_ok() {}
            drop(server);
        });
        Ok(())
    }

    fn start(&self, listener: TcpListener, calls: Arc<dyn Calls>) -> Result<Arc<Server>> {
        let address = listener.local_addr().map_err(|cause| Error::Failed(format!("cannot listen: {cause}")))?;
        if !self.is_encrypted && !address.ip().to_canonical().is_loopback() {
            tracing::warn!("the token and the rows reach {address} unencrypted. Set tls_certificate and tls_key");
        }
        let ((stop, stopped), (calls, current)) = (oneshot::channel(), watch::channel(calls));
        let service = FlightServiceServer::new(Service(current)).max_decoding_message_size(self.max_request_bytes);
        let token = self.token.clone();
        let service = InterceptedService::new(service, move |request| admit(token.as_deref(), request));
        let router = self.builder.clone().add_service(service);
        let (done, finished) = watch::channel(());
        tokio::spawn(async move {
            // With a signal, even one that never comes, open connections are closed in order when `accept` ends.
            if let Err(cause) =
                router.serve_with_incoming_shutdown(accept(listener, stopped), std::future::pending()).await
            {
                tracing::warn!("the Flight server on {address} stopped: {cause}");
            }
            drop(done);
        });
        Ok(Arc::new(Server { address, calls, stop: Mutex::new(Some(stop)), finished }))
    }
}

/// `option` is the one that gave the port.
async fn bind(address: SocketAddr, option: &str, retry: Retry) -> Result<TcpListener> {
    let mut attempts = retry.attempts(format!("listen on {address}"));
    loop {
        let cause = match TcpListener::bind(address).await {
            Ok(listener) => return Ok(listener),
            Err(cause) => cause,
        };
        if cause.kind() != ErrorKind::AddrInUse || attempts.failed(&cause).await.is_err() {
            return Err(Error::Failed(format!(
                "cannot listen on {address}: {cause}. Give `{option}` a free port of this machine, and each query its own"
            )));
        }
    }
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text).parse();
    let address = port.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
    address.ok().filter(|address: &SocketAddr| address.port() > 0)
}

fn identity(options: &mut Options) -> Result<Option<Identity>> {
    // A key given in place of its path must not be shown.
    let mut file = |key: &str| {
        let unreadable = |cause| Error::Invalid(format!("cannot read the file that `{key}` names: {cause}"));
        options.text(key).map(|path| std::fs::read(rillway_storage::resolve(path)).map_err(unreadable)).transpose()
    };
    match (file("tls_certificate")?, file("tls_key")?) {
        (Some(certificate), Some(key)) => Ok(Some(Identity::from_pem(certificate, key))),
        (None, None) => Ok(None),
        _ => Err(Error::Invalid("TLS needs both `tls_certificate` and `tls_key`. Add the other".into())),
    }
}

fn admit(token: Option<&str>, request: Request<()>) -> Result<Request<()>, Status> {
    let Some(token) = token else { return Ok(request) };
    let header = request.metadata().get("authorization").and_then(|header| header.to_str().ok());
    let given =
        header.and_then(|header| header.split_once(' ')).filter(|(kind, _)| kind.eq_ignore_ascii_case("bearer"));
    // The comparison's time must not tell how much of the token was right.
    let differences =
        |given: &str| given.bytes().zip(token.bytes()).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    if given.is_some_and(|(_, given)| given.len() == token.len() && differences(given) == 0) {
        return Ok(request);
    }
    Err(Status::unauthenticated("the token is missing or wrong. Send the header `authorization: Bearer TOKEN`"))
}

/// The connections until `stopped`, which also frees the port.
fn accept(listener: TcpListener, stopped: oneshot::Receiver<()>) -> impl Stream<Item = io::Result<TcpStream>> {
    let connections = stream::unfold((listener, stopped), |(listener, mut stopped)| async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                _ = &mut stopped => return None,
            };
            match accepted.and_then(|(connection, _)| connection.set_nodelay(true).map(|()| connection)) {
                Ok(connection) => return Some((Ok(connection), (listener, stopped))),
                // As when no file descriptor is free. It passes when a client leaves.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    });
    futures::StreamExt::fuse(connections)
}

/// A server, which takes no more calls once this is dropped.
pub(crate) struct Server {
    pub(crate) address: SocketAddr,
    calls: watch::Sender<Arc<dyn Calls>>,
    stop: Mutex<Option<oneshot::Sender<()>>>,
    finished: watch::Receiver<()>,
}

impl Server {
    /// Takes no more calls, and lets those under way send their last replies.
    pub(crate) async fn stop(&self) {
        self.stop.lock().take();
        let _ = timeout(FAREWELL, self.finished.clone().changed()).await;
    }
}
