//! Removes and replaces folders, so that a crash leaves no part of one.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// A hidden name beside `folder`.
pub(crate) fn aside(folder: &Path) -> PathBuf {
    folder.with_file_name(format!(".{}", uuid::Uuid::new_v4().simple()))
}

/// Puts `successor` in the place of `folder`, and says where that is now, if there was one.
///
/// It is one step if the file system can exchange two names. Otherwise `folder` is absent between two steps.
pub(crate) fn replace(folder: &Path, successor: &Path) -> io::Result<Option<PathBuf>> {
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, successor, CWD, folder, RenameFlags::EXCHANGE).is_ok() {
            return Ok(Some(successor.to_owned()));
        }
    }
    let old = hide(folder)?;
    fs::rename(successor, folder).inspect_err(|_| drop(old.as_ref().map(|old| fs::rename(old, folder))))?;
    Ok(old)
}

/// Moves `folder` out of sight, and says where to, if it was there.
pub(crate) fn hide(folder: &Path) -> io::Result<Option<PathBuf>> {
    let hidden = aside(folder);
    match fs::rename(folder, &hidden) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        moved => moved.map(|()| Some(hidden)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_folders(root: &Path) -> [PathBuf; 2] {
        ["old", "new"].map(|name| {
            fs::create_dir(root.join(name)).unwrap();
            fs::write(root.join(name).join("rows"), name).unwrap();
            root.join(name)
        })
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_is_never_absent_while_it_is_replaced() {
        let root = tempfile::tempdir().unwrap();
        let [folder, successor] = two_folders(root.path());
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (0..1001).fold(successor, |next, _| replace(&folder, &next).unwrap().unwrap()));
            while !writer.is_finished() {
                assert!(folder.exists());
            }
            assert_eq!(fs::read(writer.join().unwrap().join("rows")).unwrap(), b"old");
        });
        assert_eq!(fs::read(folder.join("rows")).unwrap(), b"new");
    }

    #[test]
    fn a_folder_that_is_already_gone_is_no_obstacle() {
        let root = tempfile::tempdir().unwrap();
        let [folder, successor] = two_folders(root.path());
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!(hide(&folder).unwrap(), None);
        assert_eq!(replace(&folder, &successor).unwrap(), None);
        assert_eq!(fs::read(folder.join("rows")).unwrap(), b"new");
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_folder_stays_if_its_successor_is_missing() {
        let root = tempfile::tempdir().unwrap();
        let [folder, _] = two_folders(root.path());
        assert!(replace(&folder, &root.path().join("missing")).is_err());
        assert_eq!(fs::read(folder.join("rows")).unwrap(), b"old");
    }
}
