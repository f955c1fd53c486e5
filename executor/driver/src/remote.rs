//! What an executor needs of the driver if its tasks run in other processes.

use std::collections::BTreeMap;

use rillway_connector::{Epoch, Generation};
use rillway_log::History;
use rillway_state::Manifest;
use rillway_storage::Folder;
use tokio::sync::watch;

use crate::{Error, Executor, Result};

/// Which run an executor serves, and where its state is.
#[non_exhaustive]
pub struct Attachment {
    /// The query's id.
    pub query_id: String,
    /// This run.
    pub generation: Generation,
    /// What the sinks have been told to [retain](rillway_connector::OpenSink::retain).
    pub retained_from: Option<Epoch>,
    /// Follows the state's files, as epochs are saved and their files merged.
    pub saved: watch::Receiver<SavedState>,
}

/// The files that hold a query's state as of some epoch. Those that a later value leaves out may soon be deleted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct SavedState {
    /// The first epoch whose changes they lack.
    pub next_epoch: Epoch,
    /// By table. Each table's files are in the folder of its name under `state`.
    pub files: BTreeMap<String, Manifest>,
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
