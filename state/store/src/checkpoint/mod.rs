//! A table's durable history.

mod merge;
mod segment;
mod writer;

use std::ops::Range;

use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

pub use self::segment::Segment;
use self::writer::SegmentWriter;
use crate::{Change, Result, TableSpec};

/// How many files may be added while one merge runs, before appends wait for it.
const MAX_FILES_BEHIND: usize = 64;

/// One version of a table: the files to replay, oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Manifest(pub Vec<Segment>);

/// The checkpoint files of one table.
///
/// Files are never changed, so a version stays whole whatever crashes. The caller makes a version count by recording
/// its [`Manifest`] somewhere durable, and only then calls [`Archive::release`].
pub struct Archive {
    writer: SegmentWriter,
    manifest: Manifest,
    merging: Option<Merging>,
    /// Files that the current manifest no longer names.
    retired: Vec<String>,
}

struct Merging {
    inputs: Range<usize>,
    files_at_start: usize,
    task: JoinHandle<Result<Vec<Segment>>>,
}

impl Drop for Merging {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Archive {
    /// Goes on from `manifest`. `generation` must be higher than that of any earlier archive in the folder.
    pub fn new(folder: Folder, spec: TableSpec, manifest: Manifest, generation: u64) -> Self {
        Self { writer: SegmentWriter::new(folder, spec, generation), manifest, merging: None, retired: Vec::new() }
    }

    /// The current version.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Hands `apply` the changes that rebuild the current version, in order.
    pub async fn replay<E: From<crate::Error>>(&self, mut apply: impl FnMut(Change) -> Result<(), E>) -> Result<(), E> {
        for segment in &self.manifest.0 {
            segment::read(&self.writer.folder, &self.writer.spec, segment)
                .await?
                .into_iter()
                .try_for_each(&mut apply)?;
        }
        Ok(())
    }

    /// Makes a new version by writing `changes`, after which the table has `live_rows` rows. It takes in a merge that
    /// has finished, and starts one in the background if one is due.
    pub async fn append(&mut self, changes: Vec<Change>, live_rows: u64) -> Result<()> {
        let files = self.manifest.0.len();
        let is_far_behind = |merging: &Merging| files >= merging.files_at_start + MAX_FILES_BEHIND;
        if live_rows == 0 {
            // An empty table needs no history.
            self.finish_merge().await?;
            self.retired.extend(self.manifest.0.drain(..).map(|segment| segment.name));
            return Ok(());
        }
        if self.merging.as_ref().is_some_and(|merging| merging.task.is_finished() || is_far_behind(merging)) {
            self.finish_merge().await?;
        }
        self.manifest.0.extend(self.writer.write(changes, 0).await?);
        if self.merging.is_none()
            && let Some(inputs) = merge::due(&self.manifest.0, live_rows)
        {
            let work = merge::merge(self.writer.clone(), self.manifest.0[inputs.clone()].to_vec(), inputs.start == 0);
            self.merging = Some(Merging { inputs, files_at_start: self.manifest.0.len(), task: tokio::spawn(work) });
        }
        Ok(())
    }

    /// Waits for the running merge, if there is one, and says whether the manifest changed.
    pub async fn finish_merge(&mut self) -> Result<bool> {
        let Some(mut merging) = self.merging.take() else { return Ok(false) };
        let outputs = (&mut merging.task).await??;
        self.retired.extend(self.manifest.0.splice(merging.inputs.clone(), outputs).map(|segment| segment.name));
        Ok(true)
    }

    /// Deletes the files that only earlier versions needed.
    pub async fn release(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.retired) {
            self.writer.folder.delete(&name).await?;
        }
        Ok(())
    }

    /// Deletes what earlier generations wrote and the current version does not name.
    pub async fn sweep(&self) -> Result<()> {
        for file in self.writer.folder.list().await? {
            let is_named = self.manifest.0.iter().any(|segment| segment.name == file.name);
            if !is_named && self.writer.is_of_earlier_generation(&file.name) {
                self.writer.folder.delete(&file.name).await?;
            }
        }
        Ok(())
    }
}
