//! What both executors do with the cluster at a run's start and end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rillway_connector::{EventTime, Generation, OpenSink, Reach, Seat, Sink, SinkContext};
use rillway_driver::{Attachment, Delegable, Result, state_folder};
use rillway_stages::{Parts, Stages};
use rillway_state::Merger;
use rillway_storage::Folder;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::cursor::RemoteCursor;
use super::jobs::{Jobs, Survey, new_number};
use super::relay::Relay;
use super::tables::Tables;
use crate::chore::{Chore, Reply};
use crate::protocol::{Run, garbled, no_checkpoint, plan_digest};

/// A run's end does not wait longer for the scheduler, or for files to be deleted.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Link {
    pub(super) jobs: Jobs,
    pub(super) stages: Stages,
    /// The sinks whose rows are brought here.
    pub(super) own_sinks: BTreeMap<String, Arc<dyn OpenSink>>,
    pub(super) shows_at_once: bool,
    /// The first is made while the driver plans or recovers.
    pub(super) survey: Survey,
    tables: Tables,
    /// The query's, in the checkpoint.
    pub(super) folder: Folder,
    /// Where attempts leave files, and the task that deletes those of losers.
    littered: Vec<Folder>,
    sweeper: JoinSet<()>,
}

impl Link {
    pub(super) fn new(job: &Jobs, survey: Option<Survey>, query: &str, parts: &Parts, stages: Stages) -> Result<Self> {
        let folder = parts.checkpoint.clone().ok_or_else(no_checkpoint)?;
        let (query, plan, is_continuous) = (query.to_owned(), plan_digest(&parts.plan, &stages), parts.is_continuous);
        let jobs = Jobs::new(Arc::clone(&job.client), Run { query, is_continuous, plan, ..Run::clone(&job.run) });
        let survey = survey.unwrap_or_else(|| jobs.start_survey());
        Ok(Self {
            jobs,
            stages,
            own_sinks: BTreeMap::new(),
            shows_at_once: parts.shows_at_once,
            survey,
            tables: Tables::new(Arc::clone(&parts.setup.tables), parts.plan.tables.len(), &folder),
            littered: vec![state_folder(&folder)],
            folder,
            sweeper: JoinSet::new(),
        })
    }

    fn name_run(&mut self, query_id: &str, generation: Generation) {
        let run = Arc::make_mut(&mut self.jobs.run);
        (run.query_id, run.generation) = (query_id.to_owned(), generation);
    }

    /// Opens a sink, and leaves to workers all of it that can be done there.
    pub(super) async fn open_sink(
        &mut self,
        name: &str,
        sink: &Arc<dyn Sink>,
        context: SinkContext,
    ) -> Result<Arc<dyn OpenSink>> {
        self.name_run(&context.query_id, context.generation);
        if sink.reach() > Reach::Driver {
            self.littered.push(sink.staging(&context));
        }
        if sink.reach() == Reach::Publishing {
            return Ok(Arc::new(Relay::new(self.jobs.clone(), name, Arc::clone(sink), context).await?));
        }
        let open = sink.open(context).await?;
        if sink.reach() == Reach::Driver {
            self.own_sinks.insert(name.to_owned(), Arc::clone(&open));
        }
        Ok(open)
    }

    /// Hands to workers all of `work` that can be done there.
    pub(super) async fn attach(&mut self, attachment: &Attachment, work: Delegable<'_>) -> Result<()> {
        self.name_run(&attachment.query_id, attachment.generation);
        for (name, cursor) in work.cursors {
            let found = self.stages.sources().find(|(own, source)| *own == name && source.seat() != Seat::Driver);
            if let Some((_, source)) = found {
                let (position, status) = (cursor.position(), cursor.status());
                *cursor =
                    Box::new(RemoteCursor::new(self.jobs.clone(), name, source.as_ref(), position, status).await?);
            }
        }
        let merges = Arc::new(AtomicU64::new(0));
        for (table, archive) in work.archives {
            archive.merge_by(merger(self.jobs.clone(), table.clone(), Arc::clone(&merges)));
        }
        let sweeping = Arc::clone(&self.jobs.losers).follow(self.littered.clone(), attachment.generation);
        self.sweeper.spawn(sweeping.in_current_span());
        Ok(())
    }

    /// Has the workers plan the job while the static tables are read, and gives them with their cores.
    pub(super) async fn prepare(&mut self, now: EventTime) -> Result<Vec<(String, usize)>> {
        let greet = async {
            let survey = self.survey.join_next().await.ok_or_else(|| garbled("nobody has asked for the workers"))?;
            let workers = survey.map_err(rillway_state::Error::from)??;
            self.jobs.greet(&workers).await.map(|()| workers)
        };
        Ok(tokio::try_join!(greet, self.tables.refresh(self.jobs.run.generation, now))?.0)
    }

    /// Brings the static tables up to `now`, and names their files.
    pub(super) async fn table_files(&mut self, now: EventTime) -> Result<Vec<String>> {
        self.tables.refresh(self.jobs.run.generation, now).await
    }

    /// Frees what is kept of the run. What that misses goes when the query next runs, or with time.
    pub(super) async fn close(&mut self) {
        let sweep = self.jobs.losers.sweep(&self.littered, self.jobs.run.generation);
        let _ = tokio::join!(timeout(FAREWELL, self.jobs.release()), timeout(FAREWELL, sweep), self.tables.remove());
    }
}

/// Has a worker do each merge of `table`. `merges` counts those of the run.
fn merger(jobs: Jobs, table: String, merges: Arc<AtomicU64>) -> Merger {
    Box::new(move |merge| {
        let work = format!("m{}", merges.fetch_add(1, Ordering::Relaxed));
        let (jobs, chore) = (jobs.clone(), Chore::Merge { table: table.clone(), merge, work });
        Box::pin(async move {
            let cause = match jobs.chore(new_number(), chore, None).await {
                Ok((_, Reply::Merged(files))) => return Ok(files),
                Ok(_) => garbled("a merge gave no files"),
                Err(error) => error,
            };
            Err(rillway_state::Error::Merger(cause.to_string()))
        })
    })
}
