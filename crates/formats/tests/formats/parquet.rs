//! Reading Parquet.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::data_type::{Int96, Int96Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rillway_connector::{OnError, Result, Scan};
use rillway_formats::{Format, ParquetFile, WriteFormat};

use crate::fixture::{
    Reader, assert_mentions, list, map, options, rows, scan_all, schema, structure, timestamp, write,
};

fn open(bytes: &[u8]) -> Result<ParquetFile> {
    let size = bytes.len() as u64;
    let needed = ParquetFile::footer_bytes("in", &bytes[bytes.len().saturating_sub(8)..], size)?;
    Ok(ParquetFile::open("in", &bytes[(size - needed) as usize..], size)?)
}

fn read_rows(
    bytes: &[u8],
    schema: &SchemaRef,
    scan: &Scan,
    group: usize,
    rows: Range<u64>,
) -> Result<Vec<RecordBatch>> {
    let scan = open(bytes)?.scan(schema, scan)?;
    let fetch = |range: Range<u64>| Bytes::copy_from_slice(&bytes[range.start as usize..range.end as usize]);
    scan.decode(group, rows, scan.byte_ranges(group).into_iter().map(fetch).collect()).collect()
}

fn read_with(bytes: &[u8], schema: &SchemaRef, scan: &Scan) -> Result<Vec<RecordBatch>> {
    let groups = open(bytes)?.row_groups().into_iter().enumerate();
    let batches = groups.map(|(index, group)| read_rows(bytes, schema, scan, index, 0..group.rows));
    Ok(batches.collect::<Result<Vec<_>>>()?.concat())
}

pub(crate) fn read(bytes: &[u8], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    read_with(bytes, schema, &scan_all(schema, OnError::Fail))
}

fn store(batch: &RecordBatch, properties: WriterProperties) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn one_value(text: &str, ty: &DataType) -> Vec<u8> {
    let array = cast(&StringArray::from(vec![text]), ty).unwrap();
    store(&RecordBatch::try_from_iter([("V", array)]).unwrap(), WriterProperties::default())
}

fn numbers(count: i64) -> RecordBatch {
    let names = StringArray::from_iter((0..count).map(|n| (n % 3 > 0).then(|| format!("k{}", n % 3))));
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..count));
    RecordBatch::try_from_iter([("id", ids), ("name", Arc::new(names))]).unwrap()
}

#[test]
fn stored_types_widen_without_loss() {
    let new_york = Timestamp(TimeUnit::Microsecond, Some("America/New_York".into()));
    let cases = [
        ("-5", Int8, Int64, "-5"),
        ("4294967295", UInt32, Int64, "4294967295"),
        ("7", Int32, Float64, "7.0"),
        ("7", Int32, Decimal128(12, 2), "7.00"),
        ("1.5", Float32, Float64, "1.5"),
        ("1.5", Decimal128(3, 1), Decimal128(5, 3), "1.500"),
        ("a", LargeUtf8, Utf8, "a"),
        ("a", Utf8View, Utf8, "a"),
        ("a", Binary, Utf8, "a"),
        ("a", Dictionary(Int8.into(), Utf8.into()), Utf8, "a"),
        ("7", DataType::new_large_list(Int32, true), list(Int64), "[7]"),
        ("2024-07-01T12:00:00.5", Timestamp(TimeUnit::Nanosecond, None), timestamp(), "2024-07-01T12:00:00.500Z"),
        ("2024-07-01T12:00:00", Timestamp(TimeUnit::Millisecond, None), new_york.clone(), "2024-07-01T12:00:00-04:00"),
        ("2024-07-01T12:00:00Z", timestamp(), new_york, "2024-07-01T08:00:00-04:00"),
    ];
    for (text, stored, declared, expected) in cases {
        let schema = schema(&[("v", declared)]);
        let batches = read(&one_value(text, &stored), &schema).unwrap();
        assert_eq!((rows(&batches), batches[0].schema()), (vec![expected.to_owned()], schema));
    }
}

#[test]
fn lossy_and_wrong_types_are_refused_by_name() {
    let cases = [
        ("1", Int64, Int32, "BIGINT"),
        ("1", Int64, Float64, "BIGINT"),
        ("1", Int64, timestamp(), "BIGINT"),
        ("1", UInt64, Int64, "DECIMAL(20, 0)"),
        ("1", Float64, Float32, "DOUBLE"),
        ("1", Decimal128(5, 2), Decimal128(5, 3), "DECIMAL(5, 2)"),
        ("1", Utf8, Int32, "STRING"),
        ("2024-01-01", timestamp(), Timestamp(TimeUnit::Microsecond, None), "TIMESTAMP"),
    ];
    for (text, stored, declared, name) in cases {
        let error = read(&one_value(text, &stored), &schema(&[("v", declared)])).unwrap_err();
        assert_mentions(&error.to_string(), &["in, column `v`", &format!("Declare it as {name}")]);
    }
}

#[test]
fn int96_is_an_instant_even_beyond_the_range_of_nanoseconds() {
    let message = Arc::new(parse_message_type("message m { required int96 at; }").unwrap());
    let mut writer = SerializedFileWriter::new(Vec::new(), message, Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<Int96Type>().write_batch(&[Int96::from(vec![1000, 0, 2_440_588 + 400_000])], None, None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    let file = writer.into_inner().unwrap();
    let batches = read(&file, &Arc::new(open(&file).unwrap().schema("Asia/Tokyo").unwrap())).unwrap();
    assert_eq!(batches[0].column(0).as_primitive::<TimestampMicrosecondType>().value(0), 400_000 * 86_400_000_000 + 1);
}

#[test]
fn nested_columns_match_by_name_and_what_is_missing_is_counted() {
    let stored = schema(&[("s", structure(&[("A", Int32), ("b", Utf8)])), ("m", map(Utf8, list(Int16)))]);
    let batch = Reader::new(Format::Json, &[], stored.clone()).batch(r#"{"s":{"A":1,"b":"x"},"m":{"k":[2]}}"#);
    let file = write(Format::Parquet, &[("compression", "zstd")], &batch);
    assert_eq!(open(&file).unwrap().schema("UTC").unwrap(), *stored);

    let declared =
        schema(&[("m", map(Utf8, list(Int64))), ("new", Utf8), ("s", structure(&[("c", Utf8), ("a", Int64)]))]);
    let scan = scan_all(&declared, OnError::Fail);
    assert_eq!(rows(&read_with(&file, &declared, &scan).unwrap()), ["{k: [2]}|∅|{c: ∅, a: 1}"]);
    assert_eq!(Vec::from_iter(scan.report.take().unknown_keys.into_keys()), ["new (missing)", "s.c (missing)"]);
    assert_mentions(&read(&file, &schema(&[("new", Utf8)])).unwrap_err().to_string(), &["any other declared", "s, m"]);
}

#[test]
fn chosen_rows_and_columns_are_read() {
    let batch = numbers(25);
    let file = store(&batch, WriterProperties::builder().set_max_row_group_row_count(Some(10)).build());
    assert_eq!(Vec::from_iter(open(&file).unwrap().row_groups().iter().map(|group| group.rows)), [10, 10, 5]);
    let only =
        |columns| rows(&read_rows(&file, &batch.schema(), &Scan { columns, ..Scan::default() }, 1, 3..5).unwrap());
    assert_eq!(only(vec![0]), ["13", "14"]);
    assert_eq!(only(vec![1]), ["k1", "k2"]);
    assert_eq!(only(vec![]), ["", ""]);
}

#[test]
fn dictionaries_are_kept_only_where_asked_for_and_stored() {
    let batch = numbers(6);
    for (is_asked, is_stored) in [(true, true), (true, false), (false, true)] {
        let file = store(&batch, WriterProperties::builder().set_dictionary_enabled(is_stored).build());
        let scan =
            Scan { dictionaries: Vec::from_iter(is_asked.then_some(1)), ..scan_all(&batch.schema(), OnError::Fail) };
        let batches = read_with(&file, &batch.schema(), &scan).unwrap();
        assert_eq!(batches[0].column(1).data_type() == &Dictionary(Int32.into(), Utf8.into()), is_asked && is_stored);
        assert_eq!(rows(&batches), rows(std::slice::from_ref(&batch)));
    }
}

#[test]
fn a_row_that_does_not_fit_is_a_bad_record_of_its_own() {
    let values = BinaryArray::from(vec![Some(&b"a"[..]), None, Some(b"\xff"), Some(b"b")]);
    let file = write(Format::Parquet, &[], &RecordBatch::try_from_iter([("v", Arc::new(values) as ArrayRef)]).unwrap());
    let declared = Arc::new(Schema::new(vec![Field::new("v", Utf8, false)]));
    let scan = scan_all(&declared, OnError::Keep);
    assert_eq!(rows(&read_with(&file, &declared, &scan).unwrap()), ["a", "b"]);
    assert_eq!(Vec::from_iter(scan.report.take().kept.into_iter().map(|bad| bad.place)), ["in row 2", "in row 3"]);
}

#[test]
fn a_truncated_or_damaged_file_gives_an_error_or_all_its_rows() {
    let batch = numbers(20);
    let file = write(Format::Parquet, &[("compression", "none")], &batch);
    for len in 0..file.len() {
        assert!(read(&file[..len], &batch.schema()).unwrap_err().to_string().starts_with("in: "));
    }
    for (at, flip) in (0..file.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut damaged = file.clone();
        damaged[at] ^= flip;
        match read(&damaged, &batch.schema()) {
            Ok(batches) => assert_eq!(rows(&batches).len(), 20, "byte {at}"),
            Err(error) => assert!(error.to_string().starts_with("in"), "{error}"),
        }
    }
}

#[test]
fn full_row_groups_leave_the_encoder_before_the_file_ends() {
    let batch = numbers(1 << 16).project(&[1]).unwrap();
    let mut encoder =
        WriteFormat::new(Format::Parquet, &mut options(&[]), batch.schema(), "UTC").unwrap().encoder().unwrap();
    let mut file = Vec::new();
    (0..17).for_each(|_| encoder.write(&batch, &mut file).unwrap());
    assert!(file.len() > 4);
    encoder.finish(&mut file).unwrap();
    let scan = scan_all(&batch.schema(), OnError::Fail);
    assert_eq!(rows(&read_rows(&file, &batch.schema(), &scan, 1, 1..3).unwrap()), ["k1", "k2"]);
}
