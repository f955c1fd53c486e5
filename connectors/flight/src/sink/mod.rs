//! The sink. Committed rows wait in an outbox in the checkpoint until every subscriber has acknowledged them.

mod cut;
mod files;
mod get;
mod outbox;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{
    BatchStream, Commit, CommitId, Deliver, Epoch, OpenSink, Options, OutputMode, Result, Retry, Sink, SinkContext,
    SinkDefinition, Staged, Staging, Writer,
};

use self::outbox::Outbox;
use crate::listen::{Listen, Server};

/// Clients send only tickets and acknowledgements.
const MAX_REQUEST_BYTES: usize = 64 << 10;

#[derive(Clone)]
struct Settings {
    description: String,
    schema: SchemaRef,
    /// Whether an epoch without rows is sent too, as it empties the result.
    sends_empty_epochs: bool,
    subscribers: BTreeSet<String>,
    max_retained_bytes: u64,
    linger: Duration,
    retry: Retry,
}

pub(crate) struct FlightSink {
    listen: Listen,
    settings: Settings,
}

impl FlightSink {
    pub(crate) fn new(definition: &SinkDefinition, options: &mut Options) -> Result<Self> {
        let listen = Listen::read(options, MAX_REQUEST_BYTES)?;
        let subscribers = options.parsed("subscribers", "names, separated by commas", |text| {
            let names = BTreeSet::from_iter(text.split(',').map(|name| name.trim().to_owned()));
            (!names.contains("")).then_some(names)
        })?;
        let settings = Settings {
            description: format!("flight {}", listen.address),
            schema: cut::plain_schema(&definition.schema),
            sends_empty_epochs: definition.mode == OutputMode::Complete,
            subscribers: subscribers.unwrap_or_else(|| ["default".to_owned()].into()),
            max_retained_bytes: options.bytes("max_retained_size")?.unwrap_or(256 << 20),
            linger: options.duration("linger")?.unwrap_or(Duration::from_secs(10)),
            retry: Retry::read(options)?,
        };
        Ok(Self { listen, settings })
    }
}

#[async_trait]
impl Sink for FlightSink {
    /// A checkpoint knows its sink by this, and the outbox is the same at any address.
    fn describe(&self) -> String {
        "flight".into()
    }

    fn publishes_any_columns(&self) -> bool {
        true
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let outbox = Arc::new(Outbox::open(self.settings.clone(), &context).await?);
        let server = self.listen.serve(outbox.clone()).await?;
        let staging = Staging::new(Filling(Arc::clone(&outbox))).open(context).await?;
        Ok(Arc::new(Serving { staging, outbox, server }))
    }
}

struct Filling(Arc<Outbox>);

#[async_trait]
impl Deliver for Filling {
    fn describe(&self) -> String {
        self.0.settings.description.clone()
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        self.0.add(commit, epoch, rows).await
    }
}

struct Serving {
    staging: Arc<dyn OpenSink>,
    outbox: Arc<Outbox>,
    server: Arc<Server>,
}

#[async_trait]
impl OpenSink for Serving {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let staging = self.staging.writer(epoch, task).await?;
        Ok(Box::new(PlainWriter { staging, schema: Arc::clone(&self.outbox.settings.schema) }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn close(&self) -> Result<()> {
        self.outbox.close().await?;
        self.server.stop().await;
        Ok(())
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.outbox.interrupt();
    }
}

/// Stages rows as subscribers will get them, so that they keep their columns if the query then changes.
struct PlainWriter {
    staging: Box<dyn Writer>,
    schema: SchemaRef,
}

#[async_trait]
impl Writer for PlainWriter {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.staging.write(cut::plain_rows(&batch, &self.schema)?).await
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        self.staging.finish().await
    }
}
