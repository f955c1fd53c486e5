//! What `path` selects, and the columns that come from names.

use arrow::datatypes::{DataType, TimeUnit};
use rillway_connector::kit::numbered;
use rillway_connector::{Column, Connector, Options, SourceDefinition};
use rillway_file::FileConnector;
use rillway_storage::Folder;

use crate::fixture::*;

fn metadata(key: &str, kind: DataType) -> Column {
    Column { metadata_key: Some(key.into()), ..column(key, kind) }
}

#[tokio::test]
async fn a_path_is_a_folder_a_file_or_a_glob_and_hidden_names_are_left_out() {
    let dir = Dir::new();
    let names =
        ["a.json", "b.txt", "x/c.json", "x/y/d.json", "z/e.json", "[1]/f.json", ".g.json", "_h/i.json", "x/_j.json"];
    for (id, name) in (0..).zip(names) {
        dir.write_old(&format!("in/{name}"), json(id..id + 1), id as u64);
    }
    let cases: [(&str, &[i64]); 10] = [
        ("./in/", &[0, 1, 2, 3, 4, 5]),
        ("in/x/c.json", &[2]),
        ("in/*.json", &[0]),
        ("in/*/*.json", &[2, 4, 5]),
        ("in/**/*.json", &[0, 2, 3, 4, 5]),
        ("in/{x,z}", &[2, 3, 4]),
        ("in/[!a].???", &[1]),
        ("i?/[a-b].*", &[0, 1]),
        ("in/[1]", &[5]),
        ("in/[[]1]/*", &[5]),
    ];
    for (path, ids) in cases {
        let expected = Vec::from_iter(ids.iter().flat_map(|&id| rows(id..id + 1)));
        assert_eq!(whole(&*dir.source(&[("path", path)]).await).await.unwrap(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_missing_path_is_refused_and_an_empty_folder_is_not() {
    let dir = Dir::new();
    assert!(whole(&*dir.source(&[]).await).await.unwrap().is_empty());
    for (path, words) in
        [("inn", "inn does not exist"), ("inn/*", "inn does not exist"), ("in/[a", "glob"), ("../in", "inside")]
    {
        fails(source(&dir.folder(), &id_and_name(), &[("path", path)]).await, &[words]);
    }
    fails(source(&dir.folder(), &[], &[("format", "parquet")]).await, &["no Parquet file", "Declare"]);
}

#[tokio::test]
async fn a_table_whose_one_object_is_missing_is_refused() {
    let table = SourceDefinition { name: "t".into(), columns: id_and_name(), is_table: true, time_zone: "UTC".into() };
    let mut options = Options::new([("path", "names.csv")]).unwrap();
    fails(FileConnector::within(Folder::memory()).source(&table, &mut options).await, &["names.csv does not exist"]);
}

#[tokio::test]
async fn the_default_connector_takes_absolute_paths_and_file_urls() {
    let dir = Dir::new();
    dir.write("in/a.json", json(0..2));
    let table = SourceDefinition { name: "t".into(), columns: id_and_name(), is_table: true, time_zone: "UTC".into() };
    let path = dir.path("in").display().to_string();
    for path in [format!("{path}/a.json"), format!("{path}/*.json"), format!("file://{path}/a.json")] {
        let source = FileConnector::default().source(&table, &mut Options::new([("path", path)]).unwrap()).await;
        assert_eq!(whole(&*source.unwrap()).await.unwrap(), rows(0..2));
    }
}

#[tokio::test]
async fn the_format_comes_from_a_file_s_extension_but_not_a_folder_s() {
    let dir = Dir::new();
    dir.write("in/a.JSONL.gz", gzip(&json(0..2)));
    dir.write("folder.json/a", json(0..2));
    assert_eq!(whole(&*dir.source(&[("path", "in/a.JSONL.gz"), ("format", "")]).await).await.unwrap(), rows(0..2));
    fails(source(&dir.folder(), &id_and_name(), &[("path", "folder.json"), ("format", "")]).await, &["`format`"]);
}

#[tokio::test]
async fn folders_fill_declared_columns_and_are_partitions() {
    let dir = Dir::new();
    dir.write_old("in/day=2024-01-02/name=a%2Fb 100%/a", "{\"id\":1}\n", 1);
    dir.write_old("in/day=__HIVE_DEFAULT_PARTITION__/other=x/a", json(2..3), 2);
    let columns = [id_and_name(), vec![column("day", DataType::Date32)]].concat();
    let source = source(&dir.folder(), &columns, &[("max_files_per_epoch", "1")]).await.unwrap();
    assert_eq!(whole(&*source).await.unwrap(), ["1|a/b 100%|2024-01-02", "2|n2|NULL"]);

    let mut cursor = source.open(None).await.unwrap();
    let range = cursor.next(ALL).await.unwrap().unwrap();
    let partitions = cursor.status().partitions;
    assert_eq!(Vec::from_iter(partitions.iter().map(|partition| partition.has_backlog)), [false, true]);
    assert_eq!(source.split(&range, 1).await.unwrap()[0].partition, partitions[0].name);

    dir.write_old("in/day=soon/a", json(3..4), 3);
    fails(whole(&*source).await, &["day=soon/a", "`day`", "'soon'"]);
}

#[tokio::test]
async fn metadata_columns_follow_the_file_s_own() {
    let dir = Dir::new();
    let contents = parquet(&numbered(0..1), 1);
    dir.write_old("in/k=v/a.parquet", &contents, 60);
    let columns = [
        metadata("file_name", DataType::Utf8),
        metadata("file_size", DataType::Int64),
        metadata("file_modification_time", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))),
        metadata("file_path", DataType::Utf8),
    ];
    let found = whole(&*source(&dir.folder(), &columns, &[("format", "parquet")]).await.unwrap()).await.unwrap();
    let path = dir.path("in/k=v/a.parquet");
    assert_eq!(found, [format!("0|n0|v|a.parquet|{}|1970-01-01T00:01:00Z|{}", contents.len(), path.display())]);
    fails(source(&dir.folder(), &[metadata("owner", DataType::Utf8)], &[]).await, &["'owner'", "'file_path'"]);
    fails(source(&dir.folder(), &[metadata("file_size", DataType::Utf8)], &[]).await, &["BIGINT"]);
}

#[tokio::test]
async fn a_checkpoint_of_another_path_is_refused_by_name() {
    let dir = Dir::new();
    dir.write_old("in/a", json(0..1), 1);
    dir.write_old("other/a", json(1..2), 1);
    let mut cursor = dir.source(&[]).await.open(None).await.unwrap();
    let range = cursor.next(ALL).await.unwrap().unwrap();
    let other = dir.source(&[("path", "other")]).await;
    fails(other.open(Some(&cursor.position())).await, &["`events`", "'in'", "'other'"]);
    fails(other.open(None).await.unwrap().advance(&range), &["'in'", "'other'"]);
    assert!(dir.source(&[("path", "./in/")]).await.open(Some(&cursor.position())).await.is_ok());
}
