//! Brings a query to where its last commit left it. Recovery only rolls forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_connector::EventTime;
use rillway_log::{Claim, History, Timeline};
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
use crate::remote::{Attachment, check_saved};
use crate::replay::replay;
use crate::saver::{Moment, Saver};
use crate::steps::Steps;
use crate::{Error, Query, Result};

/// A query that holds its checkpoint and is ready for its next epoch.
pub struct Recovered {
    epochs: Epochs,
    committer: Committer,
    inbox: Inbox,
    witness: Witness,
}

impl Query {
    /// Takes over the checkpoint, finishes publishing its last commit, and loads its state.
    ///
    /// A query that does not fit the checkpoint is refused before anything in it changes.
    pub async fn recover(mut self) -> Result<Recovered> {
        let mut witness = Witness::starting(&mut self);
        let (epochs, committer, inbox) = witness.recovers(Box::pin(self.take_over())).await?;
        Ok(Recovered { epochs, committer, inbox, witness })
    }

    async fn take_over(mut self) -> Result<(Epochs, Committer, Inbox)> {
        let folder = self.checkpoint.clone().unwrap_or_else(Folder::memory);
        let claim = Claim::new(folder.clone()).await?;
        check_backfill(self.backfill.as_ref(), claim.history(), &folder)?;
        check_saved(self.executor.as_ref(), claim.history(), &folder)?;
        Record::resume(&self, claim.history(), &folder)?;
        let mut inputs = Inputs::open(&self.sources, claim.history()).await?;
        let last_id = |history: &History| history.last_commit().map(|commit| commit.id);
        let claimed = last_id(claim.history());
        let (mut log, history) = claim.start(&uuid::Uuid::new_v4().to_string()).await?;
        if last_id(&history) != claimed {
            check_backfill(self.backfill.as_ref(), &history, &folder)?;
            check_saved(self.executor.as_ref(), &history, &folder)?;
            inputs = Inputs::open(&self.sources, &history).await?;
        }
        let mut record = Record::resume(&self, &history, &folder)?;
        record.announce(&self.name);
        let next_epoch = history.last_commit().map(|commit| commit.next_epoch).unwrap_or_default();

        let timeline = Timeline::read(&folder).await?;
        log.recall(&timeline);
        let keeper = Keeper::open(&folder, &timeline, self.retain(), log.generation().0).await?;
        let mut sinks = BTreeMap::new();
        for (name, sink) in &self.sinks {
            let context = sink_context(&folder, name, &history, log.generation());
            self.succession.publish_earlier(name, &context, &history, keeper.sinks_floor()).await?;
            let sink = sink.open(context).await?;
            if let Some(from) = keeper.sinks_floor() {
                sink.retain(from).await?;
            }
            sinks.insert(name.clone(), sink);
        }
        publish_leftovers(&sinks, &history, &timeline, &folder).await?;
        drop(timeline);
        self.connectors.store(&folder).await?;
        for sink in sinks.values() {
            sink.abort().await?;
        }

        let mut archives = BTreeMap::new();
        for table in self.executor.tables().into_iter().filter(|_| self.checkpoint.is_some()) {
            let name = table.spec.name.clone();
            let archive = record.archive(&folder, table.spec, log.generation().0, self.clock.now()).await?;
            if !self.executor.is_remote() {
                archive.replay(|change| self.executor.restore(&name, &change)).await?;
            }
            archives.insert(name, archive);
        }
        if record.watermarks.query == EventTime::MAX {
            refuse_new_input(&mut inputs, &folder).await?;
        }
        let saved = Moment {
            next_epoch: history.last_commit().and_then(|commit| commit.replay_from).unwrap_or(next_epoch),
            watermark: record.replay_watermark.unwrap_or(record.watermarks.query),
        };
        let mut saver = Saver::new(archives, self.state_period(), saved, self.retain());
        if self.executor.is_remote() {
            let (query_id, generation, retained_from) =
                (log.query_id().to_owned(), log.generation(), keeper.sinks_floor());
            self.executor.attach(Attachment { query_id, generation, retained_from, saved: saver.follow() }, &mut sinks);
        }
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
        self.witness.runs(outset, Box::pin(run)).await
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

/// `name` as one part of a path, with all but plain characters escaped.
pub fn folder_name(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'+' => char::from(byte).to_string(),
        other => format!("~{other:02x}"),
    };
    name.to_lowercase().bytes().map(escape).collect()
}
