//! A bound port, and its connections.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::Access;
use super::guard::{Guard, Protocol};
use crate::limits::{CONNECTIONS, HEADER_BYTES, REQUEST_TIME, STREAMS};

/// How often a silent gRPC client is asked whether it is still there, and how long it has to answer.
const PING: Duration = Duration::from_secs(60);
/// A failure to accept is mostly a lack of file descriptors, which takes a while to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A port that is bound under an [`Access`] rule. What is served on it needs no checks of its own.
#[derive(Debug)]
pub struct Port {
    pub(super) listener: TcpListener,
    pub(super) address: SocketAddr,
    pub(super) access: Access,
}

/// Is cancelled when a request's connection ends. Each request has one among its extensions.
#[derive(Debug, Clone)]
pub struct Connection(pub CancellationToken);

impl Port {
    /// Where it is bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Whether it speaks TLS.
    pub fn is_tls(&self) -> bool {
        self.access.tls.is_some()
    }

    /// Serves gRPC. Dropping the future closes the port and its connections.
    pub async fn serve_grpc(self, routes: tonic::service::Routes) {
        self.serve(routes.prepare().into_axum_router(), Protocol::Grpc).await;
    }

    pub(crate) async fn serve_http(self, router: Router) {
        self.serve(router, Protocol::Http).await;
    }

    async fn serve(self, router: Router, protocol: Protocol) {
        let tls = self.access.tls.map(|mut config| {
            let name = if protocol == Protocol::Grpc { "h2" } else { "http/1.1" };
            config.alpn_protocols = vec![name.into()];
            TlsAcceptor::from(Arc::new(config))
        });
        let guard = Guard { token: self.access.token, protocol, router };
        let (mut connections, mut was_full) = (JoinSet::new(), false);
        loop {
            let Ok((stream, _)) = self.listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let is_full = connections.len() >= CONNECTIONS;
            if !is_full {
                connections.spawn(connect(stream, tls.clone(), guard.clone()));
            } else if !was_full {
                tracing::warn!("{} has {CONNECTIONS} connections, and turns away more until one closes", self.address);
            }
            was_full = is_full;
        }
    }
}

async fn connect(stream: TcpStream, tls: Option<TlsAcceptor>, guard: Guard) {
    // Without it small answers only come later.
    let _ = stream.set_nodelay(true);
    match tls {
        None => converse(stream, guard).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(REQUEST_TIME, tls.accept(stream)).await {
                converse(stream, guard).await;
            }
        }
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, guard: Guard) {
    let (protocol, is_known) = (guard.protocol, Arc::new(AtomicBool::new(guard.token.is_none())));
    let knows = Arc::clone(&is_known);
    let connection = Connection(CancellationToken::new());
    let _ends = connection.0.clone().drop_guard();
    let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
        request.extensions_mut().insert(connection.clone());
        let (guard, has_token) = (guard.clone(), guard.is_satisfied(request.headers()));
        knows.fetch_or(has_token, Ordering::Relaxed);
        async move { Ok::<_, Infallible>(guard.answer(request.map(Body::new), has_token).await) }
    });
    let stream = TokioIo::new(stream);
    let talk = async move {
        match protocol {
            Protocol::Http => {
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIME).max_buf_size(HEADER_BYTES);
                http.serve_connection(stream, service).await
            }
            Protocol::Grpc => {
                let mut http = http2::Builder::new(TokioExecutor::new());
                http.timer(TokioTimer::new()).keep_alive_interval(PING).keep_alive_timeout(PING);
                http.max_concurrent_streams(STREAMS).max_header_list_size(HEADER_BYTES as u32);
                http.serve_connection(stream, service).await
            }
        }
    };
    // A stranger must not keep a place from those who have the token.
    let outstayed = async {
        sleep(REQUEST_TIME).await;
        if is_known.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        // A broken connection concerns only its client.
        _ = talk => {}
        () = outstayed => {}
    }
}
