//! Files that change after a first look.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rillway_connector::kit::numbered;
use rillway_connector::{Budget, Error};

use crate::fixture::*;

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(bytes).collect()
}

#[tokio::test]
async fn a_file_written_in_any_pieces_gives_each_row_once_across_restarts() {
    let header: Pairs = &[("format", "csv"), ("header", "true")];
    let quoted = (0..8).fold("id,name\r\n".to_owned(), |text, id| text + &format!("{id},\"n\r\n{id}\"\r\n"));
    let files: [(Vec<u8>, Pairs); 13] = [
        (format!("A title\n\n{}", csv(0..8)).into(), header),
        (json(0..8).replace('{', "{\n  ").replace('}', "\n}").into(), &[]),
        (format!("[\n{}\n]\n", json(0..8).trim_end().replace('\n', ",\n")).into(), &[]),
        (format!("[{}]", json(0..8).trim_end().replace('\n', ",")).into(), &[]),
        (json(0..8).into(), &[]),
        (json(0..8).trim_end().replace('\n', "\r\n").into(), &[]),
        (format!("\u{feff}{}", csv(0..8)).into(), header),
        (csv(0..8).replace('\n', "\r").into(), header),
        (quoted.into(), header),
        (utf16(&csv(0..8).replace('\n', "\r\n"), u16::to_le_bytes), header),
        (utf16(&json(0..8), u16::to_be_bytes), &[]),
        (gzip(&json(0..8)), &[]),
        (parquet(&numbered(0..8), 3), &[("format", "parquet")]),
    ];
    for (case, (contents, options)) in files.iter().enumerate() {
        for seed in 0..18 {
            let (dir, mut random) = (Dir::new(), StdRng::seed_from_u64(seed));
            let source = dir.source(options).await;
            let budget = [ALL, at_most(2), Budget::Limited { rows: None, bytes: 30 }][seed as usize % 3];
            let (mut cursor, mut found, mut rest) = (source.open(None).await.unwrap(), Vec::new(), &contents[..]);
            let context = |error| panic!("case {case}, seed {seed}: {error}");
            while !rest.is_empty() {
                let most = if seed < 3 { 1 } else { rest.len().min(contents.len() / 3) };
                dir.append("in/a", rest.split_off(..random.random_range(1..=most)).unwrap());
                let before = cursor.position();
                let Some(mut range) = cursor.next(budget).await.unwrap_or_else(context) else { continue };
                if random.random_bool(0.3) {
                    dir.append("in/a", rest.split_off(..random.random_range(0..=rest.len().min(20))).unwrap());
                    cursor = source.open(Some(&before)).await.unwrap();
                    range = cursor.resume(&range).await.unwrap_or_else(context).unwrap();
                }
                found.extend(
                    read(&*source, &range).await.unwrap_or_else(|error| panic!("case {case}, seed {seed}: {error}")),
                );
            }
            cursor.freeze().await.unwrap();
            found.extend(drain(&*source, &mut *cursor).await.unwrap());
            let found = Vec::from_iter(found.iter().map(|row| row.replace("\r\n", "")));
            assert_eq!(found, rows(0..8), "case {case}, seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_short_young_file_is_read_at_once() {
    let files: [(String, Pairs); 5] = [
        (json(0..1), &[]),
        (csv(0..1), &[("format", "csv")]),
        ("0,n0\r\n".into(), &[("format", "csv")]),
        (format!("A title\n{}", csv(0..1)), &[("format", "csv"), ("header", "true")]),
        ("id\n0\n".into(), &[("format", "csv"), ("header", "true"), ("allow_missing_columns", "true")]),
    ];
    for (contents, options) in files {
        let dir = Dir::new();
        dir.write("in/a", &contents);
        let source = dir.source(options).await;
        assert_eq!(drain(&*source, &mut *source.open(None).await.unwrap()).await.unwrap().len(), 1, "{contents}");
    }
}

#[tokio::test]
async fn a_last_record_without_a_line_ending_waits_until_the_file_is_quiet() {
    let dir = Dir::new();
    dir.write("in/a", json(0..2).trim_end());
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(0..1));
    dir.touch("in/a", 1);
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), rows(1..2));
    for more in ["\r", "\n", &json(2..3)] {
        dir.append("in/a", more);
        let expected = if more.len() > 1 { rows(2..3) } else { vec![] };
        assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_record_that_proves_to_have_been_cut_is_reported_with_its_line() {
    let dir = Dir::new();
    dir.write_old("in/a.csv", "id,name\n0,n0\n1,n", 1);
    let source = dir.source(&[("format", "csv"), ("header", "true")]).await;
    let mut cursor = source.open(None).await.unwrap();
    assert_eq!(drain(&*source, &mut *cursor).await.unwrap(), ["0|n0", "1|n"]);
    dir.append("in/a.csv", "1\n2,n2\n");
    fails(cursor.next(ALL).await, &["a.csv", "line 3", "on_change"]);
}

#[tokio::test]
async fn a_touch_or_a_copy_is_harmless() {
    let dir = Dir::new();
    let files = [("in/a", json(0..5000).into_bytes()), ("in/b", gzip(&json(5000..5001)))];
    files.iter().for_each(|(name, contents)| dir.write_old(name, contents, 1));
    let source = dir.source(&[]).await;
    let mut cursor = source.open(None).await.unwrap();
    let range = cursor.next(ALL).await.unwrap().unwrap();
    files.iter().for_each(|(name, contents)| dir.write(name, contents));
    assert_eq!(read(&*source, &range).await.unwrap().len(), 5001);
    assert!(cursor.next(ALL).await.unwrap().is_none());
}

#[tokio::test]
async fn a_changed_file_fails_or_is_ignored_or_is_read_again() {
    let changes = [
        (json(0..3).into_bytes(), json(0..2).into_bytes(), "shrunk", rows(0..2)),
        (json(0..3).into_bytes(), vec![], "shrunk", vec![]),
        (json(0..3).into_bytes(), json(3..6).into_bytes(), "rewritten", rows(3..6)),
        (json(0..3).into_bytes(), json(3..9).into_bytes(), "rewritten", rows(3..9)),
        (gzip(&json(0..3)), [gzip(&json(0..3)), gzip(&json(3..4))].concat(), "grown", rows(0..4)),
    ];
    for (before, after, how, again) in changes {
        let dir = Dir::new();
        dir.write_old("in/a.json", before, 1);
        let source = dir.source(&[]).await;
        let mut cursor = source.open(None).await.unwrap();
        drain(&*source, &mut *cursor).await.unwrap();
        dir.write_old("in/a.json", after, 3);
        dir.write_old("in/b.json", json(10..11), 2);
        fails(cursor.next(ALL).await, &["a.json", how, "on_change = 'reread'"]);
        for (on_change, expected) in [("ignore", vec![]), ("reread", again)] {
            let source = dir.source(&[("on_change", on_change)]).await;
            let mut cursor = source.open(Some(&cursor.position())).await.unwrap();
            assert_eq!(
                drain(&*source, &mut *cursor).await.unwrap(),
                [rows(10..11), expected].concat(),
                "{how} {on_change}"
            );
        }
    }
}

#[tokio::test]
async fn an_incomplete_packed_file_waits_while_young_and_is_a_bad_record_after() {
    for (contents, format) in [(gzip(&json(0..100)), "json"), (parquet(&numbered(0..100), 10), "parquet")] {
        let dir = Dir::new();
        dir.write("in/a", &contents[..contents.len() - 9]);
        let source = dir.source(&[("format", format)]).await;
        let mut cursor = source.open(None).await.unwrap();
        assert!(cursor.next(ALL).await.unwrap().is_none());
        assert!(matches!(whole(&*source).await, Err(Error::BadRecord(bad)) if bad.place.contains("in/a")));
        dir.touch("in/a", 1);
        assert!(matches!(drain(&*source, &mut *cursor).await, Err(Error::BadRecord(_))));
    }
}
