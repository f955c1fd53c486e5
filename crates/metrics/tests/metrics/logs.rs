//! Log lines, and the buffer that keeps them.

use std::sync::{Arc, Mutex};

use rillway_metrics::{Level, LogLayer, LogLine, Logs};
use tracing_subscriber::layer::SubscriberExt;

fn line(query: &str, level: Level, message: &str) -> LogLine {
    let mut line = LogLine::new(level, message);
    line.query = Some(query.to_owned());
    line
}

#[test]
fn a_line_takes_its_place_from_its_spans_and_other_libraries_only_warn() {
    let (logs, printed) = (Logs::default(), Arc::new(Mutex::new(Vec::new())));
    let out = Arc::clone(&printed);
    let layer = LogLayer::new(logs.clone(), Level::Warn, move |line| out.lock().unwrap().push(line.message.clone()));
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        let _query = tracing::error_span!(target: "rillway_driver", "query", query = "q").entered();
        let _task = tracing::error_span!(target: "rillway_stages", "task", epoch = 7_u64, task = 2_usize).entered();
        tracing::info!(target: "rillway_stages", rows = 3, "kept");
        tracing::debug!(target: "rillway_stages", "too fine");
        tracing::info!(target: "aws", "a secret");
        tracing::warn!(target: "aws", "printed");
    });
    let kept = logs.of("q");
    assert_eq!(Vec::from_iter(kept.iter().map(|line| line.message.as_str())), ["kept", "printed"]);
    assert_eq!((kept[0].epoch, kept[0].task, &kept[0].fields["rows"]), (Some(7), Some(2), &3.into()));
    assert_eq!(*printed.lock().unwrap(), ["printed"]);
}

#[test]
fn the_buffer_is_bounded_and_chatter_does_not_push_out_a_warning() {
    let logs = Logs::default();
    logs.push(line("q", Level::Warn, &"é".repeat(100_000)));
    (0..2_000).for_each(|number| logs.push(line("q", Level::Info, &number.to_string())));
    let kept = logs.of("q");
    assert_eq!((kept.len(), kept[0].message.chars().count(), kept[499].message.as_str()), (500, 1_001, "1999"));

    (0..3_000).for_each(|number| logs.push(line(&number.to_string(), Level::Info, "")));
    assert!((0..3_000).filter(|number| !logs.of(&number.to_string()).is_empty()).count() <= 2_000);
}

#[test]
fn the_lines_of_a_worker_arrive_with_its_name() {
    let (worker, driver) = (Logs::default(), Logs::default());
    worker.push(line("q", Level::Warn, "far away"));
    let sent = serde_json::to_string(&worker.take("q")).unwrap();
    driver.extend_from("w1", serde_json::from_str::<Vec<LogLine>>(&sent).unwrap());
    assert!(worker.of("q").is_empty());
    assert_eq!((driver.of("q")[0].worker.as_deref(), driver.of("q")[0].message.as_str()), (Some("w1"), "far away"));
}
