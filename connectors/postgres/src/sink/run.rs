//! One run's transactions.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future, stream};
use rillway_connector::{
    Attempts, BatchStream, Commit, CommitId, Deliver, Epoch, Error, OpenSink, OutputMode, Result, Sink, SinkContext,
    Staged, Staging, Undo, Writer,
};
use rillway_storage::Folder;
use tokio::sync::Mutex;

use super::Settings;
use super::forward::Forwarder;
use super::images::Images;
use super::ledger::Ledger;
use super::target::Target;
use crate::fault::{Attempt, persist};
use crate::server::Session;

pub(super) struct Transactions {
    pub(super) settings: Arc<Settings>,
    target: Target,
    ledger: Ledger,
    scratch: Folder,
    images: Images,
    /// Taken out for each transaction, and put back only after its end.
    session: Mutex<Option<Session>>,
}

impl Transactions {
    /// Writes `rows` in one transaction. With an id, it does nothing if that has been written.
    pub(super) async fn write(&self, id: Option<(CommitId, Epoch)>, rows: BatchStream) -> Attempt<()> {
        let mut slot = self.session.lock().await;
        let session = self.take(&mut slot).await?;
        let written = self.ledger.lock(&session).await?;
        if id.is_none() || id > written {
            let images =
                id.filter(|_| self.images.are_kept()).map(|(commit, epoch)| (&self.images, (epoch, commit, 0)));
            self.target.apply(&session, rows, images).await?;
            if let Some(id) = id {
                self.ledger.record(&session, id).await?;
            }
        }
        session.batch_execute("COMMIT").await?;
        *slot = Some(session);
        Ok(())
    }

    /// Does `undo` in one transaction, unless that has been done. A commit that was never written is passed over.
    async fn undo(&self, undo: &Undo) -> Attempt<()> {
        let mut slot = self.session.lock().await;
        let session = self.take(&mut slot).await?;
        let written = self.ledger.lock(&session).await?.map(|(commit, _)| commit);
        if written < Some(undo.id) {
            self.target.undo(&session, &self.scratch, &undo.through(written)).await?;
            self.ledger.record(&session, (undo.id, undo.to)).await?;
        }
        session.batch_execute("COMMIT").await?;
        *slot = Some(session);
        Ok(())
    }

    async fn take(&self, slot: &mut Option<Session>) -> Attempt<Session> {
        if let Some(session) = slot.take() {
            return Ok(session);
        }
        let session = self.settings.server.connect().await?;
        self.ledger.evict(&session).await;
        Ok(session)
    }
}

struct Delivery(Arc<Transactions>);

#[async_trait]
impl Deliver for Delivery {
    fn describe(&self) -> String {
        self.0.settings.table.to_string()
    }

    fn attempts(&self) -> Option<Attempts> {
        Some(self.0.settings.retry.attempts(self.0.settings.action()))
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn takes_whole_commits(&self) -> bool {
        self.0.settings.mode != OutputMode::Complete
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        let mut rows = rows.try_filter(|batch| future::ready(batch.num_rows() > 0)).fuse();
        let first = rows.try_next().await?;
        if first.is_none() && self.0.settings.mode != OutputMode::Complete {
            return Ok(());
        }
        let rows = stream::iter(first).map(Ok).chain(rows).boxed();
        self.0.write(Some((commit, epoch)), rows).await.map_err(|fault| fault.into_error(&self.0.settings.action()))
    }
}

/// Adds to [`Staging`] the check of rows before their commit, and rows at once.
pub(super) struct Run {
    staging: Arc<dyn OpenSink>,
    transactions: Arc<Transactions>,
    forwarder: OnceLock<Forwarder>,
}

impl Run {
    pub(super) async fn start(
        settings: Arc<Settings>,
        target: Target,
        ledger: Ledger,
        session: Session,
        context: SinkContext,
    ) -> Result<Arc<dyn OpenSink>> {
        let (scratch, images, session) =
            (context.scratch.clone(), Images::new(&context.scratch), Mutex::new(Some(session)));
        let transactions = Arc::new(Transactions { settings, target, ledger, scratch, images, session });
        let staging = Staging::new(Delivery(Arc::clone(&transactions))).open(context).await?;
        Ok(Arc::new(Self { staging, transactions, forwarder: OnceLock::new() }))
    }
}

#[async_trait]
impl OpenSink for Run {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Checked(Arc::clone(&self.transactions), self.staging.writer(epoch, task).await?)))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        self.staging.publish(commit).await
    }

    async fn abort(&self) -> Result<()> {
        self.transactions.images.tidy().await?;
        self.staging.abort().await
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        self.transactions.images.retain(from).await?;
        self.staging.retain(from).await
    }

    async fn undo(&self, undo: &Undo) -> Result<()> {
        let settings = &self.transactions.settings;
        persist(settings.retry, &settings.action(), || self.transactions.undo(undo)).await
    }

    async fn forward(&self, rows: RecordBatch) -> Result<()> {
        if self.transactions.settings.mode == OutputMode::Complete {
            return Err(Error::Invalid("complete mode shows rows only at a commit".into()));
        }
        self.transactions.target.check(&rows)?;
        self.forwarder.get_or_init(|| Forwarder::start(Arc::clone(&self.transactions))).send(rows).await
    }

    async fn flush(&self) -> Result<()> {
        match self.forwarder.get() {
            Some(forwarder) => forwarder.flush().await,
            None => Ok(()),
        }
    }
}

struct Checked(Arc<Transactions>, Box<dyn Writer>);

#[async_trait]
impl Writer for Checked {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.0.target.check(&batch)?;
        self.1.write(batch).await
    }

    async fn finish(self: Box<Self>) -> Result<Option<Staged>> {
        self.1.finish().await
    }
}
