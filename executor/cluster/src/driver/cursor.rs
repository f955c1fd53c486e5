//! A cursor that a worker keeps, so that the records by which it plans do not pass through the driver.
//!
//! The driver knows its position after each call, and any worker can open it there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rillway_connector::{Budget, Cursor, Error, Position, Range, Result, Seat, Source, Status};
use tokio::task::JoinSet;
use tracing::Instrument;

use super::jobs::Jobs;
use super::post::{Post, as_connector};
use crate::chore::{Chore, CursorCall, Look, Reply, Standing};
use crate::protocol::garbled;

/// A worker that wakes late may take a source from the one that counts, so a cursor that fails is opened anew. A second
/// failure within this time is the source's own.
const PROBATION: Duration = Duration::from_secs(60);

pub(super) struct RemoteCursor {
    post: Arc<Post>,
    source: String,
    seat: Seat,
    position: Position,
    status: Status,
    is_frozen: bool,
    /// The ranges that it has yet to be told to discard.
    spent: Vec<Range>,
    failed_at: Option<Instant>,
    /// Ends when there may be input. It outlives a call of `ready`, which may be dropped many times a second.
    watch: JoinSet<()>,
    _keeper: JoinSet<()>,
}

impl RemoteCursor {
    /// Takes the place of a cursor of `source` that has this `position` and `status`.
    pub(super) async fn new(
        jobs: Jobs,
        name: &str,
        source: &dyn Source,
        position: Position,
        status: Status,
    ) -> Result<Self> {
        let (standing, seat) = (Standing { position: position.clone(), is_frozen: false }, source.seat());
        let post = Post::of_source(jobs, name, standing, seat, source.describe());
        source.refer_clients(post.whereabouts()).await?;
        let (is_frozen, spent, failed_at, watch) = Default::default();
        let (source, _keeper) = (name.to_owned(), post.keep());
        Ok(Self { post, source, seat, position, status, is_frozen, spent, failed_at, watch, _keeper })
    }

    /// It gives `None` if the input has ended and its worker is lost.
    async fn call(&mut self, call: CursorCall) -> Result<Option<Look>> {
        self.watch = JoinSet::new();
        let chore = Chore::Cursor { source: self.source.clone(), spent: std::mem::take(&mut self.spent), call };
        let mut done = self.post.call(chore.clone()).await;
        if let Err(error) = &done
            && self.seat == Seat::AnyWorker
            && self.failed_at.replace(Instant::now()).is_none_or(|at| at.elapsed() > PROBATION)
        {
            tracing::info!("opening the source `{}` again: {error}", self.source);
            done = self.post.call(chore).await;
        }
        match done.map_err(as_connector)? {
            Reply::Looked(look) => {
                (self.position, self.status) = (look.position.clone(), look.status.clone());
                Ok(Some(*look))
            }
            Reply::Gone => Ok(None),
            _ => Err(as_connector(garbled("a cursor did not answer"))),
        }
    }
}

#[async_trait]
impl Cursor for RemoteCursor {
    async fn next(&mut self, budget: Budget) -> Result<Option<Range>> {
        Ok(self.call(CursorCall::Next(budget)).await?.and_then(|look| look.range))
    }

    fn advance(&mut self, _range: &Range) -> Result<()> {
        Err(Error::Failed("a cursor on a worker has been recovered already".to_owned()))
    }

    async fn resume(&mut self, range: &Range) -> Result<Option<Range>> {
        let look = self.call(CursorCall::Resume(range.clone())).await?;
        Ok(look.ok_or_else(|| as_connector(garbled("a cursor ended before a range that is logged")))?.range)
    }

    async fn freeze(&mut self) -> Result<()> {
        self.call(CursorCall::Freeze).await?;
        self.is_frozen = true;
        Ok(())
    }

    fn position(&self) -> Position {
        self.position.clone()
    }

    fn status(&self) -> Status {
        self.status.clone()
    }

    async fn survey(&mut self) -> Result<Option<Vec<String>>> {
        Ok(self.call(CursorCall::Survey).await?.map_or(Some(Vec::new()), |look| look.unsettled))
    }

    async fn ready(&mut self) {
        if self.watch.is_empty() {
            let (post, source) = (Arc::clone(&self.post), self.source.clone());
            self.watch.spawn(async move { post.watch(source).await }.in_current_span());
        }
        self.watch.join_next().await;
    }

    /// It goes with the next call, unless the input has paused or is ending.
    async fn discard(&mut self, range: &Range) -> Result<()> {
        self.spent.push(range.clone());
        if self.is_frozen || self.status.finished || !self.watch.is_empty() {
            self.call(CursorCall::Discard).await?;
        }
        Ok(())
    }
}
