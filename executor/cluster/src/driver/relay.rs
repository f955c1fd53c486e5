//! A sink whose commits a worker publishes, so that its rows do not pass through the driver.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Commit, Epoch, OpenSink, Result, Sink, SinkContext, Undo, Writer};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

use super::jobs::Jobs;
use super::post::{Post, as_connector};
use crate::chore::{Chore, Reply, SinkCall};

pub(super) struct Relay {
    post: Arc<Post>,
    name: String,
    sink: Arc<dyn Sink>,
    context: SinkContext,
    /// The driver's own. It is opened only after what the last run left has been published, so that it knows of that.
    own: OnceCell<Arc<dyn OpenSink>>,
    /// When it is to be tended.
    due: Mutex<Option<Instant>>,
    retained_from: Mutex<Option<Epoch>>,
    _keeper: JoinSet<()>,
}

impl Relay {
    pub(super) async fn new(jobs: Jobs, name: &str, sink: Arc<dyn Sink>, context: SinkContext) -> Result<Self> {
        let post = Post::of_sink(jobs, name);
        sink.refer_clients(post.whereabouts()).await?;
        // Clients and rows that the last run left waiting need a worker before the first commit.
        let (due, (own, retained_from)) = (Mutex::new(Some(Instant::now())), Default::default());
        Ok(Self { _keeper: post.keep(), post, name: name.to_owned(), sink, context, own, due, retained_from })
    }

    async fn own(&self) -> Result<&Arc<dyn OpenSink>> {
        let open = || async {
            let (own, retained_from) =
                (self.sink.open_on_driver(self.context.clone()).await?, *self.retained_from.lock());
            if let Some(from) = retained_from {
                own.retain(from).await?;
            }
            // Opening may have fenced the worker's.
            if !self.post.has_clients() {
                self.post.release();
            }
            Ok(own)
        };
        self.own.get_or_try_init(open).await
    }

    async fn call(&self, call: SinkCall) -> Result<()> {
        let chore = Chore::Sink { name: self.name.clone(), retained_from: *self.retained_from.lock(), call };
        let reply = self.post.call(chore).await.map_err(as_connector)?;
        if self.own.initialized() {
            *self.due.lock() =
                if let Reply::DueIn(Some(wait)) = reply { Instant::now().checked_add(wait) } else { None };
        }
        Ok(())
    }
}

#[async_trait]
impl OpenSink for Relay {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        self.own().await?.writer(epoch, task).await
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let epochs = commit.epochs.iter().map(|staged| (staged.epoch, staged.parts.clone())).collect();
        self.call(SinkCall::Publish(commit.id, epochs)).await
    }

    async fn abort(&self) -> Result<()> {
        self.own().await?.abort().await
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        *self.retained_from.lock() = Some(from);
        match self.own.get() {
            Some(own) => own.retain(from).await,
            None => Ok(()),
        }
    }

    /// A worker that woke late with this would take back newer rows.
    async fn undo(&self, undo: &Undo) -> Result<()> {
        self.own().await?.undo(undo).await?;
        self.post.release();
        Ok(())
    }

    fn due_in(&self) -> Option<Duration> {
        self.due.lock().map(|due| due.saturating_duration_since(Instant::now()))
    }

    async fn tend(&self) -> Result<()> {
        self.call(SinkCall::Tend).await
    }

    async fn close(&self) -> Result<()> {
        self.call(SinkCall::Close).await
    }
}
