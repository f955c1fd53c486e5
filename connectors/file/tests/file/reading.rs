//! Finished files of each format, under budgets and across tasks.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use rillway_connector::kit::{self, numbered};
use rillway_connector::{Budget, Scan};
use rillway_storage::{Faulty, Folder};

use crate::fixture::*;

const CSV: Pairs = &[("format", "csv"), ("header", "true")];
const PARQUET: Pairs = &[("format", "parquet")];

#[tokio::test]
async fn json_keeps_the_contract() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..4) + "\n\n" + &json(4..5), 1);
    dir.write_old("in/b.json", json(5..7).trim_end(), 2);
    dir.write_old("in/c.json.gz", gzip(json(7..11).trim_end()), 3);
    dir.write_old("in/d.json", "", 4);
    kit::check_source(&*dir.source(&[]).await, &numbered(0..11)).await;
}

#[tokio::test]
async fn each_row_is_committed_once_whatever_crashes() {
    let dir = Dir::new();
    dir.write_old("in/empty.json", "", 0);
    let append = async |ids: std::ops::Range<i64>| {
        dir.write_old(&format!("in/{:06}.json", ids.start), json(ids.clone()), 1);
        numbered(ids)
    };
    kit::check_recovery(async || dir.source(&[]).await, append).await;
}

#[tokio::test]
async fn json_documents_and_arrays_keep_the_contract() {
    let dir = Dir::new();
    dir.write_old("in/a.json", json(0..3).replace('{', "{\n  ").replace('}', "\n}"), 1);
    dir.write_old("in/b.json", format!("[\n{}\n]\n", json(3..6).trim_end().replace('\n', ",\n")), 2);
    dir.write_old("in/c.json", format!("[{}]", json(6..9).trim_end().replace('\n', ",")), 3);
    kit::check_source(&*dir.source(&[]).await, &numbered(0..9)).await;
}

#[tokio::test]
async fn csv_keeps_the_contract_on_a_storage_without_local_files() {
    let root = Folder::memory();
    root.put("in/a.csv", format!("\u{feff}{}", csv(0..5).replace('\n', "\r\n")).into()).await.unwrap();
    root.put("in/b.csv", csv(0..0).into()).await.unwrap();
    root.put("in/c.csv", gzip(&format!("A title\n\n{}", csv(5..9))).into()).await.unwrap();
    root.put("in/d.csv", "name,id\nn9,9\n\"n10\",10".into()).await.unwrap();
    kit::check_source(&*source(&root, &id_and_name(), CSV).await.unwrap(), &numbered(0..11)).await;
}

#[tokio::test]
async fn text_keeps_the_contract_with_its_own_column() {
    let dir = Dir::new();
    dir.write("in/a.txt", "one\r\ntwo\r\nthree\r\nfour");
    let lines: ArrayRef = Arc::new(StringArray::from(vec!["one", "two", "three", "four"]));
    let source = source(&dir.folder(), &[], &[("format", "text")]).await.unwrap();
    kit::check_source(&*source, &RecordBatch::try_from_iter([("value", lines)]).unwrap()).await;
}

#[tokio::test]
async fn parquet_keeps_the_contract_with_its_own_columns() {
    let dir = Dir::new();
    dir.write_old("in/a.parquet", parquet(&numbered(0..7), 2), 1);
    dir.write_old("in/b.parquet", parquet(&numbered(0..0), 2), 2);
    dir.write_old("in/c.parquet", parquet(&numbered(7..11), 100), 3);
    kit::check_source(&*source(&dir.folder(), &[], PARQUET).await.unwrap(), &numbered(0..11)).await;
}

#[tokio::test]
async fn a_row_budget_is_filled_across_files() {
    let dir = Dir::new();
    dir.write_old("in/a", json(0..3), 1);
    dir.write_old("in/b", gzip(&json(3..9)), 2);
    dir.write_old("in/c", json(9..12), 3);
    let source = dir.source(&[]).await;
    let found = epochs(&*source, &mut *source.open(None).await.unwrap(), at_most(4)).await.unwrap();
    assert_eq!(found, [rows(0..4), rows(4..8), rows(8..12)]);
}

#[tokio::test]
async fn a_byte_budget_cuts_text_at_records_and_parquet_at_row_groups() {
    let dir = Dir::new();
    dir.write_old("in/a", json(10..20), 1);
    dir.write_old("parquet/a", parquet(&numbered(0..9), 4), 1);
    let (text, bytes) = (dir.source(&[]).await, json(10..14).len() as u64 + 5);
    let found = epochs(&*text, &mut *text.open(None).await.unwrap(), Budget::Limited { rows: None, bytes }).await;
    assert_eq!(found.unwrap(), [rows(10..14), rows(14..18), rows(18..20)]);
    let parquet = dir.source(&[("path", "parquet"), ("format", "parquet")]).await;
    let found =
        epochs(&*parquet, &mut *parquet.open(None).await.unwrap(), Budget::Limited { rows: None, bytes: 1 }).await;
    assert_eq!(found.unwrap(), [rows(0..4), rows(4..8), rows(8..9)]);
}

#[tokio::test]
async fn one_large_file_is_shared_among_tasks() {
    const ROWS: i64 = 80_000;
    let quoted = (0..ROWS).fold("id,name\n".to_owned(), |text, id| text + &format!("{id},\"n\n{id}\"\n"));
    let files: [(Vec<u8>, Pairs); 4] = [
        (json(0..ROWS).into(), &[]),
        (quoted.into(), CSV),
        (parquet(&numbered(0..ROWS), 10_000), PARQUET),
        (parquet(&numbered(0..ROWS), 1_000_000), PARQUET),
    ];
    for (contents, options) in files {
        let dir = Dir::new();
        dir.write_old("in/a", contents, 1);
        let source = dir.source(options).await;
        let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
        let weights = Vec::from_iter(source.split(&range, 2).await.unwrap().iter().map(|split| split.weight));
        assert!(weights.iter().all(|weight| weight * 3 < weights.iter().sum::<u64>() * 2), "{options:?} {weights:?}");
        assert_eq!(source.split(&range, 1).await.unwrap().len(), 1);
        let found = read(&*source, &range).await.unwrap();
        assert!(found.iter().map(|row| row.replace('\n', "")).eq(rows(0..ROWS)), "{options:?}");
    }
}

#[tokio::test]
async fn files_of_like_size_are_shared_without_being_read() {
    let faulty = Faulty::new(Folder::memory());
    let root = Folder::new(faulty.clone());
    root.put("in/a", json(0..50_000).into()).await.unwrap();
    root.put("in/b", json(0..52_000).into()).await.unwrap();
    let source = source(&root, &id_and_name(), &[]).await.unwrap();
    let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
    let reads = faulty.reads();
    assert_eq!(source.split(&range, 2).await.unwrap().len(), 2);
    assert_eq!(faulty.reads(), reads);
}

#[tokio::test]
async fn any_columns_can_be_scanned_around_those_of_a_folder() {
    let dir = Dir::new();
    dir.write_old("in/day=7/a", "1,one\n2,two\n", 1);
    let columns = [column("id", DataType::Int64), column("Day", DataType::Int32), column("name", DataType::Utf8)];
    let source = source(&dir.folder(), &columns, &[("format", "csv"), ("header", "false")]).await.unwrap();
    let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
    let cases = [
        (vec![0, 1, 2], ["1|7|one", "2|7|two"]),
        (vec![1], ["7", "7"]),
        (vec![1, 2], ["7|one", "7|two"]),
        (vec![2], ["one", "two"]),
    ];
    for (columns, expected) in cases {
        let scan = Scan { columns, ..Scan::default() };
        assert_eq!(kit::rows(&kit::read(&*source, &range, 1, &scan).await.unwrap()), expected);
    }
}
