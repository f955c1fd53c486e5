//! The limits of `docs/limits.md`: past each, a refusal within a cap on memory. Without them, each case takes gigabytes.

use std::io::Write;
use std::sync::Arc;

use parquet::arrow::ArrowWriter;
use parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use rillway::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};

use crate::fixture::*;

/// In KB. Stacks count towards it, so the number of threads is fixed too.
const CAP: &str = "-d 1500000";
const RUN: &str = "run job.sql --trigger once --drain --partitions 1";
const COLUMNS: &str = "id BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '1 second'";

fn job(columns: &str, options: &str, views: &str, query: &str) -> Work {
    let mut work = Work::new(&format!("{} {SINK}\n{views}\nINSERT INTO result {query}", source(columns, options)));
    work.environment.push(("TOKIO_WORKER_THREADS", "2".to_owned()));
    work
}

fn nested(around: &str, depth: usize) -> String {
    (0..depth).fold("id".to_owned(), |inner, _| around.replace('@', &inner))
}

fn listed(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

#[track_caller]
fn refused(views: &str, query: &str, limit: &str) {
    let said = job(COLUMNS, "", views, query).run_under(CAP, RUN).exits(2, &["job.sql line ", limit, "^"]).stderr;
    assert!(said.len() < 1000, "{said}");
}

#[test]
fn deep_or_long_sql_is_refused() {
    for (item, limit) in [
        (nested("(@)", 5_000), "nested more than 64 deep"),
        (nested("(SELECT @)", 100), "nested more than 64 deep"),
        (format!("id{}", " + 1".repeat(50_000)), "more than 2000 operators"),
        (format!("id{}", " + 1".repeat(300)), "more than 200 operations deep"),
        (format!("CAST(NULL AS {})", nested("ARRAY<@>", 100).replace("id", "INT")), "nested"),
        (nested("if(@ BETWEEN 1 AND 2, 1, 2)", 40), "BETWEENs written out"),
        (nested("transform(array(1), x -> @)[0]", 40), "lambdas are nested more than 8 deep"),
        (listed(20_000, |n| format!("1 c{n}")), "more than 10000 columns"),
    ] {
        refused("", &format!("SELECT {item} FROM events"), limit);
    }
    let wide = job(&listed(20_000, |n| format!("c{n} INT")), "", "", "SELECT c1 FROM events");
    wide.run_under(CAP, RUN).exits(2, &["more than 10000 columns"]);
}

#[test]
fn views_that_multiply_are_refused() {
    for (query, limit) in [
        ("SELECT id FROM @", "400 of them in a row"),
        ("SELECT id FROM @ UNION ALL SELECT id FROM @", "10000 steps"),
        ("SELECT *, *, *, *, *, *, *, *, *, *, * FROM @", "more than 10000 columns"),
        ("SELECT struct(id AS a, id AS b, id AS c, id AS d) AS id FROM @", "100000 fields"),
        ("SELECT array(array(array(array(id)))) AS id FROM @", "100 deep"),
    ] {
        let views = (0..500).map(|n| format!("CREATE VIEW v{} AS {};\n", n + 1, query.replace('@', &format!("v{n}"))));
        refused(
            &format!("CREATE VIEW v0 AS SELECT id FROM events; {}", String::from_iter(views)),
            "SELECT * FROM v500",
            limit,
        );
    }
}

#[test]
fn too_many_windows_are_refused() {
    const DAY: &str = "window(ts, '1 day', '1 second')";
    refused("", "SELECT count(*) FROM events GROUP BY window(ts, '2 days', '1 second')", "more than 100000 windows");
    refused("", &format!("SELECT {DAY}, w FROM (SELECT {DAY} AS w, ts FROM events)"), "together put each row");
    let rows = String::from_iter((0..2_000).map(|id| format!("{{\"id\":{id},\"ts\":\"2024-01-01 00:00:00\"}}\n")));
    for query in [format!("SELECT {DAY} FROM events"), format!("SELECT count(*) FROM events GROUP BY id, {DAY}")] {
        let work = job(COLUMNS, "", "", &query);
        work.write("in/a", &rows).run_under(CAP, RUN).exits(1, &["more than 100000000 windows", "longer slide"]);
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A zstd frame of one byte again and again: blocks of 128 KB that each name it once.
fn zstd(byte: u8, blocks: usize) -> Vec<u8> {
    [&b"\x28\xb5\x2f\xfd\0\x38"[..], &[2, 0, 0x10, byte].repeat(blocks), &[1, 0, 0]].concat()
}

#[test]
fn a_record_past_the_limit_is_refused_however_well_it_compresses() {
    let filler = vec![b'1'; 2 << 20];
    for (format, column, start) in [
        ("json", "id STRING", "{\"id\":\"a\"}\n{\"id\":\""),
        ("debezium-json", "id STRING", "null\n{\"op\":\"c\",\"after\":{\"id\":\""),
        ("csv", "id STRING", "1\n\""),
        ("text", "id STRING", "1\n"),
    ] {
        let work = job(column, &format!("format = '{format}', max_record_bytes = '1 MB'"), "", "SELECT id FROM events");
        work.edit_job("'out'", "'out', output_mode = 'changelog'");
        let plain = [start.as_bytes(), &filler].concat();
        for file in [gzip(&plain), plain] {
            work.write("in/a", file).run_under(CAP, RUN).exits(1, &["in/a line 2", "longer than 1048576 bytes"]);
        }
    }
    let work = job("id STRING", "format = 'text'", "", "SELECT id FROM events");
    work.write("in/a", zstd(b'1', 16_384)).run_under(CAP, RUN).exits(1, &["in/a line 1", "longer than 67108864 bytes"]);
}

#[test]
fn a_deep_record_is_refused() {
    let work = job("id STRING", "", "", "SELECT id FROM events");
    work.write("in/a", format!("{{\"id\":{}\n", "[".repeat(500_000))).run_under(CAP, RUN).exits(1, &["128 deep"]);
}

/// A container file with one block of one record.
fn avro(fields: &str, codec: &str, block: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [avro_number(bytes.len()), bytes.to_vec()].concat();
    let schema = format!(r#"{{"type":"record","name":"r","fields":[{fields}]}}"#);
    let header = ["avro.schema", &schema, "avro.codec", codec].map(|text| sized(text.as_bytes())).concat();
    [&b"Obj\x01\x04"[..], &header, &[0], &[7; 16], &[2], &sized(block), &[7; 16]].concat()
}

fn avro_number(number: usize) -> Vec<u8> {
    let groups = (0..=(2 * number).max(1).ilog2() / 7).map(|group| (2 * number) >> (7 * group));
    groups.map(|rest| rest as u8 & 0x7f | if rest > 0x7f { 0x80 } else { 0 }).collect()
}

fn sparse_column() -> String {
    format!("id ARRAY<STRUCT<{}>>", listed(500, |n| format!("f{n}: BIGINT")))
}

#[test]
fn an_avro_record_that_is_small_only_as_stored_is_refused() {
    let work = job("id STRING", "format = 'avro'", "", "SELECT id FROM events");
    work.write("in/a", avro(r#"{"name":"id","type":"string"}"#, "zstandard", &zstd(2, 16_384)));
    work.run_under(CAP, RUN).exits(1, &["in/a block at byte", "larger than max_record_bytes"]);
    let work = job(&sparse_column(), "format = 'avro'", "", "SELECT id FROM events");
    let item = r#"{"type":"record","name":"s","fields":[{"name":"f0","type":"long"}]}"#;
    let field = format!(r#"{{"name":"id","type":{{"type":"array","items":{item}}}}}"#);
    work.write("in/a", avro(&field, "null", &[avro_number(500_000), vec![0; 500_001]].concat()));
    work.run_under(CAP, RUN).exits(1, &["column `id`", "larger than max_record_bytes once decoded"]);
}

#[test]
fn a_json_record_of_countless_empty_structs_is_refused() {
    let work = job(&sparse_column(), "", "", "SELECT id FROM events");
    work.write("in/a", format!("{{\"id\":[{}{{}}]}}\n", "{},".repeat(500_000)));
    work.run_under(CAP, RUN).exits(1, &["in/a line 1, column `id`", "more than 16777216 fields"]);
}

fn parquet(column: ArrayRef) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([("id", column)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

/// `file` with a footer by which its one column has this many bytes once decoded.
fn claiming(file: Vec<u8>, bytes: i64) -> Vec<u8> {
    let footer = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let (data, footer) = file[..file.len() - 8].split_at(file.len() - 8 - footer);
    let mut metadata = ParquetMetaDataReader::decode_metadata(footer).unwrap().into_builder();
    let group = metadata.take_row_groups().remove(0);
    let column = group.column(0).clone().into_builder().set_unencoded_byte_array_data_bytes(Some(bytes));
    let group = group.into_builder().set_column_metadata(vec![column.build().unwrap()]).build().unwrap();
    let mut file = data.to_vec();
    ParquetMetaDataWriter::new(&mut file, &metadata.add_row_group(group).build()).finish().unwrap();
    file
}

#[test]
fn long_parquet_rows_come_in_small_batches_and_huge_ones_are_refused() {
    let work = job("id STRING", "format = 'parquet'", "", "SELECT id FROM events");
    let rows = DictionaryArray::new(Int32Array::from(vec![0; 100]), Arc::new(StringArray::from(vec!["a"])));
    let file = parquet(Arc::new(rows));
    work.write("in/a", claiming(file.clone(), 100 << 29));
    work.run_under(CAP, RUN).exits(1, &["in/a rows 1 to 100", "more than 256 MB each"]);
    let file = claiming(file, 100 << 20);
    let opened = rillway_formats::ParquetFile::open("a", &file, file.len() as u64).unwrap();
    let all = rillway::connector::Scan { columns: vec![0], ..Default::default() };
    let scan = opened.scan(&Arc::new(opened.schema("UTC").unwrap()), &all).unwrap();
    let chunks = scan.byte_ranges(0).into_iter().map(|it| file[it.start as usize..it.end as usize].to_vec().into());
    let sizes = Vec::from_iter(scan.decode(0, 0..100, chunks.collect()).map(|batch| batch.unwrap().num_rows()));
    assert_eq!(sizes, [32, 32, 32, 4]);
}
