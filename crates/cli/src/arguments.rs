//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, ValueEnum};
use rillway::Trigger;

/// Keeps the answer of a SQL query current over streams, exactly once.
#[derive(Debug, Parser)]
#[command(
    name = "rillway",
    version,
    after_help = "Exit status: 0 done, 1 the run failed, 2 the job was refused before it read any data."
)]
pub(crate) enum Command {
    /// Run a job as a stream
    Run(Run),
    /// Run a job once, over all that its sources hold now
    Batch(JobFile),
    /// Show a job's incremental plan: what is kept in state, and what frees it
    Explain(JobFile),
}

#[derive(Debug, Args)]
pub(crate) struct JobFile {
    /// The job's SQL file
    pub(crate) job: PathBuf,
    /// Change a setting: time_zone, state.backend or state.ttl
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    pub(crate) settings: Vec<(String, String)>,
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    #[command(flatten)]
    pub(crate) file: JobFile,
    /// Where to keep the log and the state. Without it, every run starts from nothing
    #[arg(long, value_name = "DIR|URL")]
    pub(crate) checkpoint: Option<String>,
    /// When epochs start: an interval such as '5 seconds', once, or available-now [default: as soon as there is data]
    #[arg(long)]
    pub(crate) trigger: Option<Trigger>,
    /// Into how many partitions work is cut [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) partitions: Option<u16>,
    /// Append one line of JSON for each epoch to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) progress: Option<PathBuf>,
    /// What runs the operators
    #[arg(long, value_enum, default_value_t)]
    pub(crate) executor: Executor,
    /// End the stream when the run ends, so that every window is written
    #[arg(long)]
    pub(crate) drain: bool,
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub(crate) enum Executor {
    /// Tasks for each epoch
    #[default]
    Microbatch,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
