//! What each command does.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use indicatif::MultiProgress;
use rillway::{Error, Folder, Job, QueryHandle, Registry, Result, RunOptions, Trigger};
use tokio::sync::mpsc;

use crate::arguments::{Command, JobFile, Run};
use crate::cluster::Submission;
use crate::connectors::registry;
use crate::progress::Reporter;

/// Reading a job file stops here, so that naming a data file by mistake costs no time.
const MAX_JOB_BYTES: u64 = 16 << 20;

pub(crate) async fn execute(command: Command, bars: &MultiProgress) -> Result<()> {
    crate::signals::survive_file_size_limit();
    match command {
        Command::Run(arguments) => run(arguments, bars).await,
        Command::Log(arguments) => crate::log::log(arguments).await,
        Command::Rollback(arguments) => crate::rollback::rollback(arguments, bars).await,
        Command::Repair(arguments) => crate::repair::repair(arguments, bars).await,
        Command::Backfill(arguments) => crate::backfill::backfill(arguments, bars).await,
        Command::State(arguments) => crate::state::state(arguments).await,
        Command::Sql(arguments) => crate::shell::shell(arguments).await,
        Command::Serve(arguments) => crate::serve::serve(arguments).await,
        Command::Scheduler(arguments) => crate::cluster::scheduler(arguments).await,
        Command::Worker(arguments) => crate::cluster::worker(arguments).await,
        Command::Completions(arguments) => crate::completions::completions(arguments),
        Command::Batch(file) => {
            with_job(file, bars, async |job| {
                for query in job.queries() {
                    query.run_batch().await?;
                }
                Ok(())
            })
            .await
        }
        Command::Explain(arguments) => crate::explain::explain(arguments, bars).await,
    }
}

pub(crate) fn connectors(bars: &MultiProgress) -> Registry {
    registry(Console { bars: bars.clone(), pending: Vec::new() })
}

/// Does `work` on the job of `file`. An error shows the lines that it points at.
pub(crate) async fn with_job<T>(
    file: JobFile,
    bars: &MultiProgress,
    work: impl AsyncFnOnce(Job) -> Result<T>,
) -> Result<T> {
    let (name, sql) = read(&file.job)?;
    let result = async { work(Job::load(&sql, &name, connectors(bars), file.settings).await?).await };
    result.await.map_err(|error| error.with_excerpts(&sql, &name))
}

/// A job file's name and text.
fn read(job: &Path) -> Result<(String, String)> {
    let (name, mut bytes) = (job.display().to_string(), Vec::new());
    let read = std::fs::File::open(job).and_then(|file| file.take(MAX_JOB_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| Error::Refused(format!("cannot read the job file {name}: {error}")))?;
    if bytes.len() as u64 > MAX_JOB_BYTES {
        return Err(Error::Refused(format!("{name} is too large for a job file. Name the file with the SQL")));
    }
    let sql =
        String::from_utf8(bytes).map_err(|_| Error::Refused(format!("{name} is not UTF-8 text. Save it as UTF-8")))?;
    Ok((name, sql))
}

async fn run(arguments: Run, bars: &MultiProgress) -> Result<()> {
    let (trigger, executor) = arguments.schedule()?;
    let server = match &arguments.listen {
        Some(address) => Some(crate::serve::watch(address, &arguments.access, connectors(bars)).await?),
        None => None,
    };
    let Run { file, cluster, checkpoint, partitions, progress, drain, allow_drop, .. } = arguments;
    let mut signals = crate::signals::listen()?;
    let (name, sql) = read(&file.job)?;
    // The cluster is reached while the job is planned.
    let connecting = cluster.map(|url| {
        let (name, sql, settings, checkpoint) = (name.clone(), sql.clone(), file.settings.clone(), checkpoint.clone());
        tokio::spawn(crate::cluster::connect(url, Submission { name, sql, settings, checkpoint, partitions }))
    });
    let start = async {
        let connectors = server.as_ref().map_or_else(|| connectors(bars), |it| it.registry().clone());
        let job = Job::load(&sql, &name, connectors, file.settings.clone()).await?;
        let reporter = Arc::new(Reporter::new(progress.as_deref(), job.queries(), bars)?);
        let mut options = RunOptions::default();
        options.checkpoint = checkpoint.as_deref().map(open_checkpoint).transpose()?;
        options.partitions = partitions.map_or(options.partitions, usize::from);
        options.allow_drop = allow_drop;
        (options.trigger, options.executor, options.drain) = (trigger, executor, drain);
        if let Some(connecting) = connecting {
            options.site = Some(connecting.await.map_err(|error| Error::Failed(error.to_string()))??);
        }
        // A server has the metrics follow its queries itself.
        options.observer = crate::telemetry::observer().filter(|_| server.is_none());
        let listening = Arc::clone(&reporter);
        options.listener = Some(Arc::new(move |progress| listening.report(progress)));
        let queries = match &server {
            Some(server) => server.attach_job(job, options).await,
            None => job.start(&options).await,
        };
        let queries = queries.inspect_err(|_| reporter.finish(false))?;
        Ok::<_, Error>((queries, reporter))
    };
    let (queries, reporter) = tokio::select! {
        started = start => started.map_err(|error| error.with_excerpts(&sql, &name))?,
        // No epoch has begun, so there is none to finish.
        _ = signals.recv() => return Ok(()),
    };
    let stop_drains = drain && matches!(trigger, Trigger::Eager | Trigger::Interval(_));
    let result = supervise(&queries, signals, stop_drains).await;
    reporter.finish(result.is_ok());
    result
}

pub(crate) fn open_checkpoint(location: &str) -> Result<Folder> {
    let folder = Folder::open(location).map_err(|error| Error::Refused(format!("--checkpoint: {error}")))?;
    if folder.local_path("").is_some_and(|path| path.exists() && !path.is_dir()) {
        return Err(Error::Refused(format!("{folder} is a file. Give --checkpoint a folder")));
    }
    Ok(folder)
}

/// Waits for all queries. The failure of one, or a signal, stops them all after their present epochs.
///
/// With `stop_drains`, a stop ends a query's stream for good. Only a signal may do that, so a failure aborts the others.
async fn supervise(queries: &[QueryHandle], mut signals: mpsc::Receiver<()>, stop_drains: bool) -> Result<()> {
    let end = async |query: &QueryHandle| match query.await_termination().await {
        Err(Error::Failed(reason)) if queries.len() > 1 => {
            Err(Error::Failed(format!("query `{}`: {reason}", query.name())))
        }
        other => other,
    };
    let mut running: FuturesUnordered<_> = queries.iter().map(end).collect();
    let (mut result, mut was_signalled) = (Ok(()), false);
    loop {
        tokio::select! {
            ended = running.next() => match ended {
                None => return result,
                Some(Ok(())) => continue,
                Some(failure) => result = result.and(failure),
            },
            Some(()) = signals.recv() => if std::mem::replace(&mut was_signalled, true) {
                return Err(Error::Failed("stopped before the epoch had finished. A restart runs it again".to_owned()));
            },
        }
        if stop_drains && !was_signalled {
            queries.iter().for_each(QueryHandle::abort);
        } else {
            queries.iter().for_each(QueryHandle::request_stop);
        }
    }
}

/// Stdout, written in whole lines with the progress lines out of the way.
struct Console {
    bars: MultiProgress,
    pending: Vec<u8>,
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.extend_from_slice(bytes);
        if self.pending.ends_with(b"\n") {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (pending, mut stdout) = (std::mem::take(&mut self.pending), io::stdout());
        self.bars.suspend(|| stdout.write_all(&pending).and_then(|()| stdout.flush()))
    }
}
