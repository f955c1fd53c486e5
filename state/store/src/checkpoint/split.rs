//! Cuts a history that is too large to merge at once into shares: first by key group, so that a partition finds its rows
//! in few of the merged files, and then by a hash of each row's key and id.

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::segment::{self, Segment};
use super::writer::{SEGMENT_BYTES, SegmentWriter};
use crate::codec::Codec;
use crate::{Change, Partitioner, Result, TableSpec};

/// More shares than this would make the files too small. Larger histories are cut twice.
pub(super) const MAX_SHARES: u64 = 64;

/// Writes `inputs` again as `count` histories that have no row in common. Each `seed` deals the rows anew.
///
/// No manifest names the new files, so if the process dies they go in the next sweep.
pub(super) async fn split(
    writer: &SegmentWriter,
    inputs: &[Segment],
    count: usize,
    seed: u64,
) -> Result<Vec<Vec<Segment>>> {
    let (mut files, mut waiting, mut bytes) = (vec![Vec::new(); count], vec![Vec::new(); count], 0);
    for (index, input) in inputs.iter().enumerate() {
        let (changes, spec) = (segment::read(&writer.folder, &writer.spec, input).await?, writer.spec.clone());
        waiting = spawn_blocking(move || deal(&spec, changes, seed, waiting)).await??;
        bytes += input.bytes as usize;
        if bytes >= SEGMENT_BYTES / 2 || index + 1 == inputs.len() {
            for (files, changes) in files.iter_mut().zip(&mut waiting) {
                files.extend(writer.write(std::mem::take(changes), 0).await?);
            }
            bytes = 0;
        }
    }
    Ok(files)
}

fn deal(spec: &TableSpec, changes: Vec<Change>, seed: u64, mut shares: Vec<Vec<Change>>) -> Result<Vec<Vec<Change>>> {
    let codec = Codec::new(&spec.schema.fields()[..spec.identity_columns()])?;
    for change in changes {
        if seed == 0 {
            for (share, rows) in Partitioner::new(shares.len()).split(change.rows(), spec.routing_columns)? {
                shares[share].push(change.with_rows(rows));
            }
            continue;
        }
        let identities = codec.encode(&change.rows().columns()[..spec.identity_columns()])?;
        let mut picks = vec![Vec::new(); shares.len()];
        for row in 0..change.rows().num_rows() {
            let hash = xxh3_64_with_seed(identities.row(row), seed) >> 32;
            picks[((hash * shares.len() as u64) >> 32) as usize].push(row as u32);
        }
        for (share, picks) in shares.iter_mut().zip(picks).filter(|(_, picks)| !picks.is_empty()) {
            share.push(change.with_rows(take_record_batch(change.rows(), &UInt32Array::from(picks))?));
        }
    }
    Ok(shares)
}
