//! `rillway rollback`.

use std::path::PathBuf;

use clap::Args;
use indicatif::MultiProgress;
use rillway::{Checkpoint, Epoch, QueryCheckpoint, Result};

use crate::arguments::{JobFile, setting};
use crate::commands::{connectors, open_checkpoint, with_job};

#[derive(Debug, Args)]
pub(crate) struct Rollback {
    #[command(flatten)]
    target: Target,
    /// The last epoch to keep. Epochs count from 0, and `rillway log` lists them
    #[arg(long, value_name = "EPOCH")]
    to: u64,
    /// Go on even if a sink cannot take its rows back, or input is gone
    #[arg(long)]
    force: bool,
}

/// One query of a checkpoint.
#[derive(Debug, Args)]
pub(crate) struct Target {
    /// The job's checkpoint, as a folder or a URL
    checkpoint: String,
    /// Which of its queries, if it has several
    #[arg(long, value_name = "NAME")]
    query: Option<String>,
    /// The job's SQL file, for a source or a sink whose options hold a secret
    #[arg(long, value_name = "FILE")]
    job: Option<PathBuf>,
    /// Change a setting of that job
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting, requires = "job")]
    settings: Vec<(String, String)>,
}

impl Target {
    pub(crate) async fn open(self, bars: &MultiProgress) -> Result<QueryCheckpoint> {
        let query = Checkpoint::new(open_checkpoint(&self.checkpoint)?).query(self.query.as_deref()).await?;
        match self.job {
            Some(job) => {
                query.with_job(&with_job(JobFile { job, settings: self.settings }, bars, async |job| Ok(job)).await?)
            }
            None => Ok(query.with_connectors(connectors(bars))),
        }
    }
}

pub(crate) async fn rollback(arguments: Rollback, bars: &MultiProgress) -> Result<()> {
    let query = arguments.target.open(bars).await?;
    let done = query.roll_back(Epoch(arguments.to), arguments.force).await?;
    done.accepted.iter().for_each(|obstacle| tracing::warn!("{obstacle}"));
    let output =
        if done.sinks.is_empty() { String::new() } else { format!(", with the output of {}", done.sinks.join(", ")) };
    let text = format!("{}: rolled back from epoch {} to epoch {}{output}\n", query.name(), done.from, done.to);
    crate::output::write(text.as_bytes()).map(drop)
}
