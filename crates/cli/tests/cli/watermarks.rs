//! Watermarks under fast clocks, silent and lagging inputs, and local days.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use rillway::{Folder, RunOptions, Trigger};

use crate::embedded::{Embedded, Scripted};
use crate::fixture::*;

const COLUMNS: &str = "ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds'";
const BY_MINUTE: &str = "INSERT INTO result SELECT date_format(window.start, 'HH:mm') AS minute, count(*) AS n
                         FROM events GROUP BY window(ts, '1 minute');";

fn by_minute(options: &str) -> Work {
    Work::new(&format!("{} {SINK} {BY_MINUTE}", source(COLUMNS, options)))
}

/// A record for each time of one day.
fn at(times: &[&str]) -> String {
    times.iter().map(|time| format!("{{\"ts\":\"2025-01-01T{time}:30Z\"}}\n")).collect()
}

async fn start(work: &Work, trigger: Trigger, clock: impl Fn() -> i64 + Send + Sync + 'static) -> Embedded {
    let mut options = RunOptions::default();
    (options.trigger, options.clock) = (trigger, Arc::new(Scripted(clock)));
    Embedded::start(&work.read("job.sql"), &Folder::open(work.path("").to_str().unwrap()).unwrap(), options)
        .await
        .unwrap()
}

#[test]
fn a_row_from_a_fast_clock_is_named_and_with_max_future_makes_nothing_late() {
    let with_a_fast_clock = |options| {
        let work = by_minute(options);
        work.write("in/a", at(&["10:00"])).write("in/b", "{\"ts\":\"2099-01-01T00:00:00Z\"}\n");
        work.write("in/c", at(&["10:01", "10:02"]));
        work
    };
    with_a_fast_clock("max_files_per_epoch = 1")
        .run(CATCH_UP)
        .exits(0, &["2099-01-01", "max_future", "dropped 2 rows"]);
    let work = with_a_fast_clock("max_files_per_epoch = 1, max_future = '1 hour'");
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["10:00 1", "10:01 1"]);
    assert_eq!(work.figures("/sources/0/numFutureRows"), [0, 1, 0]);
    work.run(DRAIN).ok();
    assert_eq!(work.rows("out"), ["00:00 1", "10:00 1", "10:01 1", "10:02 1"]);
}

#[test]
fn late_rows_are_kept_once_in_their_own_sink() {
    let late = "CREATE SINK late WITH (connector = 'file', path = 'late', format = 'json');";
    let work = Work::new(&format!("{} {late} {SINK} {BY_MINUTE}", source(COLUMNS, "late_rows = 'late'")));
    work.write("in/a", at(&["10:00", "10:05"])).run(CATCH_UP).ok();
    work.write("in/b", at(&["10:01", "10:06"])).run(CATCH_UP).exits(0, &["dropped 1 row"]);
    work.run(DRAIN).ok();
    assert_eq!(work.rows("out"), ["10:00 1", "10:05 1", "10:06 1"]);
    assert_eq!(work.rows("late"), ["2025-01-01T10:01:30Z"]);
}

#[test]
fn a_watermark_for_each_partition_waits_for_the_one_that_lags_or_is_empty() {
    let work = by_minute("watermark_per_partition = true");
    work.write("in/a/0", at(&["10:00", "12:00"])).write("in/b/0", at(&["11:00"])).folder("in/c").run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), [""; 0]);
    work.write("in/c/0", at(&["09:00", "10:30"])).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["09:00 1", "10:00 1"]);
    work.write("in/c/1", at(&["10:40", "13:00"])).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["09:00 1", "10:00 1", "10:30 1", "10:40 1"]);
    let holders = Vec::from_iter(work.progress().into_iter().map(|report| report["eventTime"]["heldBy"].clone()));
    assert_eq!(holders, ["events/c", "events/c", "events/b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_that_never_spoke_is_named_and_then_timed_out() {
    let partitions = by_minute("watermark_per_partition = true, idle_timeout = '5 seconds'");
    let union = by_minute("idle_timeout = '5 seconds'");
    let silent = source(COLUMNS, "idle_timeout = '5 seconds'").replace("events", "silent").replace("'in'", "'none'");
    union.edit_job("FROM events", "FROM (SELECT * FROM events UNION ALL SELECT * FROM silent)");
    union.folder("none").write("job.sql", silent + &union.read("job.sql"));
    for (work, holder) in [(partitions, "events/c"), (union, "silent")] {
        work.write("in/a/0", at(&["10:00", "10:02"])).write("in/b/0", at(&["10:02"])).folder("in/c");
        let seconds = Arc::new(AtomicI64::new(0));
        let clock = Arc::clone(&seconds);
        let mut run = start(&work, Trigger::Eager, move || clock.load(SeqCst)).await;
        let held = run.next().await.unwrap().event_time;
        assert_eq!((held.held_by.as_deref(), held.watermark), (Some(holder), None));
        seconds.store(5, SeqCst);
        assert_eq!(run.next().await.unwrap().event_time.watermark.unwrap(), "2025-01-01T10:02:30.000Z");
        assert_eq!(work.rows("out"), ["10:00 1"]);
        run.query.stop().await.unwrap();
    }
}

/// Partition `a` has a backlog of 20 epochs that is an hour ahead of `b`. Early in it, the job stalls for 30 seconds.
/// The second file of `b` is there from the start, or else comes during the stall.
async fn stalled(trigger: Trigger, comes_in_stall: bool) {
    let options = "watermark_per_partition = true, idle_timeout = '5 seconds', max_files_per_epoch = 1";
    let work = Arc::new(by_minute(options));
    work.write("in/b/0", at(&["10:00"]));
    for minute in 0..20 {
        work.write(&format!("in/a/{minute}"), at(&[&format!("11:{minute:02}")]));
    }
    if !comes_in_stall {
        work.write("in/b/1", at(&["10:01"]));
    }
    let (looks, writer) = (AtomicI64::new(0), Arc::clone(&work));
    let clock = move || {
        let look = looks.fetch_add(1, SeqCst);
        if look == 8 && comes_in_stall {
            std::fs::write(writer.path("in/b/1"), at(&["10:01"])).unwrap();
        }
        if look < 8 { 0 } else { 30 }
    };
    let (mut run, mut rows) = (start(&work, trigger, clock).await, 0);
    while rows < 22
        && let Some(report) = run.next().await
    {
        rows += report.num_input_rows;
    }
    run.query.stop().await.unwrap();
    // A checkpoint knows its sink by its path, which the library was given in full.
    work.edit_job("'out'", &format!("'{}'", work.path("out").display()));
    work.run(DRAIN).ok();
    assert_eq!(work.rows("out")[..3], ["10:00 1", "10:01 1", "11:00 1"]);
    assert_eq!(work.rows("out").len(), 22);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_with_a_backlog_is_not_idle_however_long_the_job_stalls() {
    stalled(Trigger::Eager, false).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_whose_new_file_has_not_been_listed_is_not_idle() {
    stalled(Trigger::Eager, true).await;
    stalled(Trigger::AvailableNow, true).await;
}

#[test]
fn a_file_that_has_not_settled_at_the_start_is_part_of_the_first_backlog() {
    let work = by_minute("watermark_after_backlog = true, settle_time = '1 hour'");
    std::fs::write(work.write("in/a", at(&["10:00", "12:00"])).path("in/b"), at(&["11:00"])).unwrap();
    let mut job = work.start(FOLLOW);
    job.until(|| !work.progress().is_empty());
    job.signal(libc::SIGINT).ok();
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["10:00 1", "11:00 1"]);
}

#[test]
fn max_drift_pauses_the_input_that_is_ahead_so_that_a_joins_state_stays_small() {
    let join = |options: &str| {
        let declare = |name: &str, rate| {
            let columns =
                format!("id BIGINT, ts AS timestamp_seconds(id DIV {rate}), WATERMARK FOR ts DELAY '1 second'");
            let declared = source(&columns, &format!("max_rows_per_epoch = 200{options}"));
            declared.replace("events", name).replace("'in'", &format!("'{name}'"))
        };
        let query = "SELECT sparse.id FROM sparse JOIN dense ON dense.id = sparse.id * 5
                     AND dense.ts BETWEEN sparse.ts AND sparse.ts + INTERVAL 5 SECONDS";
        let work =
            Work::new(&format!("{} {} {SINK} INSERT INTO result {query};", declare("sparse", 1), declare("dense", 5)));
        work.write("sparse/a", records(0..2000)).write("dense/a", records(0..10_000)).run(CATCH_UP).ok();
        assert_eq!(work.rows("out"), ids(0..2000));
        work.figures("/stateOperators/0/numRowsTotal").into_iter().max().unwrap()
    };
    let (free, paused) = (join(""), join(", max_drift = '30 seconds'"));
    assert!(free > 1500 && paused < 500, "{free} rows without a pause, and {paused} with");
}

#[test]
fn calendar_days_follow_the_zone_and_a_restart_cannot_change_it() {
    let columns = "id BIGINT, ts AS timestamp_seconds(id * 3600), WATERMARK FOR ts DELAY '0 seconds'";
    for (window, hours) in [("calendar_window", [23, 25]), ("window", [24, 24])] {
        let query = format!("SELECT window.start, count(*) AS n FROM events GROUP BY {window}(ts, '1 day')");
        let work = Work::new(&format!(
            "SET TIME ZONE 'America/New_York'; {} {SINK} INSERT INTO result {query};",
            source(columns, "")
        ));
        // Every hour of three days from midnight UTC on 8 March 2026, and on 1 November.
        work.write("in/a", [20_520, 20_758].map(|day| records(day * 24..(day + 3) * 24)).concat()).run(CATCH_UP).ok();
        let midnights = if window == "window" { ["00", "00"] } else { ["05", "04"] };
        for ((day, midnight), hours) in ["03-08", "11-01"].into_iter().zip(midnights).zip(hours) {
            assert_mentions(&work.rows("out").join("\n"), &[&format!("2026-{day}T{midnight}:00:00Z {hours}")]);
        }
        if window == "calendar_window" {
            work.run(&format!("{CATCH_UP} --set time_zone=America/Chicago")).exits(2, &["another query", "New_York"]);
        }
    }
}
