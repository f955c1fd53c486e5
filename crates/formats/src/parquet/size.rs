//! Keeps long rows from making huge batches.

use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use crate::BATCH_ROWS;

const BATCH_BYTES: u64 = 32 << 20;
const MAX_ROW_BYTES: u64 = 256 << 20;

/// A row group whose rows are larger than the limit.
#[derive(Debug)]
pub(super) struct TooLarge;

impl std::fmt::Display for TooLarge {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let limit = MAX_ROW_BYTES >> 20;
        write!(f, "these rows have more than {limit} MB each, on average. Leave the large column out of the query")
    }
}

impl std::error::Error for TooLarge {}

/// How many rows of these columns make a batch. A footer tells only their average size.
pub(super) fn batch_rows(group: &RowGroupMetaData, leaves: &[usize]) -> Result<usize, ParquetError> {
    let chunks = leaves.iter().filter_map(|&leaf| group.columns().get(leaf));
    let sizes = chunks.map(|chunk| chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0)));
    let bytes = sizes.fold(0_u64, |sum, size| sum.saturating_add(size.max(0) as u64));
    match bytes / group.num_rows().max(1) as u64 {
        row if row > MAX_ROW_BYTES => Err(ParquetError::External(Box::new(TooLarge))),
        row => Ok((BATCH_BYTES / row.max(1)).clamp(1, BATCH_ROWS as u64) as usize),
    }
}
