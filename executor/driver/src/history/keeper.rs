//! Retention: which epochs can be gone back to, and deleting the state files that none of them names.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rillway_connector::Epoch;
use rillway_log::{Commit, Timeline};
use rillway_state::{Archive, Manifest};
use rillway_storage::Folder;
use serde_json::Value;
use tokio::task::JoinSet;

use super::notes::{Save, Saved, paths, to_json};
use crate::Result;

/// A file's path, with the last epoch whose state it is part of, if there is one.
type Uses = BTreeMap<String, Option<Epoch>>;

pub(crate) struct Keeper {
    folder: Folder,
    retain: u64,
    /// What the last commit says: the oldest retained epoch, the next epoch, and the first that is not saved.
    floor: Option<Epoch>,
    next_epoch: Epoch,
    saved_before: Epoch,
    /// The tables and the files that it names.
    tables: BTreeSet<String>,
    current: Uses,
    /// The other files, in the order in which they expire.
    retired: BTreeSet<(Option<Epoch>, String)>,
    /// The first epoch of each commit that holds a retained one.
    commits: VecDeque<Epoch>,
    deleting: JoinSet<rillway_state::Result<()>>,
}

impl Keeper {
    /// Finds out what the retained epochs of `timeline` need. It deletes nothing yet.
    pub(crate) async fn open(checkpoint: &Folder, timeline: &Timeline, retain: u64, generation: u64) -> Result<Self> {
        let (folder, last) = (crate::state_folder(checkpoint), timeline.commits().last());
        let floor = last.and_then(|commit| commit.retained_from);
        let (mut uses, mut commits, mut saved) = (Uses::new(), VecDeque::new(), None::<(&Commit, Saved)>);
        for (commit, epoch) in floor.into_iter().flat_map(|floor| timeline.epochs_from(floor)) {
            let (first, epoch) = (commit.epochs[0].plan.epoch, epoch.plan.epoch);
            commits.extend((commits.back() != Some(&first)).then_some(first));
            let Some(commit) = timeline.saved_by(epoch) else { continue };
            if saved.as_ref().is_none_or(|(known, _)| known.id != commit.id) {
                saved = Some((commit, Saved::of(commit)?));
            }
            let files = saved.as_ref().and_then(|(_, saved)| saved.after(epoch)).unwrap_or_default();
            uses.extend(paths(&files).map(|path| (path, Some(epoch))));
        }
        let files = last.map(Saved::of).transpose()?.map(|saved| saved.files).unwrap_or_default();
        let current = Uses::from_iter(paths(&files).map(|path| (path.clone(), uses.remove(&path).flatten())));
        for file in folder.list().await.map_err(rillway_state::Error::from)? {
            let name = file.name.rsplit('/').next().unwrap_or_default();
            if Archive::is_older(name, generation) && !current.contains_key(&file.name) {
                uses.entry(file.name).or_default();
            }
        }
        Ok(Self {
            folder,
            retain,
            floor,
            next_epoch: last.map(|commit| commit.next_epoch).unwrap_or_default(),
            saved_before: last.map(Commit::saved_before).unwrap_or_default(),
            tables: files.into_keys().collect(),
            current,
            retired: uses.into_iter().map(|(path, epoch)| (epoch, path)).collect(),
            commits,
            deleting: JoinSet::new(),
        })
    }

    /// The oldest epoch to retain once `next_epoch` is next. What has been given up does not come back.
    pub(crate) fn floor_at(&self, next_epoch: Epoch) -> Option<Epoch> {
        let wanted = Epoch(next_epoch.0.saturating_sub(self.retain));
        (self.retain > 0).then(|| wanted.max(self.floor.unwrap_or(self.next_epoch)))
    }

    /// The first epoch of the oldest commit that sinks may be asked to undo, or to undo a part of.
    pub(crate) fn sinks_floor(&self) -> Option<Epoch> {
        let floor = (self.retain > 0).then(|| self.floor.unwrap_or(self.next_epoch))?;
        Some(self.commits.front().map_or(floor, |first| floor.min(*first)))
    }

    /// `saves` for a commit that names `files`, without what follows from those.
    pub(crate) fn condense(&self, saves: &mut [Save], files: &BTreeMap<&String, &Manifest>) -> Result<Value> {
        for (name, table) in saves.iter_mut().flat_map(|save| &mut save.tables) {
            table.files.take_if(|own| files.get(name).is_some_and(|named| **named == *own));
        }
        let is_one_epoch = saves.len() == 1 && saves[0].tables.values().all(|table| table.cuts.len() == 1);
        if self.retain == 0 || files.is_empty() || saves.is_empty() || is_one_epoch {
            return Ok(Value::Null);
        }
        to_json(&saves)
    }

    /// Takes in a commit that has been written. It names `files`, and the archives have given up the files `dropped`.
    pub(crate) fn note(
        &mut self,
        commit: &Commit,
        files: BTreeMap<&String, &Manifest>,
        saves: &[Save],
        dropped: Vec<String>,
    ) {
        let before = commit.saved_before();
        let saved = (before > self.saved_before).then(|| Epoch(before.0 - 1));
        (self.floor, self.next_epoch, self.saved_before) = (commit.retained_from, commit.next_epoch, before);
        self.tables = files.keys().map(|&name| name.clone()).collect();
        let mut old = std::mem::take(&mut self.current);
        self.current = paths(files).map(|path| (path.clone(), saved.max(old.remove(&path).flatten()))).collect();
        let earlier = saves.iter().flat_map(|save| &save.tables);
        let earlier = earlier.filter_map(|(name, table)| Some((name, table.files.as_ref()?)));
        old.extend(paths(earlier).map(|path| (path, saved)));
        dropped.into_iter().for_each(|path| _ = old.entry(path).or_default());
        old.retain(|path, _| !self.current.contains_key(path));
        self.retired.extend(old.into_iter().map(|(path, epoch)| (epoch, path)));

        self.commits.extend(commit.epochs.first().map(|epoch| epoch.plan.epoch));
        while self.commits.get(1).is_some_and(|first| self.floor.is_none_or(|floor| *first <= floor)) {
            self.commits.pop_front();
        }
    }

    /// Starts deleting the files that have expired.
    pub(crate) fn sweep(&mut self) -> Result<()> {
        let kept = self.floor.map(|floor| self.retired.split_off(&(Some(floor), String::new())));
        let expired = std::mem::replace(&mut self.retired, kept.unwrap_or_default());
        if !expired.is_empty() {
            let tables = expired.iter().filter_map(|(_, path)| Some(path.split_once('/')?.0));
            let gone = BTreeSet::from_iter(tables.filter(|table| !self.tables.contains(*table)));
            let folders = Vec::from_iter(gone.into_iter().filter_map(|table| self.folder.local_path(table)));
            let folder = self.folder.clone();
            self.deleting.spawn(async move {
                for (_, path) in expired {
                    folder.delete(&path).await?;
                }
                // The folder of a table that is no more goes with its last file, and until then this fails.
                folders.iter().for_each(|folder| _ = std::fs::remove_dir(folder));
                Ok(())
            });
        }
        while let Some(deleted) = self.deleting.try_join_next() {
            deleted.map_err(rillway_state::Error::from)??;
        }
        Ok(())
    }

    /// Waits until they are gone.
    pub(crate) async fn finish_deletes(&mut self) -> Result<()> {
        while let Some(deleted) = self.deleting.join_next().await {
            deleted.map_err(rillway_state::Error::from)??;
        }
        Ok(())
    }
}
