//! Reads all that one statement wants of one query at one epoch: from its stores if they can answer, else from files.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::catalog::Session;
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use rillway_connector::{Contents, Epoch, Sink};
use rillway_driver::{Allowance, Inspected, Inspector, Seen, Shortfall, StateRead};
use rillway_storage::Folder;
use tokio::time::timeout;

use super::files::FileScan;
use super::view::View;
use crate::table::Reports;
use crate::{Error, Result};

/// What a statement may take of the stores where the checkpoint's files could answer instead, and where nothing could.
const SMALL: Allowance = Allowance { rows: 250_000, bytes: 64 << 20 };
const LARGE: Allowance = Allowance { rows: usize::MAX, bytes: 1 << 30 };
/// How long a statement waits for a busy query, in those two cases.
const SHORT_WAIT: Duration = Duration::from_secs(5);
const LONG_WAIT: Duration = Duration::from_secs(60);

/// Where the tables of one query are read from.
pub(super) struct Origin {
    pub(super) query: String,
    pub(super) time_zone: String,
    pub(super) inspector: Option<Inspector>,
    /// The query's own folder in its checkpoint.
    pub(super) folder: Option<Folder>,
    /// The epoch to read, if not the newest.
    pub(super) epoch: Option<Epoch>,
    /// The statements that are being planned.
    rounds: Mutex<Vec<Weak<Round>>>,
}

/// Tells apart statements that are planned at the same time. A session of rillway's gives each its own `reports`, and
/// one of DataFusion's its own state and start.
struct Statement {
    reports: Option<Arc<Reports>>,
    address: usize,
    start: Option<i64>,
}

impl Statement {
    fn of(session: &dyn Session) -> Self {
        Self {
            reports: session.config().get_extension(),
            address: std::ptr::from_ref(session).addr(),
            start: session.execution_props().query_execution_start_time.and_then(|time| time.timestamp_nanos_opt()),
        }
    }

    fn is(&self, other: &Self) -> bool {
        match (&self.reports, &other.reports) {
            (Some(ours), Some(theirs)) => Arc::ptr_eq(ours, theirs),
            (None, None) => (self.address, self.start) == (other.address, other.start),
            _ => false,
        }
    }
}

/// Which of a round's reads or sinks is meant.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    State(usize),
    Sink(usize),
}

#[derive(Default)]
struct Wants {
    reads: Vec<(Arc<View>, StateRead)>,
    sinks: Vec<Arc<dyn Sink>>,
}

/// Whichever scan is polled drives it, so none waits for one that is not.
type Taking = Shared<BoxFuture<'static, Result<Arc<Snapshot>>>>;

/// What one statement wants of one query.
pub(super) struct Round {
    statement: Statement,
    origin: Arc<Origin>,
    wants: Mutex<Wants>,
    taking: Mutex<Option<Taking>>,
}

impl Round {
    pub(super) fn want_state(&self, view: &Arc<View>, read: StateRead) -> Place {
        let reads = &mut self.wants.lock().reads;
        reads.push((Arc::clone(view), read));
        Place::State(reads.len() - 1)
    }

    pub(super) fn want_sink(&self, sink: &Arc<dyn Sink>) -> Place {
        let sinks = &mut self.wants.lock().sinks;
        Place::Sink(sinks.iter().position(|known| Arc::ptr_eq(known, sink)).unwrap_or_else(|| {
            sinks.push(Arc::clone(sink));
            sinks.len() - 1
        }))
    }

    /// The one snapshot of all that is wanted. The first call ends the round.
    pub(super) fn snapshot(&self) -> Taking {
        let start = || {
            let (origin, wants) = (Arc::clone(&self.origin), std::mem::take(&mut *self.wants.lock()));
            async move { origin.take(wants).await.map(Arc::new) }.boxed().shared()
        };
        self.taking.lock().get_or_insert_with(start).clone()
    }
}

enum Found {
    Stores(Seen),
    Files(FileScan),
}

pub(super) struct Snapshot {
    tables: Vec<Found>,
    sinks: Vec<Option<Contents>>,
}

impl Snapshot {
    /// The rows that were wanted at `place`, in batches that are not empty.
    pub(super) fn rows(&self, place: Place) -> BoxStream<'static, Result<RecordBatch>> {
        match place {
            Place::State(index) => match self.tables.get(index) {
                Some(Found::Stores(seen)) => stream::iter(seen.rows.clone()).map(Ok).boxed(),
                Some(Found::Files(files)) => files.clone().rows(),
                None => stream::iter([Err(planned_late())]).boxed(),
            },
            Place::Sink(index) => match self.sinks.get(index).cloned() {
                Some(contents) => stream::iter(contents.into_iter().flat_map(Contents::into_batches)).map(Ok).boxed(),
                None => stream::iter([Err(planned_late())]).boxed(),
            },
        }
    }
}

fn planned_late() -> Error {
    Error::failed("two statements shared one DataFusion session state at the same time. Give each its own")
}

impl Origin {
    pub(super) fn new(
        query: String,
        time_zone: String,
        inspector: Option<Inspector>,
        folder: Option<Folder>,
        epoch: Option<Epoch>,
    ) -> Self {
        Self { query, time_zone, inspector, folder, epoch, rounds: Mutex::default() }
    }

    /// The round of the statement that `session` is planning.
    pub(super) fn round(self: &Arc<Self>, session: &dyn Session) -> Arc<Round> {
        let (statement, mut rounds) = (Statement::of(session), self.rounds.lock());
        rounds.retain(|round| round.upgrade().is_some_and(|round| round.taking.lock().is_none()));
        rounds.iter().filter_map(Weak::upgrade).find(|round| round.statement.is(&statement)).unwrap_or_else(|| {
            let (wants, taking) = Default::default();
            let round = Arc::new(Round { statement, origin: Arc::clone(self), wants, taking });
            rounds.push(Arc::downgrade(&round));
            round
        })
    }

    async fn take(&self, Wants { reads, sinks }: Wants) -> Result<Snapshot> {
        let present = || sinks.iter().map(|sink| sink.contents()).collect();
        if reads.is_empty() && sinks.len() < 2 {
            return Ok(Snapshot { tables: Vec::new(), sinks: present() });
        }
        // Only the query can say which epoch its sinks are at.
        let can_do_without = self.folder.is_some() && sinks.is_empty();
        let patience = if can_do_without { SHORT_WAIT } else { LONG_WAIT };
        let asked = reads.iter().map(|(_, read)| read.clone()).collect();
        let answer = match timeout(patience, self.ask(asked, sinks.clone())).await {
            Ok(answer) => answer,
            Err(_) if can_do_without => None,
            Err(_) => {
                return Err(Error::Failed(format!(
                    "the query `{}` has committed no epoch for {} seconds, so it has nothing consistent to show. Try \
                     again, or give it a shorter trigger",
                    self.query,
                    patience.as_secs()
                )));
            }
        };
        let (obstacle, epoch, contents) = match answer {
            Some(Inspected { tables: Ok(seen), sinks, .. }) => {
                return Ok(Snapshot { tables: seen.into_iter().map(Found::Stores).collect(), sinks });
            }
            Some(Inspected { tables: Err(Shortfall::Failed(reason)), .. }) => return Err(Error::Failed(reason)),
            Some(Inspected { tables: Err(shortfall), epoch, sinks: contents, .. }) => {
                let obstacle = match shortfall {
                    Shortfall::TooLarge => {
                        "would have to copy more than 1 GiB of its state. Read fewer columns or keys"
                    }
                    _ => "keeps its state in other processes",
                };
                (obstacle, epoch.filter(|_| !sinks.is_empty()), contents)
            }
            None if reads.is_empty() => return Ok(Snapshot { tables: Vec::new(), sinks: present() }),
            None => ("has ended", self.epoch, present()),
        };
        let Some(folder) = &self.folder else {
            return Err(Error::Failed(format!(
                "the query `{}` {obstacle}. With a checkpoint, its state would be read from there",
                self.query
            )));
        };
        let (_, scans) = FileScan::open(folder, epoch, &reads).await?;
        Ok(Snapshot { tables: scans.into_iter().map(Found::Files).collect(), sinks: contents })
    }

    /// What the running query answers, or `None` if there is none.
    pub(super) async fn ask(&self, reads: Arc<[StateRead]>, sinks: Vec<Arc<dyn Sink>>) -> Option<Inspected> {
        self.inspector.as_ref()?.ask(reads, sinks, if self.folder.is_some() { SMALL } else { LARGE }).await
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.query)
    }
}

impl fmt::Debug for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}
