//! Files and folders that disappear, or change between planning and reading.

use std::fs;

use crate::fixture::*;

#[tokio::test]
async fn a_planned_file_that_vanished_is_an_error_unless_ignored() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..1), 1);
    dir.write_old("in/b.json", json(1..2), 2);
    let strict = dir.source(&[]).await;
    let range = strict.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
    dir.remove("in/b.json");
    fails(read(&*strict, &range).await, &["b.json", "ignore_missing_files"]);
    fails(strict.open(None).await.unwrap().resume(&range).await, &["b.json", "ignore_missing_files"]);

    let lenient = dir.source(&[("ignore_missing_files", "true")]).await;
    assert_eq!(read(&*lenient, &range).await.unwrap(), rows(0..1));
    let resumed = lenient.open(None).await.unwrap().resume(&range).await.unwrap().unwrap();
    assert_eq!(read(&*strict, &resumed).await.unwrap(), rows(0..1));
}

#[tokio::test]
async fn a_file_that_changed_after_planning_fails_the_read_and_is_resumed_as_it_is_now() {
    for now in [0..2, 5..9, 10..20] {
        let dir = Dir::new();
        dir.write_old("in/a.json", json(0..4), 1);
        let source = dir.source(&[]).await;
        let mut cursor = source.open(None).await.unwrap();
        let ranges = [cursor.next(at_most(3)).await.unwrap().unwrap(), cursor.next(at_most(3)).await.unwrap().unwrap()];
        dir.write_old("in/a.json", json(now.clone()), 2);
        fails(read(&*source, &ranges[0]).await, &["a.json", "cut short or rewritten"]);

        let (mut cursor, mut found) = (source.open(None).await.unwrap(), Vec::new());
        for range in &ranges {
            let rows = read(&*source, &cursor.resume(range).await.unwrap().unwrap()).await.unwrap();
            assert!(rows.len() <= 3);
            found.extend(rows);
        }
        found.extend(drain(&*source, &mut *cursor).await.unwrap());
        assert_eq!(found, rows(now));
    }
}

#[tokio::test]
async fn a_file_whose_committed_part_changed_is_not_resumed() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..4), 1);
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.next(at_most(2)).await.unwrap();
    let (committed, range) = (cursor.position(), cursor.next(ALL).await.unwrap().unwrap());
    dir.write_old("in/a.json", json(4..8), 2);
    fails(source.open(Some(&committed)).await.unwrap().resume(&range).await, &["a.json", "rewritten"]);
}

#[tokio::test]
async fn a_file_cut_short_while_being_read_is_an_error() {
    use futures::TryStreamExt;
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..100), 1);
    let source = dir.source(&[]).await;
    let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
    let split = source.split(&range, 1).await.unwrap().remove(0);
    let batches = source.read(&split, &scan(&*source, Default::default())).await.unwrap();
    dir.write("in/a.json", json(0..50));
    fails(batches.try_collect::<Vec<_>>().await, &["a.json", "cut short"]);
}

#[tokio::test]
async fn a_half_read_file_is_not_forgotten_in_silence() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..4), 1);
    dir.write_old("in/b.json", json(4..5), 2);
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.next(at_most(2)).await.unwrap();
    dir.remove("in/a.json");
    fails(cursor.next(ALL).await, &["a.json", "vanished"]);
    fails(source.open(Some(&cursor.position())).await.unwrap().next(ALL).await, &["a.json", "vanished"]);
}

#[tokio::test]
async fn the_position_forgets_deleted_files_and_ranges_rebuild_it() {
    let dir = Dir::new();
    let source = dir.source(&[]).await;
    let (mut cursor, mut rebuilt) = (source.open(None).await.unwrap(), source.open(None).await.unwrap());
    for id in 0..300 {
        dir.write_old(&format!("in/{id}"), json(id..id + 1), 1);
        let range = cursor.next(ALL).await.unwrap().unwrap();
        assert_eq!(read(&*source, &range).await.unwrap(), rows(id..id + 1));
        rebuilt.advance(&range).unwrap();
        assert_eq!(rebuilt.position(), cursor.position());
        assert!(cursor.position().0.to_string().len() < 250 && range.0.to_string().len() < 300);
        dir.remove(&format!("in/{id}"));
    }
}

#[tokio::test]
async fn a_folder_that_is_away_for_a_while_is_not_read_again() {
    for away in ["in", "in/x"] {
        let dir = Dir::new();
        dir.write_old("in/x/a", json(0..1), 1);
        let source = dir.source(&[]).await;
        let mut cursor = source.open(None).await.unwrap();
        drain(&*source, &mut *cursor).await.unwrap();

        fs::rename(dir.path(away), dir.path("away")).unwrap();
        assert!(cursor.next(ALL).await.unwrap().is_none());
        // An unmounted folder is empty, and files may arrive elsewhere meanwhile.
        fs::create_dir(dir.path(away)).unwrap();
        dir.write_old("in/y/b", json(1..2), 2);
        assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(1..2));

        let mut cursor = source.open(Some(&cursor.position())).await.unwrap();
        fs::remove_dir_all(dir.path(away)).unwrap();
        fs::rename(dir.path("away"), dir.path(away)).unwrap();
        assert!(cursor.next(ALL).await.unwrap().is_none(), "{away}");
    }
}

#[tokio::test]
async fn the_files_of_a_folder_that_stays_away_are_forgotten() {
    let dir = Dir::new();
    let source = dir.source(&[("forget_after", "0 seconds")]).await;
    let mut cursor = source.open(None).await.unwrap();
    for id in 0..5 {
        dir.write_old(&format!("in/{id}/a"), json(id..id + 1), 1);
        assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(id..id + 1));
        fs::remove_dir_all(dir.path(&format!("in/{id}"))).unwrap();
    }
    assert_eq!(cursor.position().0["files"].as_object().unwrap().len(), 1);
    assert_eq!(cursor.status().partitions.len(), 1);
}

#[tokio::test]
async fn a_name_that_was_seen_to_be_free_may_be_used_again() {
    let dir = Dir::new();
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    for id in 0..3 {
        dir.write_old("in/a", json(id..id + 1), id as u64);
        assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(id..id + 1));
        dir.remove("in/a");
        assert!(cursor.next(ALL).await.unwrap().is_none());
    }
}
