//! Records and files that cannot be read: the error, the cure, and the restart after it.

use std::io::Write;

use crate::fixture::*;

/// Ends a source's options, and declares the sink for its bad records.
const DEAD_LETTERS: &str = "on_error = 'skip', dead_letter = 'bad');
                            CREATE SINK bad WITH (connector = 'file', path = 'bad', format = 'json');";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn parquet(ids: std::ops::Range<u64>) -> Vec<u8> {
    let work = Work::copying("");
    work.edit_job("'out', format = 'json'", "'out', format = 'parquet', compression = 'none'");
    work.write("in/a", records(ids)).run("batch job.sql").ok();
    std::fs::read(work.path(&work.files("out")[0])).unwrap()
}

/// `files` hold the ids 0 to 2, then 3 to 5 at fault, then 3 to 5 once cured.
#[track_caller]
fn fails_until_cured(format: &str, [first, faulty, cured]: [&[u8]; 3], words: &[&str]) {
    let work = Work::copying(&format!("format = '{format}', max_files_per_epoch = 1"));
    work.write("in/a", first).write("in/b", faulty);
    for _ in 0..2 {
        work.run(CATCH_UP).exits(1, words);
        assert_eq!(work.rows("out"), ids(0..3));
    }
    work.write("in/b", cured).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..6));
}

#[track_caller]
fn json_fails_until_cured(faulty: impl AsRef<[u8]>, words: &[&str]) {
    fails_until_cured("json", [records(0..3).as_bytes(), faulty.as_ref(), records(3..6).as_bytes()], words);
}

#[test]
fn a_malformed_record_stops_the_job_until_it_is_corrected() {
    json_fails_until_cured("{\"id\":3}\n{\"id\" 4}\n{\"id\":5}\n", &["in/b line 2", "on_error = 'skip'"]);
    fails_until_cured("csv", [b"0\n1\n2\n", b"3\n4,x\n5\n", b"3\n4\n5\n"], &["in/b line 2", "2 fields"]);
}

#[test]
fn a_wrong_type_stops_the_job_until_it_is_corrected() {
    json_fails_until_cured("{\"id\":3}\n{\"id\":\"four\"}\n", &["in/b line 2, column `id`", "'four' is not a number"]);
}

#[test]
fn a_truncated_file_stops_the_job_until_it_is_replaced() {
    json_fails_until_cured("{\"id\":3}\n{\"id\":", &["in/b line 2", "cut short"]);
    let packed = gzip(&records(3..6));
    json_fails_until_cured(&packed[..packed.len() - 6], &["in/b", "cut short"]);
    let whole = parquet(3..6);
    fails_until_cured("parquet", [&parquet(0..3), &whole[..whole.len() / 2], &whole], &["in/b", "Parquet"]);
}

#[test]
fn an_array_cut_after_an_object_is_a_truncated_file() {
    let lines = "[\n{\"id\":3},\n{\"id\":4}\n";
    for cut in [b"[{\"id\":3},{\"id\":4}".to_vec(), lines.into(), gzip(lines), b"[{\"id\":3},".to_vec()] {
        json_fails_until_cured(cut, &["in/b", "the array is cut short"]);
    }
    // The fault shows though the last range holds nothing but a line ending, or the file is young when first seen.
    Work::copying("max_rows_per_epoch = 1").write("in/a", lines).run(CATCH_UP).exits(1, &["cut short"]);
    let work = Work::copying("quiet_time = '1 second'");
    std::fs::write(work.path("in/a"), lines).unwrap();
    work.run(FOLLOW).exits(1, &["the array is cut short"]);
}

#[test]
fn a_job_that_follows_its_input_fails_on_a_bad_record_too() {
    let work = Work::copying("");
    let mut job = work.write("in/a", records(0..3)).start(FOLLOW);
    job.until(|| work.rows("out") == ids(0..3));
    work.write("in/b", "{\"id\":3}\noops\n");
    job.wait().exits(1, &["in/b line 2"]);
    std::fs::remove_file(work.path("in/b")).unwrap();
    work.write("in/c", records(3..5)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..5));
}

#[test]
fn an_error_in_an_expression_is_cured_by_changing_the_query() {
    let work = Work::copying("max_files_per_epoch = 1");
    work.edit_job("FROM events", "FROM events WHERE 6 / (id - 4) != 100");
    work.write("in/a", records(0..3)).write("in/b", records(3..6)).run(CATCH_UP).exits(1, &["zero"]);
    work.edit_job(" WHERE 6 / (id - 4) != 100", "");
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..6));
}

#[test]
fn skipped_records_are_counted_and_kept_once_as_dead_letters() {
    let work = Work::copying("max_files_per_epoch = 1");
    work.write("in/a", records(0..2)).write("in/b", "{\"id\":2}\n{\"id\":true}\noops\n{\"id\":3}\n");
    work.run(CATCH_UP).exits(1, &["in/b line 2"]);
    work.edit_job("max_files_per_epoch = 1);", DEAD_LETTERS);
    work.run(CATCH_UP).exits(0, &["skipped 2 bad records"]);
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..4));
    assert_eq!(work.figures("/sources/0/numSkippedRecords"), [0, 2, 0]);
    let [first, second] = &work.rows("bad")[..] else { panic!("{:?}", work.rows("bad")) };
    assert_mentions(first, &["events in/b line 2 id", "boolean", "{\"id\":true}"]);
    assert_mentions(second, &["events in/b line 3", "not a JSON object", "oops"]);
}

#[test]
fn skipping_an_unclosed_quote_keeps_the_lines_after_it() {
    let events = source("id BIGINT, name STRING", "format = 'csv', header = true, on_error = 'skip'");
    let work = Work::new(&format!("{events} {SINK} INSERT INTO result SELECT id FROM events;"));
    work.write("in/a", "id,name\n0,a\n9,\"open\n1,b\n\nx,c\n2,\"d, e\"\n3,f\n9,\"open\n4,g");
    work.run(CATCH_UP).exits(0, &["skipped 3 bad records"]);
    assert_eq!(work.rows("out"), ids(0..5));

    work.edit_job("header = true", "header = true, max_record_bytes = 20");
    work.write("in/b", format!("id,name\n9,\"open\n{}", "5,h\n".repeat(20)));
    work.run(CATCH_UP).exits(1, &["in/b", "max_record_bytes", "not skipped"]);
}

#[test]
fn damaged_parquet_files_are_bad_records_and_print_no_panic() {
    let (work, whole) = (Work::copying("format = 'parquet', on_error = 'skip'"), parquet(0..20));
    for (at, flip) in (0..whole.len()).flat_map(|at| [(at, 0x01), (at, 0xff)]) {
        let mut damaged = whole.clone();
        damaged[at] ^= flip;
        work.write(&format!("in/{at}-{flip}"), damaged);
    }
    work.edit_job("on_error = 'skip');", DEAD_LETTERS);
    work.run(CATCH_UP).exits(0, &["bad records"]);
    // This is what a panic of the Parquet library is turned into.
    assert_mentions(&work.rows("bad").concat(), &["its data is inconsistent"]);
}
