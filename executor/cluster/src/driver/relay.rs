//! A sink whose commits a worker publishes, so that its rows do not pass through the driver.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Commit, Epoch, Error, OpenSink, Result, Writer};

use super::link::Jobs;
use crate::protocol::{Duty, Order, Publication};

pub(super) struct Relay {
    jobs: Jobs,
    name: String,
    /// The driver's own, which does all but publish.
    sink: Arc<dyn OpenSink>,
    /// The worker and the attempt that last published.
    last: Mutex<Option<(String, u64)>>,
    retained_from: Mutex<Option<Epoch>>,
}

impl Relay {
    pub(super) fn new(jobs: Jobs, name: &str, sink: Arc<dyn OpenSink>, retained_from: Option<Epoch>) -> Self {
        Self { jobs, name: name.to_owned(), sink, last: Mutex::default(), retained_from: Mutex::new(retained_from) }
    }
}

#[async_trait]
impl OpenSink for Relay {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        self.sink.writer(epoch, task).await
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let epochs = commit.epochs.iter().map(|staged| (staged.epoch, staged.parts.clone())).collect();
        let retained_from = *self.retained_from.lock();
        let publication = Publication { sink: self.name.clone(), retained_from, commit: commit.id, epochs };
        let (owner, base) = self.last.lock().take().unzip();
        let errand = self.jobs.errand(|| Duty::Publish(publication.clone()), Order { base, ..Order::default() }, owner);
        let report = errand.await.map_err(|error| Error::Failed(error.to_string()))?;
        *self.last.lock() = Some((report.worker, report.attempt));
        Ok(())
    }

    async fn abort(&self) -> Result<()> {
        self.sink.abort().await
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        *self.retained_from.lock() = Some(from);
        self.sink.retain(from).await
    }

    fn due_in(&self) -> Option<Duration> {
        self.sink.due_in()
    }

    async fn tend(&self) -> Result<()> {
        self.sink.tend().await
    }

    async fn close(&self) -> Result<()> {
        self.sink.close().await
    }
}
