//! A sink whose commits a worker publishes, so that its rows do not pass through the driver.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Commit, Epoch, Error, OpenSink, Result, Writer};

use super::jobs::{Holder, Jobs};
use crate::chore::{Chore, Reply, SinkCall};

pub(super) struct Relay {
    jobs: Jobs,
    name: String,
    /// The driver's own, which has recovered the sink, and sees to it until the first commit.
    sink: Arc<dyn OpenSink>,
    /// From then on: who had it last, and when it is to be tended.
    last: Mutex<Option<(Holder, Option<Instant>)>>,
    retained_from: Mutex<Option<Epoch>>,
}

impl Relay {
    pub(super) fn new(jobs: Jobs, name: &str, sink: Arc<dyn OpenSink>, retained_from: Option<Epoch>) -> Self {
        Self { jobs, name: name.to_owned(), sink, last: Mutex::default(), retained_from: Mutex::new(retained_from) }
    }

    fn holder(&self) -> Option<Holder> {
        self.last.lock().as_ref().map(|(holder, _)| holder.clone())
    }

    async fn call(&self, call: SinkCall) -> Result<()> {
        let chore = Chore::Sink { name: self.name.clone(), retained_from: *self.retained_from.lock(), call };
        let done = self.jobs.chore(chore, self.holder()).await;
        let (holder, reply) = done.map_err(|error| Error::Failed(error.to_string()))?;
        let due = if let Reply::DueIn(Some(wait)) = reply { Instant::now().checked_add(wait) } else { None };
        *self.last.lock() = Some((holder, due));
        Ok(())
    }
}

#[async_trait]
impl OpenSink for Relay {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        self.sink.writer(epoch, task).await
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let epochs = commit.epochs.iter().map(|staged| (staged.epoch, staged.parts.clone())).collect();
        self.call(SinkCall::Publish(commit.id, epochs)).await
    }

    async fn abort(&self) -> Result<()> {
        self.sink.abort().await
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        *self.retained_from.lock() = Some(from);
        self.sink.retain(from).await
    }

    fn due_in(&self) -> Option<Duration> {
        match &*self.last.lock() {
            Some((_, due)) => due.map(|due| due.saturating_duration_since(Instant::now())),
            None => self.sink.due_in(),
        }
    }

    async fn tend(&self) -> Result<()> {
        if self.holder().is_some() { self.call(SinkCall::Tend).await } else { self.sink.tend().await }
    }

    async fn close(&self) -> Result<()> {
        if self.holder().is_some() { self.call(SinkCall::Close).await } else { self.sink.close().await }
    }
}
