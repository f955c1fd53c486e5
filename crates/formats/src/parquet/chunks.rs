//! Lets the Parquet reader see a few fetched ranges as a file.

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// Each range with its offset in the file.
pub(super) struct Chunks(pub(super) Vec<(u64, Bytes)>);

impl Chunks {
    /// What was fetched from `start` on, if that is at least `length` bytes.
    fn tail(&self, start: u64, length: usize) -> Result<Bytes> {
        let found = self.0.iter().find_map(|(offset, bytes)| {
            let skipped = usize::try_from(start.checked_sub(*offset)?).ok()?;
            (bytes.len().checked_sub(skipped)? >= length).then(|| bytes.slice(skipped..))
        });
        found.ok_or_else(|| ParquetError::EOF(format!("a page at byte {start} runs past its column")))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.iter().map(|(offset, bytes)| offset + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Chunks {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.tail(start, 1)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.tail(start, length)?.slice(..length))
    }
}
