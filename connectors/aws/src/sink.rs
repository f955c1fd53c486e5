//! A sink for a service that takes batches of writes, has no transactions, and refuses some rows.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use rillway_connector::{
    BatchStream, Commit, CommitId, Deliver, Epoch, Hosted, OpenSink, Reach, Result, Sink, SinkContext, Staged, Staging,
    Writer,
};

use crate::outbox::Outbox;

/// About how much one [`Target::send`] gets.
pub(crate) const WINDOW_BYTES: usize = 4 << 20;
/// What a row costs once it is part of a request, however small its values.
const ROW_BYTES: usize = 256;

pub(crate) fn weight(rows: &RecordBatch) -> usize {
    rows.get_array_memory_size().max(rows.num_rows() * ROW_BYTES)
}

/// A stream or a table that rows are sent to.
#[async_trait]
pub trait Target: Send + Sync + 'static {
    /// See [`Sink::describe`].
    fn describe(&self) -> String;

    /// Turns rows into what [`send`](Self::send) takes, and refuses any that the service would. It runs before the
    /// commit: a committed row that can never be sent would block the query for good.
    fn prepare(&self, rows: RecordBatch) -> Result<RecordBatch>;

    /// Comes before a cluster's worker sends committed rows. If a row that is sent late would replace a newer one, the
    /// target must refuse those of earlier turns from then on.
    async fn guard_turns(&self) -> Result<()> {
        Ok(())
    }

    /// Sends prepared rows, which may be none, and returns once the service has them all. Calls never overlap.
    async fn send(&self, batches: &[RecordBatch]) -> Result<()>;

    /// The same for committed rows, which have a turn. A worker that wakes late may send those of an earlier turn again.
    async fn send_in_turn(&self, _turn: &Turn, batches: &[RecordBatch]) -> Result<()> {
        self.send(batches).await
    }
}

/// Where some committed rows stand among all that a query sends. One turn always has the same rows.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Turn {
    /// The query's id.
    pub query_id: String,
    /// The run, the commit and the part of it, which only rise.
    pub order: [u64; 3],
}

/// Sends rows to a [`Target`] at least once: after their commit, or as they are forwarded.
pub struct TargetSink(Arc<dyn Target>);

impl TargetSink {
    /// The sink of `target`.
    pub fn new(target: impl Target) -> Self {
        Self(Arc::new(target))
    }
}

#[async_trait]
impl Sink for TargetSink {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn can_forward(&self) -> bool {
        true
    }

    fn reach(&self) -> Reach {
        Reach::Publishing
    }

    async fn open_on_worker(&self, context: SinkContext, _host: IpAddr) -> Result<Hosted<Arc<dyn OpenSink>>> {
        self.0.guard_turns().await?;
        self.join(context).await.map(Hosted::new)
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let staging = Staging::new(Delivery(Arc::clone(&self.0), context.clone())).open(context).await?;
        Ok(Arc::new(Open { target: Arc::clone(&self.0), staging, outbox: OnceLock::new() }))
    }
}

struct Delivery(Arc<dyn Target>, SinkContext);

#[async_trait]
impl Deliver for Delivery {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn takes_whole_commits(&self) -> bool {
        true
    }

    async fn deliver(&self, commit: CommitId, _epoch: Epoch, mut rows: BatchStream) -> Result<()> {
        let (mut window, mut bytes) = (Vec::new(), 0);
        let mut turn = Turn { query_id: self.1.query_id.clone(), order: [self.1.generation.0, commit.0, 0] };
        while let Some(batch) = rows.try_next().await? {
            // Columns read back from staging share one buffer, which each would count whole.
            let sizes = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size());
            bytes += sizes.sum::<Result<usize, _>>()?.max(batch.num_rows() * ROW_BYTES);
            window.push(batch);
            if bytes >= WINDOW_BYTES {
                self.0.send_in_turn(&turn, &std::mem::take(&mut window)).await?;
                turn.order[2] += 1;
                bytes = 0;
            }
        }
        self.0.send_in_turn(&turn, &window).await
    }
}

struct Open {
    target: Arc<dyn Target>,
    staging: Arc<dyn OpenSink>,
    outbox: OnceLock<Outbox>,
}

#[async_trait]
impl OpenSink for Open {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Preparing { target: Arc::clone(&self.target), staging: self.staging.writer(epoch, task).await? }))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await
    }

    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        let rows = self.target.prepare(rows)?;
        self.outbox.get_or_init(|| Outbox::new(Arc::clone(&self.target))).push(rows).await
    }

    async fn flush(&self) -> Result<()> {
        match self.outbox.get() {
            Some(outbox) => outbox.flush().await,
            None => Ok(()),
        }
    }
}

struct Preparing {
    target: Arc<dyn Target>,
    staging: Box<dyn Writer>,
}

#[async_trait]
impl Writer for Preparing {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = self.target.prepare(batch)?;
        self.staging.write(batch).await
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        self.staging.finish().await
    }
}
