//! Merges checkpoint files, keeping only the last change to each row. It reads files alone, never the live store.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use hashbrown::HashSet;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_128;

use super::segment::{self, Segment};
use super::split::{MAX_SHARES, split};
use super::writer::{SEGMENT_BYTES, SegmentWriter};
use crate::codec::Codec;
use crate::{Change, Result};

/// Batches are joined until they have this many rows, or this many bytes.
const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;

/// Part of a history, which shares no row with the other parts.
struct Share {
    files: Vec<Segment>,
    /// About the most distinct rows that it can have. Many changes to one row may make its files hold far more.
    rows: u64,
    /// How many times it has been cut out of a larger share. If at all, its files are the merge's own.
    depth: u64,
}

/// Merges `inputs`, remembering about `max_rows` rows at most at a time. If they start the table's history, the result
/// is a snapshot and needs no deletes.
pub(super) async fn merge(
    writer: SegmentWriter,
    inputs: Vec<Segment>,
    is_snapshot: bool,
    max_rows: u64,
) -> Result<Vec<Segment>> {
    let highest = inputs.iter().map(|segment| segment.level).max().unwrap_or(0);
    let level = if is_snapshot { Segment::SNAPSHOT } else { highest.saturating_add(1) };
    let mut survivors = Survivors {
        codec: Codec::new(&writer.spec.schema.fields()[..writer.spec.identity_columns()])?,
        identity_columns: writer.spec.identity_columns(),
        keep_deletes: !is_snapshot,
        seen: HashSet::new(),
        puts: Vec::new(),
        deletes: Vec::new(),
        bytes: 0,
    };
    let rows = inputs.iter().map(|segment| segment.rows).sum();
    let (mut shares, mut outputs) = (vec![Share { files: inputs, rows, depth: 0 }], Vec::new());
    while let Some(Share { files, rows, depth }) = shares.pop() {
        if rows > max_rows {
            // With room to spare, so that few shares are cut twice.
            let count = (rows + rows / 8).div_ceil(max_rows).min(MAX_SHARES);
            let parts = split(&writer, &files, count as usize, depth).await?;
            shares.extend(parts.into_iter().map(|files| {
                // Key groups may be far from even, and a hash of each row is not.
                let rows = if depth == 0 { files.iter().map(|file| file.rows).sum() } else { rows.div_ceil(count) };
                Share { files, rows, depth: depth + 1 }
            }));
        } else {
            survivors.seen.clear();
            for input in files.iter().rev() {
                let changes = segment::read(&writer.folder, &writer.spec, input).await?;
                survivors = spawn_blocking(move || survivors.sift(&changes).map(|()| survivors)).await??;
                if survivors.bytes >= SEGMENT_BYTES {
                    outputs.extend(writer.write_placed(survivors.take(), level).await?);
                }
            }
        }
        for file in files.iter().filter(|_| depth > 0) {
            writer.folder.delete(&file.name).await?;
        }
    }
    outputs.extend(writer.write_placed(survivors.take(), level).await?);
    Ok(outputs)
}

/// The last change to each row, found by reading history backwards. Each row is there once, so order is free.
struct Survivors {
    codec: Codec,
    identity_columns: usize,
    keep_deletes: bool,
    /// 128-bit hashes of the rows' identities, which are smaller than the identities and as good as unique.
    seen: HashSet<u128>,
    puts: Vec<RecordBatch>,
    deletes: Vec<RecordBatch>,
    bytes: usize,
}

impl Survivors {
    fn sift(&mut self, changes: &[Change]) -> Result<()> {
        for change in changes.iter().rev() {
            let rows = change.rows();
            let identities = self.codec.encode(&rows.columns()[..self.identity_columns])?;
            let mut is_last = vec![false; rows.num_rows()];
            for row in (0..rows.num_rows()).rev() {
                is_last[row] = self.seen.insert(xxh3_128(identities.row(row)));
            }
            let kept = match change {
                Change::Put(_) => &mut self.puts,
                Change::Delete(_) if self.keep_deletes => &mut self.deletes,
                Change::Delete(_) => continue,
            };
            // A filter that keeps every row shares their buffers, and would hold their whole file in memory.
            let picks = (0..).zip(is_last).filter_map(|(row, is_last)| is_last.then_some(row));
            let rows = take_record_batch(rows, &UInt32Array::from_iter_values(picks))?;
            if rows.num_rows() > 0 {
                self.bytes += segment::size(&rows);
                kept.push(rows);
            }
        }
        Ok(())
    }

    fn take(&mut self) -> Vec<Change> {
        self.bytes = 0;
        let puts = join_small(std::mem::take(&mut self.puts)).into_iter().map(Change::Put);
        puts.chain(join_small(std::mem::take(&mut self.deletes)).into_iter().map(Change::Delete)).collect()
    }
}

fn join_small(batches: Vec<RecordBatch>) -> Vec<RecordBatch> {
    let (mut joined, mut batches) = (Vec::new(), batches.into_iter().peekable());
    while let Some(schema) = batches.peek().map(RecordBatch::schema) {
        let (mut run, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = batches.next_if(|_| rows < BATCH_ROWS && bytes < BATCH_BYTES) {
            (rows, bytes) = (rows + batch.num_rows(), bytes + segment::size(&batch));
            run.push(batch);
        }
        // Batches whose dictionaries have too many values together stay apart.
        joined.extend(concat_batches(&schema, &run).map_or(run, |batch| vec![batch]));
    }
    joined
}
