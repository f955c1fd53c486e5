//! The order of files, and what a backlog costs.

use futures::FutureExt;
use rillway_connector::Budget;
use rillway_storage::{Faulty, Folder};

use crate::fixture::*;

#[tokio::test]
async fn files_come_oldest_first_or_by_name() {
    let dir = Dir::new();
    dir.write_old("in/12", json(2..3), 1);
    dir.write_old("in/02", json(1..2), 2);
    dir.write_old("in/01", json(0..1), 2);
    for (order, ids) in [("", [2, 0, 1]), ("name", [0, 1, 2])] {
        let source = dir.source(&[("order", order), ("max_files_per_epoch", "1")]).await;
        let found = epochs(&*source, &mut *source.open(None).await.unwrap(), ALL).await.unwrap();
        assert_eq!(found, ids.map(|id| rows(id..id + 1)));
        let found = epochs(&*source, &mut *source.open(None).await.unwrap(), Budget::Unlimited).await.unwrap();
        assert_eq!(found.len(), 1);
    }
}

#[tokio::test]
async fn a_backlog_is_listed_once_and_each_range_reads_only_its_files() {
    let faulty = Faulty::new(Folder::memory());
    let root = Folder::new(faulty.clone());
    for id in 0..100 {
        root.put(&format!("in/{id:03}"), json(id..id + 1).into()).await.unwrap();
    }
    let source = source(&root, &id_and_name(), &[("max_files_per_epoch", "2")]).await.unwrap();
    let mut cursor = source.open(None).await.unwrap();
    for epoch in 0..50 {
        let reads = faulty.reads();
        cursor.next(ALL).await.unwrap().unwrap();
        assert_eq!((faulty.lists(), faulty.reads() - reads), (1, 4));
        assert_eq!(cursor.status().has_backlog(), epoch < 49);
        assert!(epoch == 49 || cursor.ready().now_or_never().is_some());
    }
    assert_eq!(cursor.status().fraction, Some(1.0));
    let reads = faulty.reads();
    assert!(cursor.next(ALL).await.unwrap().is_none());
    assert_eq!(faulty.reads(), reads, "an idle look only lists");
}

#[tokio::test]
async fn a_peek_shows_the_next_range_and_leaves_odd_files_to_the_real_look() {
    let dir = Dir::new();
    (0..5).for_each(|id| dir.write_old(&format!("in/{id}"), json(id..id + 1), 1));
    let source = dir.source(&[("max_files_per_epoch", "2")]).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.freeze().await.unwrap();
    let peeked = cursor.peek(ALL).await.unwrap();
    assert_eq!(read(&*source, &peeked).await.unwrap(), rows(0..2));
    assert_eq!(cursor.next(ALL).await.unwrap(), Some(peeked));

    assert_eq!(read(&*source, &cursor.peek(ALL).await.unwrap()).await.unwrap(), rows(2..4));
    dir.remove("in/3");
    assert_eq!(cursor.peek(ALL).await, None);
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), [rows(2..3), rows(4..5)].concat());
    assert_eq!(cursor.peek(ALL).await, None);
}

#[tokio::test]
async fn a_freeze_takes_the_newest_file_and_nothing_that_comes_later() {
    let dir = Dir::new();
    dir.write("in/a", json(0..2));
    let source = dir.source(&[("settle_time", "1 hour")]).await;
    let mut cursor = source.open(None).await.unwrap();
    assert!(cursor.next(ALL).await.unwrap().is_none(), "the file has not settled");
    cursor.freeze().await.unwrap();
    dir.append("in/a", json(2..3));
    dir.write("in/b", json(3..4));
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(0..2));

    let mut cursor = source.open(Some(&cursor.position())).await.unwrap();
    cursor.freeze().await.unwrap();
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(2..4));
}

#[tokio::test]
async fn a_file_from_a_clock_that_runs_ahead_settles_by_being_watched() {
    let dir = Dir::new();
    dir.write_old("in/a", json(0..2).trim_end(), 8_000_000_000);
    let source = dir.source(&[("settle_time", "10 milliseconds"), ("quiet_time", "30 milliseconds")]).await;
    let (mut cursor, mut found) = (source.open(None).await.unwrap(), Vec::new());
    while found.len() < 2 {
        cursor.ready().await;
        found.extend(drain(&*source, &mut *cursor).await.unwrap());
    }
    assert_eq!(found, rows(0..2));
}

#[tokio::test]
async fn a_file_that_never_settles_is_read_all_the_same() {
    let dir = Dir::new();
    let source = dir.source(&[("settle_time", "20 milliseconds")]).await;
    let mut cursor = source.open(None).await.unwrap();
    for id in 0.. {
        dir.append("in/a", json(id..id + 1));
        if let Some(range) = cursor.next(ALL).await.unwrap() {
            return assert_eq!(read(&*source, &range).await.unwrap(), rows(0..id + 1));
        }
        cursor.ready().await;
    }
}
