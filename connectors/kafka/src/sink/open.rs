//! The sink in use: staged rows, or rows at once.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::{Commit, Epoch, OpenSink, Result, Writer};

use super::at_once::Forwarder;
use super::transactions::Transactions;

/// How often to see whether transactions have failed to start, while there is nothing to publish.
const OPENING_POLL: Duration = Duration::from_secs(1);

pub(super) struct OpenKafka {
    pub(super) staging: Arc<dyn OpenSink>,
    pub(super) transactions: Arc<Transactions>,
    pub(super) forwarder: Forwarder,
}

impl Drop for OpenKafka {
    fn drop(&mut self) {
        self.transactions.stop_opening();
    }
}

#[async_trait]
impl OpenSink for OpenKafka {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        self.staging.writer(epoch, task).await
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    fn due_in(&self) -> Option<Duration> {
        self.transactions.has_opened().map(|has| if has { Duration::ZERO } else { OPENING_POLL })
    }

    async fn tend(&self) -> Result<()> {
        self.transactions.settle().await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.forwarder.forward(&rows).await
    }

    async fn flush(&self) -> Result<()> {
        self.forwarder.flush().await
    }
}
