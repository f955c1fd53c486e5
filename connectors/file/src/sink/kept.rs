//! What a rollback needs besides the output, in a hidden folder of the output: each epoch's whole result in complete
//! mode, and the rows of files that hold several epochs.

use std::collections::BTreeSet;
use std::fmt;

use parking_lot::Mutex;
use rillway_connector::versioned::Versioned;
use rillway_connector::{Epoch, Error, Generation, Result};
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};

use super::names::{self, TaskFiles};
use super::rows::Rows;

/// How much of a file is in memory while it is copied.
const COPY_BYTES: u64 = 8 << 20;

/// Closed files that hold several epochs, and their rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Roll {
    pub(super) files: Vec<TaskFiles>,
    pub(super) rows: Vec<Rows>,
    /// What a rollback has put `files` in the place of, and may not have deleted yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) outdated: Vec<String>,
}

impl Versioned for Roll {
    const WHAT: &'static str = "record of a rolled file";
    const VERSION: u64 = 1;
}

impl Roll {
    pub(super) fn last_epoch(&self) -> Epoch {
        self.rows.last().map(Rows::last_epoch).unwrap_or_default()
    }
}

/// The name of a roll or of a result. Those that expire first come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Name {
    pub(super) last: Epoch,
    pub(super) first: Epoch,
    pub(super) generation: Generation,
    /// A result has none.
    pub(super) roll: Option<u64>,
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let numbers = text.strip_suffix(".kept")?.split('-').map(|number| number.parse().ok());
        let numbers = numbers.collect::<Option<Vec<u64>>>()?;
        let ([first, last, generation], roll) = numbers.split_first_chunk()?;
        Some(Self {
            last: Epoch(*last),
            first: Epoch(*first),
            generation: Generation(*generation),
            roll: roll.first().copied(),
        })
    }

    fn of(files: &TaskFiles, last: Epoch) -> Self {
        Self { last, first: files.epoch, generation: files.generation, roll: files.roll }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roll = self.roll.map(|roll| format!("-{roll}")).unwrap_or_default();
        write!(f, "{}-{}-{}{roll}.kept", self.first, self.last, self.generation)
    }
}

pub(super) struct Kept {
    output: Folder,
    query: String,
    /// The first epoch that is retained and all that is kept, or `None` while nothing is to be.
    known: Mutex<Option<(Epoch, BTreeSet<Name>)>>,
}

impl Kept {
    pub(super) fn new(output: &Folder, query: &str) -> Self {
        Self { output: output.clone(), query: query.to_owned(), known: Mutex::default() }
    }

    pub(super) fn floor(&self) -> Option<Epoch> {
        self.known.lock().as_ref().map(|(from, _)| *from)
    }

    /// Where something is kept, from the output's folder.
    pub(super) fn path(&self, name: Name) -> String {
        format!("{}/{name}", names::retained(&self.query))
    }

    pub(super) async fn list(&self) -> Result<BTreeSet<Name>> {
        let files = self.output.child(&names::retained(&self.query)).list().await?;
        Ok(files.iter().filter_map(|file| Name::parse(&file.name)).collect())
    }

    /// Deletes what only epochs before `from` need, and keeps what later ones do from now on.
    pub(super) async fn retain(&self, from: Epoch) -> Result<()> {
        let listed = if self.floor().is_none() { self.list().await? } else { BTreeSet::new() };
        let expired = {
            let mut known = self.known.lock();
            let (floor, names) = known.get_or_insert((from, listed));
            *floor = from;
            Vec::from_iter(names.iter().copied().take_while(|name| name.last < from))
        };
        for name in expired {
            self.delete(name).await?;
        }
        Ok(())
    }

    /// Deletes what earlier runs began to write here, and all that they kept if this one keeps nothing.
    pub(super) async fn tidy(&self, generation: Generation) -> Result<()> {
        let folder = self.output.child(&names::retained(&self.query));
        for file in folder.list().await? {
            match Name::parse(&file.name) {
                Some(name) if self.floor().is_none() && name.generation < generation => self.delete(name).await?,
                None if file.name.ends_with(".tmp") => folder.delete(&file.name).await?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether a file of the staging folder may hold rows of a roll.
    pub(super) fn needs(&self, staged: &str) -> bool {
        let epoch = staged.strip_suffix(".waiting").and_then(|stem| stem.split('-').nth(1)?.parse().ok().map(Epoch));
        let has =
            |name: &Name| name.roll.is_some() && epoch.is_some_and(|epoch| (name.first..=name.last).contains(&epoch));
        self.known.lock().iter().any(|(_, names)| names.iter().any(has))
    }

    pub(super) async fn add_roll(&self, roll: &Roll) -> Result<()> {
        match roll.files.first().filter(|_| self.floor().is_some()) {
            Some(files) => self.put_roll(Name::of(files, roll.last_epoch()), roll).await,
            None => Ok(()),
        }
    }

    pub(super) async fn put_roll(&self, name: Name, roll: &Roll) -> Result<()> {
        self.output.put(&self.path(name), roll.to_json().to_string().into()).await?;
        self.note(name);
        Ok(())
    }

    pub(super) async fn roll(&self, name: Name) -> Result<Roll> {
        let json = serde_json::from_slice(&self.output.get(&self.path(name)).await?).map_err(|cause| {
            let place = self.output.describe(&self.path(name));
            Error::Failed(format!("{place} is damaged ({cause}). Restore it, or delete it to give up rolling it back"))
        })?;
        Roll::from_json(&json)
    }

    /// Keeps a staged result, or deletes it if it `is_outdated` and none is kept. One that is gone was seen to before.
    pub(super) async fn add_result(&self, files: &TaskFiles, is_outdated: bool) -> Result<()> {
        let (staged, name) = (files.staged(&self.query, 0), Name::of(files, files.epoch));
        let kept = match (self.floor(), is_outdated) {
            (None, true) => return Ok(self.output.delete(&staged).await?),
            (None, false) => return Ok(()),
            (_, true) => self.output.rename(&staged, &self.path(name)).await,
            (_, false) => copy(&self.output, &staged, &self.path(name)).await,
        };
        match kept {
            Err(rillway_storage::Error::NotFound(_)) => {}
            other => other.map(|()| self.note(name))?,
        }
        Ok(())
    }

    pub(super) async fn delete(&self, name: Name) -> Result<()> {
        let roll = match name.roll {
            Some(_) => self.roll(name).await.map(Some),
            None => Ok(None),
        };
        let roll = match roll {
            Err(Error::Storage(rillway_storage::Error::NotFound(_))) => None,
            other => other?,
        };
        for file in Vec::from_iter(roll.iter().flat_map(|roll| &roll.rows).filter_map(Rows::file)) {
            self.output.child(&names::staging(&self.query)).delete(file).await?;
        }
        self.output.delete(&self.path(name)).await?;
        self.known.lock().iter_mut().for_each(|(_, names)| _ = names.remove(&name));
        Ok(())
    }

    fn note(&self, name: Name) {
        self.known.lock().iter_mut().for_each(|(_, names)| _ = names.insert(name));
    }
}

/// Gives a file a second name, or where the storage has no links, a copy. Neither is ever changed.
pub(super) async fn copy(folder: &Folder, from: &str, to: &str) -> rillway_storage::Result<()> {
    if let Some((source, target)) = folder.local_path(from).zip(folder.local_path(to))
        && std::fs::hard_link(source, target).is_ok()
    {
        return Ok(());
    }
    let mut bytes = folder.get_range(from, 0..COPY_BYTES).await?;
    if (bytes.len() as u64) < COPY_BYTES {
        return folder.put(to, bytes).await;
    }
    let size = folder.stat(from).await?.map_or(0, |file| file.size);
    let (mut upload, mut done) = (folder.upload(to).await?, 0);
    loop {
        done += COPY_BYTES;
        upload.write(bytes).await?;
        if done >= size {
            return upload.finish().await;
        }
        bytes = folder.get_range(from, done..done + COPY_BYTES).await?;
    }
}
