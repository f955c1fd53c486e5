//! `rillway backfill`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use indicatif::MultiProgress;
use rillway::{Result, RunOptions};

use crate::arguments::JobFile;
use crate::commands::{open_checkpoint, with_job};
use crate::progress::Reporter;

#[derive(Debug, Args)]
pub(crate) struct Backfill {
    #[command(flatten)]
    file: JobFile,
    /// The new checkpoint, which `rillway run` then goes on from
    #[arg(long, value_name = "DIR|URL")]
    checkpoint: String,
    /// A source, and the declared table or source that holds its history
    #[arg(long, value_name = "SOURCE=HISTORY", value_parser = pair, required = true)]
    from: Vec<(String, String)>,
    /// Into how many partitions work is cut [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    partitions: Option<u16>,
    /// Append one line of JSON for each epoch to this file
    #[arg(long, value_name = "FILE")]
    progress: Option<PathBuf>,
}

pub(crate) async fn backfill(arguments: Backfill, bars: &MultiProgress) -> Result<()> {
    with_job(arguments.file, bars, async |job| {
        let reporter = Arc::new(Reporter::new(arguments.progress.as_deref(), job.queries(), bars)?);
        let (mut options, listening) = (RunOptions::default(), Arc::clone(&reporter));
        options.checkpoint = Some(open_checkpoint(&arguments.checkpoint)?);
        options.partitions = arguments.partitions.map_or(options.partitions, usize::from);
        options.listener = Some(Arc::new(move |progress| listening.report(progress)));
        let from = Vec::from_iter(arguments.from.iter().map(|(source, history)| (source.as_str(), history.as_str())));
        let result = job.backfill(&from, &options).await;
        reporter.finish(result.is_ok());
        result
    })
    .await
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (source, history) = text.split_once('=').ok_or("write it as SOURCE=HISTORY")?;
    Ok((source.trim().to_owned(), history.trim().to_owned()))
}
