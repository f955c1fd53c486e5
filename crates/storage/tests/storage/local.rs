use std::io::ErrorKind;

use rillway_storage::{Error, Folder, kit};
use tempfile::TempDir;

fn temporary() -> (TempDir, Folder) {
    let dir = TempDir::new().unwrap();
    let folder = Folder::open(dir.path().to_str().unwrap()).unwrap();
    (dir, folder)
}

async fn names(folder: &Folder) -> Vec<String> {
    let mut names: Vec<_> = folder.list().await.unwrap().into_iter().map(|file| file.name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn a_local_folder_keeps_the_contract_and_has_locks() {
    let (_dir, folder) = temporary();
    kit::check(&folder).await;
    assert!(folder.lock("lock").await.unwrap().is_some());
}

#[tokio::test]
async fn opening_and_reading_create_nothing() {
    let dir = TempDir::new().unwrap();
    let folder = Folder::open(dir.path().join("a/b").to_str().unwrap()).unwrap();
    assert_eq!(folder.list().await.unwrap(), []);
    assert!(folder.rename("c", "d/e").await.is_err());
    assert!(!dir.path().join("a").exists());
}

#[tokio::test]
async fn a_failed_write_leaves_no_temporary_file() {
    let (_dir, folder) = temporary();
    folder.put("a/b", "b".into()).await.unwrap();
    let error = folder.put("a", "a folder is in the way".into()).await.unwrap_err();
    assert!(error.to_string().contains(&folder.describe("a")), "{error}");
    assert_eq!(names(&folder).await, ["a/b"]);
}

#[tokio::test]
async fn a_leftover_is_listed_and_can_be_deleted() {
    let (_dir, folder) = temporary();
    std::mem::forget(folder.upload("a").await.unwrap());
    let [leftover] = &names(&folder).await[..] else { panic!("one file is left") };
    assert!(leftover.starts_with(".a.") && leftover.ends_with(".tmp"), "{leftover}");
    folder.delete(leftover).await.unwrap();
    assert_eq!(folder.list().await.unwrap(), []);
}

#[test]
fn no_space_and_no_quota_both_mean_full() {
    for kind in [ErrorKind::StorageFull, ErrorKind::QuotaExceeded] {
        assert!(matches!(Error::from_io("write", "a".into(), kind.into()), Error::Full(_)));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn links_are_followed_without_looping() {
    let (dir, folder) = temporary();
    folder.put("in/a", "a".into()).await.unwrap();
    folder.put("other/b", "b".into()).await.unwrap();
    let links = [("dir", "../other"), ("file", "../other/b"), ("loop", "."), ("own", "own"), ("broken", "nowhere")];
    for (link, target) in links {
        std::os::unix::fs::symlink(target, dir.path().join("in").join(link)).unwrap();
    }
    std::os::unix::fs::symlink("../in", dir.path().join("other/back")).unwrap();
    assert_eq!(names(&folder.child("in")).await, ["a", "dir/b", "file"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_name_that_is_not_text_is_reported_rather_than_skipped() {
    use std::os::unix::ffi::OsStrExt;
    let (dir, folder) = temporary();
    std::fs::write(dir.path().join(std::ffi::OsStr::from_bytes(b"caf\xe9")), "").unwrap();
    let message = folder.list().await.unwrap_err().to_string();
    assert!(message.contains("caf") && message.contains("Rename"), "{message}");
}

#[tokio::test]
async fn a_task_may_have_a_working_directory_of_its_own() {
    let directory = tempfile::tempdir().unwrap();
    let folder = rillway_storage::in_directory(directory.path().into(), async { Folder::open("out") }).await.unwrap();
    folder.put("a", "rows".into()).await.unwrap();
    assert_eq!(std::fs::read(directory.path().join("out/a")).unwrap(), b"rows");
    assert_eq!(folder.to_string(), "out");
}
