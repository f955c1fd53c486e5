//! Writes changes as files of bounded size, under names that no other writer uses.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rillway_storage::Folder;
use tokio::task::spawn_blocking;

use super::join::{SHORTEST_RUN, join};
use super::manifest::Cut;
use super::segment::{self, Segment};
use crate::{Change, KeyGroup, Result, TableSpec};

/// A file is closed once it has this many bytes, so that none takes much memory to write or to read.
pub(super) const SEGMENT_BYTES: usize = 32 << 20;
/// Larger changes are cut, so that none makes a file much larger than that.
const PIECE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct SegmentWriter {
    pub(super) folder: Folder,
    pub(super) spec: Arc<TableSpec>,
    /// What its files' names start with: the generation, and perhaps more after a dash.
    prefix: Arc<str>,
    written: Arc<AtomicU64>,
}

impl SegmentWriter {
    pub(super) fn new(folder: Folder, spec: TableSpec, prefix: &str) -> Self {
        Self { folder, spec: Arc::new(spec), prefix: prefix.into(), written: Arc::default() }
    }

    pub(super) async fn write(&self, changes: Vec<Change>, level: u8) -> Result<Vec<Segment>> {
        let mut segments = Vec::new();
        self.write_epochs(vec![changes], level, &mut segments).await?;
        Ok(segments)
    }

    /// The same, with the key groups of `changes` noted on the files.
    pub(super) async fn write_placed(&self, changes: Vec<Change>, level: u8) -> Result<Vec<Segment>> {
        let routing = self.spec.routing_columns;
        let place = move || {
            let mut groups = None::<(u16, u16)>;
            for rows in changes.iter().map(Change::rows) {
                for KeyGroup(group) in KeyGroup::of(&rows.columns()[..routing], rows.num_rows())? {
                    groups = Some(groups.map_or((group, group), |(first, last)| (first.min(group), last.max(group))));
                }
            }
            Ok::<_, crate::Error>((changes, groups))
        };
        let (changes, key_groups) = spawn_blocking(place).await??;
        Ok(self.write(changes, level).await?.into_iter().map(|file| Segment { key_groups, ..file }).collect())
    }

    /// Adds files that all of `epochs` share to `segments`, and says where each epoch ends.
    pub(super) async fn write_epochs(
        &self,
        mut epochs: Vec<Vec<Change>>,
        level: u8,
        segments: &mut Vec<Segment>,
    ) -> Result<Vec<Cut>> {
        if epochs.iter().any(|changes| changes.len() >= SHORTEST_RUN) {
            let spec = Arc::clone(&self.spec);
            let joined = move |changes: Vec<Change>| match changes.len() {
                ..SHORTEST_RUN => changes,
                _ => join(&spec, changes),
            };
            epochs = spawn_blocking(move || epochs.into_iter().map(joined).collect()).await?;
        }
        // Until its file is known, an epoch's end is the number of pieces up to it.
        let (mut pieces, mut ends) = (Vec::new(), VecDeque::new());
        for changes in epochs {
            pieces.extend(changes.into_iter().flat_map(cut));
            ends.push_back(pieces.len());
        }
        let (mut pieces, mut cuts, mut done) = (pieces.into_iter(), Vec::new(), 0);
        while pieces.len() > 0 {
            let (mut share, mut bytes) = (Vec::new(), 0);
            while bytes < SEGMENT_BYTES
                && let Some((change, size)) = pieces.next()
            {
                bytes += size;
                share.push(change);
            }
            let within = ends.partition_point(|&end| end < done + share.len());
            cuts.extend(ends.drain(..within).map(|end| Cut(segments.len(), end - done)));
            done += share.len();
            let name = format!("{}-{}.arrow", self.prefix, self.written.fetch_add(1, Ordering::Relaxed));
            let spec = Arc::clone(&self.spec);
            let (segment, contents) = spawn_blocking(move || segment::encode(&spec, name, level, share)).await??;
            self.folder.put(&segment.name, contents).await?;
            segments.push(segment);
        }
        cuts.extend(ends.iter().map(|_| Cut(segments.len(), 0)));
        Ok(cuts)
    }
}

/// Whether a file was written, or half written, by a generation before `generation`.
pub(super) fn is_older(name: &str, generation: u64) -> bool {
    let own = name.trim_start_matches('.').split('-').next().and_then(|digits| digits.parse::<u64>().ok());
    own.map_or(name.ends_with(".tmp"), |own| own < generation)
}

/// `change` in pieces, each with about how many bytes it takes.
fn cut(change: Change) -> impl Iterator<Item = (Change, usize)> {
    let (rows, bytes) = (change.rows().num_rows(), segment::size(change.rows()));
    let step = rows.div_ceil(bytes.div_ceil(PIECE_BYTES).max(1)).max(1);
    (0..rows).step_by(step).map(move |start| {
        let length = step.min(rows - start);
        (change.with_rows(change.rows().slice(start, length)), bytes * length / rows)
    })
}
