//! Writers that come at the worst moment of a removal, and crashes there.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rillway_connector::Source;
use rillway_storage::{Faulty, FileInfo, Folder, Result, Storage, Upload};

use crate::after_read::{for_query, names};
use crate::fixture::*;

type Intrusion = Box<dyn FnOnce() + Send>;

/// A folder in which a writer gets in just before the next few renamings or deletions of input, and just after them.
struct Contested {
    inner: Folder,
    /// Where it is on this machine, unless it stands for an object store.
    local: Option<PathBuf>,
    intrusions: Mutex<Vec<Intrusion>>,
}

impl Contested {
    fn folder(inner: Folder, local: Option<PathBuf>, mut intrusions: Vec<Intrusion>) -> Folder {
        intrusions.reverse();
        Folder::new(Arc::new(Self { inner, local, intrusions: Mutex::new(intrusions) }))
    }

    async fn contest(&self, step: impl Future<Output = Result<()>>) -> Result<()> {
        let intrude = || self.intrusions.lock().pop().into_iter().for_each(|write| write());
        intrude();
        step.await.inspect(|()| intrude())
    }
}

impl std::fmt::Debug for Contested {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl Storage for Contested {
    fn describe(&self, name: &str) -> String {
        self.inner.describe(name)
    }

    async fn get(&self, name: &str) -> Result<Bytes> {
        self.inner.get(name).await
    }

    async fn get_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        self.inner.get_range(name, range).await
    }

    async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        self.inner.put(name, contents).await
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<()> {
        self.inner.create(name, contents).await
    }

    async fn upload(&self, name: &str) -> Result<Box<dyn Upload>> {
        self.inner.upload(name).await
    }

    async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.contest(self.inner.rename(from, to)).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.contest(self.inner.delete(name)).await
    }

    async fn stat(&self, name: &str) -> Result<Option<FileInfo>> {
        self.inner.stat(name).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<FileInfo>> {
        self.inner.child(folder).list().await
    }

    fn local_path(&self, name: &str) -> Option<PathBuf> {
        self.local.as_ref().map(|folder| folder.join(name))
    }

    fn is_remote(&self) -> bool {
        self.local.is_none()
    }
}

async fn deleting(root: &Folder) -> Arc<dyn Source> {
    let source = source(root, &id_and_name(), &[("after_read", "delete")]).await.unwrap();
    for_query(&*source, "q", &root.child("scratch"))
}

fn writing(dir: &Arc<Dir>, ids: Range<i64>, second: u64) -> Intrusion {
    let dir = Arc::clone(dir);
    Box::new(move || dir.write_old("in/a.json", json(ids), second))
}

/// Reads and commits a file with the rows 0 and 1, and then removes it, all in `root`. Gives the committed range.
async fn read_and_remove(dir: &Dir, root: &Folder) -> rillway_connector::Range {
    dir.write_old("in/a.json", json(0..2), 1);
    let mut cursor = deleting(root).await.open(None).await.unwrap();
    let range = cursor.next(ALL).await.unwrap().unwrap();
    drop(cursor.discard(&range).await);
    range
}

/// The rows that a restart after `committed` reads. It must leave no file.
async fn restart(root: &Folder, committed: &rillway_connector::Range) -> Vec<String> {
    let source = deleting(root).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.advance(committed).unwrap();
    cursor.discard(committed).await.unwrap();
    cursor.freeze().await.unwrap();
    let mut found = Vec::new();
    while let Some(range) = cursor.next(ALL).await.unwrap() {
        found.extend(read(&*source, &range).await.unwrap());
        cursor.discard(&range).await.unwrap();
    }
    assert_eq!(names(root).await, [""; 0]);
    found
}

#[tokio::test]
async fn a_file_that_changes_just_before_or_after_it_goes_is_read() {
    // What is written before the first step of the removal and after it, and the rows that are then new.
    let cases = [(0..3, None, 2..3), (5..8, None, 5..8), (5..8, Some(8..9), 5..9), (0..2, Some(0..3), 0..3)];
    for (before, after, new) in cases {
        let dir = Arc::new(Dir::new());
        let first = writing(&dir, before.clone(), if before == (0..2) { 1 } else { 2 });
        let intrusions = [first].into_iter().chain(after.map(|ids| writing(&dir, ids, 3))).collect();
        let range = read_and_remove(&dir, &Contested::folder(dir.folder(), Some(dir.path("")), intrusions)).await;
        assert_eq!(restart(&dir.folder(), &range).await, rows(new));
    }
}

#[tokio::test]
async fn a_file_that_grew_while_it_went_is_read_on_after_a_crash_at_any_write() {
    for applied in [false, true] {
        for write in 2.. {
            let dir = Arc::new(Dir::new());
            let faulty = Faulty::new(dir.folder());
            faulty.crash_at(write, applied);
            let root = Contested::folder(Folder::new(faulty.clone()), Some(dir.path("")), vec![writing(&dir, 0..3, 2)]);
            let range = read_and_remove(&dir, &root).await;
            assert_eq!(restart(&dir.folder(), &range).await, rows(2..3), "at write {write}");
            if !faulty.has_crashed() {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_file_that_starts_like_one_removed_just_before_a_crash_is_new() {
    for (is_remote, applied) in [(false, false), (false, true), (true, false), (true, true)] {
        for write in 1.. {
            let dir = Dir::new();
            let local = || (!is_remote).then(|| dir.path(""));
            let faulty = Faulty::new(dir.folder());
            faulty.crash_at(write, applied);
            let range = read_and_remove(&dir, &Contested::folder(Folder::new(faulty.clone()), local(), vec![])).await;
            let has_gone = !dir.path("in/a.json").exists();
            if has_gone {
                dir.write_old("in/a.json", json(0..3), 2);
            }
            let found = restart(&Contested::folder(dir.folder(), local(), vec![]), &range).await;
            assert_eq!(found, rows(if has_gone { 0..3 } else { 0..0 }), "at write {write}");
            if !faulty.has_crashed() {
                assert!(has_gone);
                break;
            }
        }
    }
}
