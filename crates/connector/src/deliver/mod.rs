//! Sinks that cannot stage: their rows wait in the checkpoint until the commit.

mod kept;
mod receipts;
mod segment;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::lock::Mutex;
use futures::{StreamExt, TryStreamExt, stream};

use self::kept::Kept;
use self::receipts::{Receipt, Receipts};
use self::segment::{Segment, SegmentWriter, Segments};
use crate::sink::cannot_forward;
use crate::versioned::Versioned;
use crate::{Attempts, BatchStream, Commit, CommitId, Epoch, Error, OpenSink, Result, Sink, SinkContext, Writer};

const PARALLEL_DELETES: usize = 16;

/// An output that shows rows as soon as it gets them. [`Staging`] makes it a [`Sink`].
#[async_trait]
pub trait Deliver: Send + Sync + 'static {
    /// See [`Sink::describe`].
    fn describe(&self) -> String;

    /// Called once in each run of a query, before any delivery.
    async fn open(&self, _context: &SinkContext) -> Result<()> {
        Ok(())
    }

    /// Takes the rows of one committed epoch, in the order of its tasks. Epochs come in order, those without rows too.
    ///
    /// An epoch comes again, with the same rows, only after a failure or a crash during or just after this call. An
    /// output that stores `(commit, epoch)` with the rows can recognise that, as the pair only rises.
    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()>;

    /// Starts on the attempts at one delivery, if one that fails with [`Error::Interrupted`] is to be made again. Its
    /// rows are then read anew, so none need be held.
    fn attempts(&self) -> Option<Attempts> {
        None
    }

    /// Whether all epochs of a commit come in one delivery, in order, under the number of the last. That saves a
    /// transaction for each, but a key may then come more than once. It does not suit complete mode.
    fn takes_whole_commits(&self) -> bool {
        false
    }

    /// Whether delivered rows stay in the checkpoint while their epochs are [retained](OpenSink::retain), for
    /// [`Staging::kept_rows`].
    fn keeps_rows(&self) -> bool {
        false
    }

    /// See [`Sink::can_forward`].
    fn can_forward(&self) -> bool {
        false
    }

    /// See [`OpenSink::forward`].
    async fn forward(&self, _rows: RecordBatch) -> Result<()> {
        Err(cannot_forward())
    }

    /// See [`OpenSink::flush`].
    async fn flush(&self) -> Result<()> {
        Ok(())
    }
}

/// A sink that stages rows in [`SinkContext::scratch`], and hands them to a [`Deliver`] once they are committed.
///
/// A writer, and the reader behind a delivery, each hold about 4 MB and one batch in memory.
pub struct Staging {
    target: Arc<dyn Deliver>,
}

impl Staging {
    /// Stages for `target`.
    pub fn new(target: impl Deliver) -> Self {
        Self { target: Arc::new(target) }
    }
}

#[async_trait]
impl Sink for Staging {
    fn describe(&self) -> String {
        self.target.describe()
    }

    fn can_forward(&self) -> bool {
        self.target.can_forward()
    }

    async fn open(&self, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        self.target.open(&context).await?;
        let (target, receipts) = (Arc::clone(&self.target), Mutex::default());
        Ok(Arc::new(OpenStaging { target, context, receipts, kept: Mutex::default() }))
    }
}

struct OpenStaging {
    target: Arc<dyn Deliver>,
    context: SinkContext,
    /// Held throughout a publish, so that deliveries never overlap. One that only writes never reads them.
    receipts: Mutex<Option<Receipts>>,
    /// `None` unless delivered rows stay.
    kept: Mutex<Option<Kept>>,
}

impl OpenStaging {
    async fn read_once<'a>(&self, receipts: &'a mut Option<Receipts>) -> Result<&'a mut Receipts> {
        match receipts {
            Some(receipts) => Ok(receipts),
            None => Ok(receipts.insert(Receipts::read(&self.context).await?)),
        }
    }

    /// Deletes files, apart from those that are to stay as rows of an epoch up to `delivered`.
    async fn remove(&self, mut names: Vec<String>, delivered: Option<Epoch>) -> Result<()> {
        if let Some(kept) = &mut *self.kept.lock().await {
            names.retain(|name| !kept.take(name, delivered));
        }
        for some in names.chunks(PARALLEL_DELETES) {
            try_join_all(some.iter().map(|name| self.context.scratch.delete(name))).await?;
        }
        Ok(())
    }

    async fn deliver(&self, Receipt { commit, epoch }: Receipt, segments: &[Segment]) -> Result<()> {
        let mut attempts = self.target.attempts();
        loop {
            let folder = self.context.scratch.clone();
            let rows = stream::iter(segments.to_owned()).then(move |segment| segment.read(folder.clone()));
            match (self.target.deliver(commit, epoch, rows.try_flatten().boxed()).await, &mut attempts) {
                (Err(Error::Interrupted(cause)), Some(attempts)) => attempts.failed(cause).await?,
                (result, _) => return result,
            }
        }
    }
}

#[async_trait]
impl OpenSink for OpenStaging {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let stem = format!("{}-{epoch}-{task}", self.context.generation);
        Ok(Box::new(SegmentWriter::new(self.context.scratch.clone(), stem)))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let mut receipts = self.receipts.lock().await;
        let receipts = self.read_once(&mut receipts).await?;
        let together = if self.target.takes_whole_commits() { commit.epochs.len().max(1) } else { 1 };
        for epochs in commit.epochs.chunks(together) {
            let staged = &epochs[epochs.len() - 1];
            let parts = epochs
                .iter()
                .flat_map(|epoch| &epoch.parts)
                .map(|part| Segments::from_json(&part.0))
                .collect::<Result<Vec<_>>>()?;
            let segments: Vec<_> = parts.iter().flat_map(Segments::each).collect();
            let receipt = Receipt { commit: commit.id, epoch: staged.epoch };
            let mut spent = Vec::new();
            if receipts.last < Some(receipt) {
                match self.deliver(receipt, &segments).await {
                    Ok(()) => spent = receipts.add(&self.context, receipt).await?,
                    // A worker that woke late may have delivered the rows first, and removed their files.
                    Err(error) => {
                        let theirs = Receipts::read(&self.context).await.ok();
                        *receipts = theirs.filter(|theirs| theirs.last >= Some(receipt)).ok_or(error)?;
                    }
                }
            }
            spent.extend(segments.into_iter().map(|segment| segment.name));
            self.remove(spent, Some(staged.epoch)).await?;
        }
        Ok(())
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        if !self.target.keeps_rows() {
            return Ok(());
        }
        let released = self.kept.lock().await.get_or_insert_default().release(from);
        self.remove(released, None).await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        self.target.forward(rows).await
    }

    async fn flush(&self) -> Result<()> {
        self.target.flush().await
    }

    async fn abort(&self) -> Result<()> {
        let delivered = self.read_once(&mut *self.receipts.lock().await).await?.last.map(|receipt| receipt.epoch);
        let mut names = Vec::new();
        for file in self.context.scratch.list().await? {
            // The temporary name of an unfinished write is the real one after a dot.
            let generation = file.name.trim_start_matches('.').split('-').next().and_then(|text| text.parse().ok());
            let is_earlier = generation.is_some_and(|generation: u64| generation < self.context.generation.0);
            if is_earlier || file.name.starts_with(&format!(".{}", receipts::PREFIX)) {
                names.push(file.name);
            }
        }
        self.remove(names, delivered).await
    }
}
