//! Bad records and bad files.

use rillway_connector::kit::{self, numbered};
use rillway_connector::{OnError, Report};

use crate::fixture::*;

#[tokio::test]
async fn a_bad_record_has_its_true_line_in_any_range_and_split() {
    let text = json(0..40_000) + "\n{\"id\":\"x\"}\n" + &json(0..1);
    let table = csv(0..90_000) + "\nx,y\n";
    let header: Pairs = &[("format", "csv"), ("header", "true")];
    for (contents, options, line) in
        [(gzip(&text), &[][..], "line 40002"), (text.into(), &[], "line 40002"), (table.into(), header, "line 90003")]
    {
        let dir = Dir::new();
        dir.write_old("in/a", contents, 1);
        let source = dir.source(options).await;
        for budget in [ALL, at_most(30_000)] {
            fails(epochs(&*source, &mut *source.open(None).await.unwrap(), budget).await, &["in/a", line, "`id`"]);
        }
    }
}

#[tokio::test]
async fn a_bad_file_is_skipped_and_counted_once() {
    let (packed, sound) = (gzip(&json(0..2)), parquet(&numbered(2..3), 1));
    let cases = [
        ("json", packed[..packed.len() - 4].to_vec(), json(2..3).into_bytes(), rows(0..3)),
        ("parquet", sound[..20].to_vec(), sound.clone(), rows(2..3)),
    ];
    for (format, bad, good, expected) in cases {
        for budget in [ALL, at_most(1)] {
            let dir = Dir::new();
            dir.write_old("in/a", &bad, 1);
            dir.write_old("in/b", &good, 2);
            let source = dir.source(&[("format", format)]).await;
            let (mut cursor, mut found) = (source.open(None).await.unwrap(), Vec::new());
            let scan = scan(&*source, Report::new(OnError::Skip));
            while let Some(range) = cursor.next(budget).await.unwrap() {
                found.extend(kit::read(&*source, &range, 2, &scan).await.unwrap());
            }
            assert_eq!((kit::rows(&found), scan.report.take().skipped), (expected.clone(), 1), "{format} {budget:?}");
        }
    }
}

#[tokio::test]
async fn the_rows_before_the_cut_in_a_compressed_file_keep_the_budget() {
    let (dir, packed) = (Dir::new(), gzip(&csv(0..3)));
    dir.write_old("in/a", &packed[..packed.len() - 4], 1);
    let source = dir.source(&[("format", "csv"), ("header", "true")]).await;
    let (mut cursor, mut found) = (source.open(None).await.unwrap(), Vec::new());
    let scan = scan(&*source, Report::new(OnError::Skip));
    while let Some(range) = cursor.next(at_most(2)).await.unwrap() {
        found.push(kit::rows(&kit::read(&*source, &range, 1, &scan).await.unwrap()));
    }
    assert_eq!((found, scan.report.take().skipped), (vec![rows(0..2), rows(2..3)], 1));
}

#[tokio::test]
async fn a_corrected_record_is_read_without_repeating_those_before_it() {
    let dir = Dir::new();
    dir.write_old("in/a", json(0..2) + "oops\n" + &json(3..4), 1);
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    cursor.next(at_most(2)).await.unwrap();
    let (committed, range) = (cursor.position(), cursor.next(ALL).await.unwrap().unwrap());
    fails(read(&*source, &range).await, &["line 3"]);
    dir.write("in/a", json(0..4));
    let resumed = source.open(Some(&committed)).await.unwrap().resume(&range).await.unwrap().unwrap();
    assert_eq!(read(&*source, &resumed).await.unwrap(), rows(2..4));
}
