//! Sending rows as they come, outside any transaction. librdkafka tries each again until `retry_timeout` is up.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rillway_connector::{Error, Result};

use super::Output;
use super::outbox::Outbox;
use super::rounds::Rounds;
use crate::client::Fault;

pub(super) struct Forwarder {
    output: Arc<Output>,
    rounds: Mutex<Option<Arc<Rounds>>>,
}

impl Forwarder {
    pub(super) fn new(output: Arc<Output>) -> Result<Self> {
        let forwarder = Self { output, rounds: Mutex::default() };
        // The first row should not wait for a connection.
        if forwarder.output.is_at_once {
            forwarder.rounds()?;
        }
        Ok(forwarder)
    }

    pub(super) async fn forward(&self, rows: &RecordBatch) -> Result<()> {
        let (rounds, messages) = (self.rounds()?, self.output.layout.encode(rows).await?);
        rounds.send(messages).await.map_err(|fault| self.failure(&fault))
    }

    pub(super) async fn flush(&self) -> Result<()> {
        self.rounds()?.flush().await.map_err(|fault| self.failure(&fault))
    }

    fn rounds(&self) -> Result<Arc<Rounds>> {
        let mut rounds = self.rounds.lock();
        if let Some(rounds) = &*rounds {
            return Ok(Arc::clone(rounds));
        }
        let settings = &self.output.cluster.settings;
        let timeout = settings.retry.timeout().as_millis().clamp(1000, i32::MAX as u128);
        let outbox = Outbox::new(&self.output, &[("message.timeout.ms", &timeout.to_string())], &[])?;
        outbox.warm(Vec::from_iter(self.output.layout.topic.clone()));
        let lingers = ["linger.ms", "queue.buffering.max.ms"].iter().any(|name| settings.property(name).is_some());
        Ok(Arc::clone(rounds.insert(Arc::new(Rounds::start(outbox, lingers)?))))
    }

    fn failure(&self, fault: &Fault) -> Error {
        Error::Failed(format!("cannot {}: {fault}", self.output.writing()))
    }
}
