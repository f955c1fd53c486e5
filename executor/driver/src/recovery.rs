//! Brings a query to where its last commit left it. Recovery only rolls forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use rillway_connector::{EventTime, SinkContext};
use rillway_log::{Claim, History};
use rillway_state::Archive;
use rillway_storage::Folder;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use crate::committer::{Committer, publish};
use crate::epochs::Epochs;
use crate::events::Witness;
use crate::inputs::Inputs;
use crate::queue::{self, Inbox};
use crate::record::Record;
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
        Record::resume(&self, claim.history(), &folder)?;
        let mut inputs = Inputs::open(&self.sources, claim.history()).await?;
        let last_id = |history: &History| history.last_commit().map(|commit| commit.id);
        let claimed = last_id(claim.history());
        let (log, history) = claim.start(&uuid::Uuid::new_v4().to_string()).await?;
        if last_id(&history) != claimed {
            inputs = Inputs::open(&self.sources, &history).await?;
        }
        let record = Record::resume(&self, &history, &folder)?;
        let next_epoch = history.last_commit().map(|commit| commit.next_epoch).unwrap_or_default();

        let mut sinks = BTreeMap::new();
        for (name, sink) in &self.sinks {
            let (query_id, scratch) = (log.query_id().to_owned(), folder.child("sinks").child(&folder_name(name)));
            let context = SinkContext { query_id, generation: log.generation(), is_fresh: next_epoch.0 == 0, scratch };
            sinks.insert(name.clone(), sink.open(context).await?);
        }
        if let Some(commit) =
            history.last_commit().filter(|commit| history.published != Some(commit.id) && !commit.epochs.is_empty())
        {
            let mut staged =
                commit.epochs.iter().flat_map(|epoch| &epoch.staged).filter(|(_, parts)| !parts.is_empty());
            if let Some((name, _)) = staged.find(|(name, _)| !sinks.contains_key(*name)) {
                return Err(Error::Refused(format!(
                    "the checkpoint {folder} holds rows for the sink `{name}` that may not have been published. Run \
                     the job once more with that sink"
                )));
            }
            publish(&sinks, commit).await?;
        }
        for sink in sinks.values() {
            sink.abort().await?;
        }

        let mut archives = BTreeMap::new();
        for table in self.executor.tables().into_iter().filter(|_| self.checkpoint.is_some()) {
            let name = table.spec.name.clone();
            let files = record.tables[&name].files.clone();
            let archive = Archive::new(folder.child("state").child(&name), table.spec, files, log.generation().0);
            archive.replay(|change| self.executor.restore(&name, &change)).await?;
            archive.sweep().await?;
            archives.insert(name, archive);
        }
        if record.watermarks.query == EventTime::MAX {
            refuse_new_input(&mut inputs, &folder).await?;
        }
        self.executor.prepare(self.clock.now()).await?;
        let saved = Moment {
            next_epoch: history.last_commit().and_then(|commit| commit.replay_from).unwrap_or(next_epoch),
            watermark: record.replay_watermark.unwrap_or(record.watermarks.query),
        };
        let mut saver = Saver::new(archives, self.state_period(), saved);
        replay(&mut self, &history, &mut saver, &folder).await?;

        let (sinks, watermarks, query_id) = (Arc::new(sinks), record.watermarks.clone(), log.query_id().to_owned());
        let mut committer = Committer::new(&self, log, &history, record, saver, Arc::clone(&sinks));
        committer.begin(inputs.starting_point(&history, next_epoch)).await?;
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
             Start a new checkpoint, and leave out --drain while more input may come"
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
