//! A storage that fails on demand.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::{Error, FileInfo, Filter, Folder, Lock, Result, Storage, Upload};

/// A folder that can crash, fill up and slow down, and that counts its calls. Use it through [`Folder::new`].
///
/// Its *writes* are `put`, `create`, `rename`, `delete` and an upload's `finish`.
#[derive(Debug, Clone)]
pub struct Faulty {
    inner: Folder,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    /// The number of the write that crashes, and whether it takes effect.
    crash: Option<(u64, bool)>,
    has_crashed: bool,
    is_full: bool,
    delay: Duration,
    writes: u64,
    reads: u64,
    lists: u64,
}

impl Faulty {
    /// Passes every call on to `inner` until told otherwise.
    pub fn new(inner: Folder) -> Arc<Self> {
        Arc::new(Self { inner, state: Arc::default() })
    }

    /// Crashes at the `write`-th write from now, the next being 1 (0 means the next too). That write takes effect if
    /// `applied`, and fails either way. So does every later call, as if the process had died.
    pub fn crash_at(&self, write: u64, applied: bool) {
        let mut state = self.state.lock();
        state.crash = Some((state.writes.saturating_add(write.max(1)), applied));
    }

    /// Whether the crash has happened.
    pub fn has_crashed(&self) -> bool {
        self.state.lock().has_crashed
    }

    /// While full, whatever needs room fails with [`Error::Full`]. Renaming and deleting still work.
    pub fn set_full(&self, is_full: bool) {
        self.state.lock().is_full = is_full;
    }

    /// Makes each write wait first.
    pub fn set_delay(&self, delay: Duration) {
        self.state.lock().delay = delay;
    }

    /// How many writes were tried, up to and including the crash.
    pub fn writes(&self) -> u64 {
        self.state.lock().writes
    }

    /// How many calls of `get`, `get_range` and `stat` were made.
    pub fn reads(&self) -> u64 {
        self.state.lock().reads
    }

    /// How many listings were made.
    pub fn lists(&self) -> u64 {
        self.state.lock().lists
    }

    fn crash(&self, name: &str) -> Error {
        Error::Failed { action: "reach", place: self.describe(name), cause: "a simulated crash".into() }
    }

    /// Changes the state, unless the crash has happened.
    fn alive<T>(&self, name: &str, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.state.lock();
        if state.has_crashed { Err(self.crash(name)) } else { Ok(change(&mut state)) }
    }

    fn room(&self, name: &str) -> Result<()> {
        if self.state.lock().is_full { Err(Error::Full(self.describe(name))) } else { Ok(()) }
    }

    async fn write(&self, name: &str, effect: impl Future<Output = Result<()>>) -> Result<()> {
        let delay = self.alive(name, |state| state.delay)?;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let applied = self.alive(name, |state| {
            state.writes += 1;
            let crash = state.crash.filter(|(write, _)| *write == state.writes);
            state.has_crashed = crash.is_some();
            crash.is_none_or(|(_, applied)| applied)
        })?;
        let result = if applied { effect.await } else { Ok(()) };
        self.alive(name, |_| result)?
    }

    async fn grow(&self, name: &str, effect: impl Future<Output = Result<()>>) -> Result<()> {
        self.write(name, async {
            self.room(name)?;
            effect.await
        })
        .await
    }
}

#[async_trait]
impl Storage for Faulty {
    fn describe(&self, name: &str) -> String {
        self.inner.describe(name)
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        self.alive(name, |state| state.reads += 1)?;
        self.inner.get(name).await
    }

    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.alive(name, |state| state.reads += 1)?;
        self.inner.get_range(name, range).await
    }

    async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        self.grow(name, self.inner.put(name, contents)).await
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        self.grow(name, self.inner.create(name, contents)).await
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        self.alive(name, |_| ())?;
        self.room(name)?;
        let inner = self.inner.upload(name).await?;
        Ok(Box::new(FaultyUpload { inner, faulty: self.clone(), name: name.to_owned() }))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.write(to, self.inner.rename(from, to)).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.write(name, self.inner.delete(name)).await
    }

    async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        self.alive(name, |state| state.reads += 1)?;
        self.inner.stat(name).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.alive(folder, |state| state.lists += 1)?;
        self.inner.child(folder).list().await
    }

    async fn list_where(&self, folder: &str, filter: Filter) -> Result<Vec<FileInfo>> {
        self.alive(folder, |state| state.lists += 1)?;
        self.inner.child(folder).list_where(filter).await
    }

    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        self.alive(name, |_| ())?;
        self.inner.lock(name).await
    }

    fn is_remote(&self) -> bool {
        self.inner.is_remote()
    }
}

struct FaultyUpload {
    inner: Box<dyn Upload>,
    faulty: Faulty,
    name: String,
}

#[async_trait]
impl Upload for FaultyUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.faulty.alive(&self.name, |_| ())?;
        self.faulty.room(&self.name)?;
        self.inner.write(bytes).await
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.faulty.grow(&self.name, self.inner.finish()).await
    }
}
