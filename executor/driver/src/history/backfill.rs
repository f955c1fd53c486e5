//! A backfill is a run in which history stands in for the sources. Its commits say so, until one ends it.

use rillway_log::{Action, Claim, Commit, History, Snapshot, Timeline};
use rillway_storage::Folder;

use super::notes::{from_json, to_json};
use super::{event_after, take_over};
use crate::watermark::Watermarks;
use crate::{Error, Result};

/// Refuses to run a stream on half a backfill, and to backfill under a stream.
pub(crate) fn check_backfill(wanted: Option<&String>, history: &History, folder: &Folder) -> Result<()> {
    let Some(last) = history.last_commit().filter(|last| last.backfill.as_ref() != wanted) else { return Ok(()) };
    Err(Error::Refused(match &last.backfill {
        Some(what) => format!(
            "the checkpoint {folder} is in a backfill that has not ended. Run rillway backfill with --from {what} again"
        ),
        None => format!("the checkpoint {folder} has been used. A backfill starts a stream, so give it a new one"),
    }))
}

/// Whether the last thing that was done to the query in `folder` is the backfill `what`.
pub async fn has_backfilled(folder: &Folder, what: &str) -> Result<bool> {
    let history = History::read(folder).await?;
    Ok(matches!(history.last_commit().and_then(Commit::action), Some(Action::Backfill { what: done }) if done == what))
}

/// Ends the backfill of the query in `folder`, whose run has read all of the history. The state and the watermark
/// stay, and the sources will start at their own beginnings.
pub async fn end_backfill(folder: &Folder) -> Result<()> {
    let claim = Claim::new(folder.clone()).await?;
    let last = claim.history().last_commit().cloned().unwrap_or_default();
    let taken =
        || Error::Failed(format!("another process has used {folder} during the backfill. Run only one at a time"));
    let what = last.backfill.clone().filter(|_| last.replay_from.is_none()).ok_or_else(taken)?;
    let mut commit = Commit { backfill: None, ..event_after(&last, Action::Backfill { what }) };
    let mut watermarks: Watermarks = from_json(&last.state["watermarks"])?;
    watermarks.expect_backlogs();
    commit.state["watermarks"] = to_json(&watermarks)?;
    commit.snapshot = Some(Snapshot { before: last.next_epoch, ..Snapshot::default() });
    let (mut log, history) = take_over(claim, &Timeline::read(folder).await?).await?.ok_or_else(taken)?;
    log.append(Some(commit), Vec::new(), history.published).await?;
    Ok(log.close().await?)
}
