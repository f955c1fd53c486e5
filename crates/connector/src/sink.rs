//! Sinks: tasks stage output unseen, and the driver publishes it once it is committed.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{CommitId, Epoch, Error, Generation, Hosted, Obstacle, Result, Undo, Whereabouts};

/// What the rows of an epoch mean.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutputMode {
    /// Rows that are final.
    #[default]
    Append,
    /// The new value of each row that received input.
    Update,
    /// The whole result. An epoch has exactly one writer, even if the result is empty.
    Complete,
    /// Inserts and deletes, told apart by a last column `_op` of `+` or `-`. An epoch has at most one writer.
    Changelog,
}

impl OutputMode {
    /// Each mode with its name in a job.
    pub const NAMES: [(&'static str, Self); 4] = [
        ("append", Self::Append),
        ("update", Self::Update),
        ("complete", Self::Complete),
        ("changelog", Self::Changelog),
    ];
}

impl fmt::Display for OutputMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// How much of a sink's work the workers of a cluster may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// None: the rows are brought to the driver.
    Driver,
    /// They run its writers. Several attempts at one task may each stage its rows, and the commit names one.
    Writers,
    /// One of them also publishes each commit, and tends and closes the sink. A worker that was given up for lost may
    /// go on with an old commit, which must not undo a later one. The driver only undoes, aborts and retains.
    Publishing,
}

/// An output whose options have been checked.
#[async_trait]
pub trait Sink: Send + Sync {
    /// What is written, for people: `file out (parquet)`. It holds no secret.
    fn describe(&self) -> String;

    /// Whether it has [`OpenSink::forward`], which `delivery = 'at_once'` needs.
    fn can_forward(&self) -> bool {
        false
    }

    /// The rows that it shows, if it keeps them in this process for SQL to read. It must cost little.
    fn contents(&self) -> Option<crate::Contents> {
        None
    }

    /// Whether it has [`OpenSink::undo`], so that a rollback takes its output back.
    fn can_undo(&self) -> bool {
        false
    }

    /// What stands in the way of `undo`, all of whose commits have been published. It changes nothing.
    async fn check_undo(&self, _context: &SinkContext, _undo: &Undo) -> Result<Option<Obstacle>> {
        Ok(None)
    }

    /// Whether it can publish rows that an earlier version of the query staged with other columns. If not, those are
    /// published by a sink that is made for their columns.
    fn publishes_any_columns(&self) -> bool {
        false
    }

    /// Readies the sink for one run of a query.
    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>>;

    /// How much of its work the workers of a cluster may do.
    fn reach(&self) -> Reach {
        Reach::Driver
    }

    /// Where its writers stage files. A cluster deletes there what attempts that lost have left, which it knows by names
    /// that start with `GENERATION-EPOCH-TASK`.
    fn staging(&self, context: &SinkContext) -> Folder {
        context.scratch.clone()
    }

    /// Readies the sink for a worker's writers, in a run whose driver has opened it. It must not disturb other workers.
    async fn join(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.open(SinkContext { is_fresh: false, ..context }).await
    }

    /// Readies the sink on the worker that is to [publish](Reach::Publishing), which others reach at `host`. If an earlier
    /// run left a commit unpublished, this comes before the driver opens the sink.
    async fn open_on_worker(&self, context: SinkContext, _host: IpAddr) -> Result<Hosted<Arc<dyn OpenSink>>> {
        self.join(context).await.map(Hosted::new)
    }

    /// Takes the place of [`open`](Self::open) on the driver, if a worker publishes.
    async fn open_on_driver(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.open(context).await
    }

    /// Starts telling the clients that come to a cluster's driver where a worker awaits them, until `to` closes.
    async fn refer_clients(&self, _to: Whereabouts) -> Result<()> {
        Ok(())
    }
}

/// Which run of which query writes to a sink.
#[derive(Debug, Clone)]
pub struct SinkContext {
    /// The query's id, a UUID that stays the same for as long as its checkpoint does.
    pub query_id: String,
    /// This run. Staged names include it, so that they never collide with those of another run.
    pub generation: Generation,
    /// Whether the query has committed nothing yet.
    pub is_fresh: bool,
    /// A folder of the checkpoint that is this sink's alone.
    pub scratch: Folder,
}

/// A sink in use.
///
/// A run first publishes the last commit again, unless the log says that this was done, and then calls
/// [`abort`](Self::abort). From then on the writers of later epochs work while an earlier commit is published.
#[async_trait]
pub trait OpenSink: Send + Sync {
    /// Starts the output of one task. `task` is unique among the writers of this epoch in this run.
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>>;

    /// Makes committed output visible. Commits come in order, and publishing the last one again changes nothing.
    async fn publish(&self, commit: &Commit) -> Result<()>;

    /// Removes all that earlier runs of this query staged and did not publish.
    async fn abort(&self) -> Result<()>;

    /// Says that a rollback may come to undo commits from the one that starts with `from` on, and no earlier ones. If
    /// epochs are retained, a run calls it before all else, and after publishing. Until then a sink keeps nothing for that.
    async fn retain(&self, _from: Epoch) -> Result<()> {
        Ok(())
    }

    /// Takes published output back, if the sink [can](Sink::can_undo). It comes in the place of publishing the last commit
    /// again, with no rows [held back](Self::close), and is repeated after a crash.
    async fn undo(&self, _undo: &Undo) -> Result<()> {
        Ok(())
    }

    /// How long from now until [`tend`](Self::tend) is due, if it is. It is asked after each publish and each `tend`, and
    /// when a run starts.
    fn due_in(&self) -> Option<Duration> {
        None
    }

    /// Does work that time alone makes due, such as closing a file of committed rows. It never overlaps a publish. On a
    /// worker it may be the first call, due or not.
    async fn tend(&self) -> Result<()> {
        Ok(())
    }

    /// Shows whatever committed rows are still held back. It is called after the last publish of a run that ends well.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Sends rows on their way now, without staging them. Tasks call it side by side, and rows keep the order of the
    /// calls that returned. It returns when the sink can take more, so it need not wait for the rows to arrive.
    async fn forward(&self, _rows: RecordBatch) -> Result<()> {
        Err(cannot_forward())
    }

    /// Waits until all rows that were forwarded before this call are durable. Later rows are forwarded meanwhile.
    async fn flush(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn cannot_forward() -> Error {
    Error::Invalid("this sink shows rows only at a commit. Leave out delivery = 'at_once'".to_owned())
}

/// One task's output for one epoch. Dropping it leaves nothing visible.
#[async_trait]
pub trait Writer: Send {
    /// Stages rows. It returns when the sink can take more, so a slow sink slows the source.
    async fn write(&mut self, batch: RecordBatch) -> Result<()>;

    /// Makes the staged rows durable, and says how to find them, if there is anything to publish. The writers of later
    /// epochs may be at work meanwhile.
    async fn finish(self: Box<Self>) -> Result<Option<Staged>>;
}

/// Where one writer's output waits, in the sink's own versioned terms. It is logged, so it is small and holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Staged(pub Value);

/// The output that one commit names.
#[derive(Debug, Clone, PartialEq)]
pub struct Commit {
    /// The commit's id.
    pub id: CommitId,
    /// Its epochs in order, those without output included.
    pub epochs: Vec<StagedEpoch>,
}

/// The output of one epoch.
#[derive(Debug, Clone, PartialEq)]
pub struct StagedEpoch {
    /// The epoch.
    pub epoch: Epoch,
    /// What its writers staged, in the order of their tasks.
    pub parts: Vec<Staged>,
}
