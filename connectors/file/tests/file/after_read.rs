//! Deleting and archiving finished input.

use std::sync::Arc;

use rillway_connector::{Connector, Cursor, Options, Range, Source, SourceContext, SourceDefinition};
use rillway_file::FileConnector;
use rillway_storage::{Faulty, Folder};

use crate::fixture::*;

const DELETE: Pairs = &[("after_read", "delete")];
const ARCHIVE: Pairs = &[("after_read", "archive"), ("archive_path", "in/_done")];

pub(crate) fn for_query(source: &dyn Source, query: &str, scratch: &Folder) -> Arc<dyn Source> {
    source
        .for_query(&SourceContext {
            query: query.into(),
            scratch: scratch.clone(),
            is_continuous: false,
            is_read_elsewhere: false,
        })
        .unwrap()
}

async fn reading(dir: &Dir, options: Pairs<'_>) -> Arc<dyn Source> {
    for_query(&*dir.source(options).await, "q", &dir.folder().child("scratch"))
}

pub(crate) async fn names(root: &Folder) -> Vec<String> {
    let mut names = Vec::from_iter(root.child("in").list().await.unwrap().into_iter().map(|file| file.name));
    names.sort();
    names
}

async fn next(cursor: &mut dyn Cursor, most: u64) -> Range {
    cursor.next(at_most(most)).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_file_goes_only_when_its_last_range_is_discarded() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..3), 1);
    dir.write_old("in/b.json", json(3..5), 2);
    let source = reading(&dir, DELETE).await;
    let mut cursor = source.open(None).await.unwrap();
    let ranges = [next(&mut *cursor, 2).await, next(&mut *cursor, 2).await, next(&mut *cursor, 2).await];
    for (range, left) in ranges.iter().zip([&["a.json", "b.json"][..], &["b.json"], &[]]) {
        for _ in 0..2 {
            cursor.discard(range).await.unwrap();
            assert_eq!(cursor.next(ALL).await.unwrap(), None);
            assert_eq!(names(&dir.folder()).await, left);
        }
    }
    assert_eq!(cursor.position().0["files"], serde_json::json!({}));
}

#[tokio::test]
async fn a_file_that_may_still_grow_stays_until_it_counts_as_finished() {
    let dir = Dir::new();
    dir.write("in/a.json", json(0..1));
    let source = reading(&dir, DELETE).await;
    let mut cursor = source.open(None).await.unwrap();
    let first = next(&mut *cursor, 9).await;
    cursor.discard(&first).await.unwrap();
    dir.append("in/a.json", json(1..2));
    dir.touch("in/a.json", 1);
    let second = next(&mut *cursor, 9).await;
    cursor.discard(&first).await.unwrap();
    assert_eq!(read(&*source, &second).await.unwrap(), rows(1..2));
    cursor.discard(&second).await.unwrap();
    assert!(names(&dir.folder()).await.is_empty());
}

#[tokio::test]
async fn a_file_that_changed_since_it_was_read_stays() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..1), 1);
    let source = reading(&dir, DELETE).await;
    let mut cursor = source.open(None).await.unwrap();
    let range = next(&mut *cursor, 9).await;
    dir.write_old("in/a.json", json(0..2), 2);
    cursor.discard(&range).await.unwrap();
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(1..2));
}

#[tokio::test]
async fn a_name_can_come_again_with_any_contents_and_the_archive_keeps_each() {
    let dir = Dir::new();
    let mut log = Vec::new();
    for (second, ids) in [(1, 0..2), (2, 0..2), (3, 0..3), (4, 5..6)] {
        dir.write_old("in/x/a.json", json(ids.clone()), second);
        let source = reading(&dir, ARCHIVE).await;
        let mut cursor = source.open(None).await.unwrap();
        log.iter().try_for_each(|range| cursor.advance(range)).unwrap();
        for range in &log {
            cursor.discard(range).await.unwrap();
        }
        let range = next(&mut *cursor, 9).await;
        assert_eq!(read(&*source, &range).await.unwrap(), rows(ids));
        cursor.discard(&range).await.unwrap();
        log.push(range);
    }
    let archived = ["a-2000000", "a-3000000", "a-4000000", "a"].map(|stem| format!("_done/x/{stem}.json"));
    assert_eq!(names(&dir.folder()).await, archived);
}

#[tokio::test]
async fn a_second_delivery_of_the_same_bytes_is_not_read_again_after_a_crash() {
    let (dir, mut log) = (Dir::new(), Vec::new());
    let source = reading(&dir, DELETE).await;
    let mut cursor = source.open(None).await.unwrap();
    dir.write_old("in/a.json", json(0..2), 1);
    log.push(next(&mut *cursor, 9).await);
    cursor.discard(&log[0]).await.unwrap();
    dir.write_old("in/a.json", json(0..2), 2);
    log.push(next(&mut *cursor, 9).await);

    let mut cursor = source.open(None).await.unwrap();
    log.iter().try_for_each(|range| cursor.advance(range)).unwrap();
    cursor.discard(&log[0]).await.unwrap();
    assert_eq!((cursor.next(ALL).await.unwrap(), names(&dir.folder()).await), (None, vec!["a.json".to_owned()]));
    cursor.discard(&log[1]).await.unwrap();
    assert!(names(&dir.folder()).await.is_empty());
}

#[tokio::test]
async fn a_restart_removes_what_a_crash_at_any_write_left_and_reads_nothing_twice() {
    for (write, applied) in (1..=4).flat_map(|write| [(write, false), (write, true)]) {
        let root = Folder::memory();
        root.put("in/a.json", json(0..1).into()).await.unwrap();
        root.put("in/b.json", json(1..2).into()).await.unwrap();
        let open = async |root: &Folder| {
            let options = [ARCHIVE, &[("quiet_time", "0 seconds")]].concat();
            for_query(&*source(root, &id_and_name(), &options).await.unwrap(), "q", &root.child("scratch"))
        };
        let faulty = Faulty::new(root.clone());
        let mut cursor = open(&Folder::new(faulty.clone())).await.open(None).await.unwrap();
        let (range, position) = (next(&mut *cursor, 9).await, cursor.position());
        faulty.crash_at(write, applied);
        drop(cursor.discard(&range).await);
        assert!(faulty.has_crashed());

        // The log no longer holds the range, so only a later one frees its files.
        root.put("in/c.json", json(2..3).into()).await.unwrap();
        let source = open(&root).await;
        let mut cursor = source.open(Some(&position)).await.unwrap();
        let later = next(&mut *cursor, 9).await;
        assert_eq!(read(&*source, &later).await.unwrap(), rows(2..3));
        cursor.discard(&later).await.unwrap();
        assert_eq!(names(&root).await, ["_done/a.json", "_done/b.json", "_done/c.json"]);
    }
}

#[tokio::test]
async fn two_queries_on_the_same_files_are_refused() {
    let dir = Dir::new();
    dir.write("in/x/a.json", "");
    let (connector, scratch) = (FileConnector::within(dir.folder()), Folder::memory());
    let declare = async |name: &str, path: &str, after_read: &str| {
        let definition =
            SourceDefinition { name: name.into(), columns: id_and_name(), is_table: false, time_zone: "UTC".into() };
        let mut options = Options::new([("path", path), ("format", "json"), ("after_read", after_read)]).unwrap();
        connector.source(&definition, &mut options).await.unwrap()
    };
    let removing = declare("a", "in", "delete").await;
    let first = for_query(&*removing, "one", &scratch);
    for other in [removing.clone(), declare("b", "./in/x", "keep").await, declare("c", "in/*.csv", "keep").await] {
        let second = for_query(&*other, "two", &scratch);
        fails(first.open(None).await, &["`one`", "`two`", "after_read"]);
        fails(second.open(None).await, &["`one`", "`two`", "after_read"]);
    }
    assert!(first.open(None).await.is_ok());
}

#[tokio::test]
async fn options_that_would_lose_or_repeat_rows_are_refused() {
    let dir = Dir::new();
    dir.write("in/a.json", json(0..1));
    let cases: [(Pairs, &str); 5] = [
        (&[("after_read", "archive")], "archive_path"),
        (&[("archive_path", "done")], "after_read = 'archive'"),
        (&[("after_read", "archive"), ("archive_path", "in/done")], "read again"),
        (&[("after_read", "archive"), ("archive_path", "./in")], "read again"),
        (&[("after_read", "delete"), ("path", "in/a.json")], "its folder"),
    ];
    for (options, cure) in cases {
        fails(source(&dir.folder(), &id_and_name(), options).await, &[cure]);
    }
    fails(source(&dir.folder(), &[], &[("after_read", "delete"), ("format", "avro")]).await, &["Declare them"]);
}

#[tokio::test]
async fn without_a_quiet_time_a_file_just_written_goes_at_once() {
    let dir = Dir::new();
    dir.folder().put("in/a.json", json(0..3).into()).await.unwrap();
    let source = reading(&dir, &[DELETE[0], ("quiet_time", "0 seconds"), ("settle_time", "")]).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.freeze().await.unwrap();
    let range = next(&mut *cursor, 3).await;
    cursor.discard(&range).await.unwrap();
    assert!(names(&dir.folder()).await.is_empty());

    let refused = crate::fixture::source(&dir.folder(), &id_and_name(), &[("settle_time", "2 hours")]).await;
    fails(refused, &["`quiet_time` is shorter than `settle_time`"]);
}
