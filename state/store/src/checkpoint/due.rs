//! Which files are due to be merged. The rules keep a replay in proportion to the table, however old it is, and each
//! costs a bounded amount of work for each row ever written.

use std::cmp::Reverse;
use std::ops::Range;

use super::segment::Segment;

/// Small files of one level are merged into one of the next once a key group is in this many of them.
const FAN_IN: usize = 16;
/// Or once there are this many. A cluster writes several an epoch, each of other key groups.
const MOST_FILES: usize = 64;
/// A file of this size is not worth merging for its size alone.
const LARGE_BYTES: u64 = 4 << 20;
/// Dead rows are tolerated up to this many, and beyond that up to as many as there are live ones.
const SLACK_ROWS: u64 = 100_000;
/// The same in bytes, for a few large rows that are written again and again.
const SLACK_BYTES: u64 = 32 << 20;

fn are_many(files: &[Segment]) -> bool {
    let groups = |file: &Segment| file.key_groups.map_or(0..=u16::MAX, |(first, last)| first..=last);
    // The most files overlap where one of them starts.
    let depth = |file: &Segment| files.iter().filter(|other| groups(other).contains(groups(file).start())).count();
    files.len() >= MOST_FILES || files.iter().any(|file| depth(file) >= FAN_IN)
}

/// Whether so much of `segments` is dead that all should be merged.
pub(super) fn needs_snapshot(segments: &[Segment], live_rows: u64) -> bool {
    let (rows, bytes) = segments.iter().fold((0, 0), |(rows, bytes), file| (rows + file.rows, bytes + file.bytes));
    // The slack spares a small table frequent merges. With this many files one is near anyway, and may as well free all.
    let slack = if are_many(segments) { 0 } else { SLACK_ROWS };
    rows > 2 * live_rows + slack
        || (bytes > SLACK_BYTES && 2 * dead_bytes(segments, rows.saturating_sub(live_rows)) > bytes + SLACK_BYTES)
}

/// What was written since the last snapshot and is dead, if the dead rows are in the files with the widest rows.
fn dead_bytes(segments: &[Segment], mut dead_rows: u64) -> u64 {
    let mut recent: Vec<_> = segments.iter().filter(|file| file.level != Segment::SNAPSHOT && file.rows > 0).collect();
    recent.sort_unstable_by_key(|file| Reverse(file.bytes / file.rows));
    let dead_in = |file: &Segment| {
        let rows = dead_rows.min(file.rows);
        dead_rows -= rows;
        rows * (file.bytes / file.rows)
    };
    recent.into_iter().map(dead_in).sum()
}

/// The first run of small files from `start` on that is long enough to merge.
pub(super) fn small_files(segments: &[Segment], mut start: usize) -> Option<Range<usize>> {
    for run in segments[start..].chunk_by(|a, b| a.level == b.level && a.bytes.max(b.bytes) < LARGE_BYTES) {
        if are_many(run) {
            return Some(start..start + run.len());
        }
        start += run.len();
    }
    None
}
