//! `rillway serve`, and the port of `rillway run --listen`.

use std::env::{self, VarError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use rillway::{Error, Registry, Result};
use rillway_server::{Access, Port, Server};
use rillway_spark_connect::PythonConfig;
use tokio::task::JoinSet;

use crate::connectors::registry;

pub(crate) const TOKEN_VARIABLE: &str = "RILLWAY_TOKEN";
const HTTP_PORT: u16 = 4040;
const FLIGHT_PORT: u16 = 4041;

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// Where to serve the web page, /metrics and the JSON API [default: 127.0.0.1:4040]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where to serve Arrow Flight SQL [default: 127.0.0.1:4041]
    #[arg(long, value_name = "ADDR")]
    flight: Option<String>,
    /// Where to serve Spark Connect for PySpark, such as 15002. Its clients can run any code on this machine
    #[arg(long, value_name = "ADDR")]
    spark_connect: Option<String>,
    /// The interpreter that runs those clients' Python functions [default: $PYSPARK_PYTHON, or that on $PATH]
    #[arg(long, value_name = "PATH", requires = "spark_connect")]
    python: Option<PathBuf>,
    /// How long a Python worker that has nothing to do is kept [default: '1 minute']
    #[arg(long, value_name = "TIME", requires = "spark_connect", value_parser = duration)]
    python_idle_timeout: Option<Duration>,
    /// Where to keep the queries and their checkpoints
    #[arg(long, default_value = "rillway-data")]
    dir: PathBuf,
    /// How long a query that is told to stop has to finish its epoch
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    stop_timeout: u32,
    #[command(flatten)]
    access: AccessFlags,
}

#[derive(Debug, Args)]
pub(crate) struct AccessFlags {
    /// A file with the token that clients must show. Any address but loopback needs one [default: $RILLWAY_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Speak TLS, with this chain of certificates in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl AccessFlags {
    fn read(&self) -> Result<Access> {
        let (place, token) = match (&self.token_file, env::var(TOKEN_VARIABLE)) {
            (Some(path), _) => {
                (path.display().to_string(), Some(String::from_utf8_lossy(&read_file(path)?).into_owned()))
            }
            (None, Err(VarError::NotPresent)) => (String::new(), None),
            // One that is set and unfit is refused, rather than leave the port open.
            (None, token) => (TOKEN_VARIABLE.to_owned(), Some(token.unwrap_or_default())),
        };
        let mut access = Access::default();
        if let Some(token) = token {
            access = access.with_token(&token).map_err(|error| Error::Refused(format!("{place}: {error}")))?;
        }
        match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificates, key)) => access.with_tls(&read_file(certificates)?, &read_file(key)?),
            None => Ok(access),
        }
    }
}

/// The contents of a file that a flag names, such as a token or a certificate.
pub(crate) fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::Refused(format!("cannot read {}: {error}", path.display())))
}

fn duration(text: &str) -> Result<Duration, String> {
    let micros = rillway_time::parse_duration(text).map_err(|error| error.to_string())?;
    u64::try_from(micros).map(Duration::from_micros).map_err(|_| "it is negative".to_owned())
}

pub(crate) async fn serve(arguments: Serve) -> Result<()> {
    let mut signals = crate::signals::listen()?;
    let access = arguments.access.read()?;
    // The ports come first, so that a server which is refused has started no query.
    let http = bind(&access, arguments.listen.as_deref(), HTTP_PORT).await?;
    let flight = bind(&access, arguments.flight.as_deref(), FLIGHT_PORT).await?;
    let spark_connect = match &arguments.spark_connect {
        Some(address) => Some(access.bind(address).await?),
        None => None,
    };
    allow_more_open_files();
    let server = Server::open(&arguments.dir, registry(io::stdout())).await?;
    server.set_stop_timeout(Duration::from_secs(arguments.stop_timeout.into()));

    let mut ports = JoinSet::new();
    ports.spawn(serve_http(server.clone(), http));
    ports.spawn(serve_flight(server.clone(), flight));
    if let Some(port) = spark_connect {
        announce("spark-connect", "sc", &port);
        let mut python = PythonConfig::default();
        (python.interpreter, python.idle_timeout) = (arguments.python, arguments.python_idle_timeout);
        ports.spawn(rillway_spark_connect::serve(server.clone(), port, python));
    }
    signals.recv().await;
    tokio::select! {
        ended = server.shutdown() => ended,
        _ = signals.recv() => {
            Err(Error::Failed("stopped before every epoch had finished. A restart runs them again".to_owned()))
        }
    }
}

/// Serves, for as long as the process lives, a server that only shows the queries attached to it.
pub(crate) async fn watch(address: &str, access: &AccessFlags, connectors: Registry) -> Result<Server> {
    let (port, server) = (access.read()?.bind(address).await?, Server::read_only(connectors));
    tokio::spawn(serve_http(server.clone(), port));
    Ok(server)
}

fn serve_http(server: Server, port: Port) -> impl Future<Output = ()> {
    announce("http", if port.is_tls() { "https" } else { "http" }, &port);
    async move { server.serve_http(port).await }
}

fn serve_flight(server: Server, port: Port) -> impl Future<Output = ()> {
    announce("flight", if port.is_tls() { "grpc+tls" } else { "grpc" }, &port);
    async move { server.serve_flight(port).await }
}

/// The port at `address`. Without one it is `default` on loopback, or any that is free if that is taken.
async fn bind(access: &Access, address: Option<&str>, default: u16) -> Result<Port> {
    match address {
        Some(address) => access.bind(address).await,
        None => match access.bind(&default.to_string()).await {
            Ok(port) => Ok(port),
            Err(_) => {
                tracing::warn!("the port {default} is taken, so another is used");
                access.bind("0").await
            }
        },
    }
}

/// Programs read this line to learn a port that the system chose.
fn announce(service: &str, scheme: &str, port: &Port) {
    // With stderr closed there is nobody to tell.
    let _ = io::stderr().write_all(format!("listening: {service} {scheme}://{}\n", port.address()).as_bytes());
}

/// Each query and each connection holds a file open, and the usual soft limit is 1,024.
fn allow_more_open_files() {
    #[cfg(unix)]
    {
        const ENOUGH: libc::rlim_t = 1 << 16;
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls get a pointer to a live `rlimit`, and keep none.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
                limit.rlim_cur = limit.rlim_cur.max(limit.rlim_max.min(ENOUGH));
                libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
            }
        }
    }
}
