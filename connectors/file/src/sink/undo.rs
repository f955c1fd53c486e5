//! Takes published files back. A file's name tells its first epoch, and a roll which others it holds.

use std::collections::BTreeSet;

use rillway_connector::{Epoch, Error, Obstacle, Result, SinkContext, Undo};

use super::journal::Journal;
use super::kept::{Kept, Name, Roll, copy};
use super::names::{self, Part, TaskFiles};
use super::roller::Roller;
use super::rows::Rows;
use super::{Output, side_by_side};

/// Every file of the output, hidden ones too.
async fn present(output: &Output) -> Result<BTreeSet<String>> {
    Ok(output.folder.list().await?.into_iter().map(|file| file.name).collect())
}

fn published(files: &[TaskFiles], query: &str) -> Vec<String> {
    files.iter().flat_map(|files| (0..files.folders.len()).map(move |file| files.published(query, file))).collect()
}

/// The kept result of the last epoch that stays, and what it was staged as.
fn result(undo: &Undo, kept: &BTreeSet<Name>) -> Result<Option<(Option<Name>, TaskFiles)>> {
    let Some(Part::Files(files)) = undo.target().and_then(|epoch| epoch.parts.first()).map(Part::read).transpose()?
    else {
        return Ok(None);
    };
    let name = kept.iter().find(|name| (name.last, name.generation) == (files.epoch, files.generation));
    Ok(Some((name.copied(), files)))
}

pub(super) async fn check(output: &Output, context: &SinkContext, undo: &Undo) -> Result<Option<Obstacle>> {
    let (folder, query, kept) = (&output.folder, &context.query_id, Kept::new(&output.folder, &context.query_id));
    let names = kept.list().await?;
    if output.is_complete {
        let lost = Obstacle::Total(format!("{folder} no longer holds the result of epoch {}", undo.to));
        return Ok(matches!(result(undo, &names)?, Some((None, _))).then_some(lost));
    }
    let (mut present, mut expected, mut journal) =
        (present(output).await?, Vec::new(), Journal::peek(&context.scratch).await?);
    // A crash may have come between closing files and showing them, which the rollback makes up for.
    let (closed, rolls) = journal.take_closed();
    for (files, file) in closed.iter().flat_map(|files| (0..files.folders.len()).map(move |file| (files, file))) {
        if present.contains(&files.staged(query, file)) {
            present.insert(files.published(query, file));
        }
    }
    let mut rolled = Vec::from_iter(rolls.iter().filter_map(|roll| Some(roll.rows.first()?.epoch..=roll.last_epoch())));
    for name in names.into_iter().filter(|name| name.roll.is_some() && name.last > undo.to) {
        let roll = kept.roll(name).await?;
        let staying = roll.rows.iter().filter(|rows| rows.epoch <= undo.to).filter_map(Rows::file);
        let mut staying = staying.map(|file| format!("{}/{file}", names::staging(query)));
        if let Some(file) = staying.find(|file| !present.contains(file)) {
            return Ok(Some(Obstacle::Total(format!("{} held rows that stay, and is gone", folder.describe(&file)))));
        }
        expected.extend(published(&roll.files, query).into_iter().filter(|_| roll.last_epoch() > undo.to));
        rolled.push(name.first..=roll.last_epoch());
    }
    let firsts = BTreeSet::from_iter(present.iter().filter_map(|file| Some(names::origin(file, query)?.0)));
    let waiting_from = journal.waiting().next().map_or(Epoch(u64::MAX), |rows| rows.epoch);
    for staged in undo.undone() {
        let epoch = staged.epoch;
        for part in &staged.parts {
            match Part::read(part)? {
                Part::Files(files) => expected.extend(published(&[files], query)),
                _ if epoch >= waiting_from
                    || firsts.contains(&epoch)
                    || rolled.iter().any(|it| it.contains(&epoch)) => {}
                _ => return Ok(Some(Obstacle::Partial(format!("the file of epoch {epoch} has left {folder}")))),
            }
        }
    }
    let missing = expected.into_iter().find(|file| !present.contains(file));
    Ok(missing.map(|file| Obstacle::Partial(format!("{} has been moved or deleted", folder.describe(&file)))))
}

/// It leaves alone whatever a later run has written, in case this one has been paused.
pub(super) async fn apply(output: &Output, context: &SinkContext, roller: &Roller, undo: &Undo) -> Result<()> {
    let kept = &roller.kept;
    let (folder, query, mut names) = (&output.folder, &context.query_id, kept.list().await?);
    names.retain(|name| name.generation <= context.generation);
    if output.is_complete {
        if let Some((name, files)) = result(undo, &names)? {
            let lost = || Error::Failed(format!("{folder} no longer holds the result of epoch {}", undo.to));
            let files = TaskFiles { generation: context.generation, ..files };
            copy(folder, &kept.path(name.ok_or_else(lost)?), &files.staged(query, 0)).await?;
            folder.rename(&files.staged(query, 0), &files.published(query, 0)).await?;
            // Renaming one name of a file to another of the same file leaves both.
            folder.delete(&files.staged(query, 0)).await?;
        }
    } else {
        let present = present(output).await?;
        for &name in names.iter().filter(|name| name.roll.is_some() && name.first <= undo.to && name.last > undo.to) {
            let mut roll = kept.roll(name).await?;
            let old = published(&roll.files, query);
            if roll.last_epoch() > undo.to && old.iter().any(|file| present.contains(file)) {
                let (rows, dropped): (Vec<_>, Vec<_>) = roll.rows.into_iter().partition(|rows| rows.epoch <= undo.to);
                let rows = Vec::from_iter(rows.into_iter().map(|rows| rows.up_to(undo.to)));
                let dropped =
                    dropped.iter().filter_map(Rows::file).map(|file| format!("{}/{file}", names::staging(query)));
                let outdated = old.into_iter().chain(dropped).collect();
                roll = Roll { files: roller.write(&rows).await?, rows, outdated };
                kept.put_roll(name, &roll).await?;
            }
            if !roll.outdated.is_empty() {
                replace(output, query, &roll).await?;
                kept.put_roll(name, &Roll { outdated: Vec::new(), ..roll }).await?;
            }
        }
        let is_undone = |(epoch, generation)| epoch > undo.to && generation <= context.generation;
        let undone = present.iter().filter(|file| names::origin(file, query).is_some_and(is_undone));
        side_by_side(folder, Vec::from_iter(undone.map(|file| folder.delete(file)))).await?;
    }
    for name in Vec::from_iter(names.into_iter().filter(|name| name.first > undo.to)) {
        kept.delete(name).await?;
    }
    Ok(())
}

/// The old files go first, so that no reader sees a row twice.
async fn replace(output: &Output, query: &str, roll: &Roll) -> Result<()> {
    let folder = &output.folder;
    side_by_side(folder, Vec::from_iter(roll.outdated.iter().map(|file| folder.delete(file)))).await?;
    for files in &roll.files {
        for file in 0..files.folders.len() {
            match folder.rename(&files.staged(query, file), &files.published(query, file)).await {
                Err(rillway_storage::Error::NotFound(_)) => {}
                other => other?,
            }
        }
    }
    Ok(())
}
