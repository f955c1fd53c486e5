//! A folder that lasts as long as its process needs it.
//!
//! The owner holds a lock on the folder, which the system frees however the process ends. So a folder whose lock can be
//! taken has no owner.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use uuid::Uuid;

const PREFIX: &str = "rillway-scratch-";

/// A local folder of one process, which only its user can read. It is removed when this is dropped or, if the process is
/// killed, when another is next made beside it.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    /// Makes a folder in `parent`, and removes those that dead processes left there.
    pub fn new(parent: &Path) -> io::Result<Self> {
        let parent = std::path::absolute(parent)?;
        fs::create_dir_all(&parent)?;
        remove_abandoned(&parent);
        // Another process may take the folder for abandoned before it is locked. Then a new one is made.
        loop {
            let path = parent.join(format!("{PREFIX}{}", Uuid::new_v4().simple()));
            let mut folder = DirBuilder::new();
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            folder.create(&path)?;
            let lock = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            // Where folders cannot be locked, as on NFS, none is taken for abandoned either.
            while lock.lock().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
            if path.try_exists()? {
                return Ok(Self { path, _lock: lock });
            }
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is removed at the next start.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Failures are passed over: the folder may be another user's, or another process may be removing it.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let id = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if id.is_some_and(|id| Uuid::try_parse(id).is_ok())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && let Ok(folder) = File::open(entry.path())
            && folder.try_lock().is_ok()
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
