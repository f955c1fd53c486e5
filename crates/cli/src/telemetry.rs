//! The flags that every command has for its log, and the export of metrics.

use std::sync::atomic::{AtomicBool, Ordering};

use clap::{Args, CommandFactory, FromArgMatches, ValueEnum};
use rillway::{Error, Observer, Result};
use rillway_metrics::{Exporter, Level, Metrics};

use crate::arguments::Command;

const EXPORTING: [&str; 2] = ["run", "serve"];

static IS_EXPORTING: AtomicBool = AtomicBool::new(false);

#[derive(Debug, Args)]
pub(crate) struct LogFlags {
    /// How messages are written to stderr
    #[arg(long, global = true, value_enum, default_value = "plain", help_heading = "Monitoring")]
    pub(crate) log_format: LogFormat,
    /// The least that a message must matter to be written
    #[arg(long, global = true, value_enum, default_value = "warn", help_heading = "Monitoring")]
    log_level: LogLevel,
}

#[derive(Debug, Args)]
struct ExportFlags {
    /// Send metrics to this OpenTelemetry collector, such as http://localhost:4318
    /// [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Monitoring")]
    otlp_endpoint: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Plain,
    Json,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

/// Where a command sends its metrics, if it is one that has any.
pub(crate) struct Export(Option<ExportFlags>);

/// Every command, with all of its flags.
pub(crate) fn command_line() -> clap::Command {
    let add = |command: clap::Command, name| command.mut_subcommand(name, ExportFlags::augment_args);
    EXPORTING.into_iter().fold(LogFlags::augment_args(Command::command()), add)
}

/// Reads the command line, or ends the process with what is wrong with it.
pub(crate) fn parse() -> (Command, LogFlags, Export) {
    let matches = command_line().get_matches();
    let read = || {
        let exporting = matches.subcommand().filter(|(name, _)| EXPORTING.contains(name));
        let export = exporting.map(|(_, matches)| ExportFlags::from_arg_matches(matches)).transpose()?;
        Ok((Command::from_arg_matches(&matches)?, LogFlags::from_arg_matches(&matches)?, Export(export)))
    };
    read().unwrap_or_else(|error: clap::Error| error.exit())
}

impl LogFlags {
    pub(crate) fn level(&self) -> Level {
        match self.log_level {
            LogLevel::Error => Level::Error,
            LogLevel::Warn => Level::Warn,
            LogLevel::Info => Level::Info,
            LogLevel::Debug => Level::Debug,
            LogLevel::Trace => Level::Trace,
        }
    }
}

impl Export {
    /// Exports while `command` runs, and once more after it, so that a short run is seen too.
    pub(crate) async fn during(self, command: impl Future<Output = Result<()>>) -> Result<()> {
        let variable = |name: &str| std::env::var(name).ok();
        let exporter =
            self.0.map(|flags| Exporter::new(Metrics::global().clone(), flags.otlp_endpoint.as_deref(), &variable));
        let exporter = exporter.transpose().map_err(|error| Error::Refused(error.to_string()))?;
        let Some(exporter) = exporter.flatten() else { return command.await };
        IS_EXPORTING.store(true, Ordering::Relaxed);
        let result = tokio::select! {
            result = command => result,
            never = exporter.run() => match never {},
        };
        if let Err(error) = exporter.export().await {
            tracing::warn!("{error}");
        }
        result
    }
}

/// What a run needs to have its metrics exported. Without an export it is spared the counting.
pub(crate) fn observer() -> Option<Observer> {
    IS_EXPORTING.load(Ordering::Relaxed).then(|| Metrics::global().observer())
}
