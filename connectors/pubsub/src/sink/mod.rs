//! The sink. Rows become messages before they are staged, so one that Pub/Sub would refuse is never committed.

mod encode;
mod publish;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use rillway_connector::{
    BatchStream, Commit, CommitId, Deliver, Epoch, OpenSink, Options, Reach, Result, Sink, SinkContext, SinkDefinition,
    Staged, Staging, Writer,
};

use self::encode::Encoder;
use self::publish::Publishing;
use crate::resource::{Kind, Resource};

pub(crate) struct TopicSink {
    topic: Resource,
    encoder: Arc<Encoder>,
}

impl TopicSink {
    pub(crate) fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let topic = Resource::read(Kind::Topic, options)?;
        Ok(Self { encoder: Arc::new(Encoder::new(&topic.name, definition, options)?), topic })
    }
}

#[async_trait]
impl Sink for TopicSink {
    fn describe(&self) -> String {
        format!("pubsub {}", self.topic.name)
    }

    /// A row has a lasting id only once it is committed.
    fn can_forward(&self) -> bool {
        self.encoder.id_attribute.is_none()
    }

    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let publishing = Arc::new(Publishing::start(self.topic.connect().await?).await?);
        let delivery = Delivery {
            description: self.describe(),
            query_id: context.query_id.clone(),
            id_attribute: self.encoder.id_attribute.clone(),
            publishing: Arc::clone(&publishing),
        };
        let staging = Staging::new(delivery).open(context).await?;
        Ok(Arc::new(OpenTopic { staging, encoder: Arc::clone(&self.encoder), publishing }))
    }
}

struct Delivery {
    description: String,
    query_id: String,
    id_attribute: Option<String>,
    publishing: Arc<Publishing>,
}

#[async_trait]
impl Deliver for Delivery {
    fn describe(&self) -> String {
        self.description.clone()
    }

    /// A round trip for each commit, and not for each epoch.
    fn takes_whole_commits(&self) -> bool {
        true
    }

    async fn deliver(&self, commit: CommitId, _epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        let mut number = 0_u64;
        while let Some(batch) = rows.try_next().await? {
            let messages = encode::messages(&batch).map(|mut message| {
                if let Some(name) = &self.id_attribute {
                    message.attributes.insert(name.clone(), format!("{}-{commit}-{number}", self.query_id));
                    number += 1;
                }
                message
            });
            self.publishing.send(messages.collect()).await?;
        }
        self.publishing.flush().await
    }
}

struct OpenTopic {
    staging: Arc<dyn OpenSink>,
    encoder: Arc<Encoder>,
    publishing: Arc<Publishing>,
}

#[async_trait]
impl OpenSink for OpenTopic {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let staging = self.staging.writer(epoch, task).await?;
        Ok(Box::new(EncodingWriter { staging, encoder: Arc::clone(&self.encoder) }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        if self.encoder.id_attribute.is_some() {
            return self.staging.forward(rows).await;
        }
        self.publishing.send(encode::messages(&self.encoder.encode(&rows)?).collect()).await
    }

    async fn flush(&self) -> Result<()> {
        self.publishing.flush().await
    }
}

struct EncodingWriter {
    staging: Box<dyn Writer>,
    encoder: Arc<Encoder>,
}

#[async_trait]
impl Writer for EncodingWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.staging.write(self.encoder.encode(&batch)?).await
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        self.staging.finish().await
    }
}
