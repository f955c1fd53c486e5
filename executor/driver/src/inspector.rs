//! Answers readers of a running query between its steps, with nothing that a crash could take back.
//!
//! The stores are ahead of the log. A read that no uncommitted change touches is answered at once, as it finds what the
//! last commit holds. Any other is made at the end of an epoch, and held until that epoch is committed.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rillway_connector::{Contents, Epoch, Sink};
use rillway_state::Change;
use tokio::sync::{mpsc, oneshot};

use crate::inspection::{Allowance, Inspection, Seen, Shortfall, StateRead};
use crate::queue::Message;
use crate::steps::Steps;
use crate::{Executor, Outcome, Result};

/// How many requests may wait in line. Further readers wait to join it.
const LINE: usize = 256;
/// Between two steps, no further request is taken up after this long.
const TURN: Duration = Duration::from_millis(10);

/// Reads the state and the sinks of one run of a query.
#[derive(Debug, Clone)]
pub struct Inspector(mpsc::Sender<Request>);

/// What a query held just after one committed epoch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inspected {
    /// That epoch, unless none has run.
    pub epoch: Option<Epoch>,
    /// What each read found.
    pub tables: Result<Vec<Seen>, Shortfall>,
    /// What each sink held.
    pub sinks: Vec<Option<Contents>>,
}

struct Request {
    reads: Arc<[StateRead]>,
    sinks: Vec<Arc<dyn Sink>>,
    allowance: Allowance,
    reply: oneshot::Sender<Inspected>,
}

impl Inspector {
    /// Makes `reads` and looks at `sinks`, all at one epoch. It gives `None` if the run ends first.
    ///
    /// The query never waits for the reader, and dropping the future withdraws the request.
    pub async fn ask(
        &self,
        reads: Arc<[StateRead]>,
        sinks: Vec<Arc<dyn Sink>>,
        allowance: Allowance,
    ) -> Option<Inspected> {
        let (reply, answer) = oneshot::channel();
        self.0.send(Request { reads, sinks, allowance, reply }).await.ok()?;
        answer.await.ok()
    }
}

/// An answer that is given once the epochs before it are published.
pub(crate) struct Held {
    request: Request,
    epoch: Option<Epoch>,
    tables: Result<Vec<Seen>, Shortfall>,
}

impl Held {
    /// Whether no later epoch may be published first, because the sinks would then be ahead of the state.
    pub(crate) fn ends_commit(&self) -> bool {
        !self.request.sinks.is_empty()
    }

    /// Whether the reader will turn to the checkpoint, which must then hold the state of its epoch.
    pub(crate) fn needs_files(&self) -> bool {
        matches!(self.tables, Err(Shortfall::TooLarge | Shortfall::Unreachable))
            && self.request.reads.iter().any(|read| read.limit != Some(0))
    }

    pub(crate) fn give(self) {
        let Self { request, epoch, tables } = self;
        let sinks = request.sinks.iter().map(|sink| sink.contents()).collect();
        // The reader may have left.
        let _ = request.reply.send(Inspected { epoch, tables, sinks });
    }
}

/// The epoch loop's end of the [`Inspector`]s.
pub(crate) struct Readers {
    pub(crate) inspector: Inspector,
    line: mpsc::Receiver<Request>,
    /// The requests that wait for the open epoch to end.
    deferred: Vec<Request>,
    /// What each epoch that has run and is not yet published changed, by table. The batches are the committer's.
    unpublished: VecDeque<BTreeMap<String, Vec<Change>>>,
    next_epoch: Epoch,
    committer: mpsc::UnboundedSender<Message>,
}

impl Readers {
    pub(crate) fn new(committer: mpsc::UnboundedSender<Message>, next_epoch: Epoch) -> Self {
        let (requests, line) = mpsc::channel(LINE);
        let (deferred, unpublished) = Default::default();
        Self { inspector: Inspector(requests), line, deferred, unpublished, next_epoch, committer }
    }

    pub(crate) fn note_run(&mut self, outcome: &Outcome) {
        let changes = outcome.state.iter().map(|(name, table)| (name.clone(), table.changes.clone()));
        self.unpublished.push_back(changes.collect());
        self.next_epoch = self.next_epoch.next();
    }

    pub(crate) fn note_published(&mut self, epochs: usize) {
        self.unpublished.drain(..epochs.min(self.unpublished.len()));
    }

    /// Answers requests until `wait` is done. No step may be on its way.
    ///
    /// `wait` is never started anew, so that busy readers cannot keep its timers from running out.
    pub(crate) async fn serve_during<T>(
        &mut self,
        executor: &mut dyn Executor,
        wait: impl Future<Output = T>,
    ) -> Result<T> {
        let mut wait = pin!(wait);
        loop {
            tokio::select! {
                biased;
                done = &mut wait => return Ok(done),
                Some(request) = self.line.recv() => self.serve(request, executor).await?,
            }
        }
    }

    async fn serve(&mut self, request: Request, executor: &mut dyn Executor) -> Result<()> {
        if request.reply.is_closed() {
            return Ok(());
        }
        let inspection = Arc::new(Inspection::new(Arc::clone(&request.reads), request.allowance));
        let is_shown = request.reads.is_empty() || executor.inspect(&inspection).await?;
        let Some(tables) = (if is_shown { inspection.finish() } else { Some(Err(Shortfall::Unreachable)) }) else {
            self.deferred.retain(|request| !request.reply.is_closed());
            self.deferred.push(request);
            return Ok(());
        };
        let is_touched = |read: &StateRead| {
            read.is_touched_by(self.unpublished.iter().filter_map(|epoch| epoch.get(&read.table)).flatten())
        };
        let epoch_before = |epochs: usize| self.next_epoch.0.checked_sub(epochs as u64 + 1).map(Epoch);
        let mut held = Held { request, epoch: epoch_before(0), tables };
        let is_ahead =
            !self.unpublished.is_empty() && (held.ends_commit() || held.request.reads.iter().any(is_touched));
        if is_ahead || held.needs_files() {
            // If commits have stopped, so does the run, and the reader hears of that.
            let _ = self.committer.send(Message::Awaited(Box::new(held)));
        } else {
            held.epoch = epoch_before(self.unpublished.len());
            held.give();
        }
        Ok(())
    }
}

impl Steps {
    /// Gives the readers that wait their turn. With none, it costs nothing.
    pub(crate) async fn serve_readers(&mut self) -> Result<()> {
        let began = Instant::now();
        let mut due = if self.open.is_none() { std::mem::take(&mut self.readers.deferred) } else { Vec::new() };
        let next = |line: &mut mpsc::Receiver<_>| (began.elapsed() < TURN).then(|| line.try_recv().ok()).flatten();
        while let Some(request) = due.pop().or_else(|| next(&mut self.readers.line)) {
            self.catch_up(0).await?;
            self.readers.serve(request, self.query.executor.as_mut()).await?;
        }
        Ok(())
    }
}
