//! What the metrics say as time passes.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rillway::{Epoch, Event, Trigger};
use rillway_metrics::view::Run;
use rillway_metrics::{Kind, Metrics, Span};

use crate::rig::{COPY, Rig, WINDOWS, file_job, write};

#[tokio::test(flavor = "multi_thread")]
async fn rates_fall_to_zero_and_ages_grow_while_a_query_is_idle() {
    let rig = Rig::new();
    let query = rig.start(COPY).await;
    for _ in 0..25 {
        rig.feed("a", &[("x", 0), ("y", 0)]).await;
        rig.pass(1);
    }
    let read = |name| rig.value(name, &[("query", "out")]).unwrap();
    assert_eq!((read("rillway_input_rate"), read("rillway_output_rate")), (2.0, 2.0));
    rig.pass(5);
    assert_eq!(read("rillway_input_rate"), 1.0);
    rig.pass(1_000);
    assert_eq!((read("rillway_input_rate"), read("rillway_input_rows_total")), (0.0, 50.0));
    assert_eq!((read("rillway_checkpoint_age_seconds"), read("rillway_source_silence_seconds")), (1_006.0, 1_006.0));
    assert_eq!((read("rillway_watermark_lag_seconds"), read("rillway_pending_age_seconds")), (1_030.0, 0.0));

    rig.feed("a", &[("x", 0)]).await;
    rig.pass(1);
    assert_eq!(read("rillway_input_rate"), 0.1);
    rig.pass(-5_000);
    assert_eq!(rig.feed("a", &[("x", 0)]).await.checkpoint_age, 0.0);
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_epoch_that_does_not_end_shows_as_pending() {
    let rig = Rig::new();
    let query = rig.start(COPY).await;
    rig.feed("a", &[("x", 0)]).await;
    rig.metrics.observer()("out", &Event::Began(Epoch(1)));
    rig.pass(90);
    assert_eq!(rig.value("rillway_pending_age_seconds", &[]), Some(90.0));
    assert_eq!(rig.view().verdict().sentence, "An epoch has been under way for 90 seconds, and nothing was committed.");
    assert_eq!(rig.feed("a", &[("x", 0)]).await.pending_age, 0.0);
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn history_fills_in_the_silence_and_stays_bounded() {
    let rig = Rig::new();
    let query = rig.start(WINDOWS).await;
    rig.feed("a", &[("x", 0), ("y", 0), ("z", 0)]).await;
    rig.pass(3);
    let points = rig.metrics.history("out", Span::Minutes);
    let figures = points.iter().map(|point| (point.rows_in, point.state_rows, point.watermark_lag));
    assert_eq!(Vec::from_iter(figures), [(3.0, 3, Some(1.0)), (0.0, 3, Some(2.0)), (0.0, 3, Some(3.0))]);

    rig.pass(1_000_000);
    for (span, length) in [(Span::Minutes, 300), (Span::Hour, 240), (Span::Day, 240)] {
        let points = rig.metrics.history("out", span);
        assert_eq!(points.len(), length);
        assert!(points.iter().all(|point| point.rows_in == 0.0 && point.state_rows == 3));
    }
    query.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn totals_last_over_restarts_and_go_with_the_query() {
    let rig = Rig::new();
    let first = rig.start(WINDOWS).await;
    rig.feed("a", &[("x", 0)]).await;
    first.stop().await.unwrap();
    assert_eq!(rig.value("rillway_query_running", &[]), Some(0.0));
    rig.metrics.failed("out", "no such table");
    rig.metrics.failed("out", "no such table");
    let second = rig.start(WINDOWS).await;
    rig.feed("a", &[("y", 0)]).await;
    let values =
        ["rillway_restarts_total", "rillway_failures_total", "rillway_input_rows_total", "rillway_query_failed"];
    assert_eq!(values.map(|name| rig.value(name, &[]).unwrap()), [3.0, 2.0, 2.0, 0.0]);

    // Events of a run that is still ending bring nothing back.
    rig.metrics.forget("out");
    second.stop().await.unwrap();
    assert_eq!((rig.metrics.prometheus().as_str(), rig.metrics.logs().of("out").len()), ("", 0));

    let third = rig.start(WINDOWS).await;
    assert_eq!(rig.until(|view| view.run == Run::Running).await.state_rows, 2);
    third.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_of_many_partitions_has_a_bounded_number_of_series() {
    let (mut rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    rig.options.trigger = Trigger::AvailableNow;
    (0..300).for_each(|number| write(folder.path(), &format!("n={number}/a.json"), &["1"]));
    rig.start_job(&file_job(folder.path(), "on_error = 'fail'")).await.await_termination().await.unwrap();
    assert_eq!(rig.value("rillway_source_rows_total", &[]), Some(300.0));
    assert_eq!(rig.value("rillway_partition_rows_total", &[]), Some(256.0));
    assert_eq!(rig.value("rillway_source_backlog", &[("unit", "files")]), Some(0.0));
}

#[tokio::test]
async fn a_listener_gets_the_same_metrics_and_names_stay_text() {
    let (rig, (sender, mut received)) = (Rig::new(), tokio::sync::mpsc::unbounded_channel());
    rig.metrics.failed("a\"b\\c\nd", "refused");
    assert!(rig.metrics.prometheus().contains("\nrillway_query_failed{query=\"a\\\"b\\\\c\\nd\"} 1\n"));
    tokio::select! {
        () = rig.metrics.listen(Duration::from_millis(1), |metrics| sender.send(metrics.to_vec()).unwrap()) => panic!(),
        heard = received.recv() => assert_eq!(heard.unwrap(), rig.metrics.collect()),
    }
}

/// The names of metrics in a file of the repository.
fn named_in(path: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(Path::new("../..").join(path)).unwrap();
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("rillway_") && *word != "rillway_metrics").map(str::to_owned).collect()
}

#[test]
fn the_dashboard_and_the_alerts_name_only_metrics_that_exist_and_the_manual_names_all() {
    let metrics = Metrics::default().collect();
    let series = metrics.iter().flat_map(|metric| {
        let endings = if metric.kind == Kind::Histogram { &["_bucket", "_sum", "_count"][..] } else { &[""][..] };
        endings.iter().map(|ending| format!("{}{ending}", metric.name))
    });
    let series = BTreeSet::from_iter(series);
    for path in ["deploy/grafana-dashboard.json", "deploy/prometheus-alerts.yml"] {
        let named = named_in(path);
        assert!(named.len() > 5 && named.is_subset(&series), "{path}: {:?}", named.difference(&series));
    }
    assert_eq!(named_in("docs/monitoring.md"), metrics.iter().map(|metric| metric.name.to_owned()).collect());
}
