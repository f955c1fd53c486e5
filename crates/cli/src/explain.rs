//! `rillway explain`.

use clap::Args;
use indicatif::MultiProgress;
use rillway::{Job, Result, RunOptions};

use crate::arguments::JobFile;
use crate::commands::{open_checkpoint, with_job};

#[derive(Debug, Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    file: JobFile,
    /// Also say what a restart would keep, migrate, start empty or drop of this checkpoint. Nothing is changed, and the
    /// exit status is 2 if the restart would be refused
    #[arg(long, value_name = "DIR|URL")]
    checkpoint: Option<String>,
    /// Judge the restart as one with --allow-drop
    #[arg(long, requires = "checkpoint")]
    allow_drop: bool,
}

pub(crate) async fn explain(Explain { file, checkpoint, allow_drop }: Explain, bars: &MultiProgress) -> Result<()> {
    with_job(file, bars, async |job| print(&job, checkpoint, allow_drop).await).await
}

async fn print(job: &Job, checkpoint: Option<String>, allow_drop: bool) -> Result<()> {
    let mut options = RunOptions::default();
    (options.checkpoint, options.allow_drop) = (checkpoint.as_deref().map(open_checkpoint).transpose()?, allow_drop);
    let mut parts = Vec::new();
    for query in job.queries() {
        parts.push(query.explain().await?);
    }
    let forecasts = if options.checkpoint.is_some() { job.forecast(&options).await? } else { Vec::new() };
    parts.extend(forecasts.iter().map(ToString::to_string));
    crate::output::write(parts.join("\n").as_bytes())?;
    forecasts.into_iter().find_map(|forecast| forecast.refusal).map_or(Ok(()), Err)
}
