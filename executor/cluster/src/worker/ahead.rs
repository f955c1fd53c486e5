//! Begins a reader's next task while this epoch is shuffled, saved and reported, and the worker would otherwise wait.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use rillway_driver::{Error, Result};
use rillway_stages::{Context, HeadStart, Scanner, Stages};
use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::attempt::{first_outlet, new_attempt};
use crate::protocol::Share;

/// A task that only decodes ahead stops once it holds this many bytes of rows.
const MAX_BYTES: usize = 32 << 20;
/// What no task has come for in this time is given up.
const PATIENCE: Duration = Duration::from_secs(60);

/// How far rows go before their epoch.
#[derive(Clone, Copy)]
pub(super) enum Depth {
    Decoded,
    Shuffled,
}

/// The rest of the task. It is given its scanner, and how long that has read.
type Rest<T> = Box<dyn FnOnce(Scanner<'_>, Duration) -> T + Send>;

/// A scanner on a thread of its own, which it cannot leave. It stops when this is dropped.
pub(super) struct ReadAhead<T> {
    /// The attempt that its outlets are numbered for.
    pub(super) attempt: u64,
    stages: Arc<Stages>,
    source: (String, usize),
    rest: Sender<Rest<T>>,
    thread: JoinHandle<Option<T>>,
}

impl<T: Send + 'static> ReadAhead<T> {
    /// Begins on `share` for the reader `task`, under the `context` of the epoch before.
    pub(super) fn start(stages: &Arc<Stages>, context: Context, task: usize, share: Share, depth: Depth) -> Self {
        let (attempt, (rest, inbox), shared) = (new_attempt(), mpsc::channel(), Arc::clone(stages));
        let (source, span) = ((share.source.clone(), share.number), tracing::Span::current());
        let thread = spawn_blocking(move || {
            let (Share { source, number, splits, horizon }, began) = (share, Instant::now());
            let scanner = Scanner::new(&shared, &source, first_outlet(task, attempt)).numbered(number);
            let mut next = Next { inbox, rest: None };
            let scanner = span.in_scope(|| match depth {
                Depth::Shuffled => scanner.read_ahead(context, &splits, horizon, || next.is_awaited()),
                Depth::Decoded => {
                    let goes_on = |bytes| bytes < MAX_BYTES && next.is_awaited();
                    scanner.after(HeadStart::read(&shared, &source, splits, &Handle::current(), goes_on))
                }
            });
            let took = began.elapsed();
            next.wait().map(|rest| rest(scanner, took))
        });
        Self { attempt, stages: Arc::clone(stages), source, rest, thread }
    }

    /// Whether its scanner is one for `share`.
    pub(super) fn serves(&self, stages: &Arc<Stages>, share: &Share) -> bool {
        Arc::ptr_eq(&self.stages, stages) && (&self.source.0, self.source.1) == (&share.source, share.number)
    }

    /// Runs `rest` on its thread, unless that has given up.
    pub(super) async fn finish(
        self,
        rest: impl FnOnce(Scanner<'_>, Duration) -> T + Send + 'static,
    ) -> Result<Option<T>> {
        match self.rest.send(Box::new(rest)) {
            Ok(()) => self.thread.await.map_err(|error| Error::Data(error.to_string())),
            Err(_) => Ok(None),
        }
    }
}

/// The task that a scanner has read ahead for.
struct Next<T> {
    inbox: Receiver<Rest<T>>,
    rest: Option<Rest<T>>,
}

impl<T> Next<T> {
    /// Whether it has not come, and still may.
    fn is_awaited(&mut self) -> bool {
        // The tasks and messages of the present epoch come first.
        std::thread::yield_now();
        match self.inbox.try_recv() {
            Ok(rest) => self.rest = Some(rest),
            Err(TryRecvError::Empty) => return self.rest.is_none(),
            Err(TryRecvError::Disconnected) => {}
        }
        false
    }

    fn wait(self) -> Option<Rest<T>> {
        self.rest.or_else(|| self.inbox.recv_timeout(PATIENCE).ok())
    }
}
