//! Starting, stopping, replacing and dropping queries by SQL.

use futures::FutureExt;
use futures::future::join_all;
use rillway_server::{Server, Status, Submission, limits};

use crate::rig::{Rig, until};

const SUM: &str = "SELECT sum(n) FROM numbers";

#[tokio::test]
async fn a_stopped_query_goes_on_from_its_state_when_it_is_started() {
    let rig = Rig::new().await;
    assert_eq!(rig.sql(&rig.job("Total", SUM)).await[0][..2], ["total", "running"]);
    rig.feed(1);
    rig.gets("total", &[1]).await;
    assert_eq!(rig.sql("-- pause\n stop /* a /* nested */ one */ QUERY TOTAL;").await[0][..2], ["total", "stopped"]);
    rig.feed(2);
    assert_eq!(rig.sql("SHOW QUERIES").await[0][..5], ["total", "stopped", "default", "microbatch", "0"]);
    assert_eq!(rig.sql("START QUERY total").await[0][1], "running");
    rig.gets("total", &[1, 3]).await;
    let run = rig.query("total").handle.unwrap();
    rig.sql("START QUERY total").await;
    assert!(run.is_active());
    rig.sql("RESTART QUERY total").await;
    assert!(!run.is_active());
    rig.feed(3);
    rig.gets("total", &[1, 3, 6]).await;
    assert_eq!(rig.sql("SHOW CREATE QUERY total").await, [[rig.job("Total", SUM)]]);
    assert!(rig.sql("EXPLAIN QUERY total").await[0][0].contains("sum(n)"));
}

#[tokio::test]
async fn a_header_names_a_query_and_says_how_it_runs() {
    let rig = Rig::new().await;
    let header = "CREATE QUERY `a``b` WITH (trigger = '50 milliseconds', executor = continuous, partitions = 3) AS";
    rig.sql(&format!("{header} {}", rig.copy("out"))).await;
    rig.feed(1);
    rig.gets("out", &[1]).await;
    until(|| rig.query("a`b").last_progress.is_some()).await;
    let query = rig.query("a`b");
    assert_eq!((&*query.trigger, &*query.executor, query.partitions), ("50 milliseconds", "continuous", 3));
    assert_eq!(query.last_progress.unwrap().name, "a`b");
}

#[tokio::test]
async fn a_dropped_query_leaves_nothing_and_its_name_starts_afresh() {
    let rig = Rig::new().await;
    rig.feed(5);
    rig.sql(&rig.job("total", SUM)).await;
    rig.gets("total", &[5]).await;
    rig.sql("DROP QUERY total").await;
    assert_eq!((rig.names(), rig.files().await), (vec![], vec![]));
    rig.refuses("DROP QUERY total", "there is no query `total`").await;
    rig.sql("DROP QUERY IF EXISTS total").await;
    rig.sql(&rig.job("total", SUM)).await;
    rig.gets("total", &[5, 5]).await;
}

#[tokio::test]
async fn changed_code_takes_over_the_state() {
    let mut rig = Rig::new().await;
    rig.sql(&rig.job("total", SUM)).await;
    rig.feed(1);
    rig.gets("total", &[1]).await;
    let changed = rig.job("total", "SELECT sum(n) * 10 FROM numbers");
    rig.refuses(&changed, "CREATE OR REPLACE QUERY").await;
    rig.sql(&format!("CREATE OR REPLACE QUERY AS {changed}")).await;
    rig.feed(2);
    rig.gets("total", &[1, 30]).await;
    rig.reopen(|rig| rig.feed(3)).await;
    rig.gets("total", &[1, 30, 60]).await;
}

#[tokio::test]
async fn state_is_dropped_only_with_consent_and_the_client_is_told() {
    let rig = Rig::new().await;
    rig.sql(&rig.job("total", SUM)).await;
    rig.feed(5);
    rig.gets("total", &[5]).await;
    let (run, changed) = (rig.query("total").handle.unwrap(), rig.job("total", "SELECT min(n) FROM numbers"));
    rig.refuses(&format!("CREATE OR REPLACE QUERY AS {changed}"), "allow_drop").await;
    assert!(run.is_active());
    let answer = rig.sql(&format!("CREATE OR REPLACE QUERY WITH (allow_drop = true) AS {changed}")).await.concat();
    assert!(answer.iter().any(|text| text.contains("is dropped") && text.contains("starts empty")), "{answer:?}");
    rig.feed(7);
    rig.gets("total", &[5, 7]).await;
}

#[tokio::test]
async fn a_refused_change_leaves_the_old_code_running_and_stored() {
    let mut rig = Rig::new().await;
    rig.sql(&rig.job("total", SUM)).await;
    rig.feed(1);
    rig.gets("total", &[1]).await;
    rig.refuses(&format!("CREATE OR REPLACE QUERY AS {}", rig.job("total", "SELECT m FROM numbers")), "`m`").await;
    rig.refuses(&format!("CREATE OR REPLACE QUERY total AS {}", rig.job("renamed", SUM)), "another query").await;
    // This one fails only after the old code has been stopped.
    let nowhere = rig.job("total", "SELECT -sum(n) FROM numbers").replace("'probe'", "'probe', opens = false");
    rig.refuses(&format!("CREATE OR REPLACE QUERY AS {nowhere}"), "cannot be opened").await;
    rig.feed(2);
    rig.gets("total", &[1, 3]).await;
    rig.reopen(|rig| rig.feed(3)).await;
    rig.gets("total", &[1, 3, 6]).await;
}

#[tokio::test]
async fn the_queries_of_a_job_start_together_or_not_at_all() {
    let rig = Rig::new().await;
    let job = rig.copy("a") + "; CREATE SINK b WITH (connector = 'probe'); INSERT INTO b SELECT -n FROM numbers";
    rig.feed(1);
    rig.refuses(&job.replace("'probe')", "'probe', opens = false)"), "cannot be opened").await;
    assert_eq!((rig.names(), rig.files().await, rig.probes.deliveries("a")), (vec![], vec![], 0));
    rig.refuses(&format!("CREATE QUERY both AS {job}"), "a name is for one INSERT").await;
    assert_eq!(rig.sql(&job).await.len(), 2);
    rig.gets("a", &[1]).await;
    rig.gets("b", &[-1]).await;
    rig.sql("DROP QUERY a").await;
    rig.feed(2);
    rig.gets("b", &[-1, -2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_clients_that_race_for_a_name_one_wins() {
    let rig = Rig::new().await;
    let results = join_all((0..4).map(|_| rig.server.submit(Submission::new(rig.copy("out"))))).await;
    assert_eq!(results.iter().flatten().count(), 1);
    rig.feed(1);
    rig.gets("out", &[1]).await;
}

#[tokio::test]
async fn a_change_is_carried_through_when_its_client_goes_away() {
    let rig = Rig::new().await;
    assert!(rig.server.submit(Submission::new(rig.copy("out"))).now_or_never().is_none());
    rig.feed(1);
    rig.gets("out", &[1]).await;
    assert_eq!(rig.query("out").status, Status::Running);
}

#[tokio::test]
async fn two_jobs_cannot_share_the_name_of_a_memory_sink() {
    let rig = Rig::new().await;
    let job = rig.source() + "CREATE SINK t WITH (connector = 'memory'); INSERT INTO t SELECT n FROM numbers";
    rig.sql(&job).await;
    rig.refuses(&format!("CREATE QUERY other AS {job}"), "the query `t` has a memory sink `t`").await;
}

#[tokio::test]
async fn wrong_statements_are_refused_with_their_cure() {
    let rig = Rig::new().await;
    let with = |options: &str| format!("CREATE QUERY q WITH ({options}) AS {}", rig.copy("out"));
    for (sql, words) in [
        (with("triger = 'once'"), "Did you mean `trigger`?"),
        (with("trigger = 'often'"), "is not a trigger"),
        (with("trigger = continuous, executor = microbatch"), "Leave out the executor"),
        (with("executor = 'fast'"), "Use microbatch or continuous"),
        (with("partitions = 0"), "from 1 to 1024"),
        (with("drain = true"), "once or available-now"),
        (with("trigger 'once'"), "expected options such as"),
        (format!("CREATE QUERY q\nAS\n{}SELECT", rig.source()), "line 4"),
        (format!("CREATE QUERY q {}", rig.copy("out")), "expected AS"),
        (rig.source(), "together with their INSERT"),
        ("STOP QUERY".to_owned(), "expected a name"),
        ("STOP QUERY `open".to_owned(), "expected a name"),
        ("STOP QUERY a; STOP QUERY b".to_owned(), "one at a time"),
        ("STOP everything".to_owned(), "followed by QUERY name"),
        (rig.copy("out") + &" ".repeat(limits::SQL_BYTES), "limit of 1 MiB"),
    ] {
        rig.refuses(&sql, words).await;
    }
    assert_eq!((rig.names(), rig.files().await), (vec![], vec![]));
}

#[test]
fn only_statements_with_effects_are_described_without_being_run() {
    for sql in ["STOP QUERY a", "/* job */ SET time_zone = 'UTC'; INSERT INTO a SELECT 1", "drop query if exists a"] {
        assert_eq!(Server::command_schema(sql).unwrap().field(0).name(), "name");
    }
    for sql in ["SELECT 'STOP QUERY a'", "SHOW QUERIES", "-- CREATE\nVALUES (1)", ""] {
        assert!(Server::command_schema(sql).is_none());
    }
}
