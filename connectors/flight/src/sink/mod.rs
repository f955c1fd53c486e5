//! The sink. Committed rows wait in an outbox in the checkpoint until every subscriber has acknowledged them.

mod cut;
mod files;
mod get;
mod outbox;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{
    BatchStream, Commit, CommitId, Deliver, Epoch, Error, Hosted, OpenSink, Options, OutputMode, Reach, Result, Retry,
    Sink, SinkContext, SinkDefinition, Staged, Staging, Whereabouts, Writer,
};

use self::files::Files;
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

    /// The sink with an outbox and its server, or without for a process that only stages rows.
    async fn ready(
        &self,
        context: SinkContext,
        served: Option<(Arc<Outbox>, Arc<Server>)>,
    ) -> Result<Arc<dyn OpenSink>> {
        let filling = Filling(served.as_ref().map(|(outbox, _)| Arc::clone(outbox)));
        let staging = Staging::new(filling).open(context).await?;
        Ok(Arc::new(Open { staging, schema: Arc::clone(&self.settings.schema), served }))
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
        Files::of(&context).tidy().await?;
        let outbox = Arc::new(Outbox::open(self.settings.clone(), &context).await?);
        let server = self.listen.serve(outbox.clone()).await?;
        self.ready(context, Some((outbox, server))).await
    }

    /// A worker that wakes late writes the same pieces under the same names, and takes back no acknowledgement.
    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    async fn join(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.ready(context, None).await
    }

    async fn open_on_worker(&self, context: SinkContext, host: IpAddr) -> Result<Hosted<Arc<dyn OpenSink>>> {
        let outbox = Arc::new(Outbox::open(self.settings.clone(), &context).await?);
        let server = self.listen.serve_on_worker(host, outbox.clone()).await?;
        let address = server.address;
        Ok(Hosted::at(self.ready(context, Some((outbox, server))).await?, address))
    }

    async fn open_on_driver(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Files::of(&context).tidy().await?;
        self.ready(context, None).await
    }

    async fn refer_clients(&self, to: Whereabouts) -> Result<()> {
        self.listen.refer(Arc::clone(&self.settings.schema), to).await
    }
}

struct Filling(Option<Arc<Outbox>>);

#[async_trait]
impl Deliver for Filling {
    fn describe(&self) -> String {
        "flight".into()
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        let outbox =
            self.0.as_ref().ok_or_else(|| Error::Failed("another process publishes this Flight sink".into()))?;
        outbox.add(commit, epoch, rows).await
    }
}

struct Open {
    staging: Arc<dyn OpenSink>,
    schema: SchemaRef,
    served: Option<(Arc<Outbox>, Arc<Server>)>,
}

#[async_trait]
impl OpenSink for Open {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let staging = self.staging.writer(epoch, task).await?;
        Ok(Box::new(PlainWriter { staging, schema: Arc::clone(&self.schema) }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await?;
        match &self.served {
            Some((outbox, _)) => outbox.settle().await,
            None => Ok(()),
        }
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn close(&self) -> Result<()> {
        if let Some((outbox, server)) = &self.served {
            outbox.close().await?;
            server.stop().await;
        }
        Ok(())
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.served.iter().for_each(|(outbox, _)| outbox.interrupt());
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
