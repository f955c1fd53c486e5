//! What each commit found under the keys that it changed. That is kept in the checkpoint, for a rollback to put back.

use std::collections::BTreeSet;

use arrow::array::StringArray;
use parking_lot::Mutex;
use rillway_connector::versioned::Versioned;
use rillway_connector::{CommitId, Epoch, Error, Result};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

/// Values as PostgreSQL spells them, column by column.
pub(super) type Texts = Vec<Vec<Option<String>>>;

/// What one run of changes found.
#[derive(Serialize, Deserialize)]
pub(super) struct Image {
    /// The columns of `rows`. The first `written` are the result's, and `key` picks from those.
    pub(super) columns: Vec<String>,
    pub(super) written: usize,
    pub(super) key: Vec<usize>,
    pub(super) rows: Texts,
    /// The keys that had no row.
    pub(super) new_keys: Texts,
}

impl Versioned for Image {
    const WHAT: &'static str = "record of replaced rows";
    const VERSION: u64 = 1;
}

pub(super) fn arrays(texts: &Texts) -> Vec<StringArray> {
    texts.iter().map(|column| column.iter().map(Option::as_deref).collect()).collect()
}

/// The last epoch of an image's commit, the commit, and which of its runs of changes it is of.
pub(super) type Name = (Epoch, CommitId, u64);

pub(super) struct Images {
    folder: Folder,
    /// All that are stored, or `None` while none are to be.
    stored: Mutex<Option<BTreeSet<Name>>>,
}

fn file((epoch, commit, run): Name) -> String {
    format!("{epoch}-{commit}-{run}.json")
}

impl Images {
    pub(super) fn new(scratch: &Folder) -> Self {
        Self { folder: scratch.child("replaced"), stored: Mutex::default() }
    }

    pub(super) fn are_kept(&self) -> bool {
        self.stored.lock().is_some()
    }

    pub(super) async fn list(&self) -> Result<BTreeSet<Name>> {
        let parse = |name: &str| {
            let mut numbers = name.strip_suffix(".json")?.split('-').map(|number| number.parse().ok());
            Some((Epoch(numbers.next()??), CommitId(numbers.next()??), numbers.next()??))
        };
        Ok(self.folder.list().await?.iter().filter_map(|file| parse(&file.name)).collect())
    }

    /// Deletes those of the epochs before `from`, and keeps later ones from now on.
    pub(super) async fn retain(&self, from: Epoch) -> Result<()> {
        let listed = if self.are_kept() { BTreeSet::new() } else { self.list().await? };
        let expired = {
            let mut stored = self.stored.lock();
            let stored = stored.get_or_insert(listed);
            let later = stored.split_off(&(from, CommitId(0), 0));
            std::mem::replace(stored, later)
        };
        for name in expired {
            self.folder.delete(&file(name)).await?;
        }
        Ok(())
    }

    /// Deletes what earlier runs began to write, and all that they kept if this one keeps none.
    pub(super) async fn tidy(&self) -> Result<()> {
        for file in self.folder.list().await? {
            if !self.are_kept() || file.name.ends_with(".tmp") {
                self.folder.delete(&file.name).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn put(&self, name: Name, image: &Image) -> Result<()> {
        self.folder.put(&file(name), image.to_json().to_string().into()).await?;
        self.stored.lock().iter_mut().for_each(|stored| _ = stored.insert(name));
        Ok(())
    }

    pub(super) async fn get(&self, name: Name) -> Result<Image> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::Failed(format!(
                "{} is damaged ({cause}). Restore it from a backup",
                self.folder.describe(&file(name))
            ))
        };
        let image = Image::from_json(
            &serde_json::from_slice(&self.folder.get(&file(name)).await?).map_err(|it| damaged(&it))?,
        )?;
        let is_sound = image.rows.len() == image.columns.len() && image.key.iter().all(|&at| at < image.columns.len());
        if is_sound { Ok(image) } else { Err(damaged(&"its columns do not agree")) }
    }
}
