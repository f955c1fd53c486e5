//! The trait that every kind of storage implements.

use std::fmt::Debug;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

/// A tree of files, named by `/`-separated paths. A write that returns `Ok` survives a power cut.
#[async_trait]
pub trait Storage: Debug + Send + Sync {
    /// The path or URL of `name` for messages, without credentials.
    fn describe(&self, name: &str) -> String;

    /// Reads a whole file.
    async fn get(&self, name: &str) -> Result<Bytes>;

    /// Reads part of a file. The result is shorter than the range only if the file ends within it.
    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes>;

    /// Writes a file, replacing any of that name. Readers see the old contents or the new, never a part.
    async fn put(&self, name: &str, contents: Bytes) -> Result<()>;

    /// Writes a file if none has that name, atomically. Finding the same contents there is success, because a
    /// retried request may meet its own first attempt.
    async fn create(&self, name: &str, contents: Bytes) -> Result<()>;

    /// Starts a file that is too large to hold in memory.
    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>>;

    /// Moves a file, replacing any at `to`. The new name appears atomically; after a crash both may exist.
    /// [`NotFound`](crate::Error::NotFound) makes the same move durable, if an earlier call was cut short after it.
    async fn rename(&self, from: &str, to: &str) -> Result<()>;

    /// Removes a file. One that is already gone is no error.
    async fn delete(&self, name: &str) -> Result<()>;

    /// Describes one file, or gives `None` if there is none of that name.
    async fn stat(&self, name: &str) -> Result<Option<FileInfo>>;

    /// Every file below `folder` at any depth, named relative to it, in no set order. A missing folder is empty.
    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>>;

    /// Takes an exclusive lock that ends with the process, or gives `None` where the storage has no locks.
    async fn lock(&self, _name: &str) -> Result<Option<Lock>> {
        Ok(None)
    }

    /// The files of [`list`](Self::list) that `filter` accepts, and whose folders it accepts too. A storage with real
    /// folders does not enter the others.
    async fn list_where(&self, folder: &str, filter: Filter) -> Result<Vec<FileInfo>> {
        let mut files = self.list(folder).await?;
        files.retain(|FileInfo { name, .. }| {
            name.match_indices('/').all(|(end, _)| filter(&name[..end], Entry::Folder)) && filter(name, Entry::File)
        });
        Ok(files)
    }

    /// Where `name` is on this machine, if a reader may open it directly.
    fn local_path(&self, _name: &str) -> Option<PathBuf> {
        None
    }

    /// Whether each call is a request over a network, which takes time and may cost money.
    fn is_remote(&self) -> bool {
        false
    }
}

/// Decides on a path relative to the folder that is listed.
pub type Filter = Arc<dyn Fn(&str, Entry) -> bool + Send + Sync>;

/// What a path given to a [`Filter`] names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// A file.
    File,
    /// A folder.
    Folder,
}

/// A file being written piece by piece. It is whole and durable once `finish` returns.
#[async_trait]
pub trait Upload: Send {
    /// Appends bytes.
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Completes the file.
    async fn finish(self: Box<Self>) -> Result<()>;
}

/// What a listing says of a file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    /// The path relative to what was listed.
    pub name: String,
    /// The length in bytes.
    pub size: u64,
    /// When the file was last written.
    pub modified: SystemTime,
}

/// An exclusive lock, released when dropped.
#[derive(Debug)]
pub struct Lock {
    _held: Box<dyn Debug + Send + Sync>,
}

impl Lock {
    /// Wraps whatever keeps the lock while it lives.
    pub fn new(held: impl Debug + Send + Sync + 'static) -> Self {
        Self { _held: Box::new(held) }
    }
}
