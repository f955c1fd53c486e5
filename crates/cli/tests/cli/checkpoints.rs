//! Checkpoints that are damaged, foreign or in use, and disks that are full.

use std::fs;

use rillway::{Folder, RunOptions, Trigger};
use rillway_storage::Faulty;

use crate::embedded::Embedded;
use crate::fixture::*;

fn counting(query: &str) -> Work {
    let events = source("id BIGINT", "max_files_per_epoch = 1");
    Work::new(&format!("{events} {} INSERT INTO result {query};", sink("complete")))
}

fn by_parity() -> Work {
    counting("SELECT id % 2 AS parity, count(*) AS n FROM events GROUP BY id % 2")
}

#[test]
fn a_damaged_checkpoint_file_of_any_kind_is_named_and_restoring_it_is_the_cure() {
    let work = by_parity();
    work.write("in/a", records(0..4)).write("in/b", records(4..6)).run(CATCH_UP).ok();
    work.write("in/c", records(6..10));
    for kind in ["log", "writers", "state"] {
        for damage in ["flipped", "cut", "emptied", "removed"] {
            // Failed starts may add to the log, so the newest file is looked for each time.
            let name = work.files(&format!("ck/result/{kind}")).pop().unwrap();
            let mut bytes = fs::read(work.path(&name)).unwrap();
            let (whole, middle) = (bytes.clone(), bytes.len() / 2);
            bytes[middle] ^= 1;
            match damage {
                "flipped" => fs::write(work.path(&name), bytes).unwrap(),
                "cut" => fs::write(work.path(&name), &whole[..middle]).unwrap(),
                "emptied" => fs::write(work.path(&name), "").unwrap(),
                // Without a writer's file the log is still whole.
                _ if kind == "writers" => continue,
                _ => fs::remove_file(work.path(&name)).unwrap(),
            }
            work.run(CATCH_UP).exits(1, &[&name, "damaged", "Restore it"]);
            assert_eq!(work.rows("out"), ["0 3", "1 3"], "{name} {damage}");
            work.write(&name, whole);
        }
    }
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["0 5", "1 5"]);
}

#[test]
fn damaged_rows_that_wait_in_the_checkpoint_for_their_sink_are_named() {
    let work = Work::copying("");
    work.edit_job("'file', path = 'out'", "'console'");
    // A closed pipe fails the delivery, which leaves the rows committed and staged.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = work.write("in/a", records(0..3)).command(BINARY);
    Process::start_with(command.args(CATCH_UP.split(' ')), Some(writer.into()), None)
        .wait()
        .exits(1, &["has closed it"]);
    let name = work.files("ck/result/sinks").pop().unwrap();
    let whole = fs::read(work.path(&name)).unwrap();
    assert_eq!(work.write(&name, &whole[..whole.len() / 2]).run(CATCH_UP).exits(1, &[&name, "damaged"]).stdout, "");
    assert_eq!(rows(&work.write(&name, whole).run(CATCH_UP).ok().stdout), ids(0..3));
}

#[test]
fn the_checkpoint_of_another_query_is_refused_and_left_as_it_was() {
    let work = by_parity();
    work.write("in/a", records(0..4)).folder("other").run(CATCH_UP).ok();
    let (job, files) = (work.read("job.sql"), work.files("ck"));
    work.write("in/b", records(4..6));
    let edits = [
        ("count(*)", "sum(id)", "another query"),
        ("id % 2", "id % 3", "another query"),
        ("complete", "update", "complete mode"),
        ("'out'", "'elsewhere'", "writes to"),
        ("events", "clicks", "`events`"),
        ("result", "answer", "rename"),
        ("'in'", "'other'", "its path is now"),
    ];
    for (from, to, reason) in edits {
        work.write("job.sql", job.replace(from, to)).run(CATCH_UP).exits(2, &["checkpoint", reason]);
        assert_eq!(
            work.files("ck").into_iter().filter(|name| !name.ends_with("lock")).count() + 1,
            files.len(),
            "{to}"
        );
    }
    // Another spelling of a path is the same place.
    work.write("job.sql", job.replace("'out'", "'./out/'").replace("'in'", "'./in/'")).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["0 3", "1 3"]);
}

#[test]
fn a_second_process_on_a_checkpoint_is_refused_until_the_first_is_gone() {
    let work = Work::copying("");
    let mut first = work.write("in/a", records(0..3)).start(FOLLOW);
    first.until(|| work.rows("out") == ids(0..3));
    work.run(CATCH_UP).exits(2, &["in use by another process"]);
    work.write("in/b", records(3..6));
    first.until(|| work.rows("out") == ids(0..6));
    drop(first);
    work.write("in/c", records(6..9)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..9));
}

#[test]
fn no_room_for_the_sink_fails_the_run_and_a_restart_with_room_finishes() {
    let work = Work::copying("max_files_per_epoch = 1");
    work.write("in/a", records(0..3)).write("in/b", records(3..20_000));
    work.run_cramped(CATCH_UP).exits(1, &["cannot write out/", "too large"]);
    assert_eq!(work.rows("out"), ids(0..3));
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..20_000));
    assert_eq!(work.files("out/.staging"), [""; 0]);
}

#[test]
fn no_room_for_the_checkpoint_fails_the_run_and_a_restart_with_room_finishes() {
    let work = counting("SELECT count(DISTINCT md5(CAST(id AS STRING))) AS n, count(*) AS m FROM events");
    work.write("in/a", records(0..3)).run(CATCH_UP).ok();
    work.write("in/b", records(0..10_000)).run_cramped(CATCH_UP).exits(1, &["cannot write ck/", "too large"]);
    assert_eq!(work.rows("out"), ["3 3"]);
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["10000 10003"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_fills_up_is_named_and_freeing_it_is_the_cure() {
    for full in ["out", "ck"] {
        let work = Work::copying("");
        let [files, checkpoint] =
            ["", "ck"].map(|name| Faulty::new(Folder::open(work.path(name).to_str().unwrap()).unwrap()));
        let mut options = RunOptions::default();
        options.checkpoint = Some(Folder::new(checkpoint.clone()));
        let (job, root) = (work.write("in/a", records(0..3)).read("job.sql"), Folder::new(files.clone()));
        let mut run = Embedded::start(&job, &root, options.clone()).await.unwrap();
        run.next().await.unwrap();

        let disk = if full == "out" { files } else { checkpoint };
        disk.set_full(true);
        work.write("in/b", records(3..6));
        let error = run.query.await_termination().await.unwrap_err().to_string();
        assert_mentions(&error, &[&format!("/{full}/"), "the disk is full"]);
        assert_eq!(work.rows("out"), ids(0..3));

        disk.set_full(false);
        options.trigger = Trigger::AvailableNow;
        Embedded::start(&job, &root, options).await.unwrap().query.await_termination().await.unwrap();
        assert_eq!(work.rows("out"), ids(0..6));
    }
}

#[test]
fn committed_output_that_was_deleted_before_it_was_published_is_warned_of() {
    let work = Work::copying("");
    work.edit_job("'out', format = 'json'", "'out', format = 'json', partition_by = 'part'");
    work.edit_job("SELECT id", "SELECT id, 1 AS part");
    // A file in the place of the folder fails the publishing.
    work.write("out/part=1", "").write("in/a", records(0..3)).run(CATCH_UP).exits(1, &["out/"]);
    fs::remove_file(work.path("out/part=1")).unwrap();
    fs::remove_dir_all(work.path("out/.staging")).unwrap();
    work.run(CATCH_UP).exits(0, &["warning", "epoch 0", "those rows are lost"]);
}

#[test]
fn output_that_could_not_be_published_is_published_by_the_restart() {
    let work = Work::copying("");
    work.edit_job("'out', format = 'json'", "'out', format = 'json', partition_by = 'part'");
    work.edit_job("SELECT id", "SELECT id, 1 AS part");
    work.write("out/part=1", "").write("in/a", records(0..3)).run(CATCH_UP).exits(1, &["cannot", "out/part=1"]);
    fs::remove_file(work.path("out/part=1")).unwrap();
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ids(0..3));
}
