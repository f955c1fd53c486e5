//! Files in an object store.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;

use crate::location::segments;
use crate::{Error, FileInfo, Result, Storage, Upload};

/// How many parts of one upload, of 10 MB each, may be on their way at once.
const PARTS_IN_FLIGHT: usize = 2;

pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    /// The URL of the root.
    base: String,
    is_remote: bool,
}

impl Objects {
    pub(crate) fn remote(store: Arc<dyn ObjectStore>, base: String) -> Self {
        Self { store, base, is_remote: true }
    }

    pub(crate) fn memory() -> Self {
        Self { store: Arc::new(InMemory::new()), base: "memory:".into(), is_remote: false }
    }

    /// `Path::parse` keeps a name as it is, where `Path::from` would percent-encode it.
    fn key(&self, name: &str) -> Result<Path> {
        Path::parse(Vec::from_iter(segments(name)?).join("/")).map_err(|_| {
            Error::Location(format!("{:?} holds a control character. Choose another name", self.describe(name)))
        })
    }

    fn info(&self, name: &str, meta: &ObjectMeta) -> FileInfo {
        // HTTP gives one object's time in whole seconds. A listing may be finer, and the two must agree.
        let fraction = if self.is_remote { meta.last_modified.timestamp_subsec_nanos() } else { 0 };
        let modified = SystemTime::from(meta.last_modified) - Duration::from_nanos(fraction.into());
        FileInfo { name: name.to_owned(), size: meta.size, modified }
    }

    fn error(&self, action: &'static str, name: &str, cause: object_store::Error) -> Error {
        match cause {
            object_store::Error::NotFound { .. } => Error::NotFound(self.describe(name)),
            cause => Error::Failed { action, place: self.describe(name), cause: cause.into() },
        }
    }
}

/// A store's own `Debug` may show its credentials, or every file.
impl std::fmt::Debug for Objects {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.base)
    }
}

#[async_trait]
impl Storage for Objects {
    fn describe(&self, name: &str) -> String {
        format!("{}/{name}", self.base)
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        let key = self.key(name)?;
        async { self.store.get(&key).await?.bytes().await }.await.map_err(|cause| self.error("read", name, cause))
    }

    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let cause = match self.store.get_range(&self.key(name)?, range.clone()).await {
            Ok(bytes) => return Ok(bytes),
            Err(cause) => cause,
        };
        // Stores refuse a range that holds no byte, each in its own words.
        match self.stat(name).await {
            Ok(None) => Err(Error::NotFound(self.describe(name))),
            Ok(Some(file)) if range.start >= range.end.min(file.size) => Ok(Bytes::new()),
            _ => Err(self.error("read", name, cause)),
        }
    }

    async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        let put = self.store.put(&self.key(name)?, contents.into()).await;
        put.map(drop).map_err(|cause| self.error("write", name, cause))
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        match self.store.put_opts(&self.key(name)?, contents.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(()),
            Err(object_store::Error::AlreadyExists { .. }) => match self.get(name).await {
                Ok(found) if found == contents => Ok(()),
                // S3 also refuses while a rival's write is under way and not yet readable.
                Ok(_) | Err(Error::NotFound(_)) => Err(Error::AlreadyExists(self.describe(name))),
                Err(error) => Err(error),
            },
            Err(cause) => Err(self.error("write", name, cause)),
        }
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let writer = BufWriter::new(Arc::clone(&self.store), self.key(name)?).with_max_concurrency(PARTS_IN_FLIGHT);
        Ok(Box::new(ObjectUpload { writer: Some(writer), place: self.describe(name) }))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (source, target) = (self.key(from)?, self.key(to)?);
        // Copying a file onto itself and then deleting the original would lose it.
        let moved = match source == target {
            true => self.store.head(&source).await.map(drop),
            false => self.store.rename(&source, &target).await,
        };
        moved.map_err(|cause| self.error("move", from, cause))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&self.key(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.error("delete", name, cause)),
        }
    }

    async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        let key = self.key(name)?;
        if key.is_root() {
            return Ok(None);
        }
        match self.store.head(&key).await {
            Ok(meta) => Ok(Some(self.info(name, &meta))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.error("look at", name, cause)),
        }
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        let key = self.key(folder)?;
        let prefix = if key.is_root() { String::new() } else { format!("{key}/") };
        let files = self.store.list(Some(&key)).try_filter_map(|meta| {
            let name = meta.location.as_ref().strip_prefix(&prefix);
            std::future::ready(Ok(name.map(|name| self.info(name, &meta))))
        });
        files.try_collect().await.map_err(|cause| self.error("list", folder, cause))
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }
}

struct ObjectUpload {
    /// Gone after a write that failed or was cancelled, so that a file with a hole is never finished.
    writer: Option<BufWriter>,
    place: String,
}

impl ObjectUpload {
    fn take(&mut self) -> Result<BufWriter> {
        self.writer.take().ok_or_else(|| self.error("an earlier write to it did not finish"))
    }

    fn error(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Failed { action: "write", place: self.place.clone(), cause: cause.into() }
    }
}

#[async_trait]
impl Upload for ObjectUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut writer = self.take()?;
        writer.put(bytes).await.map_err(|cause| self.error(cause))?;
        self.writer = Some(writer);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.take()?.shutdown().await.map_err(|cause| self.error(cause))
    }
}
