//! Jobs that are run until they succeed, whatever dies meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rillway_connector::{Attempts, Retry};
use rillway_driver::Result;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::answers::Answers;
use super::client::{Client, Turn};
use super::losers::Losers;
use crate::chore::{Chore, Reply};
use crate::placement::{Hints, Role};
use crate::protocol::{Assignment, Duty, Failure, Report, Run, garbled};
use crate::round::{Draft, chain};

/// How long the scheduler may be away, or jobs be lost.
const OUTAGE: Retry = Retry::within(Duration::from_secs(300));
/// How often a job is submitted whose tasks fail on their storage, after Ballista's own tries.
const SUBMISSIONS: usize = 3;
/// The longest wait before a job that has not ended is submitted again beside itself.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// A worker, and its attempt that left something there.
pub(super) type Holder = (String, u64);

/// Submits the jobs of one run.
#[derive(Clone)]
pub(super) struct Jobs {
    pub(super) client: Arc<Client>,
    pub(super) run: Arc<Run>,
    pub(super) losers: Arc<Losers>,
    /// The workers that were slow lately, and all that keep something of the run.
    pub(super) resting: Arc<Mutex<BTreeSet<String>>>,
    pub(super) used: Arc<Mutex<BTreeSet<String>>>,
}

/// How a job that takes long is treated.
pub(super) struct Urgency {
    /// How long the original runs alone.
    pub(super) patience: Duration,
    pub(super) copies: Role,
}

const UNHURRIED: Urgency = Urgency { patience: LONGEST_WAIT, copies: Role::Repeat };

/// The tries at one piece of work.
pub(super) struct Tries {
    pub(super) attempts: Attempts,
    failures: usize,
}

impl Tries {
    /// `what` completes "cannot …".
    pub(super) fn new(what: String) -> Self {
        Self { attempts: OUTAGE.attempts(what), failures: 0 }
    }

    /// Answers without a failure, or why another try is called for. It is an error if none would help.
    pub(super) fn judge(&mut self, result: Result<Answers, String>) -> Result<Result<Answers, String>> {
        match result.as_ref().ok().and_then(Answers::failure) {
            None => Ok(result),
            Some((failure, worker)) => self.bear(failure, worker).map(Err),
        }
    }

    /// The text of a failure after which another try is called for.
    pub(super) fn bear(&mut self, failure: &Failure, worker: &str) -> Result<String> {
        match failure {
            Failure::Passing(cause) if self.failures + 1 < SUBMISSIONS => {
                self.failures += 1;
                Ok(cause.clone())
            }
            Failure::Misdelivered(cause) => Ok(cause.clone()),
            _ => Err(failure.clone().on(worker)),
        }
    }
}

/// The answer to come of which workers there are.
pub(super) type Survey = JoinSet<Result<Vec<(String, usize)>>>;

impl Jobs {
    pub(super) fn new(client: Arc<Client>, run: Run) -> Self {
        let (losers, resting, used) = Default::default();
        Self { client, run: Arc::new(run), losers, resting, used }
    }

    /// The same jobs, with `worker` avoided or not, whether or not it is resting.
    pub(super) fn avoiding(&self, worker: &str, is_avoided: bool) -> Self {
        let mut resting = self.resting.lock().clone();
        resting.remove(worker);
        resting.extend(is_avoided.then(|| worker.to_owned()));
        Self { resting: Arc::new(resting.into()), ..self.clone() }
    }

    pub(super) fn assignment(&self, duty: Duty) -> Assignment {
        Assignment { run: Arc::clone(&self.run), duty }
    }

    /// Runs one job once. The error is why it was lost.
    pub(super) async fn submit(&self, drafts: &[Draft], hints: &Hints) -> Result<Result<Answers, String>> {
        answers_of(self.client.run(&self.run.query, chain(drafts, hints).map_err(garbled)?).await)
    }

    async fn submit_copy(&self, turn: Turn, drafts: &[Draft], hints: &Hints) -> Result<Result<Answers, String>> {
        answers_of(self.client.run_copy(turn, &self.run.query, chain(drafts, hints).map_err(garbled)?).await)
    }

    /// The answers of the first of the job and its copies to finish. A copy sets `has_rivals`.
    async fn race(
        &self,
        drafts: &[Draft],
        urgency: &Urgency,
        has_rivals: &AtomicBool,
    ) -> Result<Result<Answers, String>> {
        let (work, avoid) = (new_number(), self.resting.lock().clone());
        let hints = Hints { work, avoid, ..Hints::default() };
        let copies = async {
            let (hints, mut wait) = (Hints { role: urgency.copies, ..hints.clone() }, urgency.patience);
            sleep(wait).await;
            has_rivals.store(true, Ordering::Relaxed);
            loop {
                // Tasks go on when their job is cancelled, so each copy takes up where the last one was.
                wait = (2 * wait).min(LONGEST_WAIT);
                let turn = self.client.await_turn().await;
                match timeout(wait, self.submit_copy(turn, drafts, &hints)).await {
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

    /// Runs the job that `plan` makes, until its tasks have all answered alike or one has failed for good. If they write
    /// files, those are named after `work`.
    pub(super) async fn run(
        &self,
        plan: impl Fn() -> Vec<Draft>,
        urgency: &Urgency,
        work: Option<String>,
    ) -> Result<Answers> {
        let (mut tries, has_rivals) =
            (Tries::new(format!("run a job on {}", self.client.address)), AtomicBool::new(false));
        let answers = loop {
            let drafts = plan();
            let cause = match tries.judge(self.race(&drafts, urgency, &has_rivals).await?)? {
                Ok(answers) if answers.agree(drafts.iter().map(|draft| draft.orders.len())) => break answers,
                Ok(_) => "a task ran twice, with two results".to_owned(),
                Err(cause) => cause,
            };
            tracing::info!("submitting a job again: {cause}");
            has_rivals.store(true, Ordering::Relaxed);
            tries.attempts.failed(cause).await?;
        };
        let has_rivals = has_rivals.into_inner() || answers.reports.iter().any(|report| report.grant.is_repeated);
        if let Some(work) = work.filter(|_| has_rivals) {
            self.losers.note_winners(work, answers.reports.iter().map(|report| report.attempt).collect());
        }
        self.used.lock().extend(answers.reports.iter().map(|report| report.worker.clone()));
        Ok(answers)
    }

    /// Runs a job of one task, if it can on the worker of `last`.
    async fn errand(&self, duty: Duty, last: Option<Holder>, work: Option<String>) -> Result<Report> {
        let (owner, base) = last.unzip();
        let plan = || vec![Draft::apart(self.assignment(duty.clone()), vec![owner.clone()], base)];
        self.run(plan, &UNHURRIED, work).await?.reports.pop().ok_or_else(|| garbled("a task did not answer"))
    }

    /// Has `chore` done, after the one that `last` did. A worker that has had its `number` answers as it did then.
    pub(super) async fn chore(&self, number: u64, chore: Chore, last: Option<Holder>) -> Result<(Holder, Reply)> {
        let work = if let Chore::Merge { work, .. } = &chore { Some(work.clone()) } else { None };
        let report = self.errand(Duty::Chore(number, Box::new(chore)), last, work).await?;
        Ok(((report.worker, report.attempt), report.reply))
    }

    /// The worker that a chore after `last` would go to now.
    pub(super) async fn choose_worker(&self, last: Option<Holder>) -> Result<String> {
        Ok(self.errand(Duty::Greet, last, None).await?.worker)
    }

    /// Has the workers free what they keep of the run, and does not wait for that.
    pub(super) async fn release(&self) {
        let owners = Vec::from_iter(std::mem::take(&mut *self.used.lock()).into_iter().map(Some));
        let drafts = [Draft::apart(self.assignment(Duty::Release), owners, None)];
        if let Ok(plan) = chain(&drafts, &Hints::default()) {
            let _ = self.client.start(&self.run.query, plan).await;
        }
    }

    pub(super) fn start_survey(&self) -> Survey {
        let jobs = self.clone();
        Survey::from_iter([async move { jobs.survey().await }.in_current_span()])
    }

    /// The cluster's workers, with their cores. It waits for one.
    async fn survey(&self) -> Result<Vec<(String, usize)>> {
        let remind = async {
            loop {
                sleep(LONGEST_WAIT / 2).await;
                let scheduler = &self.client.address;
                tracing::warn!("no worker has answered yet. Start one with `rillway worker --scheduler {scheduler}`");
                sleep(6 * LONGEST_WAIT).await;
            }
        };
        tokio::select! {
            report = self.errand(Duty::Survey, None, None) => Ok(report?.grant.workers),
            never = remind => never,
        }
    }

    /// Has `workers` plan the job, side by side.
    pub(super) async fn greet(&self, workers: &[(String, usize)]) -> Result<()> {
        let owners = Vec::from_iter(workers.iter().map(|(name, _)| Some(name.clone())));
        let plan = || vec![Draft::apart(self.assignment(Duty::Greet), owners.clone(), None)];
        self.run(plan, &UNHURRIED, None).await.map(drop)
    }
}

fn answers_of(result: Result<Vec<RecordBatch>, String>) -> Result<Result<Answers, String>> {
    match result {
        Ok(batches) => Answers::read(&batches).map(Ok),
        Err(cause) => Ok(Err(cause)),
    }
}

pub(super) fn new_number() -> u64 {
    uuid::Uuid::new_v4().as_u64_pair().1
}

pub(super) fn cores(workers: &[(String, usize)]) -> usize {
    workers.iter().map(|(_, cores)| cores).sum()
}
