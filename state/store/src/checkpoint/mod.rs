//! A table's durable history.

mod due;
mod join;
mod manifest;
mod merge;
mod segment;
mod split;
mod writer;

use std::ops::Range;
use std::pin::Pin;

use rillway_storage::Folder;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

pub use self::manifest::{Cut, Manifest};
pub use self::segment::Segment;
use self::writer::SegmentWriter;
use crate::{Change, Result, TableSpec};

/// How many files may follow those of a running merge, before appends wait for it.
const MAX_FILES_BEHIND: usize = 64;
/// How many rows a merge remembers at once. Their hashes take 68 MB, and half as much again while their table grows.
const MERGE_ROWS: u64 = 3_500_000;

/// One epoch's changes to a table.
#[derive(Debug, Default)]
pub struct Delta {
    /// Files of the table's folder that hold changes already. They come before `changes`.
    pub written: Vec<Segment>,
    /// The changes that are yet to be written, in order.
    pub changes: Vec<Change>,
    /// How many rows the table has after them, if that is known.
    pub live_rows: Option<u64>,
}

/// Writes `changes` as files of their own, which an [`Archive`] in another process can take in as a [`Delta`]. `writer`
/// is that archive's generation, a dash, and something that no other call has.
pub async fn write_changes(
    folder: Folder,
    spec: TableSpec,
    writer: &str,
    changes: Vec<Change>,
) -> Result<Vec<Segment>> {
    SegmentWriter::new(folder, spec, writer).write_placed(changes, 0).await
}

/// Some files of a table that are due to be merged. It is plain data, so the work may be done anywhere.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    inputs: Vec<Segment>,
    is_snapshot: bool,
    max_rows: u64,
}

impl Merge {
    /// Writes the files that take their place. `writer` is as for [`write_changes`].
    pub async fn run(self, folder: Folder, spec: TableSpec, writer: &str) -> Result<Vec<Segment>> {
        merge::merge(SegmentWriter::new(folder, spec, writer), self.inputs, self.is_snapshot, self.max_rows).await
    }
}

/// Has a [`Merge`] run elsewhere, and gives its files.
pub type Merger = Box<dyn Fn(Merge) -> Pin<Box<dyn Future<Output = Result<Vec<Segment>>> + Send>> + Send + Sync>;

/// The checkpoint files of one table.
///
/// Files are never changed, so a version stays whole whatever crashes. The caller makes a version count by recording
/// its [`Manifest`] somewhere durable, and deletes a file once no version that it retains names it.
pub struct Archive {
    writer: SegmentWriter,
    manifest: Manifest,
    /// In the order of their inputs: at most a snapshot, which may take long, and a merge of small files after it.
    merges: Vec<Merging>,
    merge_rows: u64,
    merger: Option<Merger>,
    /// Files that the current manifest no longer names.
    retired: Vec<String>,
}

struct Merging {
    inputs: Range<usize>,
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
        let writer = SegmentWriter::new(folder, spec, &generation.to_string());
        Self { writer, manifest, merges: Vec::new(), merge_rows: MERGE_ROWS, merger: None, retired: Vec::new() }
    }

    /// Sets how many rows a merge remembers at once, at about 30 bytes each. The default is 3.5 million. A larger merge
    /// first deals its rows into temporary files in the same folder.
    #[must_use]
    pub fn with_merge_rows(self, rows: u64) -> Self {
        Self { merge_rows: rows.max(1), ..self }
    }

    /// Leaves the merges that start from now on to `merger`.
    pub fn merge_by(&mut self, merger: Merger) {
        self.merger = Some(merger);
    }

    /// The current version.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Hands `apply` the changes that rebuild the current version, in order.
    pub async fn replay<E: From<crate::Error>>(&self, apply: impl FnMut(Change) -> Result<(), E>) -> Result<(), E> {
        self.manifest.replay(&self.writer.folder, &self.writer.spec, apply).await
    }

    /// Makes a new version by writing `changes`, after which the table has `live_rows` rows. It takes in a merge that
    /// has finished, and starts one in the background if one is due.
    pub async fn append(&mut self, changes: Vec<Change>, live_rows: u64) -> Result<()> {
        self.append_epochs(vec![Delta { written: Vec::new(), changes, live_rows: Some(live_rows) }]).await.map(drop)
    }

    /// Like [`append`](Self::append), for several epochs that share files. It says where each ends in the new manifest.
    pub async fn append_epochs(&mut self, deltas: Vec<Delta>) -> Result<Vec<Cut>> {
        let Some(live_rows) = deltas.last().map(|delta| delta.live_rows) else { return Ok(Vec::new()) };
        if deltas.iter().all(|delta| delta.live_rows == Some(0)) {
            // An empty table needs no history.
            self.finish_merge().await?;
            let (cuts, written) = (vec![Cut::default(); deltas.len()], deltas.into_iter().flat_map(|it| it.written));
            self.retired.extend(self.manifest.0.drain(..).chain(written).map(|segment| segment.name));
            return Ok(cuts);
        }
        for index in (0..self.merges.len()).rev() {
            let Merging { inputs, task } = &self.merges[index];
            if task.is_finished() || self.manifest.0.len() >= inputs.end + MAX_FILES_BEHIND {
                self.take_in(index).await?;
            }
        }
        let (mut files, mut cuts, mut epochs) = (self.manifest.0.clone(), Vec::new(), Vec::new());
        for Delta { written, changes, .. } in deltas {
            if !written.is_empty() {
                cuts.extend(self.writer.write_epochs(std::mem::take(&mut epochs), 0, &mut files).await?);
                files.extend(written);
            }
            epochs.push(changes);
        }
        cuts.extend(self.writer.write_epochs(epochs, 0, &mut files).await?);
        self.manifest.0 = files;
        let files = &self.manifest.0;
        let due = match self.merges.as_slice() {
            [] if live_rows.is_some_and(|rows| due::needs_snapshot(files, rows)) => Some(0..files.len()),
            [] => due::small_files(files, 0),
            [snapshot] if snapshot.inputs.start == 0 => due::small_files(files, snapshot.inputs.end),
            _ => None,
        };
        if let Some(inputs) = due {
            let (files, is_snapshot, max_rows) = (files[inputs.clone()].to_vec(), inputs.start == 0, self.merge_rows);
            let task = match &self.merger {
                Some(merger) => tokio::spawn(merger(Merge { inputs: files, is_snapshot, max_rows })),
                None => tokio::spawn(merge::merge(self.writer.clone(), files, is_snapshot, max_rows)),
            };
            self.merges.push(Merging { inputs, task });
        }
        Ok(cuts)
    }

    /// Waits for the running merges, if there are any, and says whether the manifest changed.
    pub async fn finish_merge(&mut self) -> Result<bool> {
        let running = self.merges.len();
        for index in (0..running).rev() {
            self.take_in(index).await?;
        }
        Ok(running > 0)
    }

    /// Waits for one merge, and puts its files in the place of its inputs.
    async fn take_in(&mut self, index: usize) -> Result<()> {
        let mut merging = self.merges.remove(index);
        let outputs = (&mut merging.task).await??;
        let moved = |place: usize| place - merging.inputs.len() + outputs.len();
        for later in &mut self.merges[index..] {
            later.inputs = moved(later.inputs.start)..moved(later.inputs.end);
        }
        self.retired.extend(self.manifest.0.splice(merging.inputs.clone(), outputs).map(|segment| segment.name));
        Ok(())
    }

    /// The names of the files that have left the manifest since the last call.
    pub fn take_retired(&mut self) -> Vec<String> {
        std::mem::take(&mut self.retired)
    }

    /// Whether `name` is a file that an archive of a generation before `generation` wrote, or began to write.
    pub fn is_older(name: &str, generation: u64) -> bool {
        writer::is_older(name, generation)
    }
}
