//! Rebuilds state that was saved less often than epochs were committed, by running those epochs again unseen.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_connector::{Commit, Epoch, OpenSink, Staged, Writer};
use rillway_log::History;
use rillway_storage::Folder;

use crate::committer::Sinks;
use crate::saver::{Moment, Saver, digest};
use crate::{Error, Query, Result, Work};

/// Runs the committed epochs that `saver` lacks, and proves of each that it changed the state as it did before.
pub(crate) async fn replay(query: &mut Query, history: &History, saver: &mut Saver, checkpoint: &Folder) -> Result<()> {
    let sinks: Arc<Sinks> = Arc::new(query.sinks.keys().map(|name| (name.clone(), Arc::new(Unseen) as _)).collect());
    let specs = Vec::from_iter(query.executor.tables().into_iter().map(|table| table.spec));
    let mut watermark = saver.saved.watermark;
    for logged in history.epochs_from(saver.saved.next_epoch) {
        let (epoch, processing_time) = (logged.plan.epoch, logged.plan.processing_time);
        let (ranges, horizons, sinks) = (crate::inputs::only_ranges(&logged.plan), BTreeMap::new(), Arc::clone(&sinks));
        let work = Work {
            epoch,
            step: 0,
            ends_epoch: true,
            processing_time,
            ranges,
            upcoming: BTreeMap::new(),
            watermark,
            horizons,
            outlook: None,
            sinks,
        };
        query.executor.read(&work).await?;
        watermark = logged.watermark;
        query.executor.advance(&work, watermark).await?;
        let changes = query.executor.next_outcome(0).await?.unwrap_or_default().state;
        if Some(digest(&changes, &specs)?) != logged.digest {
            return Err(Error::Refused(format!(
                "the last run on the checkpoint {checkpoint} ended before it had saved its state, and running epoch \
                 {epoch} again did not rebuild it: the job or its input has changed. Run the job as it was once more, \
                 with --trigger available-now, and change it after that"
            )));
        }
        saver.add(changes, Moment { next_epoch: epoch.next(), watermark });
    }
    Ok(())
}

/// Stands in for a sink that has had these rows already.
struct Unseen;

#[async_trait]
impl OpenSink for Unseen {
    async fn writer(&self, _epoch: Epoch, _task: usize) -> rillway_connector::Result<Box<dyn Writer>> {
        Ok(Box::new(Self))
    }

    async fn publish(&self, _commit: &Commit) -> rillway_connector::Result<()> {
        Ok(())
    }

    async fn abort(&self) -> rillway_connector::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Writer for Unseen {
    async fn write(&mut self, _batch: RecordBatch) -> rillway_connector::Result<()> {
        Ok(())
    }

    async fn finish(self: Box<Self>) -> rillway_connector::Result<Option<Staged>> {
        Ok(None)
    }
}
