//! A handle on one folder of a storage.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use crate::objects::Objects;
use crate::{Error, FileInfo, Filter, Lock, Result, Storage, Upload, local, location};

const RETRY_TIMEOUT: Duration = Duration::from_secs(300);
/// How much of a file is in memory while it is copied to another storage.
const COPY_BYTES: u64 = 8 << 20;

/// A folder of a [`Storage`]. Its methods are the storage's, with names relative to the folder. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Folder {
    storage: Arc<dyn Storage>,
    prefix: String,
}

impl Folder {
    /// The root of `storage`.
    pub fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, prefix: String::new() }
    }

    /// The folder at a path, or at a `file://`, `s3://`, `gs://` or `az://` URL with credentials from the environment.
    /// It creates nothing and sends nothing. What follows a bucket's name is plain text, not percent-encoded.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, &[])
    }

    /// Like [`open`](Self::open), with settings of an object store that override the environment's. Their keys are
    /// those of the `object_store` crate, such as `aws_endpoint`.
    pub fn open_with(location: &str, settings: &[(&str, &str)]) -> Result<Self> {
        location::open(location, settings, RETRY_TIMEOUT)
    }

    /// Like [`open_with`](Self::open_with), where an object store's outage is ridden out for `retry_timeout` and not
    /// for 5 minutes.
    pub fn open_retrying(location: &str, settings: &[(&str, &str)], retry_timeout: Duration) -> Result<Self> {
        location::open(location, settings, retry_timeout)
    }

    /// A new, empty folder in memory. Like an object store it has no locks.
    pub fn memory() -> Self {
        Self::new(Arc::new(Objects::memory()))
    }

    /// A folder inside this one. It comes to exist with its first file.
    pub fn child(&self, name: &str) -> Self {
        Self { storage: Arc::clone(&self.storage), prefix: self.path(name) }
    }

    /// See [`Storage::describe`].
    pub fn describe(&self, name: &str) -> String {
        self.storage.describe(&self.path(name))
    }

    /// See [`Storage::get`].
    pub async fn get(&self, name: &str) -> Result<Bytes> {
        self.storage.get(&self.path(name)).await
    }

    /// See [`Storage::get_range`].
    pub async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.storage.get_range(&self.path(name), range).await
    }

    /// See [`Storage::put`].
    pub async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        self.storage.put(&self.path(name), contents).await
    }

    /// See [`Storage::create`].
    pub async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        self.storage.create(&self.path(name), contents).await
    }

    /// Makes a file durable that never changes. On a disk, one whose writer was killed can be read, and yet be lost to a
    /// power cut that spares a later one.
    pub async fn settle(&self, name: &str) -> Result<()> {
        if self.is_remote() { Ok(()) } else { self.create(name, self.get(name).await?).await }
    }

    /// See [`Storage::upload`].
    pub async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        self.storage.upload(&self.path(name)).await
    }

    /// See [`Storage::rename`].
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.storage.rename(&self.path(from), &self.path(to)).await
    }

    /// Like [`rename`](Self::rename), into a folder of any storage. It copies only where it cannot rename.
    pub async fn move_to(&self, from: &str, other: &Folder, to: &str) -> Result<()> {
        let is_one_bucket = self.is_remote() && self.storage.describe("") == other.storage.describe("");
        if is_one_bucket || Arc::ptr_eq(&self.storage, &other.storage) {
            return self.storage.rename(&self.path(from), &other.path(to)).await;
        }
        if let (Some(source), Some(target)) = (self.local_path(from), other.local_path(to)) {
            match local::rename(source, target).await {
                Err(cause) if cause.kind() == std::io::ErrorKind::CrossesDevices => {}
                moved => return moved.map_err(|cause| Error::from_io("move", self.describe(from), cause)),
            }
        }
        let mut upload = other.upload(to).await?;
        for start in (0..).step_by(COPY_BYTES as usize) {
            let bytes = self.get_range(from, start..start + COPY_BYTES).await?;
            let is_last = (bytes.len() as u64) < COPY_BYTES;
            upload.write(bytes).await?;
            if is_last {
                break;
            }
        }
        upload.finish().await?;
        self.delete(from).await
    }

    /// See [`Storage::delete`].
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.storage.delete(&self.path(name)).await
    }

    /// See [`Storage::stat`].
    pub async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        Ok(self.storage.stat(&self.path(name)).await?.map(|file| FileInfo { name: name.to_owned(), ..file }))
    }

    /// Every file in this folder, at any depth.
    pub async fn list(&self) -> Result<Vec<FileInfo>> {
        self.storage.list(&self.prefix).await
    }

    /// See [`Storage::lock`].
    pub async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        self.storage.lock(&self.path(name)).await
    }

    /// See [`Storage::list_where`].
    pub async fn list_where(&self, filter: Filter) -> Result<Vec<FileInfo>> {
        self.storage.list_where(&self.prefix, filter).await
    }

    /// See [`Storage::local_path`].
    pub fn local_path(&self, name: &str) -> Option<PathBuf> {
        self.storage.local_path(&self.path(name))
    }

    /// See [`Storage::is_remote`].
    pub fn is_remote(&self) -> bool {
        self.storage.is_remote()
    }

    fn path(&self, name: &str) -> String {
        match (self.prefix.as_str(), name) {
            ("", whole) | (whole, "") => whole.to_owned(),
            (prefix, name) => format!("{prefix}/{name}"),
        }
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(""))
    }
}
