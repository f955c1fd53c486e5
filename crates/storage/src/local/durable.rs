//! Changes to the file system that survive a power cut.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use parking_lot::RwLock;
use uuid::Uuid;

/// How much of a name its temporary name repeats, so that the whole stays within the usual 255 bytes.
const MAX_STEM_BYTES: usize = 200;

/// Held exclusively from making a folder until it is synced, so that no other thread counts on it before then.
static FOLDERS: RwLock<()> = RwLock::new(());

/// A file under a temporary name, which is removed on drop.
pub(super) struct Draft {
    file: File,
    temporary: Option<PathBuf>,
    target: PathBuf,
}

impl Draft {
    pub(super) fn new(target: &Path) -> io::Result<Self> {
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        let stem = &name[..name.floor_char_boundary(MAX_STEM_BYTES)];
        let temporary = target.with_file_name(format!(".{stem}.{}.tmp", Uuid::new_v4().simple()));
        let file = in_folder(target, || File::create_new(&temporary))?;
        Ok(Self { file, temporary: Some(temporary), target: target.to_owned() })
    }

    pub(super) fn append(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.file.write_all(bytes)?;
        Ok(self)
    }

    /// Gives the file its name, in place of any other.
    pub(super) fn replace(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        self.temporary.iter().try_for_each(|temporary| fs::rename(temporary, &self.target))?;
        self.temporary = None;
        sync_parent(&self.target)
    }

    /// Gives the file its name if that is free, and says whether it was.
    pub(super) fn link(mut self) -> io::Result<bool> {
        self.file.sync_all()?;
        let linked = match self.temporary.iter().try_for_each(|temporary| fs::hard_link(temporary, &self.target)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
            other => other.map(|()| true)?,
        };
        self.remove_temporary();
        // Also when the name was taken: its writer may have died before syncing, and the caller may now rely on it.
        sync_parent(&self.target)?;
        Ok(linked)
    }

    fn remove_temporary(&mut self) {
        if let Some(temporary) = self.temporary.take() {
            // A leftover is harmless, and a listing shows it.
            let _ = fs::remove_file(temporary);
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.remove_temporary();
    }
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    // Asked first, so that no folder is made for a file that is not there.
    let moved = fs::symlink_metadata(from).and_then(|_| in_folder(to, || fs::rename(from, to)));
    settle(moved, || {
        sync_parent(to)?;
        if from.parent() == to.parent() { Ok(()) } else { sync_parent(from) }
    })
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    settle(fs::remove_file(path), || sync_parent(path))
}

/// Syncs a change, also if it found its file gone: whoever made it first may have died before syncing, and the caller
/// may now rely on it.
fn settle(change: io::Result<()>, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    match change {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        change => sync().and(change),
    }
}

/// Runs `make`, which makes an entry beside `path`, and first makes the folder if that turns out to be missing.
pub(super) fn in_folder<T>(path: &Path, make: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let shared = FOLDERS.read();
    let first = make();
    drop(shared);
    match (first, path.parent()) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
            let _exclusive = FOLDERS.write();
            make_folder(folder)?;
            make()
        }
        (result, _) => result,
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(sync_parent)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        // Only Unix can open a folder to sync it.
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
