//! A temporary folder, and short ways to fill and read it.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rillway_connector::kit::{self, numbered};
use rillway_connector::{Budget, Column, Connector, Cursor, Options, Report, Result, Scan, Source, SourceDefinition};
use rillway_file::FileConnector;
use rillway_storage::Folder;
use tempfile::TempDir;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) const ALL: Budget = Budget::Limited { rows: None, bytes: u64::MAX };

pub(crate) fn at_most(rows: u64) -> Budget {
    Budget::Limited { rows: Some(rows), bytes: u64::MAX }
}

pub(crate) struct Dir(TempDir);

impl Dir {
    /// A folder with an empty `in`.
    pub(crate) fn new() -> Self {
        let dir = Self(TempDir::new().unwrap());
        fs::create_dir(dir.path("in")).unwrap();
        dir
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn folder(&self) -> Folder {
        Folder::open(self.0.path().to_str().unwrap()).unwrap()
    }

    /// Writes a file that may still be growing.
    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Writes a file that was finished long ago.
    pub(crate) fn write_old(&self, name: &str, contents: impl AsRef<[u8]>, second: u64) {
        self.write(name, contents);
        self.touch(name, second);
    }

    pub(crate) fn touch(&self, name: &str, second: u64) {
        File::open(self.path(name)).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(second)).unwrap();
    }

    pub(crate) fn append(&self, name: &str, contents: impl AsRef<[u8]>) {
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(contents.as_ref()).unwrap();
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    pub(crate) async fn source(&self, options: Pairs<'_>) -> Arc<dyn Source> {
        source(&self.folder(), &id_and_name(), options).await.unwrap()
    }
}

pub(crate) fn column(name: &str, kind: DataType) -> Column {
    Column { field: Field::new(name, kind, true), metadata_key: None }
}

pub(crate) fn id_and_name() -> Vec<Column> {
    vec![column("id", DataType::Int64), column("name", DataType::Utf8)]
}

/// Unless `options` say otherwise, a source of JSON from `in` that does not wait for files to settle. An empty value
/// leaves an option out.
pub(crate) async fn source(root: &Folder, columns: &[Column], options: Pairs<'_>) -> Result<Arc<dyn Source>> {
    let defaults = [("path", "in"), ("format", "json"), ("settle_time", "0 seconds"), ("quiet_time", "1 hour")];
    let defaults = defaults.iter().filter(|(key, _)| options.iter().all(|(given, _)| given != key));
    let mut options = Options::new(defaults.chain(options).copied().filter(|(_, value)| !value.is_empty()))?;
    let definition =
        SourceDefinition { name: "events".into(), columns: columns.to_vec(), is_table: false, time_zone: "UTC".into() };
    let source = FileConnector::within(root.clone()).source(&definition, &mut options).await?;
    options.finish().map(|()| source)
}

pub(crate) fn scan(source: &dyn Source, report: Report) -> Scan {
    Scan { columns: (0..source.schema().fields().len()).collect(), report, ..Scan::default() }
}

pub(crate) async fn read(source: &dyn Source, range: &rillway_connector::Range) -> Result<Vec<String>> {
    Ok(kit::rows(&kit::read(source, range, 2, &scan(source, Report::default())).await?))
}

/// The rows of each range that the cursor has now.
pub(crate) async fn epochs(source: &dyn Source, cursor: &mut dyn Cursor, budget: Budget) -> Result<Vec<Vec<String>>> {
    let mut epochs = Vec::new();
    while let Some(range) = cursor.next(budget).await? {
        epochs.push(read(source, &range).await?);
    }
    Ok(epochs)
}

pub(crate) async fn drain(source: &dyn Source, cursor: &mut dyn Cursor) -> Result<Vec<String>> {
    Ok(epochs(source, cursor, ALL).await?.concat())
}

pub(crate) async fn whole(source: &dyn Source) -> Result<Vec<String>> {
    let mut cursor = source.open(None).await?;
    cursor.freeze().await?;
    drain(source, &mut *cursor).await
}

pub(crate) fn rows(ids: Range<i64>) -> Vec<String> {
    kit::rows(&[numbered(ids)])
}

pub(crate) fn json(ids: Range<i64>) -> String {
    ids.map(|id| format!("{{\"id\":{id},\"name\":\"n{id}\"}}\n")).collect()
}

pub(crate) fn csv(ids: Range<i64>) -> String {
    ids.fold("id,name\n".into(), |text, id| text + &format!("{id},n{id}\n"))
}

pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn parquet(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

/// Checks that `result` is an error whose text has all of `words`.
#[track_caller]
pub(crate) fn fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}
