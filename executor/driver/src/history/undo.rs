//! Makes the sinks show what the log says: the rows of the last commit, or none of those that a rollback undid.

use rillway_connector::{CommitId, Epoch, Generation, SinkContext, Undo};
use rillway_log::{Action, Commit, CommittedEpoch, History, Timeline};
use rillway_storage::Folder;

use crate::committer::{Sinks, publish, staged};
use crate::{Error, Result, sink_folder};

pub(crate) fn sink_context(checkpoint: &Folder, sink: &str, history: &History, generation: Generation) -> SinkContext {
    SinkContext {
        query_id: history.query_id.clone().unwrap_or_default(),
        generation,
        is_fresh: history.last_commit().is_none_or(|commit| commit.next_epoch == Epoch(0)),
        scratch: sink_folder(checkpoint, sink),
    }
}

/// What the rollback `id` to the epoch `to` asks of one sink. `timeline` is from before the rollback.
pub(super) fn undo_of(timeline: &Timeline, id: CommitId, to: Epoch, sink: &str) -> Undo {
    let first = timeline.epoch(to).map_or(to, |(commit, _)| commit.epochs[0].plan.epoch);
    let mut commits = Vec::<rillway_connector::Commit>::new();
    for (commit, epoch) in timeline.epochs_from(first) {
        match commits.last_mut().filter(|last| last.id == commit.id) {
            Some(last) => last.epochs.push(staged(epoch, sink)),
            None => commits.push(rillway_connector::Commit { id: commit.id, epochs: vec![staged(epoch, sink)] }),
        }
    }
    Undo { id, to, commits }
}

/// The sinks that have rows in `epochs`.
pub(crate) fn writers<'a>(epochs: impl IntoIterator<Item = &'a CommittedEpoch>) -> impl Iterator<Item = &'a String> {
    epochs.into_iter().flat_map(|epoch| &epoch.staged).filter(|(_, parts)| !parts.is_empty()).map(|(sink, _)| sink)
}

/// The rollback that has yet to take its output back, if there is one, and its sinks.
pub(super) fn unfinished(history: &History) -> Option<(&Commit, &[String])> {
    history.unpublished().find_map(|commit| match commit.action()? {
        Action::Rollback { sinks, .. } => Some((commit, sinks.as_slice())),
        _ => None,
    })
}

/// The last epoch that the rollback `commit` keeps.
pub(super) fn target(commit: &Commit) -> Epoch {
    Epoch(commit.next_epoch.0.saturating_sub(1))
}

/// Does what the last writer may have left undone.
pub(crate) async fn publish_leftovers(
    sinks: &Sinks,
    history: &History,
    timeline: &Timeline,
    checkpoint: &Folder,
) -> Result<()> {
    for commit in history.unpublished().filter(|commit| !commit.epochs.is_empty()) {
        if let Some(name) = writers(&commit.epochs).find(|name| !sinks.contains_key(*name)) {
            return Err(Error::Refused(format!(
                "the checkpoint {checkpoint} holds rows for the sink `{name}` that may not have been published. Run the \
                 job once more with that sink"
            )));
        }
        publish(sinks, commit).await?;
    }
    let Some((commit, names)) = unfinished(history) else { return Ok(()) };
    let (earlier, to) = (timeline.before(commit.id), target(commit));
    for name in names {
        let sink = sinks.get(name).ok_or_else(|| {
            Error::Refused(format!(
                "a rollback of {checkpoint} has yet to take back the output of the sink `{name}`, which this job \
                 lacks. Finish it with rillway rollback --to {to}"
            ))
        })?;
        sink.undo(&undo_of(&earlier, commit.id, to, name)).await?;
    }
    Ok(())
}
