//! Record boundaries and counts, without decoding.

use super::encoding::{Encoding, Transcoder};
use super::{Framer, Framing};

/// A place between two records, counted from where a [`Splitter`] started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Boundary {
    /// The bytes before it.
    pub bytes: u64,
    /// The lines that end before it.
    pub lines: u64,
    /// The records before it. Blank lines count only where they are rows. Each gives at most one row, except for a
    /// changelog's update, and for the lines after an open CSV quote when that is skipped.
    pub records: u64,
}

/// Finds record boundaries in chunks cut anywhere.
#[derive(Debug)]
pub struct Splitter {
    framer: Framer,
    transcoder: Transcoder,
    boundary: Boundary,
    /// The bytes scanned after `boundary`.
    open_bytes: u64,
}

impl Splitter {
    pub(super) fn new(framing: Framing, encoding: Encoding) -> Self {
        let (framer, transcoder) = (Framer::new(framing), Transcoder::new(encoding));
        Self { framer, transcoder, boundary: Boundary::default(), open_bytes: 0 }
    }

    /// Scans the next bytes, and stops for good right after record number `max_records`, which is a total.
    pub fn push(&mut self, bytes: &[u8], max_records: u64) {
        if !self.transcoder.encoding.is_utf16() {
            return self.scan(bytes, 1, max_records);
        }
        // Only ASCII shapes records, so one byte can stand for each unit.
        let units = bytes.iter().filter_map(|&byte| self.transcoder.unit(byte));
        let narrowed = Vec::from_iter(units.map(|unit| unit.min(0x80) as u8));
        self.scan(&narrowed, 2, max_records);
    }

    /// The last boundary passed.
    pub fn boundary(&self) -> Boundary {
        self.boundary
    }

    /// Whether a record has begun after that boundary: one that is cut short, or lacks only its line ending.
    pub fn has_partial_record(&self) -> bool {
        self.framer.has_partial_record() || !self.transcoder.remainder().is_empty()
    }

    fn scan(&mut self, mut bytes: &[u8], width: u64, max_records: u64) {
        while self.boundary.records < max_records {
            let Some(piece) = self.framer.next(bytes) else {
                self.open_bytes += bytes.len() as u64 * width;
                return;
            };
            self.boundary.bytes += std::mem::take(&mut self.open_bytes) + piece.len as u64 * width;
            self.boundary.lines += piece.lines;
            self.boundary.records += u64::from(piece.is_record);
            bytes = &bytes[piece.len..];
        }
    }
}
