//! Looking at the cluster now and then, for new topics and partitions and for an outage that lasts.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::Offset;
use rillway_connector::Result;
use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::input::Input;
use crate::client::{Attempt, PartitionId, Topics, persist};

/// Topics, and where each of their partitions ends, in the order of [`PartitionId::all_in`].
pub(super) struct Sighting {
    pub(super) topics: Topics,
    pub(super) ends: Vec<i64>,
}

impl Sighting {
    /// Looks at all that the source selects.
    pub(super) async fn take(input: &Input) -> Attempt<Self> {
        Self::of(input, input.selection.topics(&input.cluster).await?).await
    }

    pub(super) async fn of(input: &Input, topics: Topics) -> Attempt<Self> {
        Ok(Self { ends: input.cluster.bounds(&PartitionId::all_in(&topics), Offset::End).await?, topics })
    }
}

pub(super) struct Watch {
    latest: Arc<Mutex<Option<Result<Sighting>>>>,
    task: JoinHandle<()>,
}

impl Watch {
    pub(super) fn start(input: Arc<Input>, news: Arc<Notify>) -> Self {
        let latest = Arc::new(Mutex::new(None));
        let shared = Arc::clone(&latest);
        let work = async move {
            let mut is_sound = true;
            while is_sound {
                tokio::time::sleep(input.discovery_interval).await;
                let sighting = persist(input.retry(), &input.cluster.reaching(), || Sighting::take(&input)).await;
                is_sound = sighting.is_ok();
                *shared.lock() = Some(sighting);
                news.notify_one();
            }
        };
        let task = tokio::spawn(work.in_current_span());
        Self { latest, task }
    }

    /// What was seen since the last call, or the error once the cluster has been out of reach for too long.
    pub(super) fn take(&self) -> Result<Option<Sighting>> {
        self.latest.lock().take().transpose()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}
