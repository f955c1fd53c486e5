//! Scans a table in a checkpoint's files, newest change first, without building the table.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hashbrown::HashSet;
use rillway_connector::Epoch;
use rillway_driver::{StateAt, StateRead, StateTable, StoredTable};
use rillway_state::codec::RowCodec;
use rillway_state::{Change, Manifest, Segment, TableSpec};
use rillway_storage::Folder;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::stored::state_at;
use super::view::View;
use crate::{Error, Result};

/// How many changed rows one pass over the files remembers. Their hashes take 68 MB, and half as much again while
/// their table grows.
const PASS_ROWS: u64 = 3_400_000;
/// How much of a table's newest files is read at the start, since a running job soon merges and deletes those.
const EARLY_BYTES: u64 = 32 << 20;
/// How often a scan starts anew because the job has deleted one of those files already.
const ATTEMPTS: usize = 100;
/// The level of the files that hold each of their rows once, and that nothing precedes.
const SNAPSHOT_LEVEL: u8 = u8::MAX;

#[derive(Clone)]
pub(super) struct FileScan {
    view: Arc<View>,
    read: StateRead,
    /// Newest first.
    files: Arc<[File]>,
}

impl FileScan {
    /// Readies `reads` of the query in `folder`, all at `epoch` or at the newest that is saved, and says which.
    pub(super) async fn open(
        folder: &Folder,
        epoch: Option<Epoch>,
        reads: &[(Arc<View>, StateRead)],
    ) -> Result<(Option<Epoch>, Vec<Self>)> {
        let mut missed = Vec::new();
        'attempt: loop {
            let state = state_at(folder, epoch).await?;
            let mut scans = Vec::new();
            for (view, read) in reads {
                let files = match state.as_ref().map(|state| stored_table(state, view)).transpose()? {
                    None => Vec::new(),
                    Some(table) => match read_early(&table.folder, &table.files).await {
                        Ok(files) => files,
                        // A file that the log still names after it was missed is lost, and not merely replaced.
                        Err(rillway_storage::Error::NotFound(file))
                            if missed.len() < ATTEMPTS && !missed.contains(&file) =>
                        {
                            missed.push(file);
                            continue 'attempt;
                        }
                        Err(error) => return Err(Error::Failed(format!("cannot read the state: {error}"))),
                    },
                };
                scans.push(Self { view: Arc::clone(view), read: read.clone(), files: files.into() });
            }
            return Ok((state.map(|state| state.epoch), scans));
        }
    }

    /// The length of the table's files.
    pub(super) fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.segment.bytes).sum()
    }

    /// The rows, in batches that are not empty. Each pass takes those of one share of the keys.
    pub(super) fn rows(self) -> BoxStream<'static, Result<RecordBatch>> {
        let changed = self.files.iter().map(|file| &file.segment).filter(|file| file.level != SNAPSHOT_LEVEL);
        let passes = if self.read.keys.is_some() {
            1
        } else {
            changed.map(|file| file.rows).sum::<u64>().div_ceil(PASS_ROWS).max(1)
        };
        let pass = move |share| {
            let start = Pass { scan: self.clone(), share, passes, next_file: 0, seen: HashSet::new() };
            stream::try_unfold(start, Pass::step).map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
        };
        stream::iter(0..passes).flat_map(pass).boxed()
    }
}

/// The table that `view` shows, unless a restart with changed code has since given it other columns.
fn stored_table<'a>(state: &'a StateAt, view: &View) -> Result<&'a StoredTable> {
    let names = |spec: &TableSpec| Vec::from_iter(spec.schema.fields().iter().map(|field| field.name().clone()));
    let fits = |table: &&StoredTable| {
        StateTable::from_record(&view.spec.name, &table.recorded).is_ok_and(|it| names(&it.spec) == names(&view.spec))
    };
    let changed = || Error::failed("the query has been changed, and its state with it. List its tables again");
    state.tables.get(&view.spec.name).filter(fits).ok_or_else(changed)
}

async fn read_early(folder: &Folder, manifest: &Manifest) -> rillway_storage::Result<Vec<File>> {
    let (early, mut bytes, mut files) = (Folder::memory(), 0, Vec::new());
    for file in manifest.0.iter().rev() {
        bytes += file.bytes;
        let early = (bytes <= EARLY_BYTES).then(|| early.clone());
        if let Some(early) = &early {
            early.put(&file.name, folder.get(&file.name).await?).await?;
        }
        files.push(File { segment: file.clone(), folder: folder.clone(), early });
    }
    Ok(files)
}

struct Pass {
    scan: FileScan,
    share: u64,
    passes: u64,
    next_file: usize,
    /// The rows that a later change has settled, by a hash of their key and id that is as good as unique.
    seen: HashSet<u128>,
}

impl Pass {
    /// Reads one more file.
    async fn step(mut self) -> Result<Option<(Vec<RecordBatch>, Self)>> {
        let Some(file) = self.scan.files.get(self.next_file).cloned() else { return Ok(None) };
        self.next_file += 1;
        let changes = file.changes(&self.scan.view).await?;
        let sift = move || self.sift(&changes, file.segment.level == SNAPSHOT_LEVEL).map(|rows| Some((rows, self)));
        tokio::task::spawn_blocking(sift).await.map_err(Error::failed)?.map_err(Error::failed)
    }

    fn sift(&mut self, changes: &[Change], is_snapshot: bool) -> rillway_state::Result<Vec<RecordBatch>> {
        let FileScan { view, read, .. } = &self.scan;
        let (codec, mut found) = (RowCodec::new(&view.spec)?, Vec::new());
        for change in changes.iter().rev() {
            let rows = match &read.sieve {
                Some(sieve) => filter_record_batch(change.rows(), &sieve(change.rows())?)?,
                None => change.rows().clone(),
            };
            let identities = codec.encode(&rows.columns()[..view.spec.identity_columns()])?;
            let mut is_last = vec![false; rows.num_rows()];
            for row in (0..rows.num_rows()).rev() {
                let hash = xxh3_128_with_seed(identities.key(row), 0) ^ xxh3_128_with_seed(identities.id(row), 1);
                is_last[row] = (hash >> 64) as u64 % self.passes == self.share
                    && if is_snapshot { !self.seen.contains(&hash) } else { self.seen.insert(hash) };
            }
            if matches!(change, Change::Put(_)) && is_last.contains(&true) {
                found.push(filter_record_batch(&rows.project(&read.columns)?, &BooleanArray::from(is_last))?);
            }
        }
        Ok(found)
    }
}

#[derive(Clone)]
struct File {
    segment: Segment,
    folder: Folder,
    /// A folder in memory that has it too, if it was read early.
    early: Option<Folder>,
}

impl File {
    async fn read(&self, folder: &Folder, view: &View) -> rillway_state::Result<Vec<Change>> {
        let (only, mut changes) = (Manifest(vec![self.segment.clone()]), Vec::new());
        let keep = |change| {
            changes.push(change);
            Ok::<_, rillway_state::Error>(())
        };
        only.replay(folder, &view.spec, keep).await?;
        Ok(changes)
    }

    async fn changes(&self, view: &View) -> Result<Vec<Change>> {
        if let Some(early) = &self.early
            && let Ok(changes) = self.read(early, view).await
        {
            return Ok(changes);
        }
        // A copy that is damaged is read again from the checkpoint, so that the error names the file there.
        match self.read(&self.folder, view).await {
            Ok(changes) => Ok(changes),
            Err(_) if matches!(self.folder.stat(&self.segment.name).await, Ok(None)) => Err(Error::Failed(format!(
                "the checkpoint file {} is missing. If the job is running, it has dropped the epoch that was being \
                 read: try again, or have it retain more epochs",
                self.folder.describe(&self.segment.name)
            ))),
            Err(error) => Err(Error::failed(error)),
        }
    }
}
