//! The folder in which shuffled rows wait.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rillway_driver::{Error, Result};
use tempfile::TempDir;

const PREFIX: &str = "rillway-worker-";
/// A worker has had this long to lock its folder.
const GRACE: Duration = Duration::from_secs(60);

/// It is removed when it is dropped.
pub(super) struct Scratch {
    folder: TempDir,
    /// Tells other workers that its owner lives.
    _lock: Option<File>,
}

impl Scratch {
    /// Makes one in `parent`, or else where files are cheapest.
    pub(super) fn new(parent: Option<PathBuf>) -> Result<Self> {
        let make = |parent: &Path| tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent);
        let is_chosen = parent.is_some() || std::env::var_os("TMPDIR").is_some();
        if let Some(memory) = roomy_memory().filter(|_| !is_chosen)
            && let Ok(folder) = make(memory)
            && let Ok(lock) = lock(folder.path())
        {
            remove_abandoned(memory, GRACE);
            return Ok(Self { folder, _lock: Some(lock) });
        }
        let parent = parent.unwrap_or_else(std::env::temp_dir);
        let folder = make(&parent).map_err(|cause| {
            Error::Refused(format!("cannot write in {}: {cause}. Give --dir a writable folder", parent.display()))
        })?;
        Ok(Self { _lock: lock(folder.path()).ok(), folder })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// The file system in memory, if it holds a third of the machine's. A task has two more copies of its rows in memory,
/// so no shuffle that could run is larger. A container's is usually far smaller.
#[cfg(target_os = "linux")]
fn roomy_memory() -> Option<&'static Path> {
    let (path, machine) = (Path::new("/dev/shm"), fs::read_to_string("/proc/meminfo").ok()?);
    let kilobytes: u64 = machine.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let room = rustix::fs::statvfs(path).ok()?;
    (room.f_bavail.saturating_mul(room.f_frsize) / 1024 >= kilobytes / 3).then_some(path)
}

#[cfg(not(target_os = "linux"))]
fn roomy_memory() -> Option<&'static Path> {
    None
}

fn lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    file.try_lock()?;
    Ok(file)
}

/// Frees what killed workers left in `parent`.
fn remove_abandoned(parent: &Path, grace: Duration) {
    let is_old = |entry: &DirEntry| {
        let found = entry.metadata().ok().filter(fs::Metadata::is_dir);
        found.and_then(|found| found.modified().ok()?.elapsed().ok()).is_some_and(|age| age >= grace)
    };
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && is_old(&entry) && lock(&entry.path()).is_ok() {
            // It may be another user's.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_of_dead_workers_are_removed() {
        let parent = tempfile::tempdir().unwrap();
        let living = Scratch::new(Some(parent.path().to_owned())).unwrap();
        let [dead, other] = ["rillway-worker-dead/job", "other"].map(|name| parent.path().join(name));
        [&dead, &other].into_iter().try_for_each(fs::create_dir_all).unwrap();
        remove_abandoned(parent.path(), GRACE);
        assert!(dead.exists(), "it may be that of a worker that is just starting");
        remove_abandoned(parent.path(), Duration::ZERO);
        assert_eq!([living.path().exists(), dead.exists(), other.exists()], [true, false, true]);
    }
}
