//! The retained epochs: keeping them, reading them, going back to one, and repairs that keep the state.

mod backfill;
mod keeper;
mod listing;
mod notes;
mod repair;
mod retained;
mod rollback;
mod undo;

use std::sync::Arc;

use async_trait::async_trait;
use rillway_connector::{Sink, Source};
use rillway_log::{Action, Claim, Commit, Event, History, Log, Recipe, Timeline};

pub(crate) use self::backfill::check_backfill;
pub use self::backfill::{end_backfill, has_backfilled};
pub(crate) use self::keeper::Keeper;
pub use self::listing::{Listed, ListedKind, ListedStatus, Listing};
pub(crate) use self::notes::{EpochNotes, Save, SavedTable};
pub use self::repair::{Repair, repair};
pub use self::retained::{Retained, StateAt, StoredTable};
pub use self::rollback::{RolledBack, roll_back};
pub(crate) use self::undo::{publish_leftovers, sink_context, writers};
use crate::{Clock, Result, SystemClock};

/// Makes the sources and sinks that a checkpoint has recorded, as far as a rollback or a repair needs them.
#[async_trait]
pub trait Rebuild: Send + Sync {
    /// Makes a source. [`Error::Refused`](crate::Error::Refused) says what that would take.
    async fn source(&self, name: &str, recipe: &Recipe) -> Result<Arc<dyn Source>>;

    /// Makes a sink, likewise.
    async fn sink(&self, name: &str, recipe: &Recipe) -> Result<Arc<dyn Sink>>;
}

/// Becomes the only writer. It gives `None` if a run, which is now fenced, has committed since the claim, so that what
/// was worked out from the claim's history no longer holds.
async fn take_over(claim: Claim, timeline: &Timeline) -> Result<Option<(Log, History)>> {
    let claimed = claim.history().last_commit().map(|commit| commit.id);
    let (mut log, history) = claim.start("").await?;
    log.recall(timeline);
    Ok((history.last_commit().map(|commit| commit.id) == claimed).then_some((log, history)))
}

/// The commit after `last` that records `action`, and so far changes nothing.
fn event_after(last: &Commit, action: Action) -> Commit {
    Commit {
        id: last.id.next(),
        next_epoch: last.next_epoch,
        replay_from: last.replay_from,
        state: last.state.clone(),
        retained_from: last.retained_from,
        backfill: last.backfill.clone(),
        event: Some(Event { time: SystemClock.now(), action }),
        ..Commit::default()
    }
}
