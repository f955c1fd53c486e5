//! From the option `url` to a session.

use std::collections::HashMap;
use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use percent_encoding::percent_decode_str;
use postgres_openssl::MakeTlsConnector;
use rillway_connector::{Error, Options, Result};
use rillway_storage::resolve;
use tokio::task::JoinHandle;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};

use crate::fault::{Attempt, Fault};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The parameters of libpq that the client library leaves to its caller, in whole or in part.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

/// One database, and how to log in. It shows as `host:port/database`.
pub(crate) struct Server {
    config: Config,
    tls: MakeTlsConnector,
}

impl Server {
    pub(crate) fn read(options: &mut Options) -> Result<Self> {
        let (mut config, tls) = parse(&options.required("url")?)?;
        if let Some(user) = options.text("user") {
            config.user(user);
        }
        if let Some(password) = options.text("password") {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("rillway");
        }
        // Otherwise a server that vanishes without a word would be waited for for hours.
        let idle = config.get_keepalives_idle().min(Duration::from_secs(30));
        let interval = config.get_keepalives_interval().unwrap_or(Duration::from_secs(5));
        let unanswered = config.get_tcp_user_timeout().copied().unwrap_or(Duration::from_secs(60));
        config.keepalives_idle(idle).keepalives_interval(interval).tcp_user_timeout(unanswered);
        let tls = secure(&mut config, &tls)?;
        Ok(Self { config, tls })
    }

    pub(crate) async fn connect(&self) -> Attempt<Session> {
        // The library's own timeout ends at the TCP handshake, and is for each host.
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let (mut config, limit) = (self.config.clone(), each.saturating_mul(self.config.get_hosts().len() as u32));
        let connecting = tokio::time::timeout(limit, config.connect_timeout(each).connect(self.tls.clone())).await;
        let silent =
            |_| Fault::Passing(format!("no answer in {} s. Check the host and port in `url`", limit.as_secs()));
        let (client, connection) = connecting.map_err(silent)??;
        // The client hears of a failure too, and reports it.
        Ok(Session { client, connection: tokio::spawn(async { drop(connection.await) }) })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.config.get_hosts()[0] {
            Host::Tcp(host) => write!(f, "{host}"),
            #[cfg(unix)]
            Host::Unix(folder) => write!(f, "{}", folder.display()),
        }?;
        let database = self.config.get_dbname().or(self.config.get_user()).unwrap_or_default();
        write!(f, ":{}/{database}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

/// A connection. Dropping it cuts it, which rolls back whatever it had begun.
pub(crate) struct Session {
    client: Client,
    connection: JoinHandle<()>,
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

/// No message repeats any of `url`: in one that is malformed, a password could be anywhere.
fn parse(url: &str) -> Result<(Config, HashMap<&'static str, String>)> {
    let malformed = || {
        Error::Invalid(
            "the option `url` must look like postgres://user:password@host:5432/database?sslmode=require, with only \
             parameters that the connector knows. Percent-encode any of @ / ? & in a value, or give the password as \
             the option `password`"
                .into(),
        )
    };
    let rest = ["postgres://", "postgresql://"].iter().find_map(|it| url.strip_prefix(it)).ok_or_else(malformed)?;
    if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
        return Err(malformed());
    }
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut tls, mut others) = (HashMap::new(), Vec::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
        match TLS_PARAMETERS.into_iter().find(|known| *known == key) {
            Some(key) => drop(tls.insert(key, percent_decode_str(value).decode_utf8_lossy().into_owned())),
            None => others.push(pair),
        }
    }
    let config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| malformed())?;
    if config.get_hosts().is_empty() { Err(malformed()) } else { Ok((config, tls)) }
}

/// Gives `sslmode` libpq's meaning.
fn secure(config: &mut Config, parameters: &HashMap<&str, String>) -> Result<MakeTlsConnector> {
    let given = |key| parameters.get(key).map(String::as_str);
    let root_file = given("sslrootcert").filter(|root| *root != "system");
    let default = if given("sslrootcert") == Some("system") { "verify-full" } else { "prefer" };
    let (mode, checks_issuer, checks_host) = match given("sslmode").unwrap_or(default) {
        "disable" => (SslMode::Disable, false, false),
        "allow" | "prefer" => (SslMode::Prefer, false, false),
        "require" => (SslMode::Require, given("sslrootcert").is_some(), given("sslrootcert") == Some("system")),
        "verify-ca" if root_file.is_some() => (SslMode::Require, true, false),
        "verify-full" => (SslMode::Require, true, true),
        _ => {
            return Err(Error::Invalid(
                "sslmode in `url` must be disable, allow, prefer, require, verify-full, or verify-ca with a file as \
                 sslrootcert"
                    .into(),
            ));
        }
    };
    config.ssl_mode(mode);
    let unusable = |what: &'static str| {
        move |cause: ErrorStack| {
            let reason = cause.errors().first().and_then(|error| error.reason()).unwrap_or("it cannot be read");
            Error::Invalid(format!("cannot use the {what} of `url`: {reason}. Name a readable PEM file"))
        }
    };
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(unusable("TLS settings"))?;
    builder.set_verify(if checks_issuer { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    if let Some(file) = root_file {
        // In place of the system's issuers, not besides them.
        builder.set_cert_store(X509StoreBuilder::new().map_err(unusable("sslrootcert"))?.build());
        builder.set_ca_file(resolve(file)).map_err(unusable("sslrootcert"))?;
    }
    if let Some(file) = given("sslcert") {
        builder.set_certificate_chain_file(resolve(file)).map_err(unusable("sslcert"))?;
        let key = resolve(given("sslkey").unwrap_or(file));
        builder.set_private_key_file(key, SslFiletype::PEM).map_err(unusable("sslkey"))?;
    }
    let mut connector = MakeTlsConnector::new(builder.build());
    connector.set_callback(move |connection, _| {
        connection.set_verify_hostname(checks_host);
        Ok(())
    });
    Ok(connector)
}
