//! Showing rows as they are made, at least once.

use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;

use crate::sink::cannot_forward;
use crate::{Commit, Epoch, Hosted, OpenSink, Options, Reach, Result, Sink, SinkContext, Staged, Whereabouts, Writer};

/// A sink that forwards rows in place of staging them. An epoch is committed only once its rows have arrived, so none
/// is lost, but those of an epoch that a crash cut short come again.
pub struct AtOnce(Arc<dyn Sink>);

impl AtOnce {
    /// Wraps `sink`, if it [can forward](Sink::can_forward).
    pub fn new(sink: Arc<dyn Sink>) -> Result<Self> {
        if sink.can_forward() { Ok(Self(sink)) } else { Err(cannot_forward()) }
    }

    /// Whether a sink with these options will be wrapped, by the option `delivery`.
    pub fn is_chosen(options: &mut Options) -> Result<bool> {
        Ok(options.choice("delivery", &[("at_commit", false), ("at_once", true)])?.unwrap_or(false))
    }
}

#[async_trait]
impl Sink for AtOnce {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn contents(&self) -> Option<crate::Contents> {
        self.0.contents()
    }

    fn reach(&self) -> Reach {
        self.0.reach()
    }

    async fn join(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(Forwarder(self.0.join(context).await?)))
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(Forwarder(self.0.open(context).await?)))
    }

    async fn open_on_worker(&self, context: SinkContext, host: IpAddr) -> Result<Hosted<Arc<dyn OpenSink>>> {
        let Hosted { opened, address } = self.0.open_on_worker(context, host).await?;
        Ok(Hosted { opened: Arc::new(Forwarder(opened)), address })
    }

    async fn open_on_driver(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        Ok(Arc::new(Forwarder(self.0.open_on_driver(context).await?)))
    }

    async fn refer_clients(&self, to: Whereabouts) -> Result<()> {
        self.0.refer_clients(to).await
    }
}

struct Forwarder(Arc<dyn OpenSink>);

#[async_trait]
impl OpenSink for Forwarder {
    async fn writer(&self, _epoch: Epoch, _task: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Self(Arc::clone(&self.0))))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        // Only the last commit of an earlier run, which staged its rows, can have any.
        let has_rows = commit.epochs.iter().any(|epoch| !epoch.parts.is_empty());
        if has_rows { self.0.publish(commit).await } else { Ok(()) }
    }

    async fn abort(&self) -> Result<()> {
        self.0.abort().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }
}

#[async_trait]
impl Writer for Forwarder {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.forward(batch).await
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        self.0.flush().await.map(|()| None)
    }
}
