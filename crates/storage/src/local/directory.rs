//! The working directory, which a task may have of its own.

use std::io;
use std::path::{Path, PathBuf};

tokio::task_local! {
    static DIRECTORY: PathBuf;
}

/// Runs `work` so that the folders which it opens by relative paths start from `directory`. That lets one process serve
/// jobs that were started in other places. Tasks that `work` spawns are not affected.
pub async fn in_directory<T>(directory: PathBuf, work: impl Future<Output = T>) -> T {
    DIRECTORY.scope(directory, work).await
}

pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(DIRECTORY.try_with(|directory| directory.join(path)).as_deref().unwrap_or(path))
}
