//! The storage that a simulated job is loaded on: a local disk or an object store.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rand::seq::SliceRandom;
use rillway_storage::{FileInfo, Lock, Result, Storage, Upload};

use super::disk::Edit;
use super::scheduler::process;
use super::victim::Victim;

/// Hands each call to the process that makes it, so that a job is planned once for all runs of many schedules.
#[derive(Default)]
pub(super) struct Mount {
    pub(super) is_remote: bool,
    victims: Mutex<BTreeMap<usize, Arc<Victim>>>,
}

impl Mount {
    pub(super) fn new(is_remote: bool) -> Arc<Self> {
        Arc::new(Self { is_remote, ..Self::default() })
    }

    /// Makes `victim` stand for the calling process.
    pub(super) fn admit(&self, victim: &Arc<Victim>) {
        self.victims.lock().insert(process(), Arc::clone(victim));
    }

    fn caller(&self) -> Arc<Victim> {
        Arc::clone(&self.victims.lock()[&process()])
    }
}

impl fmt::Debug for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated storage")
    }
}

#[async_trait]
impl Storage for Mount {
    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        self.get_range(name, 0..u64::MAX).await
    }

    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        let all = self.caller().read("get", name, |disk| Ok(disk.get(name)?.contents.clone())).await?;
        let within = |place: u64| place.min(all.len() as u64) as usize;
        Ok(all.slice(within(range.start)..within(range.end)))
    }

    async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        self.caller().write(name, Edit::Put(contents)).await
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        self.caller().write(name, Edit::Create(contents)).await
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Pieces { victim: self.caller(), name: name.to_owned(), contents: Vec::new() }))
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        if !self.is_remote {
            return self.caller().write(to, Edit::MoveOf(from.to_owned())).await;
        }
        self.caller().write(to, Edit::CopyOf(from.to_owned())).await?;
        self.delete(from).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.caller().write(name, Edit::Delete).await
    }

    async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        self.caller().read("stat", name, |disk| Ok(disk.get(name).ok().map(|file| file.info(name)))).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        let caller = self.caller();
        let mut files = caller.read("list", folder, |disk| Ok(disk.list(folder))).await?;
        caller.roll(|dice| files.shuffle(dice));
        Ok(files)
    }

    /// The lock lasts until the process ends.
    async fn lock(&self, name: &str) -> Result<Option<Lock>> {
        if self.is_remote { Ok(None) } else { self.caller().lock(name).map(|()| Some(Lock::new(()))) }
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }
}

struct Pieces {
    victim: Arc<Victim>,
    name: String,
    contents: Vec<u8>,
}

#[async_trait]
impl Upload for Pieces {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.contents.extend(bytes);
        Ok(())
    }

    async fn finish(self: Box<Self>) -> Result<()> {
        self.victim.write(&self.name, Edit::Put(self.contents.into())).await
    }
}
