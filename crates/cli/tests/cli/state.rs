//! `rillway state`.

use crate::fixture::{BINARY, CATCH_UP, Ended, Process, Work, sink, source};

fn counting() -> Work {
    let (events, sink) = (source("page STRING, ms BIGINT", ""), sink("update"));
    let query = "SELECT page, count(*) AS views, avg(ms) FROM events GROUP BY page";
    let work = Work::new(&format!("{events} {sink} INSERT INTO result {query};"));
    for (file, rows) in [("in/a.json", r#"{"page": "/", "ms": 10}"#), ("in/b.json", r#"{"page": "/", "ms": 15}"#)] {
        work.write(file, rows).run(CATCH_UP).exits(0, &[]);
    }
    std::fs::remove_file(work.path("job.sql")).unwrap();
    work
}

fn state(work: &Work, arguments: &[&str]) -> Ended {
    Process::start(work.command(BINARY).arg("state").args(arguments)).wait()
}

#[test]
fn state_is_listed_and_queried_at_any_epoch_without_the_job_and_nothing_changes() {
    let work = counting();
    let contents =
        || Vec::from_iter(work.files("ck").into_iter().map(|it| (std::fs::read(work.path(&it)).unwrap(), it)));
    let (before, all) = (contents(), "SELECT * FROM result_aggregate");
    let listing = state(&work, &["ck", "--format", "json"]).ok().stdout;
    let listing: serde_json::Value = serde_json::from_str(&listing).unwrap();
    assert_eq!(listing["name"], "result_aggregate");
    assert_eq!(listing["columns"], "page STRING, views BIGINT, avg_ms DOUBLE");
    assert_eq!((&listing["epoch"], &listing["rows"]), (&1.into(), &1.into()));
    assert_eq!(state(&work, &["ck", all, "--format", "csv"]).ok().stdout, "page,views,avg_ms\n/,2,12.5\n");
    let first = state(&work, &["ck", all, "--epoch", "0", "--query", "result"]).ok().stdout;
    assert!(first.contains("| /    | 1     | 10.0   |\n") && first.ends_with("1 row\n"), "{first}");
    assert_eq!(contents(), before);
}

#[test]
fn a_mistake_is_refused_with_its_cure_and_damage_is_named() {
    let work = counting();
    state(&work, &["ck", "--epoch", "9"]).exits(2, &["retains the epochs 0 to 1"]);
    state(&work, &["ck", "SELECT * FROM result_agregate"]).exits(2, &["result_aggregate"]);
    state(&work, &["in"]).exits(2, &["there is no checkpoint"]);
    let file = work.files("ck/result/state").pop().unwrap();
    work.write(&file, "scribble");
    state(&work, &["ck", "SELECT * FROM result_aggregate"]).exits(1, &[&format!("{file} is damaged")]);
}
