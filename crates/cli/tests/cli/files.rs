//! Input that vanishes, comes out of order, is still being written, changes its keys, or never stops coming.

use std::fs::{self, File};
use std::io::Write;

use rillway::{Folder, RunOptions};
use rillway_storage::Faulty;

use crate::embedded::Embedded;
use crate::fixture::*;

#[test]
fn a_file_that_vanishes_after_its_epoch_was_logged_is_an_error_naming_it() {
    for is_put_back in [true, false] {
        let work = Work::copying("");
        work.write("in/a.json", records(0..20_000)).write("in/b.json", records(20_000..20_003));
        work.run_cramped(CATCH_UP).exits(1, &["cannot write"]);
        fs::remove_file(work.path("in/b.json")).unwrap();
        for _ in 0..2 {
            work.run(CATCH_UP).exits(1, &["in/b.json vanished", "ignore_missing_files"]);
        }
        assert_eq!(work.rows("out"), [""; 0]);
        if is_put_back {
            work.write("in/b.json", records(20_000..20_003)).run(CATCH_UP).ok();
        } else {
            work.edit_job("path = 'in'", "path = 'in', ignore_missing_files = true");
            work.run(CATCH_UP).exits(0, &["in/b.json vanished"]);
        }
        assert_eq!(work.rows("out"), ids(0..if is_put_back { 20_003 } else { 20_000 }));
    }
}

#[test]
fn a_cold_start_over_files_written_out_of_order_can_equal_the_batch_answer() {
    let answer = |options: &str, command: &str| {
        let events =
            source("ts TIMESTAMP, WATERMARK FOR ts DELAY '1 day'", &format!("max_files_per_epoch = 1{options}"));
        let query = "SELECT window.start, count(*) AS n FROM events GROUP BY window(ts, '1 day')";
        let work = Work::new(&format!("{events} {SINK} INSERT INTO result {query};"));
        for month in [12].into_iter().chain(1..12) {
            work.write(&format!("in/{month:02}.json"), format!("{{\"ts\":\"2025-{month:02}-15T08:00:00Z\"}}\n"));
        }
        (work.run(command).exits(0, &[]).stderr, work.rows("out"))
    };
    let batch = answer("", "batch job.sql");
    assert_eq!(batch.1.len(), 12);
    assert_eq!(answer(", order = 'name'", DRAIN), batch);
    assert_eq!(answer(", watermark_after_backlog = true", DRAIN), batch);
    assert_mentions(&answer("", DRAIN).0, &["dropped 11 rows"]);
}

#[test]
fn a_file_that_is_written_slowly_gives_each_row_once() {
    let work = Work::copying("format = 'csv', header = true, quiet_time = '1 hour'");
    let mut slow = File::create(work.path("in/a.csv")).unwrap();
    slow.write_all(b"id\n10\n11\n1").unwrap();
    let mut job = work.start(FOLLOW);
    job.until(|| work.rows("out") == ids(10..12));
    for id in [9, 8] {
        work.write(&format!("in/{id}.csv"), format!("id\n{id}\n"));
        job.until(|| work.rows("out") == ids(id..12));
    }
    slow.write_all(b"2\n13\n1").unwrap();
    job.until(|| work.rows("out") == ids(8..14));
    drop(job);
    slow.write_all(b"4\n").unwrap();
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(8..15));
}

#[test]
fn a_key_that_is_renamed_upstream_is_counted_and_can_be_kept() {
    let events = source("id BIGINT, amount INT, rest STRING", "rest_column = 'rest'");
    let work = Work::new(&format!("{events} {SINK} INSERT INTO result SELECT * FROM events;"));
    work.write("in/a", "{\"id\":0,\"amount\":5}\n").run(CATCH_UP).ok();
    work.write("in/b", "{\"id\":1,\"amt\":6}\n{\"id\":2,\"amt\":7}\n").run(CATCH_UP).exits(0, &["warning", "\"amt\""]);
    assert_eq!(work.rows("out"), ["0 5", "1 {\"amt\":6}", "2 {\"amt\":7}"]);
    assert_eq!(work.progress()[1]["sources"][0]["unknownKeys"], serde_json::json!({"amt": 2}));
}

#[tokio::test(flavor = "multi_thread")]
async fn epochs_restarts_and_the_checkpoint_cost_no_more_as_history_grows() {
    const EPOCHS: u64 = 160;
    // Each of the 100 retained epochs has a file of state, and two log entries at most.
    const RETAINED_FILES: u64 = 300;
    let events = source("id BIGINT", "settle_time = '0 seconds', max_poll_interval = '1 millisecond'");
    let job = format!(
        "{events} {} INSERT INTO result SELECT id % 5 AS k, count(*) AS n FROM events GROUP BY 1;",
        sink("update")
    );
    let (root, stored) = (Folder::memory(), Folder::memory());
    let (checkpoint, mut options) = (Faulty::new(stored.clone()), RunOptions::default());
    options.checkpoint = Some(Folder::new(checkpoint.clone()));
    let requests = || checkpoint.reads() + checkpoint.writes() + checkpoint.lists();
    let mut costs = Vec::new();
    for round in 0..5 {
        let before = requests();
        let mut run = Embedded::start(&job, &root, options.clone()).await.unwrap();
        let (started, mut most_files, mut most_bytes) = (requests(), 0, 0);
        for id in round * EPOCHS..(round + 1) * EPOCHS {
            root.put(&format!("in/{id:06}"), records(id..id + 1).into()).await.unwrap();
            assert_eq!(run.next().await.unwrap().num_input_rows, 1);
            // Another process takes the output, and deletes old input.
            root.delete(&format!("in/{:06}", id.wrapping_sub(3))).await.unwrap();
            let output = root.child("out").list().await.unwrap();
            assert_eq!(output.len(), 1, "{output:?}");
            let row = root.child("out").get(&output[0].name).await.unwrap();
            assert_eq!(rows(str::from_utf8(&row).unwrap()), [format!("{} {}", id % 5, id / 5 + 1)]);
            root.child("out").delete(&output[0].name).await.unwrap();
            let files = stored.list().await.unwrap();
            most_files = most_files.max(files.len() as u64);
            most_bytes = most_bytes.max(files.iter().map(|file| file.size).sum());
        }
        run.query.stop().await.unwrap();
        costs.push([started - before, (requests() - started) / EPOCHS, most_files, most_bytes]);
    }
    for &[to_restart, for_an_epoch, files, bytes] in &costs {
        assert!(to_restart <= 120 + RETAINED_FILES && files <= 200 + RETAINED_FILES, "{costs:?}");
        assert!(for_an_epoch <= 12 && bytes <= costs[1][3] * 3 / 2, "{costs:?}");
    }
}
