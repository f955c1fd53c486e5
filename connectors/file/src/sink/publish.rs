//! One run of a query on a file sink.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use rillway_connector::versioned::Versioned;
use rillway_connector::{Commit, CommitId, Epoch, Error, OpenSink, Result, SinkContext, Writer};
use tokio::sync::Mutex;

use super::Output;
use super::names::{self, TaskFiles};
use super::writer::TaskWriter;

/// How many files of an object store are renamed side by side.
const MAX_RENAMES: usize = 16;

pub(super) struct Run {
    output: Arc<Output>,
    context: SinkContext,
    /// Held throughout a publish, so that an older commit can never land after a newer one.
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    begun: Option<CommitId>,
    done: Option<CommitId>,
}

impl Run {
    pub(super) fn new(output: Arc<Output>, context: SinkContext) -> Self {
        Self { output, context, progress: Mutex::default() }
    }

    /// A staged file that is gone has been published before, unless this is known to be the first try.
    async fn reveal(&self, files: &TaskFiles, file: usize, is_first_try: bool) -> Result<()> {
        let (folder, query) = (&self.output.folder, &self.context.query_id);
        let target = files.published(query, file);
        match folder.rename(&files.staged(query, file), &target).await {
            Err(rillway_storage::Error::NotFound(place)) => {
                let is_ours = files.generation == self.context.generation;
                if is_first_try && is_ours && (files.replaces || folder.stat(&target).await?.is_none()) {
                    return Err(Error::Failed(format!(
                        "{place} held committed rows of epoch {}, and was removed before it could be \
                         published. Restore it before running again, or those rows are lost",
                        files.epoch
                    )));
                }
                if !is_ours && folder.stat(&target).await?.is_none() {
                    tracing::warn!(
                        "committed rows of epoch {} are neither staged in {place} nor published as {}. That is fine if \
                         a consumer has taken the published file; if the staged one was deleted, those rows are lost",
                        files.epoch,
                        folder.describe(&target)
                    );
                }
                Ok(())
            }
            other => Ok(other?),
        }
    }
}

#[async_trait]
impl OpenSink for Run {
    async fn writer(&self, epoch: Epoch, task: usize) -> Result<Box<dyn Writer>> {
        let files = TaskFiles {
            generation: self.context.generation,
            epoch,
            task,
            extension: self.output.format.extension(),
            replaces: self.output.is_complete,
            folders: Vec::new(),
        };
        Ok(Box::new(TaskWriter::new(Arc::clone(&self.output), self.context.query_id.clone(), files)))
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let mut progress = self.progress.lock().await;
        if progress.done >= Some(commit.id) || progress.begun > Some(commit.id) {
            return Ok(());
        }
        let is_first_try = progress.begun.replace(commit.id) != Some(commit.id);
        let parts = commit.epochs.iter().flat_map(|epoch| &epoch.parts);
        let mut parts = parts.map(|part| TaskFiles::from_json(&part.0)).collect::<Result<Vec<_>>>()?;
        let newest = parts.iter().rposition(|files| files.replaces).unwrap_or(0);
        let outdated: Vec<_> = parts.extract_if(..newest, |files| files.replaces).collect();

        let files = parts.iter().flat_map(|files| (0..files.folders.len()).map(move |file| (files, file)));
        let renames: Vec<_> = files.map(|(files, file)| self.reveal(files, file, is_first_try)).collect();
        let at_once = if self.output.folder.is_remote() { MAX_RENAMES } else { 1 };
        stream::iter(renames).buffer_unordered(at_once).try_collect::<()>().await?;
        for files in outdated {
            self.output.folder.delete(&files.staged(&self.context.query_id, 0)).await?;
        }
        progress.done = Some(commit.id);
        Ok(())
    }

    async fn abort(&self) -> Result<()> {
        let staging = self.output.folder.child(&names::staging(&self.context.query_id));
        for file in staging.list().await? {
            if names::generation_of(&file.name).is_some_and(|generation| generation < self.context.generation) {
                staging.delete(&file.name).await?;
            }
        }
        Ok(())
    }
}
