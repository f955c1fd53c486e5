//! Sending rows as they come, outside any transaction. librdkafka tries each again until `retry_timeout` is up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rillway_connector::{Error, Result};

use super::Output;
use super::outbox::Outbox;
use crate::client::Fault;

pub(super) struct Forwarder {
    output: Arc<Output>,
    outbox: Mutex<Option<Arc<Outbox>>>,
}

impl Forwarder {
    pub(super) fn new(output: Arc<Output>) -> Result<Self> {
        let forwarder = Self { output, outbox: Mutex::default() };
        // The first row should not wait for a connection.
        if forwarder.output.is_at_once {
            forwarder.outbox()?.warm(Vec::from_iter(forwarder.output.layout.topic.clone()));
        }
        Ok(forwarder)
    }

    pub(super) async fn forward(&self, rows: &RecordBatch) -> Result<()> {
        let (outbox, messages) = (self.outbox()?, self.output.layout.encode(rows).await?);
        outbox.send(&messages, 0..messages.count()).await.map_err(|fault| self.failure(&fault))
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.outbox()?.flush().await.map_err(|fault| self.failure(&fault))
    }

    fn outbox(&self) -> Result<Arc<Outbox>> {
        let mut outbox = self.outbox.lock();
        if let Some(outbox) = &*outbox {
            return Ok(Arc::clone(outbox));
        }
        let timeout = self.output.cluster.settings.retry.timeout().as_millis().clamp(1000, i32::MAX as u128);
        // With no wait at all, each row of a steady stream gets a request of its own, and those queue at the broker.
        let defaults = [("linger.ms", "0.3"), ("message.timeout.ms", &timeout.to_string())];
        Ok(Arc::clone(outbox.insert(Arc::new(Outbox::new(&self.output, &defaults, &[])?))))
    }

    fn failure(&self, fault: &Fault) -> Error {
        Error::Failed(format!("cannot {}: {fault}", self.output.writing()))
    }
}
