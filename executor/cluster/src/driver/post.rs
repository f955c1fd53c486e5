//! A cursor or a sink that some worker keeps for the driver, and that another opens anew if that worker is lost.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rillway_connector::{Error, Seat, Whereabouts};
use rillway_driver::Result;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::Instrument;

use super::jobs::{Holder, Jobs, Tries, new_number};
use crate::chore::{Chore, CursorCall, LEASE, Reply, Standing, Subject};
use crate::protocol::garbled;

/// How often a lease is renewed, which is also how soon a lost worker is noticed between calls.
const RENEWAL: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Post {
    jobs: Jobs,
    subject: Subject,
    /// What it is called, if moving it loses input.
    fragile: Option<String>,
    /// Held throughout a call.
    terms: tokio::sync::Mutex<Terms>,
    held: Mutex<Option<Held>>,
    /// When a worker last took it, or renewed its lease.
    leased_at: Mutex<Instant>,
    address: watch::Sender<Option<SocketAddr>>,
    /// Tell workers that were given up for lost to let go.
    dismissals: Mutex<JoinSet<()>>,
}

/// How the next worker is to open it.
#[derive(Default)]
struct Terms {
    standing: Option<Standing>,
    /// Whether a cursor has planned all that its input will ever have. Opening it again would read on.
    is_finished: bool,
    /// The last worker to have it, and whether that has failed it.
    last: Option<(String, bool)>,
    /// Whether it must be open between calls too.
    is_leased: bool,
}

#[derive(Clone)]
struct Held {
    /// With the attempt of the last call.
    holder: Holder,
    opener: u64,
}

impl Post {
    /// Of a cursor that stands at `standing`. `description` is its source's.
    pub(super) fn of_source(jobs: Jobs, name: &str, standing: Standing, seat: Seat, description: String) -> Arc<Self> {
        let terms = Terms { standing: Some(standing), ..Terms::default() };
        Self::new(jobs, Subject::Source(name.to_owned()), terms, (seat == Seat::OneWorker).then_some(description))
    }

    pub(super) fn of_sink(jobs: Jobs, name: &str) -> Arc<Self> {
        Self::new(jobs, Subject::Sink(name.to_owned()), Terms::default(), None)
    }

    fn new(jobs: Jobs, subject: Subject, terms: Terms, fragile: Option<String>) -> Arc<Self> {
        let (held, address, dismissals) = Default::default();
        let (terms, leased_at) = (terms.into(), Instant::now().into());
        Arc::new(Self { jobs, subject, fragile, terms, held, leased_at, address, dismissals })
    }

    pub(super) fn whereabouts(&self) -> Whereabouts {
        self.address.subscribe()
    }

    /// Starts the task that renews its lease, and replaces a worker that is lost between calls.
    pub(super) fn keep(self: &Arc<Self>) -> JoinSet<()> {
        let post = Arc::clone(self);
        let keep = async move {
            loop {
                sleep(RENEWAL).await;
                // The next call meets the same error.
                let _ = post.renew().await;
            }
        };
        JoinSet::from_iter([keep.in_current_span()])
    }

    async fn renew(&self) -> Result<()> {
        let held = self.held.lock().clone();
        // The answer also brings the warnings of a call that takes long.
        let (has_lease, is_busy, mut gone) = (self.has_lease(), self.terms.try_lock().is_err(), None);
        if let Some(Held { holder: (worker, _), opener }) = held.filter(|_| has_lease || is_busy) {
            match self.ask(Chore::Lease { subject: self.subject.clone(), time: LEASE }, (worker, opener)).await? {
                (_, Reply::Gone) if has_lease => gone = Some(opener),
                _ => {
                    *self.leased_at.lock() = Instant::now();
                    return Ok(());
                }
            }
        }
        // A call that is under way sees to it.
        let Ok(mut terms) = self.terms.try_lock() else { return Ok(()) };
        if self.held.lock().as_ref().is_some_and(|held| Some(held.opener) == gone) {
            self.lose(&terms);
        }
        if terms.is_leased && !terms.is_finished && self.held.lock().is_none() {
            self.open(&mut terms).await?;
        }
        Ok(())
    }

    /// Makes a call on the worker that has it, or that opens it. A cursor that has finished is not opened, and gives
    /// [`Reply::Gone`].
    pub(super) async fn call(&self, chore: Chore) -> Result<Reply> {
        let (Subject::Source(name) | Subject::Sink(name)) = &self.subject;
        let (mut terms, mut tries) = (self.terms.lock().await, Tries::new(format!("keep `{name}` on a worker")));
        loop {
            let held = self.held.lock().clone();
            let held = match held {
                Some(held) => held,
                None if terms.is_finished => return Ok(Reply::Gone),
                None => self.open(&mut terms).await?,
            };
            let began = Instant::now();
            let cause = match self.ask(chore.clone(), held.holder.clone()).await? {
                (_, Reply::Gone) => {
                    self.lose(&terms);
                    "its worker is lost".to_owned()
                }
                ((worker, _), Reply::Failed(failure)) => {
                    self.release();
                    terms.last = Some((worker.clone(), true));
                    if self.fragile.is_some() {
                        terms.is_leased = false;
                        return Err(failure.on(&worker));
                    }
                    tries.bear(&failure, &worker)?
                }
                (holder, reply) => {
                    terms.follow(&chore, &reply);
                    *self.held.lock() = Some(Held { holder, ..held });
                    return Ok(reply);
                }
            };
            if began.elapsed() > RENEWAL {
                tries.attempts.succeeded();
            }
            tries.attempts.failed(cause).await?;
        }
    }

    /// Waits until a cursor may have input.
    pub(super) async fn watch(&self, source: String) {
        let held = self.held.lock().clone();
        let Some(Held { holder, .. }) = held else { return };
        let (jobs, chore) = (self.jobs_for(&holder.0), Chore::Watch { source });
        while let Ok((_, Reply::Silent)) = jobs.chore(new_number(), chore.clone(), Some(holder.clone())).await {}
    }

    /// Has the next call open it anew, as what the worker remembers is stale.
    pub(super) fn release(&self) {
        *self.held.lock() = None;
        self.address.send_replace(None);
    }

    pub(super) fn has_clients(&self) -> bool {
        self.address.borrow().is_some()
    }

    fn has_lease(&self) -> bool {
        matches!(self.subject, Subject::Source(_)) || self.has_clients()
    }

    fn lose(&self, terms: &Terms) {
        let held = self.held.lock().clone();
        if let Some(held) = held.filter(|_| self.has_lease()) {
            let mut dismissals = self.dismissals.lock();
            while dismissals.try_join_next().is_some() {}
            let jobs = self.jobs.avoiding(&held.holder.0, false);
            dismissals.spawn(dismiss(jobs, self.subject.clone(), (held.holder.0, held.opener)).in_current_span());
        }
        self.release();
        if let (Some((worker, _)), false) = (&terms.last, terms.is_finished) {
            self.warn_of_loss(worker);
        }
    }

    fn warn_of_loss(&self, worker: &str) {
        if let Some(what) = &self.fragile {
            tracing::warn!(
                "the worker {worker} has lost {what}, so input that was on its way is lost. A worker connects again"
            );
        }
    }

    async fn open(&self, terms: &mut Terms) -> Result<Held> {
        let chore = |only_on| Chore::Open { subject: self.subject.clone(), standing: terms.standing.clone(), only_on };
        let (jobs, near) = match &terms.last {
            Some((worker, true)) => (self.jobs.avoiding(worker, true), None),
            last => (self.jobs.clone(), last.as_ref().map(|(worker, _)| (worker.clone(), 0))),
        };
        let opened = loop {
            if self.fragile.is_none() {
                break jobs.chore(new_number(), chore(None), near).await?;
            }
            // The worker is chosen first, or a job that is submitted again could open it on a second one.
            let worker = jobs.choose_worker(near.clone()).await?;
            *self.leased_at.lock() = Instant::now();
            match self.ask(chore(Some(worker.clone())), (worker.clone(), 0)).await? {
                (_, Reply::Gone) => self.warn_of_loss(&worker),
                opened => break opened,
            }
        };
        let (holder, Reply::Opened(address)) = opened else { return Err(garbled("a worker opened nothing")) };
        *self.leased_at.lock() = Instant::now();
        if let Some(address) = address {
            let (Subject::Source(name) | Subject::Sink(name)) = &self.subject;
            tracing::info!("the worker {} awaits the clients of `{name}` at {address}", holder.0);
        }
        self.address.send_replace(address);
        (terms.last, terms.is_leased) = (Some((holder.0.clone(), false)), self.has_lease());
        Ok(self.held.lock().insert(Held { opener: holder.1, holder }).clone())
    }

    /// Has `chore` done by `holder`, if that is still there. If a move loses input, it is waited for while its lease lasts.
    async fn ask(&self, chore: Chore, holder: Holder) -> Result<(Holder, Reply)> {
        let (jobs, number) = (self.jobs_for(&holder.0), new_number());
        loop {
            let (by, reply) = jobs.chore(number, chore.clone(), Some(holder.clone())).await?;
            let is_missed = self.fragile.is_some() && by.0 != holder.0;
            if !is_missed || self.leased_at.lock().elapsed() > LEASE {
                return Ok((by, reply));
            }
            sleep(POLL).await;
        }
    }

    /// One that has connections stays even on a slow worker.
    fn jobs_for(&self, worker: &str) -> Jobs {
        let stays = self.fragile.is_some() || self.has_clients();
        if stays { self.jobs.avoiding(worker, false) } else { self.jobs.clone() }
    }
}

/// Ends the lease of `opener` if its worker turns up, whose clients would otherwise wait there in vain.
async fn dismiss(jobs: Jobs, subject: Subject, opener: Holder) {
    let (chore, began) = (Chore::Lease { subject, time: Duration::ZERO }, Instant::now());
    while began.elapsed() < LEASE
        && jobs.chore(new_number(), chore.clone(), Some(opener.clone())).await.is_ok_and(|(by, _)| by.0 != opener.0)
    {
        sleep(RENEWAL / 4).await;
    }
}

impl Terms {
    fn follow(&mut self, chore: &Chore, reply: &Reply) {
        if let (Some(standing), Reply::Looked(look)) = (&mut self.standing, reply) {
            (standing.position, self.is_finished) = (look.position.clone(), look.status.finished);
            standing.is_frozen |= matches!(chore, Chore::Cursor { call: CursorCall::Freeze, .. });
        }
    }
}

/// `error` as a connector would give it.
pub(super) fn as_connector(error: rillway_driver::Error) -> Error {
    if error.is_refusal() { Error::Invalid(error.to_string()) } else { Error::Failed(error.to_string()) }
}
