//! The commands, their triggers and flags, and signals.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;
use std::ptr::null_mut;

use crate::fixture::*;

/// Counts ids in windows of ten, taking an id for a number of seconds.
fn windowed() -> Work {
    let events = source("id BIGINT, ts AS timestamp_seconds(id), WATERMARK FOR ts DELAY '0 seconds'", "");
    let query =
        "SELECT unix_timestamp(window.start) AS start, count(*) AS n FROM events GROUP BY window(ts, '10 seconds')";
    Work::new(&format!("{events} {SINK} INSERT INTO result {query};"))
}

fn three_files() -> Work {
    let work = Work::copying("max_files_per_epoch = 1");
    work.write("in/a", records(0..1)).write("in/b", records(1..3)).write("in/c", records(3..6));
    work
}

#[test]
fn once_is_one_epoch_and_available_now_heeds_the_limits() {
    for (trigger, epochs) in [("once", &[6][..]), ("available-now", &[1, 2, 3])] {
        let work = three_files();
        work.run(&format!("{FOLLOW} --trigger {trigger}")).ok();
        assert_eq!((work.figures("/numInputRows"), work.rows("out")), (epochs.to_vec(), ids(0..6)));
    }
}

#[test]
fn an_interval_holds_the_next_epoch_back_but_not_a_signal() {
    let work = three_files();
    let mut job = Process::start(work.command(BINARY).args(FOLLOW.split(' ')).args(["--trigger", "1 hour"]));
    job.until(|| !work.progress().is_empty());
    job.signal(libc::SIGINT).ok();
    assert_eq!(work.rows("out"), ids(0..1));
    let mut job = Process::start(work.command(BINARY).args(FOLLOW.split(' ')).args(["--trigger", "50 milliseconds"]));
    job.until(|| work.rows("out") == ids(0..6));
    job.signal(libc::SIGINT).ok();
    assert_eq!(work.figures("/numInputRows"), [1, 2, 3]);
}

#[test]
fn a_wrong_command_line_is_refused() {
    let work = three_files();
    work.run("run job.sql --trigger often").exits(2, &["'often' is not a trigger"]);
    work.run("run job.sql --partitions 0").exits(2, &["--partitions"]);
    work.run("run job.sql --set state.backend=paper").exits(2, &["'memory'"]);
    work.run("run job.sql --set timezone=UTC").exits(2, &["Did you mean `time_zone`?"]);
    work.run("run missing.sql").exits(2, &["missing.sql"]);
    work.run("run job.sql --progress nowhere/progress").exits(2, &["progress file"]);
    work.run("run job.sql --checkpoint job.sql").exits(2, &["job.sql", "folder"]);
    assert_eq!(work.files("out"), [""; 0]);
}

#[test]
fn signals_and_kills_in_a_backlog_lose_and_repeat_nothing() {
    let work = Work::copying("max_rows_per_epoch = 10");
    work.write("in/a", records(0..3000));
    for (turn, signal) in [libc::SIGINT, libc::SIGKILL, libc::SIGTERM].into_iter().enumerate() {
        work.write(&format!("in/b{turn}"), records(3000 + turn as u64..3001 + turn as u64));
        let (before, mut job) = (work.progress().len(), work.start(FOLLOW));
        job.until(|| work.progress().len() > before);
        let ended = job.signal(signal);
        if signal != libc::SIGKILL {
            ended.ok();
            assert_eq!(work.files("out/.staging"), [""; 0]);
        }
    }
    work.run(&format!("{FOLLOW} --trigger once --partitions 3")).ok();
    assert_eq!(work.rows("out"), ids(0..3003));
}

#[test]
fn a_drain_writes_the_open_windows_once_and_ends_the_stream() {
    let work = windowed();
    work.write("in/a", records(0..15)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["0 10"]);
    for command in [DRAIN, DRAIN, FOLLOW] {
        work.run(command).ok();
        assert_eq!(work.rows("out"), ["0 10", "10 5"]);
    }
    work.write("in/b", records(15..30));
    for command in [DRAIN, FOLLOW] {
        work.run(command).exits(2, &["was drained", "`events` has new input"]);
    }
}

#[test]
fn a_signal_drains_a_job_that_was_asked_to() {
    let work = windowed();
    let mut job = work.write("in/a", records(0..15)).start(&format!("{FOLLOW} --drain"));
    job.until(|| work.rows("out") == ["0 10"]);
    job.signal(libc::SIGTERM).ok();
    assert_eq!(work.rows("out"), ["0 10", "10 5"]);
}

#[test]
fn a_failure_does_not_drain_the_other_queries() {
    let work = windowed();
    let others = source("id BIGINT", "").replace("events", "others").replace("'in'", "'other'");
    let second = "CREATE SINK spare WITH (connector = 'noop'); INSERT INTO spare SELECT id FROM others;";
    work.folder("other").write("job.sql", format!("{others} {second} {}", work.read("job.sql")));
    let mut job = work.write("in/a", records(0..15)).start(&format!("{FOLLOW} --drain"));
    job.until(|| work.rows("out") == ["0 10"]);
    work.write("other/a", "not json\n");
    job.wait().exits(1, &["query `spare`"]);
    assert_eq!(work.rows("out"), ["0 10"]);
    work.edit_job("'other'", "'other', on_error = 'skip'");
    work.write("in/b", records(15..25)).run(CATCH_UP).exits(0, &[]);
    assert_eq!(work.rows("out"), ["0 10", "10 10"]);
}

#[test]
fn several_inserts_keep_their_own_places_when_swapped_or_added() {
    let sinks =
        ["even", "odd", "every"].map(|name| SINK.replace("result", name).replace("'out'", &format!("'{name}'")));
    let job = |inserts: &[&str]| format!("{} {} {}", source("id BIGINT", ""), sinks.concat(), inserts.concat());
    let even = "INSERT INTO even SELECT DISTINCT id FROM events WHERE id % 2 = 0;";
    let odd = "INSERT INTO odd SELECT DISTINCT id FROM events WHERE id % 2 = 1;";
    let work = Work::new(&job(&[even, odd]));
    work.write("in/a", records(0..4)).run(CATCH_UP).ok();
    work.write("job.sql", job(&["INSERT INTO every SELECT id FROM events;", odd, even]));
    work.write("in/b", records(2..6)).run(CATCH_UP).ok();
    assert_eq!([work.rows("even"), work.rows("odd")], [["0", "2", "4"], ["1", "3", "5"]]);
    assert_eq!(work.rows("every").len(), 8);
}

#[test]
fn one_failing_insert_stops_the_others() {
    let work = Work::copying("");
    let second = "CREATE SINK other WITH (connector = 'noop'); INSERT INTO other SELECT 1 / id AS x FROM events;";
    work.write("job.sql", work.read("job.sql") + second).write("in/a", records(0..3));
    work.run(FOLLOW).exits(1, &["zero", "other"]);
}

#[test]
fn batch_answers_over_everything_and_explain_reads_nothing() {
    let work = windowed();
    work.write("in/a", records(10..15)).write("in/b", records(0..10));
    assert_mentions(&work.run("explain job.sql").ok().stdout, &["result: write file out", "events", "watermark"]);
    assert_eq!(work.files("out"), [""; 0]);
    work.run("batch job.sql").ok();
    assert_eq!(work.rows("out"), ["0 10", "10 5"]);
    work.run("batch job.sql").exits(0, &["already holds output"]);
    work.write("in/c", "oops\n").run("batch job.sql").exits(1, &["in/c line 1"]);
    work.edit_job(", WATERMARK FOR ts DELAY '0 seconds'", "");
    work.run("explain job.sql").exits(2, &["watermark"]);
}

#[test]
fn progress_has_the_shape_of_sparks() {
    let work = windowed();
    work.write("in/a", records(0..15)).run(CATCH_UP).ok();
    work.write("in/b", records(9..25)).run(CATCH_UP).exits(0, &["dropped 1 row that"]);
    let [first, second] = &work.progress()[..] else { panic!("{}", work.read("progress")) };
    assert!(first["id"] == second["id"] && first["runId"] != second["runId"]);
    assert!(second["durationMs"]["triggerExecution"].is_number());
    assert_eq!(second["eventTime"]["watermark"], "1970-01-01T00:00:24.000Z");
    assert_eq!(first["sources"][0]["endOffset"], second["sources"][0]["startOffset"]);
    assert_eq!(work.figures("/batchId"), [0, 1]);
    assert_eq!(work.figures("/numInputRows"), [15, 16]);
    assert_eq!(work.figures("/sink/numOutputRows"), [1, 1]);
    assert_eq!(work.figures("/stateOperators/0/numRowsTotal"), [1, 1]);
    assert_eq!(work.figures("/stateOperators/0/numRowsDroppedByWatermark"), [0, 1]);
}

#[test]
fn a_terminal_gets_a_live_line() {
    let (mut ours, mut theirs) = (0, 0);
    let mut size = libc::winsize { ws_row: 24, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are valid for the call, and each new descriptor gets one owner.
    let [mut screen, terminal] = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null_mut(), &raw mut size), 0);
        [ours, theirs].map(|descriptor| File::from_raw_fd(descriptor))
    };
    let mut work = windowed();
    work.environment.push(("TERM", "xterm".into()));
    work.write("in/a", records(0..1205));
    let job = Process::start_with(work.command(BINARY).args(FOLLOW.split(' ')), None, Some(terminal.into()));
    let (sender, chunks) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut chunk = [0; 4096];
        while screen.read(&mut chunk).is_ok_and(|count| count > 0 && sender.send(chunk[..count].to_vec()).is_ok()) {}
    });
    let mut shown = Vec::new();
    until(|| {
        shown.extend(chunks.try_iter().flatten());
        String::from_utf8_lossy(&shown).contains("watermark 1970-01-01T00:20:04")
    });
    assert_mentions(&String::from_utf8_lossy(&shown), &["result: epoch 0", "1,205 in, 120 out", "1 in state"]);
    assert_eq!(job.signal(libc::SIGINT).ok().stdout, "");
}

/// glibc's `pthread_detach` may crash if the thread ends meanwhile, which it does too seldom for a test to wait for.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn the_end_of_a_run_detaches_no_thread() {
    let mut work = three_files();
    work.write("guard.c", "#include <stdlib.h>\nint pthread_detach(unsigned long thread) { abort(); }\n");
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).args([work.path("guard.so"), work.path("guard.c")]);
    assert!(compiler.status().unwrap().success());
    work.environment.push(("LD_PRELOAD", work.path("guard.so").display().to_string()));
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out").len(), 6);
}
