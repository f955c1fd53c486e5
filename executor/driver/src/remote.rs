//! What an executor needs of the driver if its tasks run in other processes.

use std::collections::BTreeMap;

use rillway_connector::{Cursor, Epoch, Generation};
use rillway_log::{History, Log};
use rillway_state::{Archive, Manifest};
use rillway_storage::Folder;
use tokio::sync::watch;

use crate::inputs::Inputs;
use crate::saver::Saver;
use crate::{Error, Executor, Result};

/// Which run an executor serves, and where its state is.
#[non_exhaustive]
pub struct Attachment {
    /// The query's id.
    pub query_id: String,
    /// This run.
    pub generation: Generation,
    /// Follows the state's files, as epochs are saved and their files merged.
    pub saved: watch::Receiver<SavedState>,
}

/// The parts of the driver that may touch rows, by name. An executor can put stand-ins in their place.
#[non_exhaustive]
pub struct Delegable<'a> {
    /// The sources' cursors, which stand after the last commit.
    pub cursors: Vec<(&'a String, &'a mut Box<dyn Cursor>)>,
    /// The state tables' files, which [another process may merge](Archive::merge_by).
    pub archives: &'a mut BTreeMap<String, Archive>,
}

/// The files that hold a query's state as of some epoch. Those that a later value leaves out may soon be deleted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SavedState {
    /// The first epoch whose changes they lack.
    pub next_epoch: Epoch,
    /// By table, within the [`state_folder`](crate::state_folder).
    pub files: BTreeMap<String, Manifest>,
}

/// Gives `executor` the saved state: its rows, or if it is remote, the means to find them.
pub(crate) async fn hand_over(
    executor: &mut dyn Executor,
    saver: &mut Saver,
    log: &Log,
    inputs: &mut Inputs,
) -> Result<()> {
    if !executor.is_remote() {
        return saver.restore(executor).await;
    }
    let attachment =
        Attachment { query_id: log.query_id().to_owned(), generation: log.generation(), saved: saver.follow() };
    executor.attach(attachment, Delegable { cursors: inputs.cursors(), archives: &mut saver.archives }).await
}

/// Refuses a checkpoint whose state would have to be rebuilt by a replay, which only a local executor can check.
pub(crate) fn check_saved(executor: &dyn Executor, history: &History, checkpoint: &Folder) -> Result<()> {
    if executor.is_remote() && history.last_commit().is_some_and(|commit| commit.replay_from.is_some()) {
        return Err(Error::Refused(format!(
            "the last run on the checkpoint {checkpoint} ended before it had saved its state. Run the job once without \
             --cluster, with --trigger once"
        )));
    }
    Ok(())
}
