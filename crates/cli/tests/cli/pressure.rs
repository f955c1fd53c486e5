//! Backlogs, and sinks that cannot keep up.

use std::io::Read;
use std::process::Stdio;

use crate::fixture::*;

#[test]
fn a_backlog_is_caught_up_in_epochs_as_large_as_the_bound_on_bytes() {
    let work = Work::copying("max_bytes_per_epoch = '13 KB'");
    // Each record has 13 bytes. One file is larger than the bound, and the others are much smaller.
    work.write("in/large", records(10_000..15_000));
    for file in 150..200 {
        work.write(&format!("in/{file}"), records(file * 100..(file + 1) * 100));
    }
    work.run(CATCH_UP).ok();
    let sizes = work.figures("/numInputRows");
    assert!(sizes.len() <= 11 && sizes.iter().all(|&rows| rows <= 1024), "{sizes:?}");
    assert_eq!(work.rows("out"), ids(10_000..20_000));
}

#[test]
fn the_default_bound_on_bytes_makes_no_row_late() {
    let events = source("ts TIMESTAMP, pad STRING, WATERMARK FOR ts DELAY '1 second'", "order = 'name'");
    let query = "SELECT count(*) AS n FROM events GROUP BY window(ts, '1 minute')";
    let work = Work::new(&format!("{events} {SINK} INSERT INTO result {query};"));
    // Three writers cover the same 50 minutes, in 150 MB.
    let pad = "x".repeat(1 << 20);
    let rows =
        Vec::from_iter((0..50).map(|at| format!("{{\"ts\":\"2025-01-01T00:{at:02}:00Z\",\"pad\":\"{pad}\"}}\n")));
    for writer in 0..3 {
        work.write(&format!("in/{writer}"), rows.concat());
    }
    work.run(CATCH_UP).ok();
    assert_eq!(work.figures("/numInputRows"), [100, 50]);
    assert_eq!(work.rows("out"), vec!["3"; 48]);
}

#[test]
fn a_sink_that_stalls_holds_the_source_back() {
    let work = Work::copying("max_rows_per_epoch = 1");
    work.edit_job("'file', path = 'out'", "'console'");
    work.edit_job("SELECT id", "SELECT id, repeat('x', 100000) AS padding");
    let mut command = work.write("in/a", records(0..100)).command(BINARY);
    let mut job = Process::start_with(command.args(CATCH_UP.split(' ')), Some(Stdio::piped()), None);
    // Nothing reads the pipe, so the first epoch is never delivered, and all that have run stay staged.
    let staged = || work.files("ck/result/sinks").len();
    job.until(|| staged() >= 32);
    let (mut pipe, mut printed) = (job.child.stdout.take().unwrap(), Vec::new());
    while (&mut pipe).take(10_000).read_to_end(&mut printed).unwrap() > 0 {
        // At most 32 wait for the sink. A listing is no snapshot, so it may count some that came and went.
        assert!(staged() <= 50, "{} epochs wait", staged());
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    job.wait().ok();
    let printed = String::from_utf8(printed).unwrap().replace(&format!(",\"padding\":\"{}\"", "x".repeat(100_000)), "");
    assert_eq!(printed, records(0..100));
}
