//! Files on this machine. Each call makes one trip to the blocking pool.

mod directory;
mod durable;
mod scratch;
mod walk;

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::directory::{in_directory, resolve};
use self::durable::Draft;
pub use self::scratch::Scratch;
use crate::location::segments;
use crate::{Error, FileInfo, Filter, Lock, Result, Storage, Upload};

#[derive(Debug)]
pub(crate) struct Local {
    root: PathBuf,
    /// The root as the user wrote it, less needless `./` and `/`: a checkpoint knows its sink by this.
    shown: PathBuf,
}

impl Local {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let root = directory::absolute(path).map_err(|cause| Error::from_io("find", path.display().to_string(), cause));
        let shown: PathBuf = path.components().filter(|part| *part != Component::CurDir).collect();
        Ok(Self { root: root?, shown: if shown.as_os_str().is_empty() { ".".into() } else { shown } })
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let mut path = self.root.clone();
        path.extend(segments(name)?);
        Ok(path)
    }

    async fn run<T: Send + 'static>(
        &self,
        action: &'static str,
        name: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.path(name)?;
        blocking(move || work(&path)).await.map_err(|cause| Error::from_io(action, self.describe(name), cause))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

pub(crate) async fn rename(from: PathBuf, to: PathBuf) -> io::Result<()> {
    blocking(move || durable::rename(&from, &to)).await
}

/// Turns "there is no such file" into `None`.
fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

#[async_trait]
impl Storage for Local {
    fn describe(&self, name: &str) -> String {
        match name {
            "" => self.shown.display().to_string(),
            _ if self.shown == Path::new(".") => name.to_owned(),
            _ => self.shown.join(name).display().to_string(),
        }
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        self.run("read", name, |path| fs::read(path).map(Bytes::from)).await
    }

    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.run("read", name, move |path| {
            let mut file = File::open(path)?;
            let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
            let mut bytes = Vec::with_capacity(length as usize);
            if length > 0 {
                file.seek(SeekFrom::Start(range.start))?;
                file.take(length).read_to_end(&mut bytes)?;
            }
            Ok(bytes.into())
        })
        .await
    }

    async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        self.run("write", name, move |path| Draft::new(path)?.append(&contents)?.replace()).await
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        let create = move |path: &Path| Ok(Draft::new(path)?.append(&contents)?.link()? || fs::read(path)? == contents);
        if self.run("write", name, create).await? { Ok(()) } else { Err(Error::AlreadyExists(self.describe(name))) }
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        let draft = self.run("write", name, Draft::new).await?;
        Ok(Box::new(LocalUpload { draft: Some(draft), place: self.describe(name) }))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let source = self.path(from)?;
        match self.run("move a file to", to, move |target| durable::rename(&source, target)).await {
            Err(Error::NotFound(_)) => Err(Error::NotFound(self.describe(from))),
            other => other,
        }
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.run("delete", name, |path| if_present(durable::remove(path)).map(drop)).await
    }

    async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        let owned = name.to_owned();
        self.run("look at", name, move |path| {
            let metadata = if_present(fs::metadata(path))?.filter(fs::Metadata::is_file);
            metadata.map(|metadata| walk::info(owned, &metadata)).transpose()
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.list_where(folder, Arc::new(|_, _| true)).await
    }

    async fn list_where(&self, folder: &str, filter: Filter) -> Result<Vec<FileInfo>> {
        self.run("list", folder, move |path| walk::files(path, &filter)).await
    }

    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        let lock = |path: &Path| {
            let file = durable::in_folder(path, || File::options().create(true).append(true).open(path))?;
            match file.try_lock() {
                Ok(()) => Ok(Some(Lock::new(LockedFile(file)))),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(cause)) => Err(cause),
            }
        };
        self.run("lock", name, lock).await?.map(Some).ok_or_else(|| Error::Locked(self.describe(name)))
    }

    fn local_path(&self, name: &str) -> Option<PathBuf> {
        self.path(name).ok()
    }
}

/// Closing the file would not be enough to unlock it while a child process, just forked, still has it open.
#[derive(Debug)]
struct LockedFile(File);

impl Drop for LockedFile {
    fn drop(&mut self) {
        // If this fails, closing the file does the same a little later.
        let _ = self.0.unlock();
    }
}

struct LocalUpload {
    /// Gone after a write that failed or was cancelled, so that a file with a hole is never finished.
    draft: Option<Draft>,
    place: String,
}

impl LocalUpload {
    async fn run<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(Draft) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let result = match self.draft.take() {
            Some(draft) => blocking(move || work(draft)).await,
            None => Err(io::Error::other("an earlier write to it did not finish")),
        };
        result.map_err(|cause| Error::from_io("write", self.place.clone(), cause))
    }
}

#[async_trait]
impl Upload for LocalUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.draft = Some(self.run(move |draft| draft.append(&bytes)).await?);
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.run(Draft::replace).await
    }
}
