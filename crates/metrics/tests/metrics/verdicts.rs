//! Why there is no output.

use rillway_metrics::Cause;
use rillway_metrics::view::Run;

use crate::rig::{BOTH, COPY, DECLARED, Rig, WINDOWS, file_job, write};

/// The verdict has `cause`, and its sentence and cure have each of `parts`.
#[track_caller]
fn expect(rig: &Rig, cause: Cause, parts: &[&str]) {
    let verdict = rig.view().verdict();
    let text = format!("{} {}", verdict.sentence, verdict.cure.unwrap_or_default());
    assert!(verdict.cause == cause && parts.iter().all(|part| text.contains(part)), "{:?}: {text}", verdict.cause);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_never_spoke_is_named_before_any_epoch_and_after() {
    let rig = Rig::new();
    let query = rig.start(BOTH).await;
    assert_eq!(rig.until(|view| !view.sources.is_empty()).await.epoch, None);
    expect(&rig, Cause::NoInput, &["the source `a`, which has never had a row"]);

    let view = rig.feed("a", &[("x", 1), ("x", 100)]).await;
    expect(&rig, Cause::Held, &["the source `b`, which has never had a row", "`idle_timeout = '1 minute'` on `b`"]);
    assert_eq!(view.pipeline.nodes[view.verdict().node.unwrap()].name.as_deref(), Some("b"));
    assert_eq!(rig.value("rillway_source_holds_watermark", &[("source", "b")]), Some(1.0));

    rig.feed("b", &[("x", 20)]).await;
    expect(&rig, Cause::Flowing, &[]);
    rig.pass(300);
    expect(&rig, Cause::Held, &["held at 2027-01-15 12:00:20 UTC by the source `b`", "no row for 5 minutes"]);
    rig.feed("b", &[("x", 98)]).await;
    rig.pass(300);
    expect(&rig, Cause::NoInput, &["by the source `b`", "Only a later row"]);
    query.stop().await.unwrap();
    expect(&rig, Cause::Ended, &[]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_source_no_longer_holds_the_watermark() {
    let rig = Rig::new();
    let query = rig.start_job(&(DECLARED.replacen("'memory'", "'memory', idle_timeout = '1 minute'", 1) + BOTH)).await;
    rig.feed("b", &[("x", 1), ("x", 100)]).await;
    expect(&rig, Cause::Held, &["the source `a`", "It is passed over"]);
    rig.pass(61);
    rig.until(|view| view.rows_out.total == 1).await;
    assert_eq!(rig.value("rillway_source_idle", &[("source", "a")]), Some(1.0));
    assert_eq!(rig.value("rillway_source_holds_watermark", &[("source", "a")]), Some(0.0));
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_partition_that_holds_the_watermark_is_named() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    write(folder.path(), "site=east/1.json", &["1", "30"]);
    write(folder.path(), "site=west/1.json", &["1"]);
    let query = rig.start_job(&file_job(folder.path(), "watermark_per_partition = true")).await;
    rig.until(|view| view.rows_in.total == 3).await;
    rig.pass(60);
    expect(&rig, Cause::Held, &["00:01:00 UTC by partition `site=west` of `logs`"]);
    let lag = |site| rig.value("rillway_partition_watermark_lag_seconds", &[("partition", site)]).unwrap();
    assert_eq!(lag("site=west") - lag("site=east"), 29.0 * 60.0);
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn open_windows_silence_late_rows_and_a_poisoned_watermark_are_told_apart() {
    let rig = Rig::new();
    let query = rig.start(WINDOWS).await;
    rig.feed("a", &[("x", 1)]).await;
    expect(&rig, Cause::Open, &["0 seconds behind the newest row of the source `a`", "keeps 1 row"]);
    rig.pass(60);
    expect(&rig, Cause::NoInput, &["no row for 60 seconds", "--drain"]);

    rig.feed("a", &[("x", -100), ("y", -100)]).await;
    expect(&rig, Cause::Open, &[]);
    rig.pass(5);
    expect(&rig, Cause::AllLate, &["Every row of `a`", "2 rows", "DELAY"]);

    rig.feed("a", &[("x", 1_000_000)]).await;
    expect(&rig, Cause::Flowing, &[]);
    rig.feed("a", &[("x", 70)]).await;
    rig.pass(5);
    expect(&rig, Cause::Poisoned, &["2027-01-27", "max_future"]);
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_that_passes_nothing_is_named() {
    let rig = Rig::new();
    let query = rig.start(&format!("{COPY} WHERE key = 'rare'")).await;
    rig.until(|view| !view.sources.is_empty()).await;
    expect(&rig, Cause::NoInput, &["There is no input: `a` has had no row"]);
    rig.feed("a", &[("x", 1), ("y", 1)]).await;
    expect(&rig, Cause::Swallowed, &["Rows stop at `filter", "2 rows"]);
    rig.feed("a", &[("rare", 1)]).await;
    rig.feed("a", &[("x", 1)]).await;
    rig.pass(60);
    expect(&rig, Cause::NoInput, &["60 seconds"]);
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_records_are_named_whether_they_are_skipped_or_fatal() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    write(folder.path(), "1.json", &["not json"]);
    let failing = rig.start_job(&file_job(folder.path(), "on_error = 'fail'")).await;
    let error = failing.await_termination().await.unwrap_err().to_string();
    expect(&rig, Cause::Failed, &["1.json line 1"]);
    assert_eq!(rig.metrics.logs().of("out")[0].message, error);

    let query = rig.start_job(&file_job(folder.path(), "on_error = 'skip'")).await;
    rig.until(|view| view.run == Run::Running && view.bad_rows.total == 1).await;
    rig.pass(5);
    expect(&rig, Cause::AllBad, &["`logs`", "dead_letter"]);
    query.stop().await.unwrap();
}
