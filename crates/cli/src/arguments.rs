//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use rillway::{Error, Trigger};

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
    Explain(crate::explain::Explain),
    /// List a checkpoint's epochs, with their offsets and watermarks, and its rollbacks and repairs
    Log(crate::log::Log),
    /// Keep one epoch and undo those after it: the log, the state and the output
    Rollback(crate::rollback::Rollback),
    /// Move a source's offsets or reset the watermark, once, and keep the state
    Repair(crate::repair::Repair),
    /// Run a job over history, into a checkpoint that its stream then goes on from
    Backfill(crate::backfill::Backfill),
    /// List the state tables in a checkpoint, or query them
    State(crate::state::State),
    /// Run SQL on a server: read its memory sinks and state, and start and stop its queries
    Sql(crate::shell::Shell),
    /// Run many queries in one process, started and stopped by SQL or by a JSON API
    Serve(crate::serve::Serve),
    /// Hand out the tasks of a cluster
    Scheduler(crate::cluster::Scheduler),
    /// Run tasks for a cluster
    Worker(crate::cluster::Worker),
    /// Print a script with which a shell completes commands and flags
    Completions(crate::completions::Completions),
}

#[derive(Debug, Args)]
pub(crate) struct JobFile {
    /// The job's SQL file
    pub(crate) job: PathBuf,
    /// Change a setting, such as time_zone, state.backend or checkpoint.commit_every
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
    /// When epochs start: an interval such as '5 seconds', once, available-now, or continuous, which is the continuous
    /// executor with an epoch a second [default: as soon as there is data]
    #[arg(long, value_parser = trigger)]
    pub(crate) trigger: Option<When>,
    /// Into how many partitions work is cut [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) partitions: Option<u16>,
    /// Append one line of JSON for each epoch to this file
    #[arg(long, value_name = "FILE")]
    pub(crate) progress: Option<PathBuf>,
    /// What runs the operators [default: microbatch]
    #[arg(long, value_enum)]
    pub(crate) executor: Option<Executor>,
    /// End the stream when the run ends, so that every window is written
    #[arg(long)]
    pub(crate) drain: bool,
    /// Let a changed job drop state that it no longer computes. `rillway explain --checkpoint` says which
    #[arg(long, requires = "checkpoint")]
    pub(crate) allow_drop: bool,
    /// Run the operators on the cluster of this scheduler, such as http://host:50050
    #[arg(long, value_name = "URL")]
    pub(crate) cluster: Option<String>,
    /// Serve the web page, /metrics and the JSON API here. Clients can only look
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    #[command(flatten)]
    pub(crate) access: crate::serve::AccessFlags,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Executor {
    /// Tasks for each epoch
    Microbatch,
    /// Long-lived tasks that move rows on as they arrive
    Continuous,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum When {
    Trigger(Trigger),
    Continuous,
}

impl Run {
    /// What `--trigger` and `--executor` come to.
    pub(crate) fn schedule(&self) -> Result<(Trigger, rillway::Executor), Error> {
        let trigger = match self.trigger {
            None => Trigger::default(),
            Some(When::Trigger(trigger)) => trigger,
            Some(When::Continuous) => Trigger::Interval(Duration::from_secs(1)),
        };
        match (self.executor, self.trigger) {
            (Some(Executor::Microbatch), Some(When::Continuous)) => Err(Error::Refused(
                "--trigger continuous means the continuous executor. Leave out --executor microbatch".to_owned(),
            )),
            (Some(Executor::Continuous), _) | (_, Some(When::Continuous)) => {
                Ok((trigger, rillway::Executor::Continuous))
            }
            _ => Ok((trigger, rillway::Executor::MicroBatch)),
        }
    }
}

fn trigger(text: &str) -> Result<When, String> {
    if text.trim().eq_ignore_ascii_case("continuous") { Ok(When::Continuous) } else { text.parse().map(When::Trigger) }
}

pub(crate) fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}
