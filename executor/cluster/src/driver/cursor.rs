//! A cursor that a worker keeps, so that the records by which it plans do not pass through the driver.
//!
//! The driver knows its position after each call, and any worker can open it there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Budget, Cursor, Error, Position, Range, Result, Status};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::jobs::{Holder, Jobs};
use crate::chore::{Chore, CursorCall, LEASE, Look, Reply, Standing};
use crate::protocol::garbled;

/// A worker that wakes late may take a source from the one that counts, so a cursor that fails is opened anew. A second
/// failure within this time is the source's own.
const PROBATION: Duration = Duration::from_secs(60);

pub(super) struct RemoteCursor {
    jobs: Jobs,
    source: String,
    standing: Standing,
    status: Status,
    holder: Arc<Mutex<Option<Holder>>>,
    failed_at: Option<Instant>,
    /// Ends when there may be input. It outlives a call of `ready`, which may be dropped many times a second.
    watch: JoinSet<()>,
    _lease: JoinSet<()>,
}

impl RemoteCursor {
    /// Takes the place of `local`.
    pub(super) fn new(jobs: Jobs, source: &str, local: &dyn Cursor) -> Self {
        let (source, holder, mut lease) = (source.to_owned(), Arc::default(), JoinSet::new());
        lease.spawn(renew(jobs.clone(), source.clone(), Arc::clone(&holder)).in_current_span());
        let standing = Standing { position: local.position(), is_frozen: false, spent: Vec::new() };
        Self {
            jobs,
            source,
            standing,
            status: local.status(),
            holder,
            failed_at: None,
            watch: JoinSet::new(),
            _lease: lease,
        }
    }

    async fn call(&mut self, call: CursorCall) -> Result<Look> {
        self.watch = JoinSet::new();
        let chore = Chore::Cursor { source: self.source.clone(), standing: self.standing.clone(), call };
        let last = self.holder.lock().clone();
        let mut done = self.jobs.chore(chore.clone(), last).await;
        if let Err(error) = &done
            && self.failed_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > PROBATION)
        {
            tracing::info!("opening the source `{}` again: {error}", self.source);
            done = self.jobs.chore(chore, None).await;
        }
        let (holder, look) = match done {
            Ok((holder, Reply::Looked(look))) => (holder, *look),
            Ok(_) => return Err(Error::Failed(garbled("a cursor did not answer").to_string())),
            Err(error) if error.is_refusal() => return Err(Error::Invalid(error.to_string())),
            Err(error) => return Err(Error::Failed(error.to_string())),
        };
        *self.holder.lock() = Some(holder);
        (self.standing.position, self.status) = (look.position.clone(), look.status.clone());
        self.standing.spent.clear();
        Ok(look)
    }
}

/// Keeps the worker fetching between epochs that are far apart.
async fn renew(jobs: Jobs, source: String, holder: Arc<Mutex<Option<Holder>>>) {
    loop {
        tokio::time::sleep(LEASE / 4).await;
        let last = holder.lock().clone();
        if last.is_some() {
            // If this fails, the next call opens the cursor anew.
            let _ = jobs.chore(Chore::Keep { source: source.clone() }, last).await;
        }
    }
}

#[async_trait]
impl Cursor for RemoteCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        Ok(self.call(CursorCall::Next(budget)).await?.range)
    }

    fn advance(&mut self, _range: &Range) -> Result<()> {
        Err(Error::Failed("a cursor on a worker has been recovered already".to_owned()))
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        Ok(self.call(CursorCall::Resume(range.clone())).await?.range)
    }

    async fn freeze(&mut self) -> Result<()> {
        self.call(CursorCall::Freeze).await?;
        self.standing.is_frozen = true;
        Ok(())
    }

    fn position(&self) -> Position {
        self.standing.position.clone()
    }

    fn status(&self) -> Status {
        self.status.clone()
    }

    async fn survey(&mut self) -> Result<Option<Vec<String>>> {
        Ok(self.call(CursorCall::Survey).await?.unsettled)
    }

    async fn ready(&mut self) {
        if self.watch.is_empty() {
            let (jobs, last) = (self.jobs.clone(), self.holder.lock().clone());
            let chore = Chore::Watch { source: self.source.clone() };
            let watch =
                async move { while let Ok((_, Reply::Silent)) = jobs.chore(chore.clone(), last.clone()).await {} };
            self.watch.spawn(watch.in_current_span());
        }
        self.watch.join_next().await;
    }

    /// It goes with the next call, unless the input has paused or is ending.
    async fn discard(&mut self, range: &Range) -> Result<()> {
        self.standing.spent.push(range.clone());
        if self.standing.is_frozen || !self.watch.is_empty() {
            self.call(CursorCall::Discard).await.map(drop)
        } else {
            Ok(())
        }
    }
}
