//! The log on stderr, printed above any progress lines.

use std::fmt;
use std::io::{self, Write};

use indicatif::{MultiProgress, ProgressDrawTarget};
use rillway_metrics::{Level, LogLayer, LogLine, Logs};
use serde_json::Value;
use tracing_subscriber::layer::SubscriberExt;

use crate::telemetry::{LogFlags, LogFormat};

/// Sends the libraries' messages to stderr, and gives the place for progress lines.
pub(crate) fn install(flags: &LogFlags) -> MultiProgress {
    let (bars, format, level) = (MultiProgress::new(), flags.log_format, flags.level());
    if format == LogFormat::Json {
        bars.set_draw_target(ProgressDrawTarget::hidden());
    }
    let above = bars.clone();
    let write = move |line: &LogLine| match format {
        LogFormat::Plain => print(&above, &plain(line, level > Level::Warn)),
        LogFormat::Json => print(&above, &json(line)),
    };
    // What libraries write to `log` stays out: it is about their own retries, and a failure that lasts comes as an error.
    let subscriber = tracing_subscriber::registry().with(LogLayer::new(Logs::global().clone(), level, write));
    // It fails only if there is one already.
    let _ = tracing::subscriber::set_global_default(subscriber);
    bars
}

pub(crate) fn print_error(bars: &MultiProgress, flags: &LogFlags, error: &dyn fmt::Display) {
    match flags.log_format {
        LogFormat::Plain => print(bars, &format!("error: {error}")),
        LogFormat::Json => print(bars, &json(&LogLine::new(Level::Error, &error.to_string()))),
    }
}

fn print(bars: &MultiProgress, line: &str) {
    // With stderr closed there is nowhere left to say so.
    let _ = bars.suspend(|| io::stderr().write_all(format!("{line}\n").as_bytes()));
}

fn json(line: &LogLine) -> String {
    serde_json::to_string(line).unwrap_or_default()
}

/// With `has_place` the line ends in its query, epoch and task.
fn plain(line: &LogLine, has_place: bool) -> String {
    let level = match line.level {
        // `error` is for what ends the process.
        Level::Error | Level::Warn => "warning",
        Level::Info => "info",
        Level::Debug => "debug",
        Level::Trace => "trace",
    };
    let place: [(&str, Value); 5] = [
        ("query", line.query.as_deref().into()),
        ("epoch", line.epoch.into()),
        ("operator", line.operator.as_deref().into()),
        ("task", line.task.into()),
        ("worker", line.worker.as_deref().into()),
    ];
    let place = place.iter().filter(|(_, value)| has_place && !value.is_null()).map(|(name, value)| (*name, value));
    let fields = line.fields.iter().map(|(name, value)| (name.as_str(), value)).chain(place);
    let fields: String = fields.map(|(name, value)| format!(" {name}={value}")).collect();
    // A message may quote a record, which must not drive the terminal.
    let shown = |letter: char| match letter {
        '\n' | '\t' => letter.to_string(),
        _ if letter.is_control() => letter.escape_default().to_string(),
        _ => letter.to_string(),
    };
    format!("{level}: {}{fields}", line.message).chars().map(shown).collect()
}
