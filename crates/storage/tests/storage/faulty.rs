use std::time::Duration;

use futures::FutureExt;
use rillway_storage::{Error, Faulty, Folder, kit};

#[tokio::test]
async fn without_faults_it_keeps_the_contract() {
    kit::check(&Folder::new(Faulty::new(Folder::memory()))).await;
}

#[tokio::test]
async fn a_crash_fails_its_write_and_every_later_call() {
    for applied in [false, true] {
        let inner = Folder::memory();
        let faulty = Faulty::new(inner.clone());
        let folder = Folder::new(faulty.clone());
        folder.put("before", "".into()).await.unwrap();
        let open = folder.upload("open").await.unwrap();
        faulty.crash_at(2, applied);
        folder.put("a", "".into()).await.unwrap();
        assert!(!faulty.has_crashed());
        assert!(folder.create("b", "".into()).await.is_err());
        assert!(faulty.has_crashed());
        assert!(folder.get("a").await.is_err() && folder.list().await.is_err() && folder.delete("a").await.is_err());
        assert!(open.finish().await.is_err());
        assert_eq!(inner.list().await.unwrap().len(), 2 + usize::from(applied));
    }
}

#[tokio::test]
async fn a_full_disk_refuses_new_bytes_until_it_is_freed() {
    let faulty = Faulty::new(Folder::memory());
    let folder = Folder::new(faulty.clone());
    let mut upload = folder.upload("a").await.unwrap();
    faulty.set_full(true);
    assert!(matches!(upload.write("a".into()).await, Err(Error::Full(_))));
    assert!(matches!(folder.put("b", "b".into()).await, Err(Error::Full(_))));
    folder.delete("c").await.unwrap();
    faulty.set_full(false);
    assert_eq!(folder.list().await.unwrap(), []);
    folder.put("b", "b".into()).await.unwrap();
    folder.get("b").await.unwrap();
    assert_eq!((faulty.writes(), faulty.reads(), faulty.lists()), (3, 1, 1));
}

#[tokio::test]
async fn a_delay_holds_writes_back_but_not_reads() {
    let faulty = Faulty::new(Folder::memory());
    faulty.set_delay(Duration::from_secs(3600));
    let folder = Folder::new(faulty);
    assert!(folder.put("a", "a".into()).now_or_never().is_none());
    assert_eq!(folder.stat("a").await.unwrap(), None);
}
