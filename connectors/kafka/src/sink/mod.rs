//! The sink: a transaction for each commit, or each row as it comes.

mod at_once;
mod layout;
mod ledger;
mod open;
mod outbox;
mod outgoing;
mod part;
mod rounds;
mod transactions;

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{
    AtOnce, Error, Hosted, OpenSink, Options, OutputMode, Reach, Result, Retry, Sink, SinkContext, SinkDefinition,
    Staging,
};

use self::at_once::Forwarder;
use self::layout::Layout;
use self::open::OpenKafka;
use self::transactions::{Target, Transactions};
use crate::client::{Cluster, Settings, check_topic_name, persist};

/// Where sinks note what they have delivered, unless they are told another place.
pub(crate) const DEFAULT_COMMITS_TOPIC: &str = "_rillway_commits";

/// A sink's options, and the cluster that they lead to.
struct Output {
    name: String,
    cluster: Cluster,
    layout: Layout,
    commits_topic: String,
    id_prefix: String,
    is_at_once: bool,
}

impl Output {
    fn describe(&self) -> String {
        format!("kafka {} ({})", self.layout.topic.as_deref().unwrap_or("by row"), self.layout.format_name())
    }

    /// What a failure to write is called, after "cannot".
    fn writing(&self) -> String {
        format!("write the sink `{}` to Kafka at {}", self.name, self.cluster.settings.servers())
    }
}

pub(crate) struct KafkaSink(Arc<Output>);

impl KafkaSink {
    pub(crate) async fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let settings = Settings::read(options)?;
        let layout = Layout::new(definition, options, settings.retry)?;
        let commits_topic = options.text("commits_topic").unwrap_or_else(|| DEFAULT_COMMITS_TOPIC.to_owned());
        check_topic_name(&commits_topic)?;
        if layout.topic.as_ref() == Some(&commits_topic) {
            return Err(Error::Invalid("`commits_topic` is the sink's own topic. Name another".into()));
        }
        let id_prefix = options.text("transactional_id_prefix").unwrap_or_else(|| "rillway".to_owned());
        let is_at_once = AtOnce::is_chosen(options)?;
        // A misspelt option should not wait for the brokers.
        options.finish()?;

        layout.check_registry().await?;
        let cluster = Cluster::connect(&settings, &[("isolation.level", "read_uncommitted")])?;
        match &layout.topic {
            Some(topic) if settings.property("allow.auto.create.topics") != Some("true") => {
                cluster.require(std::slice::from_ref(topic)).await?;
                // In a topic that keeps every message, a key only picks the partition.
                if let Some(key) = layout.key_columns().filter(|_| definition.mode == OutputMode::Update)
                    && cluster.cleanup_policy(topic).await.is_some_and(|policy| policy.contains("compact"))
                {
                    definition.check_upsert_key(key)?;
                }
            }
            _ => drop(persist(Retry::AT_START, &cluster.reaching(), || cluster.names()).await?),
        }
        Ok(Self(Arc::new(Output {
            name: definition.name.clone(),
            cluster,
            layout,
            commits_topic,
            id_prefix,
            is_at_once,
        })))
    }

    async fn ready(&self, context: SinkContext) -> Result<OpenKafka> {
        let output = &self.0;
        output.layout.register().await?;
        let transactions = Arc::new(Transactions::new(Arc::clone(output), context.clone()));
        let staging = Staging::new(Target(Arc::clone(&transactions))).open(context).await?;
        Ok(OpenKafka { staging, transactions, forwarder: Forwarder::new(Arc::clone(output))? })
    }
}

#[async_trait]
impl Sink for KafkaSink {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn can_forward(&self) -> bool {
        true
    }

    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    async fn join(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(self.ready(SinkContext { is_fresh: false, ..context }).await?))
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let sink = self.ready(context).await?;
        sink.transactions.claim().await?;
        sink.transactions.begin().await?;
        Ok(Arc::new(sink))
    }

    async fn open_on_worker(&self, context: SinkContext, _host: IpAddr) -> Result<Hosted<Arc<dyn OpenSink>>> {
        let sink = self.ready(SinkContext { is_fresh: false, ..context }).await?;
        sink.transactions.begin().await?;
        Ok(Hosted::new(Arc::new(sink)))
    }

    async fn open_on_driver(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let sink = self.ready(context).await?;
        sink.transactions.claim().await?;
        Ok(Arc::new(sink))
    }
}
