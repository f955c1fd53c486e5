//! Removes files so that none goes unread, and none that went is taken for a later one of its name.
//!
//! A file is noted as leaving, renamed to a hidden name, noted as gone, and only then checked and removed. Whatever is
//! written to its name after the renaming is another file, and a file that changed before is put back. A restart
//! finishes what a crash left. An object store has no atomic renaming, so there a file is checked and removed in place.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use futures::future::{join_all, try_join_all};
use rillway_connector::versioned::Versioned;
use rillway_connector::{Error, Result};
use rillway_storage::{FileInfo, Folder};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::disposal::{Disposal, dated};
use super::logged::{Ledger, Seen};

const REMOVED: &str = "removed.json";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    /// The files that are gone though the log may still know them. Only a range tells the log, and a run may end
    /// without one; a new file of the same name would then be taken for the old one.
    files: BTreeMap<String, Seen>,
    /// The files whose removal has begun, by the name under which they are removed.
    leaving: BTreeMap<String, (String, Seen)>,
}

impl Versioned for Record {
    const WHAT: &'static str = "list of removed files";
    const VERSION: u64 = 1;
}

pub(super) struct Removals {
    root: Folder,
    disposal: Disposal,
    scratch: Folder,
    record: Record,
    stored: Record,
}

impl Removals {
    /// Finishes what earlier runs began. Of the files that are gone, it keeps those that `ledger` knows.
    pub(super) async fn load(root: &Folder, disposal: &Disposal, scratch: &Folder, ledger: &Ledger) -> Result<Self> {
        let record = match scratch.get(REMOVED).await {
            Err(rillway_storage::Error::NotFound(_)) => Record::default(),
            other => Record::from_json(&serde_json::from_slice(&other?).map_err(|cause| {
                let place = scratch.describe(REMOVED);
                Error::Failed(format!("{place} is damaged ({cause}). Restore it, or use a new checkpoint"))
            })?)?,
        };
        let (root, disposal, scratch) = (root.clone(), disposal.clone(), scratch.clone());
        let mut removals = Self { root, disposal, scratch, stored: record.clone(), record };
        let mut begun = Vec::new();
        for (place, (name, seen)) in removals.record.leaving.clone() {
            let file = removals.root.stat(&place).await?;
            // In place, another file shows that this one went. Under a hidden name, any file does.
            let has_left = if place == name { !file.is_some_and(|it| seen.looks_like(&it)) } else { file.is_some() };
            if has_left && knows(ledger, &name, &seen) {
                removals.record.files.insert(name.clone(), seen);
            }
            if has_left && place != name {
                begun.push(place);
            } else {
                removals.record.leaving.remove(&place);
            }
        }
        removals.record.files.retain(|name, seen| knows(ledger, name, seen));
        if !begun.is_empty() {
            removals.finish(begun).await?;
        }
        Ok(removals)
    }

    /// The files that are gone, and that no discarded range has told of.
    pub(super) fn gone(&mut self) -> &mut BTreeMap<String, Seen> {
        &mut self.record.files
    }

    /// Removes those of `files` that are still as they were seen, which are then among the [gone](Self::gone).
    pub(super) async fn remove(&mut self, files: Vec<(String, Seen)>) -> Result<()> {
        let is_local = self.root.local_path("").is_some();
        let place = |name: &str, seen| if is_local { hidden(name, seen) } else { name.to_owned() };
        let leaving = BTreeMap::from_iter(files.iter().map(|file| (place(&file.0, &file.1), file.clone())));
        self.record.leaving.extend(leaving.clone());
        self.store().await?;
        let root = &self.root;
        let moves = leaving.iter().map(|(place, (name, _))| async move {
            if place == name { Ok(()) } else { root.rename(name, place).await }
        });
        let mut begun = Vec::new();
        for (moved, (place, (name, seen))) in join_all(Vec::from_iter(moves)).await.into_iter().zip(leaving) {
            match moved {
                // A renaming may have taken effect though it failed.
                Err(error) if root.stat(&place).await?.is_none() => {
                    self.record.leaving.remove(&place);
                    warn_of_staying(&error.into());
                }
                _ if place == name => begun.push(place),
                _ => {
                    self.record.files.insert(name, seen);
                    begun.push(place);
                }
            }
        }
        self.finish(begun).await
    }

    /// Removes the leaving files at `places`, or else puts them back.
    async fn finish(&mut self, places: Vec<String>) -> Result<()> {
        self.store().await?;
        let fates = try_join_all(Vec::from_iter(places.iter().map(|place| self.dispose(place)))).await?;
        for (place, fate) in places.into_iter().zip(fates) {
            let (name, seen) = self.record.leaving[&place].clone();
            match fate {
                Fate::Gone if place == name => drop(self.record.files.insert(name, seen)),
                Fate::Gone => {}
                Fate::Changed(_) if place == name => {}
                Fate::Changed(file) => {
                    // Once it is back, no run may take it for a new file.
                    self.record.files.remove(&name);
                    self.store().await?;
                    self.put_back(&file, &name).await?;
                }
                Fate::Stuck(error) => {
                    warn_of_staying(&error);
                    if place != name {
                        continue;
                    }
                }
            }
            self.record.leaving.remove(&place);
        }
        Ok(())
    }

    async fn dispose(&self, place: &str) -> Result<Fate> {
        let (name, seen) = &self.record.leaving[place];
        Ok(match self.root.stat(place).await? {
            None => Fate::Gone,
            Some(file) if !seen.looks_like(&file) => Fate::Changed(file),
            Some(file) => self.disposal.apply(&self.root, &file, name).await.map_or_else(Fate::Stuck, |()| Fate::Gone),
        })
    }

    /// Gives a hidden `file` its `name` again, or a like one if yet another file has come there.
    async fn put_back(&self, file: &FileInfo, name: &str) -> Result<()> {
        // Unlike a renaming, a link never replaces a file.
        let paths = self.root.local_path(&file.name).zip(self.root.local_path(name));
        let linked = paths.map(|(from, to)| std::fs::hard_link(from, to).map_err(|error| error.kind()));
        let (hidden, there) = tokio::try_join!(self.root.stat(&file.name), self.root.stat(name))?;
        let look = |file: &Option<FileInfo>| file.as_ref().map(|it| (it.size, it.modified));
        // A crash may have come between the link and this.
        if linked == Some(Ok(())) || (linked == Some(Err(ErrorKind::AlreadyExists)) && look(&hidden) == look(&there)) {
            return Ok(self.root.delete(&file.name).await?);
        }
        if there.is_none() {
            return Ok(self.root.rename(&file.name, name).await?);
        }
        let other = dated(name, file);
        let [was, is] = [name, &other].map(|name| self.root.describe(name));
        tracing::warn!(
            "{was} changed twice while it was being removed. The first version is kept, as the new file {is}"
        );
        Ok(self.root.rename(&file.name, &other).await?)
    }

    /// Writes the record, if it has changed.
    pub(super) async fn store(&mut self) -> Result<()> {
        if self.record != self.stored {
            self.scratch.put(REMOVED, self.record.to_json().to_string().into()).await?;
            self.stored = self.record.clone();
        }
        Ok(())
    }
}

enum Fate {
    Gone,
    Changed(FileInfo),
    Stuck(Error),
}

/// A later file of the same name may have the same contents too, so the time counts.
fn knows(ledger: &Ledger, name: &str, seen: &Seen) -> bool {
    ledger.files.get(name).is_some_and(|known| known.is_of(seen) && known.modified == seen.modified)
}

/// A name in the same folder that listings pass over, and that is short however long `name` is.
fn hidden(name: &str, seen: &Seen) -> String {
    let folder = &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
    let identity = format!("{name}/{}/{}", seen.modified, seen.fingerprint);
    format!("{folder}.rillway-read-{:016x}", xxh3_64(identity.as_bytes()))
}

pub(super) fn warn_of_staying(error: &Error) {
    tracing::warn!("{error}. The file has been read, and stays for a later run to remove");
}
