//! A job that is edited between runs.

use std::fs;

use crate::fixture::*;

const EXPLAIN: &str = "explain job.sql --checkpoint ck";

fn checkpoint(work: &Work) -> Vec<(Vec<u8>, String)> {
    work.files("ck").into_iter().map(|name| (fs::read(work.path(&name)).unwrap(), name)).collect()
}

#[test]
fn sources_and_inserts_swapped_and_a_filter_edited_keep_their_state_through_a_kill() {
    let events = source("id BIGINT", "");
    let clicks = events.replace("events", "clicks").replace("'in'", "'clicks'");
    let sinks = sink("complete") + &sink("complete").replace("result", "second").replace("'out'", "'second'");
    let sum = |arms: [&str; 2]| {
        format!(
            "INSERT INTO result SELECT sum(id) AS n FROM (SELECT * FROM {} UNION ALL SELECT * FROM {});",
            arms[0], arms[1]
        )
    };
    let count = "INSERT INTO second SELECT count(*) AS n FROM clicks WHERE id > 0;";
    let work = Work::new(&format!("{events} {clicks} {sinks} {} {count}", sum(["events", "clicks"])));
    let mut run = work.write("in/a", records(0..4)).write("clicks/a", records(10..12)).start(FOLLOW);
    run.until(|| work.rows("out") == ["27"] && work.rows("second") == ["2"]);
    drop(run);

    let count = count.replace("> 0", "> 12");
    work.write("job.sql", format!("{clicks} {events} {sinks} {count} {}", sum(["clicks", "events"])));
    work.write("in/b", records(4..5)).write("clicks/b", records(12..14)).run(CATCH_UP).ok();
    assert_eq!([work.rows("out"), work.rows("second")], [["56"], ["3"]]);
}

#[test]
fn explain_says_what_a_restart_does_and_dropping_needs_the_flag() {
    let query = "SELECT id, sum(id) AS total, max(id) AS most FROM events GROUP BY id";
    let work = Work::new(&format!("{} {} INSERT INTO result {query};", source("id INT", ""), sink("complete")));
    assert_mentions(&work.run(EXPLAIN).ok().stdout, &["starts from nothing"]);
    assert!(!work.path("ck").exists());
    let mut run = work.write("in/a", records(1..3)).start(FOLLOW);
    run.until(|| work.rows("out") == ["1 1 1", "2 2 2"]);
    assert_mentions(&work.run(EXPLAIN).ok().stdout, &["`aggregate by id` is kept"]);
    drop(run);

    work.edit_job("id INT", "id BIGINT");
    work.edit_job("max(id) AS most", "count(*) AS n");
    let before = checkpoint(work.write("in/b", records(2..4)));
    let fates =
        ["id is migrated: from INT to BIGINT", "sum(id) is kept", "count(*) starts empty", "max(id) is dropped"];
    assert_mentions(&work.run(EXPLAIN).exits(2, &["`max(id)`", "--allow-drop"]).stdout, &fates);
    assert_mentions(&work.run(&format!("{EXPLAIN} --allow-drop")).ok().stdout, &fates);
    work.run(CATCH_UP).exits(2, &["`max(id)`", "--allow-drop"]);
    assert!(checkpoint(&work) == before);

    work.run(&format!("{CATCH_UP} --allow-drop")).exits(0, &["warning", "`count(*)`", "starts empty", "is dropped"]);
    assert_eq!(work.rows("out"), ["1 1 0", "2 4 1", "3 3 1"]);
    work.run(CATCH_UP).ok();

    // The epoch from before the change stays as it was, to be read and to be gone back to.
    work.run("rollback ck --to 0").exits(0, &[]);
    work.edit_job("id BIGINT", "id INT");
    work.edit_job("count(*) AS n", "max(id) AS most");
    work.run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["1 1 1", "2 4 2", "3 3 3"]);
}

#[test]
fn rows_that_were_committed_and_not_published_keep_their_columns() {
    let work = Work::copying("");
    work.edit_job("'file', path = 'out'", "'console'");
    // A closed pipe fails the delivery, which leaves the rows committed and staged.
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = work.write("in/a", records(0..1)).command(BINARY);
    Process::start_with(command.args(CATCH_UP.split(' ')), Some(writer.into()), None).wait().exits(1, &["closed"]);

    let before = checkpoint(&work);
    work.edit_job("'console', format = 'json'", "'console', format = 'json', output_mode = 'update'");
    assert_eq!(work.run(CATCH_UP).exits(2, &["append mode"]).stdout, "");
    assert!(checkpoint(&work) == before);

    work.edit_job(", output_mode = 'update'", "");
    work.edit_job("SELECT id", "SELECT 'new' AS version, id");
    let printed = work.write("in/b", records(1..2)).run(CATCH_UP).ok().stdout;
    assert_eq!(printed, "{\"id\":0}\n{\"version\":\"new\",\"id\":1}\n");
}
