//! One run of a query on a file sink.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use rillway_connector::{Commit, CommitId, Epoch, Error, OpenSink, Result, SinkContext, Undo, Writer};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::gatherer::Gatherer;
use super::journal::{Claim, Journal, Record, taken_over};
use super::names::{self, Part, TaskFiles};
use super::roller::Roller;
use super::rows::Rows;
use super::writer::TaskWriter;
use super::{Output, side_by_side};

pub(super) struct Run {
    output: Arc<Output>,
    context: SinkContext,
    /// Whether it is a worker's. Others of the run may then have published, or may wake and try to.
    is_joined: bool,
    roller: Roller,
    /// Held throughout a publish, so that an older commit can never land after a newer one.
    progress: Mutex<Progress>,
    /// When the rows that wait are due.
    due: parking_lot::Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Progress {
    begun: Option<CommitId>,
    done: Option<CommitId>,
    /// It is taken out while in use, so that after a failure it is read anew.
    claim: Option<Claim>,
}

impl Run {
    pub(super) fn new(output: Arc<Output>, context: SinkContext) -> Self {
        let roller = Roller::new(Arc::clone(&output), context.clone());
        Self {
            output,
            context,
            is_joined: false,
            roller,
            progress: Mutex::default(),
            due: parking_lot::Mutex::default(),
        }
    }

    pub(super) fn joined(output: Arc<Output>, context: SinkContext) -> Self {
        let run = Self::new(output, context);
        Self { is_joined: true, roller: run.roller.among_others(), ..run }
    }

    async fn take_claim(&self, progress: &mut Progress, is_needed: bool) -> Result<Claim> {
        if let Some(claim) = progress.claim.take().filter(|claim| !is_needed || !matches!(claim, Claim::Unused)) {
            return Ok(claim);
        }
        let is_needed = is_needed || self.output.rolling.is_some();
        let mut claim = Journal::claim(&self.context.scratch, self.context.generation, is_needed).await?;
        if let Claim::Own(journal) = &mut claim {
            journal.has_rivals = self.is_joined;
            self.reveal_closed(journal, false).await?;
        }
        Ok(claim)
    }

    fn put_back(&self, progress: &mut Progress, claim: Claim) {
        let wait = if let Claim::Own(journal) = &claim { self.roller.due_in(journal) } else { None };
        *self.due.lock() = wait.and_then(|wait| Instant::now().checked_add(wait));
        progress.claim = Some(claim);
    }

    async fn reveal_closed(&self, journal: &mut Journal, is_first_try: bool) -> Result<()> {
        let (closed, rolls) = journal.take_closed();
        self.reveal_all(closed, is_first_try).await?;
        for roll in &rolls {
            self.roller.kept.add_roll(roll).await?;
        }
        Ok(())
    }

    async fn reveal_all(&self, mut parts: Vec<TaskFiles>, is_first_try: bool) -> Result<()> {
        let newest = parts.iter().rposition(|files| files.replaces).unwrap_or(0);
        let outdated: Vec<_> = parts.extract_if(..newest, |files| files.replaces).collect();
        if let Some(files) = parts.iter().find(|files| files.replaces) {
            self.roller.kept.add_result(files, false).await?;
        }
        let files = parts.iter().flat_map(|files| (0..files.folders.len()).map(move |file| (files, file)));
        let renames: Vec<_> = files.map(|(files, file)| self.reveal(files, file, is_first_try)).collect();
        side_by_side(&self.output.folder, renames).await?;
        for files in outdated {
            self.roller.kept.add_result(&files, true).await?;
        }
        Ok(())
    }

    /// A staged file that is gone has been published before, unless this is known to be the first try.
    async fn reveal(&self, files: &TaskFiles, file: usize, is_first_try: bool) -> Result<()> {
        let (folder, query) = (&self.output.folder, &self.context.query_id);
        let target = files.published(query, file);
        match folder.rename(&files.staged(query, file), &target).await {
            Err(rillway_storage::Error::NotFound(place)) => {
                let is_ours = files.generation == self.context.generation;
                let is_alone = files.replaces && !self.is_joined;
                if is_first_try && is_ours && (is_alone || folder.stat(&target).await?.is_none()) {
                    return Err(Error::Failed(format!(
                        "{place} held committed rows of epoch {}, and was removed before it could be \
                         published. Restore it before running again, or those rows are lost",
                        files.epoch
                    )));
                }
                if (!is_ours || self.is_joined) && folder.stat(&target).await?.is_none() {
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
        let files = self.output.files(self.context.generation, epoch, task);
        let writer = TaskWriter::new(Arc::clone(&self.output), self.context.query_id.clone(), files);
        Ok(match self.output.rolling {
            Some(rolling) => Box::new(Gatherer::new(writer, rolling.task_bytes)),
            None => Box::new(writer),
        })
    }

    async fn publish(&self, commit: &Commit) -> Result<()> {
        let mut progress = self.progress.lock().await;
        if progress.done >= Some(commit.id) || progress.begun > Some(commit.id) {
            return Ok(());
        }
        let earlier = progress.begun.replace(commit.id);
        let is_first_try = earlier.map_or(!self.is_joined, |earlier| earlier != commit.id);
        let parts = commit.epochs.iter().flat_map(|epoch| &epoch.parts).map(Part::read).collect::<Result<Vec<_>>>()?;
        let has_rows = parts.iter().any(|part| matches!(part, Part::Rows(_)));
        let mut claim = self.take_claim(&mut progress, has_rows).await?;
        match &mut claim {
            Claim::Lost => return Err(taken_over(&self.context.scratch)),
            Claim::Own(journal) if parts.is_empty() || journal.through() >= Some(commit.id) => {}
            Claim::Own(journal) if self.roller.has_room(journal, &parts) => {
                self.roller.hold(journal, commit.id, parts).await?;
            }
            Claim::Own(journal) if has_rows || journal.waiting().next().is_some() => {
                self.roller.close(journal, Some(commit.id), parts).await?;
                self.reveal_closed(journal, is_first_try).await?;
            }
            Claim::Own(_) | Claim::Unused => {
                let files =
                    parts.into_iter().filter_map(|it| if let Part::Files(files) = it { Some(files) } else { None });
                self.reveal_all(Vec::from_iter(files), is_first_try).await?;
            }
        }
        self.put_back(&mut progress, claim);
        progress.done = Some(commit.id);
        Ok(())
    }

    async fn abort(&self) -> Result<()> {
        let mut progress = self.progress.lock().await;
        let claim = self.take_claim(&mut progress, false).await?;
        let waiting = match &claim {
            Claim::Own(journal) => HashSet::from_iter(journal.waiting().filter_map(Rows::file)),
            Claim::Unused => HashSet::<&str>::new(),
            Claim::Lost => return Ok(()),
        };
        let staging = self.output.staging(&self.context.query_id);
        let mut files = staging.list().await?;
        files.retain(|file| {
            names::generation_of(&file.name).is_some_and(|generation| generation < self.context.generation)
                && !waiting.contains(file.name.as_str())
                && !self.roller.kept.needs(&file.name)
        });
        side_by_side(&staging, Vec::from_iter(files.iter().map(|file| staging.delete(&file.name)))).await?;
        self.put_back(&mut progress, claim);
        if self.context.is_fresh { Ok(()) } else { self.roller.kept.tidy(self.context.generation).await }
    }

    async fn retain(&self, from: Epoch) -> Result<()> {
        self.roller.kept.retain(from).await
    }

    async fn undo(&self, undo: &Undo) -> Result<()> {
        self.close().await?;
        let mut progress = self.progress.lock().await;
        let mut claim = self.take_claim(&mut progress, false).await?;
        match &mut claim {
            Claim::Lost => return Err(taken_over(&self.context.scratch)),
            Claim::Unused => {}
            // Otherwise later runs would look for the files that were closed last.
            Claim::Own(journal) => {
                let record = Record { through: journal.through(), ..Record::default() };
                journal.replace(journal.records.len(), record).await?;
            }
        }
        self.put_back(&mut progress, claim);
        super::undo::apply(&self.output, &self.context, &self.roller, undo).await
    }

    fn due_in(&self) -> Option<Duration> {
        self.due.lock().map(|due| due.saturating_duration_since(Instant::now()))
    }

    async fn tend(&self) -> Result<()> {
        if self.is_joined {
            // A worker that has published nothing yet does not know what waits.
            let mut progress = self.progress.lock().await;
            let claim = self.take_claim(&mut progress, false).await?;
            self.put_back(&mut progress, claim);
        }
        if self.due_in() == Some(Duration::ZERO) { self.close().await } else { Ok(()) }
    }

    async fn close(&self) -> Result<()> {
        let mut progress = self.progress.lock().await;
        let mut claim = self.take_claim(&mut progress, false).await?;
        if let Claim::Own(journal) = &mut claim
            && journal.waiting().next().is_some()
        {
            let through = journal.through();
            self.roller.close(journal, through, Vec::new()).await?;
            self.reveal_closed(journal, true).await?;
        }
        self.put_back(&mut progress, claim);
        Ok(())
    }
}
