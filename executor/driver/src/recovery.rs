//! Brings a query to where its last commit left it. Recovery only rolls forward.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rillway_connector::EventTime;
use rillway_log::{Claim, Fence, History, Log};
use rillway_storage::Folder;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::committer::Committer;
use crate::epochs::Epochs;
use crate::events::Witness;
use crate::history::{Keeper, check_backfill, publish_leftovers, sink_context};
use crate::inputs::Inputs;
use crate::queue::{self, Inbox};
use crate::record::Record;
use crate::remote::{check_saved, hand_over};
use crate::replay::replay;
use crate::saver::{Moment, Saver};
use crate::steps::Steps;
use crate::{Error, Query, Result};

/// How long a run that has failed tries to learn whether it was still the writer.
const LAST_CHECK: Duration = Duration::from_secs(2);

/// A query that holds its checkpoint and is ready for its next epoch.
pub struct Recovered {
    epochs: Epochs,
    committer: Committer,
    inbox: Inbox,
    fence: Fence,
    witness: Witness,
}

impl Query {
    /// Takes over the checkpoint, finishes publishing its last commit, and loads its state.
    ///
    /// A query that does not fit the checkpoint is refused before anything in it changes.
    pub async fn recover(mut self) -> Result<Recovered> {
        let mut witness = Witness::starting(&mut self);
        let ((epochs, committer, inbox), fence) = witness.recovers(Box::pin(self.take_over())).await?;
        Ok(Recovered { epochs, committer, inbox, fence, witness })
    }

    /// The record and the cursors that follow from `history`, or the reason that the query does not fit it.
    async fn go_on_from(&mut self, history: &History, folder: &Folder) -> Result<(Record, Inputs)> {
        check_backfill(self.backfill.as_ref(), history, folder)?;
        check_saved(self.executor.as_ref(), history, folder)?;
        let record = Record::resume(self, history, folder)?;
        Ok((record, Inputs::open(&self.sources, history).await?))
    }

    async fn take_over(mut self) -> Result<((Epochs, Committer, Inbox), Fence)> {
        let folder = self.checkpoint.clone().unwrap_or_else(Folder::memory);
        let claim = Claim::new(folder.clone()).await?;
        let (mut record, mut inputs) = self.go_on_from(claim.history(), &folder).await?;
        let last_id = |history: &History| history.last_commit().map(|commit| commit.id);
        let claimed = last_id(claim.history());
        let (log, history) = claim.start(&uuid::Uuid::new_v4().to_string()).await?;
        let fence = log.fence();
        let recovery = async {
            if last_id(&history) != claimed {
                // The last writer was still at work.
                (record, inputs) = self.go_on_from(&history, &folder).await?;
            }
            self.roll_forward(folder, log, history, record, inputs).await
        };
        Ok((blame_successor(&fence, Box::pin(recovery)).await?, fence))
    }

    async fn roll_forward(
        mut self,
        folder: Folder,
        mut log: Log,
        history: History,
        mut record: Record,
        mut inputs: Inputs,
    ) -> Result<(Epochs, Committer, Inbox)> {
        record.announce(&self.name);
        let next_epoch = history.last_commit().map(|commit| commit.next_epoch).unwrap_or_default();

        let timeline = log.read_timeline().await?;
        let keeper = Keeper::open(&folder, &timeline, self.retain(), log.generation().0).await?;
        let mut sinks = BTreeMap::new();
        for (name, sink) in &self.sinks {
            let context = sink_context(&folder, name, &history, log.generation());
            self.succession.publish_earlier(name, &context, &history, keeper.sinks_floor()).await?;
            let sink = self.executor.open_sink(name, sink, context).await?;
            if let Some(from) = keeper.sinks_floor() {
                sink.retain(from).await?;
            }
            sinks.insert(name.clone(), sink);
        }
        publish_leftovers(&sinks, &history, &timeline, &folder).await?;
        drop(timeline);
        for sink in sinks.values() {
            sink.abort().await?;
        }
        self.connectors.store(&folder).await?;

        let mut archives = BTreeMap::new();
        for table in self.executor.tables().into_iter().filter(|_| self.checkpoint.is_some()) {
            let name = table.spec.name.clone();
            archives.insert(name, record.archive(&folder, table.spec, log.generation().0, self.clock.now()).await?);
        }
        if record.watermarks.query == EventTime::MAX {
            refuse_new_input(&mut inputs, &folder).await?;
        }
        let saved = Moment {
            next_epoch: history.last_commit().and_then(|commit| commit.replay_from).unwrap_or(next_epoch),
            watermark: record.replay_watermark.unwrap_or(record.watermarks.query),
        };
        let mut saver = Saver::new(archives, self.state_period(), saved, self.retain());
        hand_over(self.executor.as_mut(), &mut saver, &log, &mut inputs).await?;
        self.executor.prepare(self.clock.now()).await?;
        replay(&mut self, &history, &mut saver, &folder).await?;

        let (sinks, watermarks, query_id) = (Arc::new(sinks), record.watermarks.clone(), log.query_id().to_owned());
        let mut committer = Committer::new(&self, log, &history, record, saver, keeper, Arc::clone(&sinks));
        committer.begin(history.last_commit(), inputs.starting_point(&history, next_epoch)).await?;
        let (queue, inbox) = queue::channel();
        let steps = Steps::new(self, query_id, inputs, watermarks, sinks, queue, next_epoch);
        Ok((Epochs::new(steps, &history), committer, inbox))
    }
}

impl Recovered {
    /// What the run can be asked while it lasts.
    pub fn attendant(&self) -> crate::Attendant {
        self.epochs.attendant()
    }

    /// Reads its state and sinks while it runs.
    pub fn inspector(&self) -> crate::Inspector {
        self.epochs.inspector()
    }

    /// Runs epochs until the trigger is done, every source has ended, or `stop` turns true.
    ///
    /// Whatever the reason, the epochs that have run are committed and published first. Dropping the future is as safe
    /// as a crash.
    pub async fn run(self, stop: watch::Receiver<bool>) -> Result<()> {
        let outset = self.epochs.outset();
        let run = async move {
            // A task of its own keeps the bookkeeping's computing off the data path too. It ends with the set.
            let mut committer = JoinSet::new();
            committer.spawn(self.committer.run(self.inbox).in_current_span());
            let ran = self.epochs.run(stop).await;
            let committed = committer.join_next().await.unwrap_or(Ok(Ok(())));
            committed.map_err(|error| Error::Failed(format!("commits have stopped: {error}")))?.and(ran)
        };
        self.witness.runs(outset, blame_successor(&self.fence, Box::pin(run))).await
    }
}

/// Does `work`, and if that fails after a later run has started, says only that. The later run publishes and deletes
/// files that this one counts on, which looks like damage and is none.
async fn blame_successor<T>(fence: &Fence, work: impl Future<Output = Result<T>>) -> Result<T> {
    let error = match work.await {
        Ok(done) => return Ok(done),
        Err(error) => error,
    };
    match tokio::time::timeout(LAST_CHECK, fence.check()).await {
        Ok(Err(fenced @ rillway_log::Error::Fenced(_))) => Err(fenced.into()),
        _ => Err(error),
    }
}

async fn refuse_new_input(inputs: &mut Inputs, checkpoint: &Folder) -> Result<()> {
    match inputs.any_with_input().await? {
        None => Ok(()),
        Some(source) => Err(Error::Refused(format!(
            "the checkpoint {checkpoint} was drained, which ended its stream, but the source `{source}` has new input. \
             Start a new checkpoint or undo the drain with rillway rollback, and leave out --drain while more input may \
             come"
        ))),
    }
}
