//! Lists a tree that others may be changing.

use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use super::if_present;
use crate::{Entry, FileInfo, Filter};

/// The regular files below `root`. Links are followed, except those that lead nowhere or back to a folder above them.
pub(super) fn files(root: &Path, filter: &Filter) -> io::Result<Vec<FileInfo>> {
    let mut walk = Walk { filter, above: Vec::new(), files: Vec::new() };
    if let Some(root) = if_present(fs::canonicalize(root))? {
        walk.enter(root, "")?;
    }
    Ok(walk.files)
}

pub(super) fn info(name: String, metadata: &Metadata) -> io::Result<FileInfo> {
    Ok(FileInfo { name, size: metadata.len(), modified: metadata.modified()? })
}

struct Walk<'a> {
    filter: &'a Filter,
    /// The canonical paths of the folders being read.
    above: Vec<PathBuf>,
    files: Vec<FileInfo>,
}

impl Walk<'_> {
    fn enter(&mut self, folder: PathBuf, prefix: &str) -> io::Result<()> {
        if self.above.contains(&folder) {
            return Ok(());
        }
        let Some(entries) = if_present(fs::read_dir(&folder)).map_err(|cause| at(prefix, cause))? else {
            return Ok(());
        };
        self.above.push(folder);
        for entry in entries {
            let entry = entry.map_err(|cause| at(prefix, cause))?;
            let name = [prefix, &entry.file_name().to_string_lossy()].concat();
            match self.visit(&entry, &name) {
                Ok(Some(folder)) => self.enter(folder, &format!("{name}/"))?,
                other => drop(if_present(other).map_err(|cause| at(&name, cause))?),
            }
        }
        self.above.pop();
        Ok(())
    }

    /// Records a file, or gives the canonical path of a folder to enter.
    fn visit(&mut self, entry: &DirEntry, name: &str) -> io::Result<Option<PathBuf>> {
        let kind = entry.file_type()?;
        let linked = match kind.is_symlink().then(|| fs::metadata(entry.path())).transpose() {
            Err(cause) if cause.raw_os_error() == Some(libc::ELOOP) => return Ok(None),
            Err(_) if !(self.filter)(name, Entry::File) && !(self.filter)(name, Entry::Folder) => return Ok(None),
            other => other?,
        };
        let kind = match linked.as_ref().map_or(kind, Metadata::file_type) {
            kind if kind.is_dir() => Entry::Folder,
            kind if kind.is_file() => Entry::File,
            _ => return Ok(None),
        };
        if !(self.filter)(name, kind) {
            return Ok(None);
        }
        if entry.file_name().to_str().is_none() {
            return Err(io::Error::other("the name is not UTF-8. Rename it"));
        }
        match (kind, linked) {
            (Entry::Folder, None) => Ok(Some(entry.path())),
            (Entry::Folder, Some(_)) => fs::canonicalize(entry.path()).map(Some),
            (Entry::File, linked) => {
                self.files.push(info(name.to_owned(), &linked.map_or_else(|| entry.metadata(), Ok)?)?);
                Ok(None)
            }
        }
    }
}

fn at(name: &str, cause: io::Error) -> io::Error {
    if name.is_empty() { cause } else { io::Error::new(cause.kind(), format!("{name}: {cause}")) }
}
