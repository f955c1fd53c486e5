//! What the option `path` names: a folder, one file, or a glob.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rillway_connector::{Error, Result};
use rillway_formats::Format;
use rillway_storage::{Entry, FileInfo, Filter, Folder};

use super::glob::{Glob, SPECIAL};
use crate::{Locator, is_hidden};

pub(super) struct Place {
    /// What the names of files are relative to. If it is a file itself, that file's name is empty.
    pub(super) root: Folder,
    /// The path without needless `./` and `/`. It identifies the input in a checkpoint.
    pub(super) path: String,
    /// The glob below the root, if there is one.
    pub(super) pattern: String,
    /// Whether the root is a file, or is missing from an object store and named like one.
    pub(super) may_be_file: bool,
    filter: Filter,
}

impl Place {
    pub(super) async fn find(locator: &Locator, path: &str, is_table: bool) -> Result<Self> {
        // This refuses a URL with credentials, before its query can be taken for a glob and shown.
        let whole = locator.folder(path)?;
        // A local name that exists is taken as it is, whatever characters it has.
        let exists = || whole.local_path("").is_some_and(|it| it.exists());
        let special = path.find(SPECIAL);
        let (base, pattern) = match special.filter(|_| !exists()).map(|special| path[..special].rfind('/')) {
            None => (path, ""),
            Some(None) => (".", path),
            Some(Some(slash)) => (&path[..slash.max(1)], &path[slash + 1..]),
        };
        let root = if pattern.is_empty() { whole } else { locator.folder(base)? };
        let glob = Glob::new(pattern).ok_or_else(|| {
            Error::Invalid(format!(
                "'{pattern}' is no valid glob. Close each [ and {{ before the next /, or write [[] for a ["
            ))
        })?;
        let filter: Filter = Arc::new(move |name, entry| !is_hidden(name) && glob.admits(name, entry));
        let is_file = pattern.is_empty() && root.stat("").await?.is_some();
        let could_appear = pattern.is_empty() && root.local_path("").is_none() && format_of(path).is_some();
        let tidy_pattern = if pattern.is_empty() { String::new() } else { tidy(pattern) };
        let place =
            Self { root, path: tidy(path), pattern: tidy_pattern, may_be_file: is_file || could_appear, filter };
        if place.is_missing() || (is_table && could_appear && !is_file && place.list().await?.is_empty()) {
            return Err(Error::Invalid(place.absence()));
        }
        if place.root.local_path("").is_some_and(|local| !is_file && !local.is_dir()) {
            return Err(Error::Invalid(format!(
                "{} is neither a folder nor a plain file. Copy its data to one",
                place.root
            )));
        }
        Ok(place)
    }

    /// Whether the root is known not to exist. An object store cannot tell that from an empty folder.
    pub(super) fn is_missing(&self) -> bool {
        self.root.local_path("").is_some_and(|path| matches!(path.try_exists(), Ok(false)))
    }

    /// Whether a listing looks into `folder`, which is relative to the root.
    pub(super) fn enters(&self, folder: &str) -> bool {
        let mut ends = folder.match_indices('/').map(|(end, _)| end).chain([folder.len()]);
        folder.is_empty() || ends.all(|end| (self.filter)(&folder[..end], Entry::Folder))
    }

    /// Whether a listing has all the files of a local `folder`.
    pub(super) fn covers(&self, folder: &Folder) -> bool {
        let Some((root, folder)) = self.root.local_path("").zip(folder.local_path("")) else { return false };
        let below = folder.strip_prefix(root).ok().and_then(|below| below.to_str());
        self.pattern.is_empty() && !self.may_be_file && below.is_some_and(|below| self.enters(below))
    }

    pub(super) fn absence(&self) -> String {
        let note = match self.root.local_path("") {
            Some(_) if self.path.starts_with('~') => ", where ${HOME} stands for ~",
            Some(_) if !self.path.starts_with('/') && !self.path.contains("://") => {
                ", which starts at the working directory"
            }
            _ => "",
        };
        format!("{} does not exist. Create it, or correct the option `path`{note}", self.root)
    }

    /// The format that the path's extension implies, unless it names a local folder.
    pub(super) fn format(&self) -> Option<Format> {
        format_of(&self.path).filter(|_| self.may_be_file || self.path.contains(SPECIAL))
    }

    pub(super) async fn list(&self) -> Result<Vec<FileInfo>> {
        Ok(self.list_with_folders().await?.0)
    }

    /// The files, and the folders that have no folder in them, as far as the storage shows those that have no file.
    pub(super) async fn list_with_folders(&self) -> Result<(Vec<FileInfo>, BTreeSet<String>)> {
        if self.may_be_file
            && let Some(file) = self.root.stat("").await?
        {
            return Ok((vec![file], BTreeSet::new()));
        }
        let folders = Arc::new(Mutex::new(BTreeSet::new()));
        let (filter, found) = (Arc::clone(&self.filter), Arc::clone(&folders));
        let noting: Filter = Arc::new(move |name, entry| {
            let is_admitted = filter(name, entry);
            if is_admitted && entry == Entry::Folder {
                found.lock().insert(name.to_owned());
            }
            is_admitted
        });
        let files = self.root.list_where(noting).await?;
        let all = std::mem::take(&mut *folders.lock());
        let parents: BTreeSet<_> = all.iter().map(|folder| partition_of(folder)).collect();
        Ok((files, all.iter().filter(|folder| !parents.contains(folder.as_str())).cloned().collect()))
    }
}

fn format_of(path: &str) -> Option<Format> {
    let path = path.to_ascii_lowercase();
    let plain = [".gz", ".zst"].iter().find_map(|suffix| path.strip_suffix(suffix)).unwrap_or(&path);
    match plain.rsplit_once('.')?.1 {
        "json" | "jsonl" | "ndjson" => Some(Format::Json),
        "csv" | "tsv" => Some(Format::Csv),
        "txt" | "log" => Some(Format::Text),
        "parquet" => Some(Format::Parquet),
        "avro" => Some(Format::Avro),
        _ => None,
    }
}

fn tidy(path: &str) -> String {
    let (start, rest) = path.split_at(path.find("://").map_or(usize::from(path.starts_with('/')), |at| at + 3));
    let tidy = [start, &Vec::from_iter(rest.split('/').filter(|level| !matches!(*level, "" | "."))).join("/")].concat();
    if tidy.is_empty() { ".".into() } else { tidy }
}

/// The partition of a file: its folder.
pub(super) fn partition_of(name: &str) -> &str {
    name.rsplit_once('/').map_or(".", |(folder, _)| folder)
}
