//! Questions to the cluster, each tried once. They have a client of their own, so that none waits behind a fetch.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::error::RDKafkaErrorCode::{UnknownPartition, UnknownTopic, UnknownTopicOrPartition};
use rdkafka::{Offset, TopicPartitionList};
use rillway_connector::{Error, Result, Retry};

use super::{Attempt, Consumer, Fault, Settings, Topic, admin, persist};

const TIMEOUT: Duration = Duration::from_secs(4);
/// A topic that was just created takes a moment to reach every broker.
const SPREAD: Duration = Duration::from_millis(500);

/// Topics by name.
pub(crate) type Topics = BTreeMap<String, Topic>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PartitionId {
    pub(crate) topic: Arc<str>,
    pub(crate) number: i32,
}

impl PartitionId {
    pub(crate) fn new(topic: &str, number: i32) -> Self {
        Self { topic: topic.into(), number }
    }

    /// Its name among a source's partitions.
    pub(crate) fn name(&self) -> String {
        format!("{}-{}", self.topic, self.number)
    }

    pub(crate) fn all_in(topics: &Topics) -> Vec<Self> {
        Vec::from_iter(topics.iter().flat_map(|(name, topic)| (0..topic.partitions).map(|it| Self::new(name, it))))
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic '{}' partition {}", self.topic, self.number)
    }
}

pub(crate) struct Cluster {
    pub(crate) settings: Arc<Settings>,
    consumer: Arc<Consumer>,
    /// The broker that answered last. librdkafka would ask only the controller, and wait for it when it is down.
    broker: Arc<Mutex<Option<i32>>>,
}

impl Cluster {
    pub(crate) fn connect(settings: &Arc<Settings>, fixed: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { settings: Arc::clone(settings), consumer: settings.consumer(&[], fixed)?, broker: Arc::default() })
    }

    /// What a failure to get an answer is called, after "cannot".
    pub(crate) fn reaching(&self) -> String {
        format!("reach Kafka at {}", self.settings.servers())
    }

    /// The names of all topics that the user may see.
    pub(crate) async fn names(&self) -> Attempt<Vec<String>> {
        self.ask(|consumer| {
            let metadata =
                consumer.fetch_metadata(None, TIMEOUT).map_err(|error| consumer.context().explain(&error))?;
            Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
        })
        .await
    }

    /// Those of the topics `names` that exist.
    pub(crate) async fn describe(&self, names: Vec<String>) -> Attempt<Topics> {
        if names.is_empty() {
            return Ok(Topics::new());
        }
        self.ask_any(move |consumer, broker| admin::describe(consumer, broker, &names, TIMEOUT).map(Topics::from_iter))
            .await
    }

    /// The topics `names` for a job that is starting, which is refused if one is missing.
    pub(crate) async fn require(&self, names: &[String]) -> Result<Topics> {
        let mut tries_left = 3;
        loop {
            let topics = persist(Retry::AT_START, &self.reaching(), || self.describe(names.to_vec())).await?;
            let Some(missing) = names.iter().find(|name| !topics.contains_key(*name)) else { return Ok(topics) };
            tries_left -= 1;
            if tries_left == 0 {
                return Err(Error::Invalid(format!(
                    "Kafka at {} has no topic '{missing}'. Create it, or correct the option `topic`",
                    self.settings.servers()
                )));
            }
            tokio::time::sleep(SPREAD).await;
        }
    }

    /// For each partition, its first offset at or after `at`: the beginning, the end, or a time in milliseconds.
    /// Under read-committed the end is the last stable offset. A time after the last message gives `None`.
    pub(crate) async fn search(&self, partitions: &[PartitionId], at: Offset) -> Attempt<Vec<Option<i64>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let partitions = partitions.to_vec();
        self.ask(move |consumer| {
            let explain = |error| consumer.context().explain(&error);
            let mut list = TopicPartitionList::with_capacity(partitions.len());
            for partition in &partitions {
                list.add_partition(&partition.topic, partition.number).set_offset(at).map_err(explain)?;
            }
            // A partition that is unknown here was seen a moment ago, so the failure may pass.
            let passing = |error| Fault::passing(explain(error).to_string());
            // librdkafka remembers for minutes that a topic was missing, unless it is made to ask again.
            let relearn = |error: &KafkaError| {
                if matches!(error.rdkafka_error_code(), Some(UnknownPartition | UnknownTopic | UnknownTopicOrPartition))
                {
                    let _ = consumer.fetch_metadata(None, TIMEOUT);
                }
            };
            let found = consumer.offsets_for_times(list, TIMEOUT).inspect_err(relearn).map_err(passing)?;
            let offset = |found: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
                found.error().inspect_err(relearn).map_err(passing)?;
                Ok(found.offset().to_raw().filter(|&offset| offset >= 0))
            };
            found.elements().iter().map(offset).collect()
        })
        .await
    }

    /// The beginning or the end of each partition.
    pub(crate) async fn bounds(&self, partitions: &[PartitionId], side: Offset) -> Attempt<Vec<i64>> {
        let offsets: Option<Vec<_>> = self.search(partitions, side).await?.into_iter().collect();
        offsets.ok_or_else(|| Fault::passing("a partition has no leader"))
    }

    /// The `cleanup.policy` of a topic, if the cluster tells it.
    pub(crate) async fn cleanup_policy(&self, topic: &str) -> Option<String> {
        let topic = topic.to_owned();
        self.ask_any(move |consumer, broker| admin::cleanup_policy(consumer, broker, &topic, TIMEOUT)).await.ok()
    }

    /// Creates a topic of one partition, unless it exists.
    pub(crate) async fn create(&self, topic: &str, settings: &'static [(&CStr, &CStr)]) -> Attempt<()> {
        let topic = topic.to_owned();
        self.ask(move |consumer| admin::create(consumer, &topic, settings, TIMEOUT)).await
    }

    async fn ask_any<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Consumer, i32) -> Attempt<T> + Send + 'static,
    ) -> Attempt<T> {
        let last = Arc::clone(&self.broker);
        self.ask(move |consumer| {
            let known = *last.lock();
            let broker = known.map_or_else(|| admin::live_broker(consumer, TIMEOUT), Ok)?;
            let answer = call(consumer, broker);
            *last.lock() = answer.is_ok().then_some(broker);
            answer
        })
        .await
    }

    async fn ask<T: Send + 'static>(&self, call: impl FnOnce(&Consumer) -> Attempt<T> + Send + 'static) -> Attempt<T> {
        let consumer = Arc::clone(&self.consumer);
        blocking(move || call(&consumer)).await
    }
}

/// Runs a call of librdkafka that waits for a broker.
pub(crate) async fn blocking<T: Send + 'static>(call: impl FnOnce() -> Attempt<T> + Send + 'static) -> Attempt<T> {
    tokio::task::spawn_blocking(call).await.map_err(|cause| Fault::lasting(cause.to_string()))?
}

/// Refuses a name that no topic can have.
pub(crate) fn check_topic_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && (1..=249).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name:?} cannot name a topic. Use 1 to 249 letters, digits, '.', '_' and '-'")))
}
