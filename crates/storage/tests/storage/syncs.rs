//! Which folders a local storage syncs.

use std::ffi::c_int;
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rillway_storage::{Error, Folder};
use tempfile::TempDir;

static SYNCED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Takes the place of the C library's function in this executable.
#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    SYNCED.lock().extend(fs::read_link(format!("/proc/self/fd/{file}")));
    // SAFETY: the call touches no memory.
    unsafe { libc::syscall(libc::SYS_fsync, file) as c_int }
}

/// What has been synced below `root` since the last call.
fn synced(root: &Path) -> Vec<PathBuf> {
    SYNCED.lock().extract_if(.., |path| path.starts_with(root)).collect()
}

#[tokio::test]
async fn a_move_or_a_delete_that_a_killed_process_left_unsynced_is_synced_when_it_is_tried_again() {
    let dir = TempDir::new().unwrap();
    let root = dir.path().canonicalize().unwrap();
    let folder = Folder::open(root.to_str().unwrap()).unwrap();
    fs::create_dir(root.join("staging")).unwrap();
    fs::write(root.join("moved"), "rows").unwrap();

    assert!(matches!(folder.rename("staging/moved", "moved").await, Err(Error::NotFound(_))));
    assert_eq!(synced(&root), [root.clone(), root.join("staging")]);
    folder.delete("staging/deleted").await.unwrap();
    assert_eq!(synced(&root), [root.join("staging")]);
}
