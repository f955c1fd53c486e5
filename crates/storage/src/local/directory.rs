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

/// `path` as it is meant [in this task's directory](in_directory). A connector opens the files that options name by it.
pub fn resolve(path: impl AsRef<Path>) -> PathBuf {
    DIRECTORY.try_with(|directory| directory.join(&path)).unwrap_or_else(|_| path.as_ref().to_owned())
}

pub(super) fn absolute(path: &Path) -> io::Result<PathBuf> {
    std::path::absolute(resolve(path))
}
