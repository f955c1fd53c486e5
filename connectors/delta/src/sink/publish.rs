//! Turns a commit of the query into a version of the table.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::{TryStreamExt, future};
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Commit, CommitId, Deliver, Epoch, Error, OpenSink, Result, Sink, SinkContext, Staging, Undo, Writer,
};
use rillway_storage::Folder;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Settings;
use super::compact::Compactor;
use super::head::{Head, commit_info};
use super::merge::Merge;
use super::stage::{EpochWriter, LITTLE_BYTES, Unlogged};
use crate::data::{Layout, bytes_in, check_plain};
use crate::log::{DataFile, Writes};
use crate::types::is_alike;

/// How often in a row other writers may take the version that a commit was meant for.
pub(super) const MAX_CONFLICTS: u32 = 200;

pub(super) struct Run {
    settings: Arc<Settings>,
    /// The table's columns at the start. Others may add to them, and earlier files stay valid.
    layout: Arc<Layout>,
    staging: Arc<dyn OpenSink>,
    scratch: Folder,
    publisher: Arc<Mutex<Publisher>>,
}

impl Run {
    pub(super) async fn start(head: Head, context: SinkContext) -> Result<Arc<dyn OpenSink>> {
        let (settings, layout) = (Arc::clone(&head.settings), Arc::clone(&head.layout));
        let publisher =
            Publisher { head, compactor: Compactor::default(), due: Instant::now(), last: Epoch(0), files: Vec::new() };
        let (publisher, scratch) = (Arc::new(Mutex::new(publisher)), context.scratch.clone());
        let staging = Staging::new(Delivery(Arc::clone(&settings), Arc::clone(&publisher))).open(context).await?;
        Ok(Arc::new(Self { settings, layout, staging, scratch, publisher }))
    }
}

#[async_trait]
impl OpenSink for Run {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let checkpoint = self.staging.writer(epoch, task).await?;
        Ok(Box::new(EpochWriter::new(Arc::clone(&self.settings), Arc::clone(&self.layout), checkpoint)))
    }

    /// The staged files go to the publisher directly, and the staged rows by way of [`Staging`].
    async fn publish(&self, commit: &Commit) -> Result<()> {
        let (mut commit, mut files) = (commit.clone(), Vec::new());
        let Some(last) = commit.epochs.last().map(|epoch| epoch.epoch) else { return Ok(()) };
        for epoch in &mut commit.epochs {
            let counts = epoch.epoch == last || self.settings.writes != Writes::Overwrites;
            for part in epoch.parts.extract_if(.., |part| Unlogged::is_in(part)).filter(|_| counts) {
                files.extend(Unlogged::from_json(&part.0)?.data_files);
            }
        }
        let mut publisher = self.publisher.lock().await;
        (publisher.last, publisher.files) = (last, files);
        drop(publisher);
        self.staging.publish(&commit).await
    }

    /// Files that no version names are left to VACUUM, as other writers of Delta leave them.
    async fn abort(&self) -> Result<()> {
        self.staging.abort().await
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        self.staging.retain(from).await
    }

    async fn undo(&self, undo: &Undo) -> Result<()> {
        super::undo::apply(&mut self.publisher.lock().await.head, &self.scratch, undo).await
    }
}

struct Delivery(Arc<Settings>, Arc<Mutex<Publisher>>);

#[async_trait]
impl Deliver for Delivery {
    fn describe(&self) -> String {
        self.0.table.to_string()
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn takes_whole_commits(&self) -> bool {
        self.0.writes != Writes::Overwrites
    }

    async fn deliver(&self, commit: CommitId, epoch: Epoch, rows: BatchStream) -> Result<()> {
        let mut publisher = self.1.lock().await;
        // Of several whole results, only the last is worth writing.
        if epoch == publisher.last { publisher.publish(commit, rows).await } else { Ok(()) }
    }
}

struct Publisher {
    head: Head,
    compactor: Compactor,
    /// When the next small commit may be written.
    due: Instant,
    /// The last epoch of the commit that is being published, and its staged files.
    last: Epoch,
    files: Vec<DataFile>,
}

impl Publisher {
    async fn publish(&mut self, commit: CommitId, rows: BatchStream) -> Result<()> {
        let (settings, mut added) = (Arc::clone(&self.head.settings), std::mem::take(&mut self.files));
        if self.head.has(commit) {
            return Ok(());
        }
        let rows: Vec<RecordBatch> = rows.try_filter(|rows| future::ready(rows.num_rows() > 0)).try_collect().await?;
        if added.is_empty() && rows.is_empty() && (settings.writes != Writes::Overwrites || self.head.files.is_empty())
        {
            return Ok(());
        }
        // Meanwhile later epochs gather for one commit. A large one shows a backlog, which must not be held up.
        if added.is_empty() && rows.iter().map(bytes_in).sum::<usize>() <= LITTLE_BYTES {
            tokio::time::sleep_until(self.due).await;
        }
        self.due = Instant::now() + settings.commit_interval;
        self.check_staged(&added).await?;
        let (layout, mut merge) = (Arc::clone(&self.head.layout), None);
        let mut writer = settings.writer(&layout);
        if settings.writes == Writes::Merges {
            let (keys, upserts) = Merge::new(&settings, &layout, rows)?;
            for rows in upserts {
                writer.write(&rows).await?;
            }
            merge = Some(keys);
        } else {
            for rows in rows {
                writer.write(&layout.conform(&rows)?).await?;
            }
        }
        added.extend(writer.finish().await?);
        self.commit(commit, &layout, &added, merge).await?;
        // The rows are in. What is left only keeps the table quick to read, and is done again in time.
        if let Err(error) = self.compactor.run(&mut self.head).await {
            tracing::warn!("small files were not compacted: {error}");
        }
        if let Err(error) = self.head.checkpoint_if_due().await {
            tracing::warn!("{error}");
        }
        Ok(())
    }

    /// A version that named a missing file would break the table for every reader.
    async fn check_staged(&self, files: &[DataFile]) -> Result<()> {
        let (table, layout) = (&self.head.settings.table, &self.head.layout);
        for file in files {
            let (name, keys) =
                (file.name(table)?, Vec::from_iter(file.partition_values.iter().flat_map(|it| it.keys())));
            let is_key = |&column: &usize| keys.iter().any(|key| is_alike(key, layout.schema.field(column).name()));
            let is_there = table.call(|| table.folder.stat(&name)).await?.is_some();
            if !is_there || keys.len() != layout.partitions.len() || !layout.partitions.iter().all(is_key) {
                return Err(Error::Failed(format!(
                    "{} holds committed rows, but it was vacuumed or the table was partitioned anew. Undo that, or use \
                     a new checkpoint",
                    table.folder.describe(&name)
                )));
            }
        }
        Ok(())
    }

    /// Each attempt is worked out on the version just before its own, so none can conflict with what others wrote.
    async fn commit(
        &mut self,
        id: CommitId,
        layout: &Layout,
        added: &[DataFile],
        mut merge: Option<Merge>,
    ) -> Result<()> {
        let (settings, head) = (Arc::clone(&self.head.settings), &mut self.head);
        for _ in 0..MAX_CONFLICTS {
            head.catch_up().await?;
            // The version that was in the way may be this very commit, from a run that was thought dead.
            if head.has(id) {
                return Ok(());
            }
            let (old, new) =
                (layout.schema.project(&layout.partitions)?, head.layout.schema.project(&head.layout.partitions)?);
            if old != new || head.layout.sources(&layout.schema).is_err() {
                return Err(settings.table.failed("write", "its columns or partitions have changed. Run again"));
            }
            let parameters = json!({ "outputMode": settings.mode.to_string(), "commitId": id.to_string() });
            let info = commit_info("STREAMING UPDATE", &parameters, settings.writes == Writes::Appends);
            let mut actions: Vec<Value> = vec![info, head.transaction(id)];
            if let Some(merge) = &mut merge {
                actions.extend(merge.displace(head).await?);
            }
            for live in head.files.values().filter(|_| settings.writes == Writes::Overwrites) {
                check_plain(&settings.table, &live.file)?;
                actions.push(live.file.removal(true));
            }
            actions.extend(added.iter().map(|file| file.addition(true)));
            if head.try_commit(&actions).await? {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let cause = format!("other writers came first {MAX_CONFLICTS} times in a row. Have them commit less often");
        Err(settings.table.failed("write", cause))
    }
}
