//! The folder in which shuffled rows wait.

use std::path::{Path, PathBuf};

use rillway_driver::{Error, Result};
use rillway_storage::Scratch;

/// Makes one in `parent`, or else where files are cheapest.
pub(super) fn make(parent: Option<PathBuf>) -> Result<Scratch> {
    let is_chosen = parent.is_some() || std::env::var_os("TMPDIR").is_some();
    if let Some(scratch) = roomy_memory().filter(|_| !is_chosen).and_then(|memory| Scratch::new(memory).ok()) {
        return Ok(scratch);
    }
    let parent = parent.unwrap_or_else(std::env::temp_dir);
    Scratch::new(&parent).map_err(|cause| {
        Error::Refused(format!("cannot write in {}: {cause}. Give --dir a writable folder", parent.display()))
    })
}

/// The file system in memory, if it holds a third of the machine's. A task has two more copies of its rows in memory,
/// so no shuffle that could run is larger. A container's is usually far smaller.
#[cfg(target_os = "linux")]
fn roomy_memory() -> Option<&'static Path> {
    let (path, machine) = (Path::new("/dev/shm"), std::fs::read_to_string("/proc/meminfo").ok()?);
    let kilobytes: u64 = machine.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    let room = rustix::fs::statvfs(path).ok()?;
    (room.f_bavail.saturating_mul(room.f_frsize) / 1024 >= kilobytes / 3).then_some(path)
}

#[cfg(not(target_os = "linux"))]
fn roomy_memory() -> Option<&'static Path> {
    None
}
