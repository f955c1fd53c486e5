//! A span of a text file, decompressed if need be, a chunk at a time.

use std::ops::Range;

use bytes::Bytes;
use rillway_connector::Result;
use rillway_formats::{Compression, Decompressor};

use super::input::{END_BYTES, Input};

const LOCAL_CHUNK_BYTES: u64 = 1 << 20;
const REMOTE_CHUNK_BYTES: u64 = 8 << 20;

pub(super) struct Chunks {
    /// What is left to hand out. Only in a compressed file may it reach past the end.
    wanted: Range<u64>,
    /// What is left to fetch.
    stored: Range<u64>,
    /// It starts small and grows, so that a reader that stops early has not paid for much more than it used.
    step: u64,
    chunk: Bytes,
    inflating: Option<Inflating>,
}

struct Inflating {
    decompressor: Decompressor,
    /// How much of the chunk has gone in.
    used: usize,
    /// How much has come out in all.
    produced: u64,
}

impl Chunks {
    pub(super) fn new(input: &Input, compression: Option<Compression>, wanted: Range<u64>) -> Self {
        let decompressor = compression.map(|compression| Decompressor::new(compression, &input.place));
        Self {
            stored: if compression.is_some() { 0..input.info.size } else { wanted.clone() },
            wanted,
            step: END_BYTES,
            chunk: Bytes::new(),
            inflating: decompressor.map(|decompressor| Inflating { decompressor, used: 0, produced: 0 }),
        }
    }

    /// For a reader that will take the whole span.
    pub(super) fn at_full_size(self) -> Self {
        Self { step: u64::MAX, ..self }
    }

    /// Lends the next bytes to `take`, or gives `None` at the end. A fault of the compression is an
    /// [`Error::BadRecord`](rillway_connector::Error::BadRecord) that is not yet reported.
    pub(super) async fn next<T>(&mut self, input: &Input, take: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        while !self.wanted.is_empty() {
            let Some(inflating) = &mut self.inflating else {
                self.fetch(input).await?;
                self.wanted.start = self.stored.start;
                return Ok(Some(take(&self.chunk)));
            };
            let mut rest = &self.chunk[inflating.used..];
            let output = inflating.decompressor.next(&mut rest)?;
            inflating.used = self.chunk.len() - rest.len();
            if let Some(output) = output {
                let start = inflating.produced;
                inflating.produced += output.len() as u64;
                let end = self.wanted.end.min(inflating.produced);
                if self.wanted.start < end {
                    let from = std::mem::replace(&mut self.wanted.start, end);
                    return Ok(Some(take(&output[(from - start) as usize..(end - start) as usize])));
                }
            } else if self.stored.is_empty() {
                inflating.decompressor.finish()?;
                break;
            } else {
                inflating.used = 0;
                self.fetch(input).await?;
            }
        }
        Ok(None)
    }

    /// The offset of the next byte to hand out.
    pub(super) fn offset(&self) -> u64 {
        self.wanted.start
    }

    async fn fetch(&mut self, input: &Input) -> Result<()> {
        if !self.chunk.is_empty() {
            // A local read never waits, so without this a long file would keep other tasks off the thread.
            tokio::task::yield_now().await;
        }
        let step = self.step.min(if input.is_local() { LOCAL_CHUNK_BYTES } else { REMOTE_CHUNK_BYTES });
        let end = self.stored.end.min(self.stored.start + step);
        self.chunk = input.read_reusing(self.stored.start..end, std::mem::take(&mut self.chunk)).await?;
        (self.stored.start, self.step) = (end, step * 4);
        Ok(())
    }
}
