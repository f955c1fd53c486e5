//! Takes epochs back in one new version of the table.
//!
//! It goes by rows and not by versions: compaction mixes epochs in one file, and what other writers have done stays.

use std::collections::{HashMap, HashSet};

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Obstacle, Result, Staged, StagedEpoch, Staging, Undo};
use rillway_storage::Folder;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::head::{Head, commit_info};
use super::publish::MAX_CONFLICTS;
use super::rewrite::{read, sift};
use super::stage::Unlogged;
use super::unmerge;
use crate::data::row_converter;
use crate::log::{DataFile, Writes};

/// The output of some epochs: files of the table, and rows that the checkpoint keeps.
#[derive(Default)]
pub(super) struct Parts<'a> {
    files: Vec<DataFile>,
    pub(super) rows: Vec<&'a Staged>,
}

impl<'a> Parts<'a> {
    pub(super) fn of(epochs: impl IntoIterator<Item = &'a StagedEpoch>) -> Result<Self> {
        let mut parts = Self::default();
        for part in epochs.into_iter().flat_map(|epoch| &epoch.parts) {
            match Unlogged::is_in(part) {
                true => parts.files.extend(Unlogged::from_json(&part.0)?.data_files),
                false => parts.rows.push(part),
            }
        }
        Ok(parts)
    }
}

/// The rows that leave a table which is not merged into, and those that come back.
fn exchange(writes: Writes, undo: &Undo) -> Result<(Parts<'_>, Parts<'_>)> {
    match (writes, undo.undone().next_back()) {
        (Writes::Overwrites, Some(last)) => Ok((Parts::of([last])?, Parts::of(undo.target())?)),
        _ => Ok((Parts::of(undo.undone())?, Parts::default())),
    }
}

pub(super) async fn check(head: &Head, scratch: &Folder, undo: &Undo) -> Result<Option<Obstacle>> {
    let (table, mut files) = (&head.settings.table, Vec::new());
    if head.has(undo.id) {
        return Ok(None);
    }
    if let Err(refusal) = head.check_removals() {
        return Ok(Some(Obstacle::Total(refusal.to_string())));
    }
    let rows = if head.settings.writes == Writes::Merges {
        match unmerge::replaced_files(head, undo).await? {
            Ok(replaced) => files.extend(replaced.into_values().flatten()),
            Err(why) => return Ok(Some(Obstacle::Total(why))),
        }
        Parts::of(undo.affected().flat_map(|commit| &commit.epochs))?.rows
    } else {
        let (leaving, _) = exchange(head.settings.writes, undo)?;
        let returning = Parts::of(undo.target().filter(|_| head.settings.writes == Writes::Overwrites))?;
        files.extend(leaving.files.into_iter().chain(returning.files));
        [leaving.rows, returning.rows].concat()
    };
    for file in files {
        let name = file.name(table)?;
        if table.call(|| table.folder.stat(&name)).await?.is_none() {
            return Ok(Some(Obstacle::Total(format!("{} has been vacuumed", table.folder.describe(&name)))));
        }
    }
    Ok(Staging::lacks(scratch, &rows).await?.map(Obstacle::Total))
}

/// Each attempt is worked out on the version just before its own, as a commit of rows is.
pub(super) async fn apply(head: &mut Head, scratch: &Folder, undo: &Undo) -> Result<()> {
    for _ in 0..MAX_CONFLICTS {
        head.catch_up().await?;
        if head.has(undo.id) {
            return Ok(());
        }
        let written = undo.through(head.last_commit());
        let changes = match head.settings.writes {
            Writes::Merges => unmerge::actions(head, scratch, &written).await?,
            _ => actions(head, scratch, &written).await?,
        };
        if changes.is_empty() {
            return Ok(());
        }
        let info = commit_info("ROLLBACK", &json!({ "epoch": undo.to.to_string() }), false);
        if head.try_commit(&[vec![info, head.transaction(undo.id)], changes].concat()).await? {
            return Ok(());
        }
    }
    Err(head.settings.table.failed("roll back", format!("other writers came first {MAX_CONFLICTS} times in a row")))
}

async fn actions(head: &Head, scratch: &Folder, undo: &Undo) -> Result<Vec<Value>> {
    let (layout, (leaving, returning)) = (&head.layout, exchange(head.settings.writes, undo)?);
    let (converter, mut actions, mut removed) = (row_converter(&layout.schema)?, Vec::new(), HashSet::new());
    // How often each row has to go, by its hash.
    let mut counts = HashMap::<u128, u64>::new();
    let mut count = |rows: &RecordBatch| -> Result<()> {
        converter
            .convert_columns(rows.columns())?
            .iter()
            .for_each(|row| *counts.entry(xxh3_128(row.data())).or_default() += 1);
        Ok(())
    };
    for file in &leaving.files {
        match head.files.get(&file.path).filter(|live| live.file.deletion_vector.is_none()) {
            Some(live) => {
                actions.push(live.file.removal(true));
                removed.insert(&file.path);
            }
            None => read(head, file, &mut count).await?,
        }
    }
    let mut batches = Staging::kept_rows(scratch, leaving.rows)?;
    while let Some(rows) = batches.try_next().await? {
        count(&layout.conform(&rows)?)?;
    }
    let mut files = Vec::from_iter(head.files.values().map(|live| &live.file).filter(|it| !removed.contains(&it.path)));
    files.sort_by_key(|file| file.modification_time);
    while let Some(file) = files.pop().filter(|_| !counts.is_empty()) {
        let stays = |rows: &RecordBatch| {
            let rows = converter.convert_columns(rows.columns())?;
            let stays = |row: arrow::row::Row<'_>| {
                let hash = xxh3_128(row.data());
                let left = counts.remove(&hash);
                counts.extend(left.filter(|&left| left > 1).map(|left| (hash, left - 1)));
                left.is_none()
            };
            Ok(rows.iter().map(stays).collect())
        };
        actions.extend(sift(head, file, stays).await?);
    }
    let (mut writer, mut batches) = (head.settings.writer(layout), Staging::kept_rows(scratch, returning.rows)?);
    while let Some(rows) = batches.try_next().await? {
        writer.write(&layout.conform(&rows)?).await?;
    }
    actions.extend(returning.files.iter().chain(&writer.finish().await?).map(|file| file.addition(true)));
    Ok(actions)
}
