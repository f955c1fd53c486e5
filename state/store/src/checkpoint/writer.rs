//! Writes changes as files of bounded size, under names that no other writer uses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rillway_storage::Folder;
use tokio::task::spawn_blocking;

use super::segment::{self, Segment};
use crate::{Change, Result, TableSpec};

/// A file is closed once it has this many bytes, so that none takes much memory to write or to read.
pub(super) const SEGMENT_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub(super) struct SegmentWriter {
    pub(super) folder: Folder,
    pub(super) spec: Arc<TableSpec>,
    generation: u64,
    written: Arc<AtomicU64>,
}

impl SegmentWriter {
    pub(super) fn new(folder: Folder, spec: TableSpec, generation: u64) -> Self {
        Self { folder, spec: Arc::new(spec), generation, written: Arc::default() }
    }

    pub(super) async fn write(&self, changes: Vec<Change>, level: u8) -> Result<Vec<Segment>> {
        let (mut segments, mut changes) = (Vec::new(), changes.into_iter().peekable());
        while changes.peek().is_some() {
            let (mut share, mut bytes) = (Vec::new(), 0);
            while let Some(change) = changes.next_if(|_| bytes < SEGMENT_BYTES) {
                bytes += segment::size(&change);
                share.push(change);
            }
            let name = format!("{}-{}.arrow", self.generation, self.written.fetch_add(1, Ordering::Relaxed));
            let spec = Arc::clone(&self.spec);
            let (segment, contents) = spawn_blocking(move || segment::encode(&spec, name, level, share)).await??;
            self.folder.put(&segment.name, contents).await?;
            segments.push(segment);
        }
        Ok(segments)
    }

    /// Whether a file was written, or half written, by an earlier generation.
    pub(super) fn is_of_earlier_generation(&self, name: &str) -> bool {
        let generation = name.trim_start_matches('.').split('-').next().and_then(|digits| digits.parse::<u64>().ok());
        generation.map_or(name.ends_with(".tmp"), |generation| generation < self.generation)
    }
}
