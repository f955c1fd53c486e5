//! `rillway log`, `rollback`, `repair` and `backfill`.

use std::fs;
use std::ops::Range;

use serde_json::{Value, json};

use crate::fixture::*;

const BY_FILE: &str = "max_files_per_epoch = 1";
const TIMED: &str = "id BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds'";
const HOURLY: &str = "INSERT INTO result SELECT hour(window.start) AS hour, count(*) AS n FROM events \
                      GROUP BY window(ts, '1 hour');";

/// Writes one file of ten rows for each of `epochs`.
fn feed(work: &Work, epochs: Range<u64>) -> &Work {
    epochs.fold(work, |work, epoch| work.write(&format!("in/{epoch:03}"), records(epoch * 10..epoch * 10 + 10)))
}

fn at(times: &[&str]) -> String {
    let time = |time: &str| if time.len() == 5 { format!("2026-01-01T{time}:00Z") } else { time.to_owned() };
    times.iter().map(|it| format!("{}\n", json!({ "id": 1, "ts": time(it) }))).collect()
}

fn log(work: &Work) -> Vec<Value> {
    work.run("log ck --json").ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Every file of the checkpoint and the output, with its contents.
fn everything(work: &Work) -> Vec<(Vec<u8>, String)> {
    let names = [work.files("ck"), work.files("out")].concat();
    names.into_iter().map(|name| (fs::read(work.path(&name)).unwrap(), name)).collect()
}

#[test]
fn the_epochs_after_a_rollback_are_written_anew_by_the_right_query_and_the_log_tells_it_all() {
    let work = Work::copying(BY_FILE);
    feed(&work, 0..6).run(CATCH_UP).ok();
    work.edit_job("SELECT id", "SELECT -id AS id");
    feed(&work, 6..11).run(CATCH_UP).ok();
    assert_mentions(&work.run("rollback ck --to 5").ok().stdout, &["from epoch 10 to epoch 5", "result"]);
    assert_eq!(work.rows("out"), ids(0..60));
    work.edit_job("SELECT -id AS id", "SELECT id");
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..110));

    let lines = log(&work);
    let told = lines.iter().map(|it| format!("{} {} {}", it["kind"], it["epoch"], it["status"]).replace('"', ""));
    let epochs = |epochs: Range<u64>, status: &'static str| epochs.map(move |epoch| format!("epoch {epoch} {status}"));
    let before = epochs(0..6, "retained").chain(epochs(6..11, "undone")).chain(["rollback 5 done".to_owned()]);
    assert_eq!(Vec::from_iter(told), Vec::from_iter(before.chain(epochs(6..11, "retained"))));
    assert!(lines.is_sorted_by_key(|line| line["commit"].as_u64()));
    assert_eq!(lines[3]["offsets"], json!({ "events": { "files": 4, "last": "in/003" } }));
    assert_mentions(&work.run("log ck").ok().stdout, &["result retains the epochs 0 to 10", "in/010", "rolled back"]);
}

#[test]
fn a_whole_result_and_rolled_parquet_files_go_back_on_a_local_disk() {
    let query = "INSERT INTO result SELECT id % 3 AS rest, count(*) AS n FROM events GROUP BY 1;";
    let work = Work::new(&format!("{} {} {query}", source("id BIGINT", BY_FILE), sink("complete")));
    feed(&work, 0..9).run(CATCH_UP).ok();
    for (epoch, n) in [(5, 20), (2, 10)] {
        work.run(&format!("rollback ck --to {epoch}")).ok();
        assert_eq!(work.rows("out"), Vec::from_iter((0..3).map(|rest| format!("{rest} {n}"))));
    }
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["0 30", "1 30", "2 30"]);

    let work = Work::copying(BY_FILE);
    work.edit_job("'out', format = 'json'", "'out', format = 'parquet', roll_interval = '1 hour'");
    let reader = "CREATE TABLE t WITH (connector = 'file', path = 'out', format = 'parquet');
                  CREATE SINK s WITH (connector = 'console', format = 'json'); INSERT INTO s SELECT id FROM t";
    feed(work.write("read.sql", reader), 0..9).run(CATCH_UP).ok();
    work.run("rollback ck --to 3").ok();
    assert_eq!(rows(&work.run("batch read.sql").ok().stdout), ids(0..40));
    work.run(CATCH_UP).ok();
    assert_eq!(rows(&work.run("batch read.sql").ok().stdout), ids(0..90));
}

#[test]
fn what_cannot_go_back_is_named_before_anything_changes() {
    let moved = |work: &Work| {
        let last = work.files("out").into_iter().rfind(|name| name.ends_with(".json")).unwrap();
        fs::remove_file(work.path(&last)).unwrap();
    };
    type Case<'a> = (&'a str, &'a str, &'a dyn Fn(&Work), &'a [&'a str]);
    let cases: [Case<'_>; 4] = [
        ("'file', path = 'out'", "'console'", &|_| (), &["the sink `result`", "cannot take its rows back"]),
        (BY_FILE, "max_files_per_epoch = 1, after_read = 'delete'", &|_| (), &["the source `events`", "in/002"]),
        (BY_FILE, BY_FILE, &|work| fs::remove_file(work.path("in/003")).unwrap(), &["the source `events`", "in/003"]),
        (BY_FILE, BY_FILE, &moved, &["the sink `result`", "has been moved or deleted"]),
    ];
    for (from, to, afterwards, words) in cases {
        let work = Work::copying(BY_FILE);
        work.edit_job(from, to);
        feed(&work, 0..5).run(CATCH_UP).ok();
        afterwards(&work);
        let before = everything(&work);
        work.run("rollback ck --to 1").exits(2, &[words, &["--force"]].concat());
        assert!(everything(&work) == before, "{to}");
        work.run("rollback ck --to 1 --force").exits(0, words);
        assert_mentions(log(&work).last().unwrap()["description"].as_str().unwrap(), words);
        let printed = feed(&work, 2..5).run(CATCH_UP).ok().stdout;
        let (rows, expected) = if printed.is_empty() { (work.rows("out"), 0..50) } else { (rows(&printed), 20..50) };
        assert_eq!(rows, ids(expected), "{to}");
    }
}

#[test]
fn a_wrong_place_epoch_or_query_and_a_running_job_are_refused() {
    let work = Work::copying(BY_FILE);
    let second = "CREATE SINK other WITH (connector = 'noop'); INSERT INTO other SELECT id FROM events;";
    work.write("job.sql", work.read("job.sql") + second);
    for command in ["log nowhere", "rollback nowhere --to 0", "repair nowhere --skip-lost"] {
        work.run(command).exits(2, &["no checkpoint at nowhere"]);
    }
    assert!(!work.path("nowhere").exists());
    let mut running = feed(&work, 0..3).start(FOLLOW);
    running.until(|| work.progress().len() == 6);
    assert_eq!(log(&work).len(), 6);
    work.run("rollback ck --query result --to 0").exits(2, &["in use by another process"]);
    drop(running);
    work.run("rollback ck --to 0").exits(2, &["other, result", "--query"]);
    work.run("rollback ck --query result --to 3").exits(2, &["no epoch 3", "0 to 2"]);
    let elsewhere = ["rollback", "../ck", "--query", "result", "--to", "0", "--force"];
    Process::start(work.command(BINARY).current_dir(work.path("in")).args(elsewhere))
        .wait()
        .exits(1, &["where the job ran"]);
    work.run("rollback ck --query other --to 0").ok();
    assert_eq!(work.rows("out"), ids(0..30));
}

#[test]
fn an_hourly_file_keeps_every_row_through_a_kill_though_few_epochs_are_retained() {
    let work = Work::copying(BY_FILE);
    work.edit_job("'out', format = 'json'", "'out', format = 'json', roll_interval = '1 hour'");
    work.write("job.sql", format!("SET checkpoint.retain = 5; {}", work.read("job.sql")));
    // Every tenth epoch is too large to travel in the log.
    let end = |epoch: u64| epoch * 10 + epoch.div_ceil(10) * 3_000;
    for epochs in [0..40, 40..60] {
        let mut running = work.start(FOLLOW);
        for epoch in epochs.clone() {
            work.write(&format!("in/{epoch:03}"), records(end(epoch)..end(epoch + 1)));
        }
        running.until(|| work.progress().last().is_some_and(|report| report["batchId"] == epochs.end - 1));
        assert_eq!(work.rows("out"), ids(0..0));
    }
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..end(60)));
    work.run("rollback ck --to 55").ok();
    assert_eq!(work.rows("out"), ids(0..end(56)));
}

#[test]
fn a_poisoned_watermark_is_reset_once_and_the_state_stays() {
    let work = Work::new(&format!("{} {SINK} {HOURLY}", source(TIMED, BY_FILE)));
    work.write("in/a", at(&["10:00", "2099-01-01T23:00:00Z"])).run(CATCH_UP).exits(0, &["2099", "rillway repair"]);
    work.run("repair ck --watermark 2100-01-01").exits(2, &["only lowers"]);
    let done = work.run("repair ck --watermark 2026-01-01T11:00:00Z").ok().stdout;
    assert_mentions(&done, &["from 2099-01-01T23:00:00.000Z to 2026-01-01T11:00:00.000Z"]);
    assert_eq!(log(&work).last().unwrap()["kind"], "repair");

    work.write("in/b", at(&["11:01", "11:02"])).write("in/c", at(&["12:00"])).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["10 1", "11 2"]);
    work.write("in/d", at(&["11:30"])).run(DRAIN).exits(0, &[]);
    assert_eq!(work.rows("out"), ["10 1", "11 2", "12 1", "23 1"]);
}

#[test]
fn a_vanished_file_is_skipped_once_and_the_state_stays() {
    let query = "INSERT INTO result SELECT count(id) AS n FROM events;";
    let work = Work::new(&format!("{} {} {query}", source("id BIGINT", "max_rows_per_epoch = 10"), sink("complete")));
    // The run stops within a file, at a row that is none.
    work.write("in/a", records(0..10) + "{\"id\": true}\n").run(CATCH_UP).exits(1, &["in/a"]);
    fs::remove_file(work.path("in/a")).unwrap();
    work.write("in/b", records(0..3))
        .run(CATCH_UP)
        .exits(1, &["in/a", "rillway repair CHECKPOINT --source events --skip-lost"]);
    work.run("repair ck --source clicks --skip-lost").exits(2, &["events", "--source"]);
    work.run("repair ck --offsets 7").exits(2, &["earliest or latest"]);
    work.run("repair ck --source events --skip-lost").ok();
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["13"]);

    work.write("in/c", records(0..5)).run("repair ck --offsets latest").ok();
    work.write("in/d", records(0..1)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["14"]);
    work.run("repair ck --offsets earliest").ok();
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["23"]);
}

#[test]
fn a_repair_after_a_crash_leaves_the_last_commit_to_be_published() {
    let work = Work::copying("");
    work.edit_job("'file', path = 'out'", "'console'");
    // A closed pipe fails the delivery, which leaves the rows committed and staged.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = work.write("in/a", records(0..3)).command(BINARY);
    Process::start_with(command.args(CATCH_UP.split(' ')), Some(writer.into()), None).wait().exits(1, &[]);
    work.write("in/b", records(3..6)).run("repair ck --offsets latest").ok();
    work.run("repair ck --skip-lost").ok();
    assert_eq!(rows(&work.run(CATCH_UP).ok().stdout), ids(0..3));
}

#[test]
fn a_stream_goes_on_from_a_backfill_with_its_open_windows() {
    let archive =
        "CREATE TABLE archive (id BIGINT, ts TIMESTAMP) WITH (connector = 'file', path = 'old', format = 'json');";
    let work = Work::new(&format!("{} {archive} {SINK} {HOURLY}", source(TIMED, "")));
    work.write("old/a", at(&["10:10", "09:00"]))
        .write("old/b", at(&["08:00", "09:30"]))
        .write("in/a", at(&["10:20", "11:00"]));
    for (from, words) in [("clicks=archive", "no query reads"), ("events=nothing", "no table or source `nothing`")] {
        work.run(&format!("backfill job.sql --checkpoint ck --from {from}")).exits(2, &[words]);
    }
    work.write("wrong.sql", work.read("job.sql").replace("archive (id BIGINT", "archive (id STRING"));
    work.run("backfill wrong.sql --checkpoint ck --from events=archive").exits(2, &["`id` has another type"]);

    work.run("backfill job.sql --checkpoint ck --from events=archive").ok();
    assert_eq!(work.rows("out"), ["8 1", "9 2"]);
    assert_eq!(log(&work).last().unwrap()["description"], "backfilled events=archive");
    work.run(DRAIN).ok();
    assert_eq!(work.rows("out"), ["10 2", "11 1", "8 1", "9 2"]);
}
