//! The options that say how to reach a cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rillway_connector::{Error, Options, Result, Retry};

use super::context::{Consumer, Context, Producer, attend};
use super::iam::Iam;

/// Properties that the guarantees rest on, each with what to do instead.
const RESERVED: [(&str, &str); 8] = [
    ("auto.offset.reset", "Use starting_offsets and fail_on_data_loss"),
    ("enable.auto.commit", "Use commit_offsets"),
    ("enable.auto.offset.store", "Use commit_offsets"),
    ("enable.partition.eof", "Remove it"),
    ("consume.callback.max.messages", "Remove it"),
    ("transactional.id", "Use transactional_id_prefix"),
    ("delivery.report.only.error", "Remove it"),
    ("metadata.broker.list", "Use bootstrap_servers"),
];
/// A property whose name holds one of these may have a secret for its value.
const SECRET_MARKS: [&str; 6] = ["password", "passphrase", "secret", "key.pem", "jaas", "oauthbearer.config"];
/// How long a client's thread may outlive the last user of the client.
const POLL: Duration = Duration::from_millis(500);

/// Whether the property `name` gives a file. `probe` has librdkafka look for the system's issuers.
fn is_path(name: &str, value: &str) -> bool {
    (name.ends_with(".location") || name.ends_with(".keytab")) && !matches!(value, "" | "probe")
}

/// What every client of one source or sink is made from.
pub(crate) struct Settings {
    servers: String,
    /// The user's `kafka.*` options, which override the defaults.
    properties: BTreeMap<String, String>,
    iam: Option<Iam>,
    /// The option `kafka.group.id`, which only the client that tells the group may have.
    pub(crate) group_id: Option<String>,
    pub(crate) retry: Retry,
}

impl Settings {
    pub(crate) fn read(options: &mut Options) -> Result<Arc<Self>> {
        let mut properties = BTreeMap::from_iter(options.prefixed("kafka."));
        let servers = match (properties.remove("bootstrap.servers"), options.text("bootstrap_servers")) {
            (Some(_), Some(_)) => {
                return Err(Error::Invalid("bootstrap_servers is given twice, once under `kafka.`. Keep one".into()));
            }
            (Some(servers), None) => servers,
            (None, _) => options.required("bootstrap_servers")?,
        };
        if servers.trim().is_empty() || servers.contains('@') {
            return Err(Error::Invalid(
                "the option `bootstrap_servers` must be a list such as 'one:9092,two:9092'. A user goes in \
                 kafka.sasl.username"
                    .into(),
            ));
        }
        if let Some((name, cure)) = RESERVED.iter().find(|(name, _)| properties.contains_key(*name)) {
            return Err(Error::Invalid(format!("the connector sets `kafka.{name}` itself. {cure}")));
        }
        if properties.get("enable.idempotence").is_some_and(|it| it != "true") {
            return Err(Error::Invalid("without `kafka.enable.idempotence`, retries reorder rows. Remove it".into()));
        }
        for (_, path) in properties.iter_mut().filter(|(name, path)| is_path(name, path)) {
            *path = rillway_storage::resolve(&path).to_string_lossy().into_owned();
        }
        let group_id = properties.remove("group.id");
        let iam = Iam::read(options, &servers)?;
        let settings = Self { servers, properties, iam, group_id, retry: Retry::read(options)? };
        settings.config(&[], &[]).create_native_config().map_err(|error| settings.refusal(error))?;
        // Begun this way, OpenSSL does not free its memory at exit, under librdkafka's running threads.
        openssl::init();
        Ok(Arc::new(settings))
    }

    pub(crate) fn servers(&self) -> &str {
        &self.servers
    }

    /// The value of the option `kafka.{name}`.
    pub(crate) fn property(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// `bytes`, or more if that could not hold the largest message that the user allows.
    pub(crate) fn room(&self, bytes: u64) -> u64 {
        self.property("message.max.bytes")
            .and_then(|largest| largest.parse().ok())
            .map_or(bytes, |largest| bytes.max(largest))
    }

    /// A consumer. The user's properties override `defaults`, and not `fixed`.
    pub(crate) fn consumer(
        self: &Arc<Self>,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Arc<Consumer>> {
        let mut config = self.config(defaults, fixed);
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        config.set("allow.auto.create.topics", "false");
        let consumer = config.create_with_context(Context::new(Arc::clone(self)));
        attend(consumer.map_err(|error| self.refusal(error))?, |consumer: &Consumer| drop(consumer.poll(POLL)))
    }

    /// A producer. The user's properties override `defaults`, and not `fixed`.
    pub(crate) fn producer(
        self: &Arc<Self>,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Arc<Producer>> {
        let producer = self.config(defaults, fixed).create_with_context(Context::new(Arc::clone(self)));
        attend(producer.map_err(|error| self.refusal(error))?, |producer: &Producer| producer.poll(POLL))
    }

    pub(super) fn iam(&self) -> Option<&Iam> {
        self.iam.as_ref()
    }

    /// `text` without the secrets that librdkafka or a broker may have quoted.
    pub(super) fn redact(&self, text: &str) -> String {
        let is_secret = |name: &str| SECRET_MARKS.iter().any(|mark| name.contains(mark));
        let secrets = self.properties.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(text.to_owned(), |text, (_, secret)| text.replace(secret, "…"))
    }

    fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let always = [
            ("bootstrap.servers", self.servers.as_str()),
            ("client.id", "rillway"),
            ("socket.nagle.disable", "true"),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.max.ms", "2000"),
            ("allow.auto.create.topics", "false"),
        ];
        let iam = self.iam.iter().flat_map(|_| [("security.protocol", "sasl_ssl"), ("sasl.mechanism", "OAUTHBEARER")]);
        let given = self.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let all = always.iter().chain(defaults).copied().chain(iam).chain(given).chain(fixed.iter().copied());
        // Properties are applied in no fixed order, so each must be set under only one of its names.
        let mut config = ClientConfig::from_iter(all.map(|(name, value)| (main_name(name).into(), value.into())));
        let is_debugging = self.properties.contains_key("debug");
        config.set_log_level(if is_debugging { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Error });
        config
    }

    fn refusal(&self, error: KafkaError) -> Error {
        Error::Invalid(self.redact(&match error {
            KafkaError::ClientConfig(_, reason, name, _) => {
                format!("the option `kafka.{name}` is refused: {reason}. The `kafka.*` options are librdkafka's")
            }
            KafkaError::ClientCreation(reason) => format!("the `kafka.*` options are refused: {reason}"),
            _ => "a Kafka option holds a NUL character. Remove it".to_owned(),
        }))
    }
}

fn main_name(property: &str) -> &str {
    match property {
        "queue.buffering.max.ms" => "linger.ms",
        "delivery.timeout.ms" => "message.timeout.ms",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "sasl.mechanisms" => "sasl.mechanism",
        other => other,
    }
}
