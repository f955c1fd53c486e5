//! One-time corrections of where a source stands and of the watermark. Each is a commit, and keeps the state.

use rillway_connector::{EventTime, Move};
use rillway_log::{Action, Claim, Commit, Connectors, History, Snapshot, Timeline};
use rillway_storage::Folder;

use super::notes::{from_json, to_json};
use super::undo::{target, unfinished};
use super::{Rebuild, event_after, take_over};
use crate::progress::instant;
use crate::watermark::Watermarks;
use crate::{Error, Result};

/// A correction that keeps the state.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// Moves a source. The epochs that were planned and not committed are planned anew.
    Offsets {
        /// The source's name. It may be left out if the query has only one.
        source: Option<String>,
        /// Where it goes.
        to: Move,
    },
    /// Lowers the query's watermark, and forgets the later event times that the sources have seen.
    Watermark {
        /// The only source whose own watermark is lowered, if not all.
        source: Option<String>,
        /// The new watermark.
        to: EventTime,
    },
}

/// Repairs the query in `folder`, and says what was done, as its log does from then on.
pub async fn repair(folder: &Folder, repair: &Repair, rebuild: &dyn Rebuild) -> Result<String> {
    loop {
        let claim = Claim::new(folder.clone()).await?;
        let history = claim.history().clone();
        let (last, connectors) = (last_commit(&history, folder)?, Connectors::read(folder).await?);
        let (mut snapshot, mut state, mut planned) = (history.positions(), last.state.clone(), history.planned.clone());
        let what = match repair {
            Repair::Offsets { source, to } => {
                planned.clear();
                let name = source_name(&connectors, source.as_deref(), folder)?;
                move_source(&mut snapshot, &name, to, &connectors, rebuild).await?
            }
            Repair::Watermark { source, to } => {
                let name = source.as_deref().map(|name| source_name(&connectors, Some(name), folder)).transpose()?;
                let mut watermarks: Watermarks = from_json(&state["watermarks"])?;
                let what = lower(&mut watermarks, name.as_deref(), *to)?;
                state["watermarks"] = to_json(&watermarks)?;
                what
            }
        };
        let Some((mut log, now)) = take_over(claim, &Timeline::read(folder).await?).await? else { continue };
        let commit =
            Commit { snapshot: Some(snapshot), state, ..event_after(&last, Action::Repair { what: what.clone() }) };
        log.append(Some(commit), planned, now.published).await?;
        log.close().await?;
        return Ok(what);
    }
}

/// The commit that a repair follows.
fn last_commit(history: &History, folder: &Folder) -> Result<Commit> {
    let why = match (history.last_commit(), unfinished(history)) {
        (_, Some((commit, _))) => {
            format!("has an unfinished rollback. Finish it with rillway rollback --to {}", target(commit))
        }
        (Some(Commit { backfill: Some(what), .. }), _) => format!("is in a backfill of {what}. Finish that first"),
        (Some(Commit { replay_from: Some(epoch), .. }), _) => format!(
            "has not saved the state from epoch {epoch} on. Run the job as it was once more, which saves it, or roll \
             back to an earlier epoch"
        ),
        (Some(commit), _) => return Ok(commit.clone()),
        // Its first epoch was planned, and may be the one that cannot be read.
        (None, _) => {
            return Ok(Commit {
                state: serde_json::json!({ "watermarks": Watermarks::default() }),
                ..Commit::default()
            });
        }
    };
    Err(Error::Refused(format!("{folder} {why}")))
}

fn source_name(connectors: &Connectors, given: Option<&str>, folder: &Folder) -> Result<String> {
    let names = Vec::from_iter(connectors.sources.iter().filter(|(_, it)| !it.is_former).map(|(name, _)| name.clone()));
    match (given.map(str::to_lowercase), names.as_slice()) {
        (Some(name), _) if names.contains(&name) => Ok(name),
        (None, [only]) => Ok(only.clone()),
        _ => Err(Error::Refused(format!("the sources of {folder} are {}. Name one with --source", names.join(", ")))),
    }
}

async fn move_source(
    snapshot: &mut Snapshot,
    name: &str,
    to: &Move,
    connectors: &Connectors,
    rebuild: &dyn Rebuild,
) -> Result<String> {
    let recipe = &connectors.sources[name];
    if !recipe.is_reversible {
        return Err(Error::Refused(format!("{} keeps no offsets that can be moved", recipe.description)));
    }
    let source = rebuild.source(name, recipe).await?;
    let mut cursor = source.open(snapshot.positions.get(name)).await?;
    snapshot.ranges.remove(name).iter().flatten().try_for_each(|range| cursor.advance(range))?;
    let position = source.moved(&cursor.position(), to).await?;
    let (old, new) = (cursor.status().offset, source.open(Some(&position)).await?.status().offset);
    snapshot.positions.insert(name.to_owned(), position);
    let offsets = if old == new { String::new() } else { format!(": from {old} to {new}") };
    Ok(format!("moved the source `{name}` {to}{offsets}"))
}

fn lower(watermarks: &mut Watermarks, source: Option<&str>, to: EventTime) -> Result<String> {
    let (before, shown) = (watermarks.clone(), |time| instant(time).unwrap_or_else(|| "none".to_owned()));
    watermarks.lower(source, to);
    if *watermarks == before {
        let now = shown(before.query);
        return Err(Error::Refused(format!(
            "the watermark is at {now}, and a repair only lowers it. Give an earlier time"
        )));
    }
    let (whose, old) = match source {
        Some(name) => (format!(" of the source `{name}`"), before.of(name)),
        None => (String::new(), before.query),
    };
    Ok(format!("reset the watermark{whose} from {} to {}", shown(old), shown(to.min(old))))
}
