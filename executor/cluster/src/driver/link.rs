//! What both executors need of the cluster: jobs that are run until they succeed, whatever dies meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rillway_connector::{EventTime, Generation, OpenSink, Reach, Retry};
use rillway_driver::{Attachment, Error, Result};
use rillway_stages::{Parts, Stages};
use tokio::time::{sleep, timeout};

use super::answers::Answers;
use super::client::Client;
use super::relay::Relay;
use super::tables::Tables;
use crate::placement::{Hints, Role};
use crate::protocol::{Assignment, Duty, Failure, JobFile, Order, Report, Run, garbled, plan_digest};
use crate::round::{Draft, chain};

/// How long the scheduler may be away, or jobs be lost.
pub(super) const OUTAGE: Retry = Retry::within(Duration::from_secs(300));
/// How often a job is submitted whose tasks fail on their storage, after Ballista's own tries.
pub(super) const SUBMISSIONS: usize = 3;
/// The longest wait before a job that has not ended is submitted again beside itself.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A run's end does not wait longer for workers to free its state.
const FAREWELL: Duration = Duration::from_secs(1);

/// Submits the jobs of one run.
#[derive(Clone)]
pub(super) struct Jobs {
    pub(super) client: Arc<Client>,
    pub(super) run: Arc<Run>,
}

/// How a job that takes long is treated.
pub(super) struct Urgency {
    /// How long the original runs alone.
    pub(super) patience: Duration,
    pub(super) copies: Role,
    pub(super) avoid: BTreeSet<String>,
}

impl Jobs {
    pub(super) fn assignment(&self, duty: Duty) -> Assignment {
        Assignment { run: Arc::clone(&self.run), duty }
    }

    /// Runs one job once. The error is why it was lost.
    pub(super) async fn submit(&self, drafts: &[Draft], hints: &Hints) -> Result<Result<Answers, String>> {
        match self.client.run(&self.run.query, chain(drafts, hints).map_err(garbled)?).await {
            Ok(batches) => Answers::read(&batches).map(Ok),
            Err(cause) => Ok(Err(cause)),
        }
    }

    /// The answers of the first of the job and its copies to finish.
    async fn race(&self, drafts: &[Draft], urgency: &Urgency) -> Result<Result<Answers, String>> {
        let hints =
            Hints { work: uuid::Uuid::new_v4().as_u64_pair().1, avoid: urgency.avoid.clone(), ..Hints::default() };
        let copies = async {
            let (hints, mut wait) = (Hints { role: urgency.copies, ..hints.clone() }, urgency.patience);
            sleep(wait).await;
            loop {
                // Tasks go on when their job is cancelled, so each copy takes up where the last one was.
                wait = (2 * wait).min(LONGEST_WAIT);
                match timeout(wait, self.submit(drafts, &hints)).await {
                    Ok(Ok(Ok(answers))) if answers.failure().is_none() => return Ok(Ok(answers)),
                    Ok(_) => sleep(wait).await,
                    Err(_) => {}
                }
            }
        };
        tokio::select! {
            original = self.submit(drafts, &hints) => original,
            copy = copies => copy,
        }
    }

    /// Runs the job that `plan` makes, until its tasks have all answered alike or one has failed for good.
    pub(super) async fn run(&self, plan: impl Fn() -> Vec<Draft>, urgency: &Urgency) -> Result<Answers> {
        let (mut attempts, mut failures) = (OUTAGE.attempts(format!("run a job on {}", self.client.address)), 0);
        loop {
            let drafts = plan();
            let cause = match self.race(&drafts, urgency).await? {
                Ok(answers) => match answers.failure() {
                    Some((Failure::Passing(cause), _)) if failures + 1 < SUBMISSIONS => {
                        failures += 1;
                        cause.clone()
                    }
                    Some((Failure::Misdelivered(cause), _)) => cause.clone(),
                    Some((failure, worker)) => return Err(failure.clone().on(worker)),
                    None if answers.agree(drafts.iter().map(|draft| draft.orders.len())) => return Ok(answers),
                    None => "a task ran twice, with two results".to_owned(),
                },
                Err(cause) => cause,
            };
            tracing::info!("submitting a job again: {cause}");
            attempts.failed(cause).await?;
        }
    }

    /// Runs a job of one task, if it can on `owner`.
    pub(super) async fn errand(&self, duty: impl Fn() -> Duty, order: Order, owner: Option<String>) -> Result<Report> {
        let plan = || {
            vec![Draft {
                assignment: self.assignment(duty()),
                orders: vec![order.clone()],
                owners: vec![owner.clone()],
            }]
        };
        let urgency = Urgency { patience: LONGEST_WAIT, copies: Role::Repeat, avoid: BTreeSet::new() };
        self.run(plan, &urgency).await?.reports.pop().ok_or_else(|| garbled("a task did not answer"))
    }

    /// Has a worker plan the job, and gives the cluster's cores.
    pub(super) async fn greet(&self) -> Result<usize> {
        let remind = async {
            loop {
                sleep(LONGEST_WAIT / 2).await;
                let scheduler = &self.client.address;
                tracing::warn!("no worker has answered yet. Start one with `rillway worker --scheduler {scheduler}`");
                sleep(6 * LONGEST_WAIT).await;
            }
        };
        tokio::select! {
            report = self.errand(|| Duty::Greet, Order::default(), None) => Ok(report?.grant.cores.max(1)),
            never = remind => never,
        }
    }
}

pub(super) struct Link {
    pub(super) jobs: Jobs,
    pub(super) stages: Stages,
    pub(super) tables: Tables,
    /// The sinks whose rows are brought here.
    pub(super) own_sinks: BTreeMap<String, Arc<dyn OpenSink>>,
    pub(super) shows_at_once: bool,
    /// The workers that keep something of the run.
    pub(super) workers: BTreeSet<String>,
    reaches: BTreeMap<String, Reach>,
}

impl Link {
    pub(super) fn new(client: Arc<Client>, job: JobFile, query: &str, parts: &Parts, stages: Stages) -> Result<Self> {
        let refusal = "a cluster's workers share state and output through the checkpoint. Add --checkpoint";
        let folder = parts.checkpoint.as_ref().ok_or_else(|| Error::Refused(refusal.to_owned()))?;
        let (query, plan, is_continuous) = (query.to_owned(), plan_digest(&parts.plan, &stages), parts.is_continuous);
        let run = Run { job, query, query_id: String::new(), generation: Generation(0), is_continuous, plan };
        Ok(Self {
            jobs: Jobs { client, run: Arc::new(run) },
            stages,
            tables: Tables::new(Arc::clone(&parts.setup.tables), parts.plan.tables.len(), folder),
            own_sinks: BTreeMap::new(),
            shows_at_once: parts.shows_at_once,
            workers: BTreeSet::new(),
            reaches: parts.sinks.iter().map(|(name, sink)| (name.clone(), sink.reach())).collect(),
        })
    }

    pub(super) fn attach(&mut self, attachment: &Attachment, sinks: &mut BTreeMap<String, Arc<dyn OpenSink>>) {
        let run = Arc::make_mut(&mut self.jobs.run);
        (run.query_id, run.generation) = (attachment.query_id.clone(), attachment.generation);
        for (name, sink) in sinks {
            match self.reaches.get(name) {
                Some(Reach::Publishing) => {
                    *sink = Arc::new(Relay::new(self.jobs.clone(), name, Arc::clone(sink), attachment.retained_from))
                }
                Some(Reach::Writers) => {}
                Some(Reach::Driver) | None => drop(self.own_sinks.insert(name.clone(), Arc::clone(sink))),
            }
        }
    }

    /// Brings the static tables up to `now`, and names their files.
    pub(super) async fn table_files(&mut self, now: EventTime) -> Result<Vec<String>> {
        self.tables.refresh(self.jobs.run.generation, now).await
    }

    /// Frees what is kept of the run. What that misses goes when the query next runs, or with time.
    pub(super) async fn close(&mut self) {
        let owners = Vec::from_iter(std::mem::take(&mut self.workers).into_iter().map(Some));
        let orders = Vec::from_iter((0..owners.len()).map(|task| Order { task, ..Order::default() }));
        if !orders.is_empty() {
            let drafts = [Draft { assignment: self.jobs.assignment(Duty::Release), orders, owners }];
            let _ = timeout(FAREWELL, self.jobs.submit(&drafts, &Hints::default())).await;
        }
        let _ = self.tables.remove().await;
    }
}
