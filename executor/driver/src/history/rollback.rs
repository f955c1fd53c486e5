//! Going back to a retained epoch.
//!
//! One commit takes the log and the state back. Publishing it takes the output back, so whoever comes next after a crash
//! finishes that, as for any other commit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rillway_connector::{CommitId, Epoch, Generation, Obstacle, Range, Sink, Source};
use rillway_log::{Action, Claim, Commit, Connectors, History, Log, Snapshot, Timeline};
use rillway_storage::Folder;
use serde::Serialize;
use serde_json::Value;

use super::notes::{EpochNotes, paths, to_json};
use super::undo::{sink_context, target, undo_of, unfinished, writers};
use super::{Keeper, Rebuild, Retained, event_after, take_over};
use crate::committer::{Sinks, publish};
use crate::{Error, Result};

/// What a rollback has done.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RolledBack {
    /// The last epoch that had been committed.
    pub from: Epoch,
    /// The last that counts now.
    pub to: Epoch,
    /// The sinks whose output went back.
    pub sinks: Vec<String>,
    /// What could not go back.
    pub accepted: Vec<String>,
}

/// Keeps the epoch `to` of the query in `folder`, and undoes those after it.
///
/// Output that cannot be taken back, and input that cannot be read again, are named in a refusal unless `force` is set.
/// A refusal changes nothing, apart from finishing an earlier rollback. Dropping the future is as safe as a crash.
pub async fn roll_back(folder: &Folder, to: Epoch, force: bool, rebuild: &dyn Rebuild) -> Result<RolledBack> {
    loop {
        let (claim, retained) = (Claim::new(folder.clone()).await?, Retained::read(folder).await?);
        let (history, epochs) = (claim.history().clone(), retained.timeline.retained());
        let Some(last) = history.last_commit().filter(|_| epochs.as_ref().is_some_and(|all| all.contains(&to))) else {
            return Err(retained.not_retained(to, epochs));
        };
        let connectors = Connectors::read(folder).await?;
        let work = Rollback { retained: &retained, history: &history, connectors, rebuild, force };
        match (unfinished(&history), last.action()) {
            (Some((commit, names)), _) => work.finish(claim, commit, names).await?,
            (None, Some(Action::Rollback { from, sinks, accepted })) if target(last) == to => {
                return Ok(RolledBack { from: *from, to, sinks: sinks.clone(), accepted: accepted.clone() });
            }
            _ => work.begin(claim, last, to).await?,
        }
    }
}

struct Rollback<'a> {
    retained: &'a Retained,
    history: &'a History,
    connectors: Connectors,
    rebuild: &'a dyn Rebuild,
    force: bool,
}

type Made = BTreeMap<String, Arc<dyn Sink>>;

impl Rollback<'_> {
    async fn begin(&self, claim: Claim, last: &Commit, to: Epoch) -> Result<()> {
        let (Retained { folder, timeline }, mut obstacles) = (self.retained, Vec::new());
        let (state, replay_from) = self.state(last, to).await?;
        let (mut snapshot, backfill) = timeline.positions_after(to);
        if backfill.is_none() {
            self.check_sources(&mut snapshot, &mut obstacles).await?;
        }
        let undone = self.check_sinks(last.id.next(), to, &mut obstacles).await?;
        if !obstacles.is_empty() && !self.force {
            return Err(Error::Refused(format!(
                "not all of {folder} can go back to epoch {to}, so nothing has changed: {}. With --force the rest goes \
                 back. Output that stays is then written again, and the rows of lost input are gone",
                obstacles.join("; ")
            )));
        }
        // Rows that stay must be shown before their commit is no longer the last.
        let (leftovers, mut sinks) = (Vec::from_iter(self.history.unpublished()), undone.clone());
        let staying = leftovers.iter().flat_map(|commit| &commit.epochs).filter(|epoch| epoch.plan.epoch <= to);
        for name in BTreeSet::from_iter(writers(staying)) {
            if !sinks.contains_key(name) {
                sinks.insert(name.clone(), self.sink(name).await?);
            }
        }

        let Some((mut log, _)) = take_over(claim, timeline).await? else { return Ok(()) };
        let open = self.open(&sinks, &log, timeline).await?;
        for commit in leftovers.into_iter().filter(|commit| !commit.epochs.is_empty()) {
            match publish(&open, commit).await {
                // A commit that no sink will take may be the very reason for the rollback.
                Err(error) if commit.epochs[0].plan.epoch > to => {
                    tracing::warn!("{error}. Those rows are undone anyway")
                }
                other => other?,
            }
        }
        for sink in open.values() {
            sink.close().await?;
        }
        let action =
            Action::Rollback { from: target(last), sinks: undone.keys().cloned().collect(), accepted: obstacles };
        let (next_epoch, snapshot) = (to.next(), Some(snapshot));
        let commit = Commit { next_epoch, snapshot, replay_from, state, backfill, ..event_after(last, action) };
        log.append(Some(commit.clone()), Vec::new(), Some(last.id)).await?;
        let open = Sinks::from_iter(open.into_iter().filter(|(name, _)| undone.contains_key(name)));
        self.undo(log, &open, timeline, &commit).await
    }

    /// Finishes a rollback that was cut short.
    async fn finish(&self, claim: Claim, commit: &Commit, names: &[String]) -> Result<()> {
        let (earlier, mut sinks) = (self.retained.timeline.before(commit.id), Made::new());
        for name in names {
            let sink = self.sink(name).await?;
            match self.obstacle(name, sink.as_ref(), &earlier, commit.id, target(commit)).await? {
                Some(Obstacle::Total(why)) if self.force => tracing::warn!("the sink `{name}` stays as it is: {why}"),
                _ => _ = sinks.insert(name.clone(), sink),
            }
        }
        let Some((log, _)) = take_over(claim, &self.retained.timeline).await? else { return Ok(()) };
        let open = self.open(&sinks, &log, &earlier).await?;
        self.undo(log, &open, &earlier, commit).await
    }

    async fn undo(&self, mut log: Log, sinks: &Sinks, earlier: &Timeline, commit: &Commit) -> Result<()> {
        for (name, sink) in sinks {
            sink.undo(&undo_of(earlier, commit.id, target(commit), name)).await?;
            sink.abort().await?;
        }
        log.append(None, Vec::new(), Some(commit.id)).await?;
        let folder = &self.retained.folder;
        let mut keeper = Keeper::open(folder, &Timeline::read(folder).await?, 0, log.generation().0).await?;
        keeper.sweep()?;
        keeper.finish_deletes().await?;
        Ok(log.close().await?)
    }

    /// The record as of `to`, and the first epoch that a restart must then run again.
    async fn state(&self, last: &Commit, to: Epoch) -> Result<(Value, Option<Epoch>)> {
        let Retained { folder, timeline } = self.retained;
        let (mut state, replay_from) = (last.state.clone(), last.replay_from.filter(|from| *from <= to));
        if replay_from.is_none() {
            let (commit, files) = self.retained.saved(to)?;
            for path in Vec::from_iter(paths(&files)) {
                let path = format!("state/{path}");
                if folder.stat(&path).await.map_err(rillway_state::Error::from)?.is_none() {
                    let place = folder.describe(&path);
                    return Err(Error::Refused(format!(
                        "{place} holds state of epoch {to}, and is missing. Restore it"
                    )));
                }
            }
            state = commit.state.clone();
            state.as_object_mut().into_iter().for_each(|record| _ = record.remove("replay_watermark"));
            for (name, files) in files {
                state["tables"][name]["files"] = to_json(&files)?;
            }
        }
        if let Some((commit, epoch)) = timeline.epoch(to) {
            let own = EpochNotes::of(epoch)?.watermarks.as_ref().map(to_json).transpose()?;
            state["watermarks"] = own.unwrap_or_else(|| commit.state["watermarks"].clone());
        }
        Ok((state, replay_from))
    }

    /// Names the sources that cannot give the input of the undone epochs again. One that has given it up stays where it is.
    async fn check_sources(&self, snapshot: &mut Snapshot, obstacles: &mut Vec<String>) -> Result<()> {
        let (timeline, mut now) = (&self.retained.timeline, self.history.positions());
        for (name, recipe) in &self.connectors.sources {
            let epochs = timeline.epochs_from(snapshot.before);
            let ranges = Vec::from_iter(epochs.filter_map(|(_, epoch)| epoch.plan.ranges.get(name)).flatten());
            if ranges.is_empty() {
                continue;
            }
            let source = format!("the source `{name}` ({})", recipe.description);
            if !recipe.is_reversible {
                obstacles.push(format!("{source} discards its input once it is committed"));
                snapshot.positions.remove(name);
                snapshot.positions.extend(now.positions.remove_entry(name));
                snapshot.ranges.insert(name.clone(), now.ranges.remove(name).unwrap_or_default());
                continue;
            }
            let lost = match self.rebuild.source(name, recipe).await {
                Ok(made) => read_again(made.as_ref(), name, snapshot, &ranges).await.err(),
                Err(Error::Refused(why)) => {
                    tracing::warn!("whether {source} still has the input of those epochs is not checked: {why}");
                    None
                }
                Err(error) => Some(error),
            };
            obstacles.extend(lost.map(|why| format!("{source} cannot give its input again ({why})")));
        }
        Ok(())
    }

    /// Gives the sinks whose output goes back, and names what stays.
    async fn check_sinks(&self, id: CommitId, to: Epoch, obstacles: &mut Vec<String>) -> Result<Made> {
        let timeline = &self.retained.timeline;
        let epochs = Vec::from_iter(timeline.epochs_from(to.next()).map(|(_, epoch)| epoch));
        let (writers, mut shown, mut sinks) = (BTreeSet::from_iter(writers(epochs.clone())), Vec::new(), Made::new());
        for epoch in &epochs {
            shown.extend(EpochNotes::of(epoch)?.shown_by);
        }
        for (name, recipe) in self.connectors.sinks.iter().filter(|_| !epochs.is_empty()) {
            let obstacle = match recipe.is_reversible {
                _ if shown.contains(name) || (recipe.is_at_once && !recipe.is_former) => {
                    Some(Obstacle::Total("it has shown rows at once".to_owned()))
                }
                // In complete mode, an epoch without rows changes the output too.
                true if writers.contains(name) || !recipe.is_former => match self.sink(name).await {
                    Err(Error::Refused(why)) => Some(Obstacle::Total(why)),
                    sink => {
                        let sink = sinks.entry(name.clone()).or_insert(sink?);
                        self.obstacle(name, sink.as_ref(), timeline, id, to).await?
                    }
                },
                _ => writers.contains(name).then(|| Obstacle::Total("it has no way to".to_owned())),
            };
            let (how_much, why) = match obstacle {
                None => continue,
                Some(Obstacle::Partial(why)) => ("all of its", why),
                Some(Obstacle::Total(why)) => {
                    sinks.remove(name);
                    ("its", why)
                }
            };
            obstacles
                .push(format!("the sink `{name}` ({}) cannot take {how_much} rows back ({why})", recipe.description));
        }
        Ok(sinks)
    }

    async fn obstacle(
        &self,
        name: &str,
        sink: &dyn Sink,
        timeline: &Timeline,
        id: CommitId,
        to: Epoch,
    ) -> Result<Option<Obstacle>> {
        let context = sink_context(&self.retained.folder, name, self.history, Generation(u64::MAX));
        Ok(sink.check_undo(&context, &undo_of(timeline, id, to, name).through(self.history.published)).await?)
    }

    async fn sink(&self, name: &str) -> Result<Arc<dyn Sink>> {
        let unknown = || Error::Refused(format!("{} has no record of the sink `{name}`", self.retained.folder));
        self.rebuild.sink(name, self.connectors.sinks.get(name).ok_or_else(unknown)?).await
    }

    async fn open(&self, sinks: &Made, log: &Log, timeline: &Timeline) -> Result<Sinks> {
        let (folder, mut open) = (&self.retained.folder, Sinks::new());
        let floor = Keeper::open(folder, timeline, u64::MAX, 0).await?.sinks_floor().unwrap_or_default();
        for (name, sink) in sinks {
            let sink = sink.open(sink_context(folder, name, self.history, log.generation())).await?;
            sink.retain(floor).await?;
            open.insert(name.clone(), sink);
        }
        Ok(open)
    }
}

/// Takes `ranges` up as a restart would, which fails for input that has vanished.
async fn read_again(source: &dyn Source, name: &str, from: &Snapshot, ranges: &[&Range]) -> Result<()> {
    let mut cursor = source.open(from.positions.get(name)).await?;
    from.ranges.get(name).into_iter().flatten().try_for_each(|range| cursor.advance(range))?;
    for range in ranges {
        cursor.resume(range).await?.ok_or_else(|| Error::Failed("it keeps none".to_owned()))?;
    }
    Ok(())
}
