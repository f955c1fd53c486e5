//! Inputs to read, and rows as text to compare.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use proptest::test_runner::{Config, RngSeed};
use rillway_connector::{Findings, OnError, Options, Report, Result, Scan};
use rillway_formats::{Decoder, Format, ReadFormat, WriteFormat};

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub(crate) fn schema(columns: &[(&str, DataType)]) -> SchemaRef {
    Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|(name, ty)| Field::new(*name, ty.clone(), true)))))
}

pub(crate) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub(crate) fn list(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

pub(crate) fn structure(fields: &[(&str, DataType)]) -> DataType {
    DataType::Struct(schema(fields).fields().clone())
}

pub(crate) fn map(key: DataType, value: DataType) -> DataType {
    let (key, value) = (Field::new("key", key, false), Field::new("value", value, true));
    Field::new_map("", "entries", key, value, false, true).data_type().clone()
}

pub(crate) fn options(pairs: Pairs) -> Options {
    Options::new(pairs.iter().copied()).unwrap()
}

pub(crate) fn scan_all(schema: &Schema, on_error: OnError) -> Scan {
    Scan { columns: (0..schema.fields().len()).collect(), report: Report::new(on_error), ..Scan::default() }
}

pub(crate) fn drain(decoder: &mut Decoder) -> Result<Vec<RecordBatch>> {
    std::iter::from_fn(|| decoder.next_batch().transpose()).collect()
}

/// Each row as its values with `|` between them.
pub(crate) fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let style = FormatOptions::new().with_null("∅");
    let mut rows = Vec::new();
    for batch in batches {
        let columns =
            Vec::from_iter(batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &style).unwrap()));
        let row = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub(crate) fn write(format: Format, pairs: Pairs, batch: &RecordBatch) -> Vec<u8> {
    let mut encoder = WriteFormat::new(format, &mut options(pairs), batch.schema(), "UTC").unwrap().encoder().unwrap();
    let mut bytes = Vec::new();
    let half = batch.num_rows() / 2;
    encoder.write(&batch.slice(0, half), &mut bytes).unwrap();
    encoder.write(&batch.slice(half, batch.num_rows() - half), &mut bytes).unwrap();
    encoder.finish(&mut bytes).unwrap();
    bytes
}

/// A text format with its columns, reading an input called `in`.
pub(crate) struct Reader(pub(crate) ReadFormat);

impl Reader {
    pub(crate) fn new(format: Format, pairs: Pairs, schema: SchemaRef) -> Self {
        let mut options = options(pairs);
        let format = ReadFormat::new(format, &mut options, schema, "UTC").unwrap();
        options.finish().unwrap();
        Self(format)
    }

    pub(crate) fn decode(&self, bytes: &[u8], chunk: usize, scan: &Scan) -> Result<Vec<RecordBatch>> {
        let mut decoder = self.0.decoder("in", scan);
        bytes.chunks(chunk).try_for_each(|chunk| decoder.push(chunk))?;
        decoder.finish()?;
        drain(&mut decoder)
    }

    pub(crate) fn batch(&self, bytes: impl AsRef<[u8]>) -> RecordBatch {
        let batches = self.decode(bytes.as_ref(), usize::MAX, &scan_all(self.0.schema(), OnError::Fail)).unwrap();
        concat_batches(self.0.schema(), &batches).unwrap()
    }

    /// The good rows and all findings, which must not depend on how the input is cut.
    pub(crate) fn read(&self, bytes: impl AsRef<[u8]>) -> (Vec<String>, Findings) {
        let [whole, bytewise] = [usize::MAX, 1].map(|chunk| {
            let scan = scan_all(self.0.schema(), OnError::Keep);
            (rows(&self.decode(bytes.as_ref(), chunk, &scan).unwrap()), scan.report.take())
        });
        assert_eq!(whole, bytewise);
        whole
    }

    #[track_caller]
    pub(crate) fn rows(&self, bytes: impl AsRef<[u8]>) -> Vec<String> {
        let (rows, findings) = self.read(&bytes);
        assert_eq!(findings.kept, [], "{}", String::from_utf8_lossy(bytes.as_ref()));
        rows
    }

    #[track_caller]
    pub(crate) fn refuses(&self, bytes: impl AsRef<[u8]>, expected: &[&str]) {
        let result = self.decode(bytes.as_ref(), usize::MAX, &scan_all(self.0.schema(), OnError::Fail));
        assert_mentions(&result.unwrap_err().to_string(), expected);
    }
}

#[track_caller]
pub(crate) fn assert_mentions(message: &str, expected: &[&str]) {
    assert!(expected.iter().all(|part| message.contains(part)), "{message}\nlacks one of {expected:?}");
}

pub(crate) fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}
