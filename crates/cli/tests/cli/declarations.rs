//! What a job file can declare: columns, options, zones and tables.

use crate::fixture::*;

#[test]
fn columns_come_from_records_folders_metadata_and_expressions() {
    let columns = "ms BIGINT, shop STRING, file STRING METADATA FROM 'file_name', ts AS timestamp_millis(ms)";
    let job = format!("{} {SINK} INSERT INTO result SELECT * FROM events;", source(columns, ""));
    for command in [CATCH_UP, "batch job.sql"] {
        let work = Work::new(&job);
        work.write("in/shop=north/a.json", "{\"ms\": 60000}\n").run(command).ok();
        assert_eq!(work.rows("out"), ["60000 north a.json 1970-01-01T00:01:00Z"]);
    }
}

#[test]
fn an_unknown_option_is_refused_with_the_nearest_known_one() {
    Work::copying("max_file_per_epoch = 1").run(CATCH_UP).exits(2, &["job.sql line 1", "`max_files_per_epoch`?"]);
    Work::copying("idle_timeout = '1 minute'").run(CATCH_UP).exits(2, &["idle_timeout but no watermark"]);
    Work::copying("on_error = 'skip', dead_letter = 'bad'").run(CATCH_UP).exits(2, &["no sink `bad`"]);
    let work = Work::copying("");
    work.edit_job("path = 'out'", "path = 'out', partitions_by = 'id'");
    for command in [CATCH_UP, "batch job.sql", "explain job.sql"] {
        work.run(command).exits(2, &["sink `result`", "`partition_by`?"]);
    }
    assert_eq!(work.files("ck"), [""; 0]);
}

#[test]
fn options_read_the_environment_and_keep_it_out_of_checkpoints_and_messages() {
    const SECRET: &str = "open[sesame";
    let mut work = Work::copying("null_value = '${SECRET}', max_files_per_epoch = '${FILES}'");
    work.write("in/a", records(0..1)).write("in/b", format!("{{\"id\":\"{SECRET}\"}}\n"));
    work.run(CATCH_UP).exits(2, &["FILES", "not set"]);
    work.environment = vec![("SECRET", SECRET.into()), ("FILES", "1".into())];
    work.run(CATCH_UP).ok();
    assert_eq!((work.rows("out"), work.progress().len()), (vec!["".to_owned(), "0".to_owned()], 2));
    let mut seen = work.run("explain job.sql").ok().stdout + &work.read("progress");
    seen.extend(work.files("ck").iter().map(|name| work.read(name)));

    let job = work.read("job.sql");
    let misuses = [
        ("${FILES}", "${SECRET}"),
        ("'json'", "'${SECRET}'"),
        ("'in'", "'s3://key:${SECRET}@bucket/in'"),
        ("'out'", "'s3://key:${SECRET}@bucket/out'"),
    ];
    for (from, to) in misuses {
        seen += &work.write("job.sql", job.replace(from, to)).run("explain job.sql").exits(2, &[]).stderr;
    }
    assert!(!seen.contains("sesame"), "{seen}");
}

#[test]
fn the_time_zone_decides_what_local_times_mean() {
    let job = format!("{} {SINK} INSERT INTO result SELECT ts, hour(ts) AS h FROM events;", source("ts TIMESTAMP", ""));
    let cases = [
        ("", "", ["2026-07-01T12:00:00Z 12", "2026-07-02T12:00:00Z 12"]),
        ("SET TIME ZONE 'Europe/Paris';", "", ["2026-07-01T10:00:00Z 12", "2026-07-02T12:00:00Z 14"]),
        ("SET TIME ZONE 'UTC';", " --set time_zone=Asia/Tokyo", ["2026-07-01T03:00:00Z 12", "2026-07-02T12:00:00Z 21"]),
    ];
    for (statement, flags, expected) in cases {
        let mut work = Work::new(&format!("{statement} {job}"));
        work.environment.push(("TZ", "America/Lima".into()));
        work.write("in/a", "{\"ts\":\"2026-07-01 12:00:00\"}\n{\"ts\":\"2026-07-02T12:00:00Z\"}\n");
        work.run(&format!("{CATCH_UP}{flags}")).ok();
        assert_eq!(work.rows("out"), expected);
    }
    Work::new(&job).run("run job.sql --set time_zone=Europe/Pariss").exits(2, &["Europe/Pariss"]);
}

#[test]
fn a_table_that_refreshes_serves_later_rows_its_new_contents() {
    let names = "CREATE TABLE names (id BIGINT, name STRING)
                 WITH (connector = 'file', path = 'names.csv', header = true, refresh_interval = '1 millisecond');";
    let query = "INSERT INTO result SELECT id, name FROM events JOIN names USING (id);";
    let work = Work::new(&format!("{} {names} {SINK} {query}", source("id BIGINT", "")));
    let mut job = work.write("names.csv", "id,name\n0,old\n1,old\n").write("in/a", records(0..1)).start(FOLLOW);
    job.until(|| !work.progress().is_empty());
    work.write("names.csv", "id,name\n0,new\n1,new\n");
    std::thread::sleep(std::time::Duration::from_millis(2));
    work.write("in/b", records(1..2));
    job.until(|| work.rows("out").len() == 2);
    job.signal(libc::SIGINT).ok();
    assert_eq!(work.rows("out"), ["0 old", "1 new"]);
}

#[test]
fn a_job_file_may_be_saved_with_a_byte_order_mark_and_crlf() {
    let work = Work::copying("");
    work.write("job.sql", format!("\u{feff}-- Copies.\r\n{}", work.read("job.sql").replace("; ", ";\r\n")));
    work.write("in/a", records(0..3)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..3));
}
