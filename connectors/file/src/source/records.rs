//! Finds where the records of a JSON, CSV or text file begin and end, without decoding them.

use std::ops::Range;

use rillway_connector::{BadRecord, Error, Result};
use rillway_formats::{Compression, Preamble, ReadFormat};

use super::chunks::Chunks;
use super::input::{END_BYTES, Input, if_sound};

pub(super) async fn compression(input: &Input) -> Result<Option<Compression>> {
    Ok(Compression::detect(&input.read(0..input.info.size.min(4)).await?))
}

/// Whether a compressed file can be decompressed to its end.
pub(super) async fn is_intact(input: &Input, compression: Compression) -> Result<bool> {
    // Skipping to a span beyond any file's end decompresses all of it.
    let mut nothing = Chunks::new(input, Some(compression), u64::MAX - 1..u64::MAX);
    Ok(if_sound(nothing.next(input, |_| ()).await)?.is_some())
}

/// Whether the first `end` bytes of a file that may grow are enough to tell how it is laid out, or that it is faulty.
/// A lone `{`, or a title without its header, is not.
pub(super) async fn shows_layout(input: &Input, format: &ReadFormat, end: u64) -> Result<bool> {
    let (mut chunks, mut head) = (Chunks::new(input, None, 0..end), Vec::new());
    while chunks.next(input, |bytes| head.extend_from_slice(bytes)).await?.is_some() {
        if !matches!(format.preamble(&input.place, &head, false), Ok(None)) {
            return Ok(true);
        }
    }
    // The search for a header goes on past one that is good enough, and a short file should not wait for that.
    Ok(matches!(format.preamble(&input.place, &head, true), Ok(Some(preamble)) if preamble.lines() > 0))
}

/// The end of the last whole line in `span`, whatever the encoding and the line ending, or else the span's start.
pub(super) async fn after_last_line(input: &Input, span: Range<u64>) -> Result<u64> {
    let is_end = |byte| matches!(byte, b'\n' | b'\r');
    let mut before = span.end;
    while let Some(end) = after_last(input, span.start..before, is_end).await? {
        match input.read(end - 1..span.end.min(end + 2)).await?[..] {
            // A line feed may yet follow.
            [b'\r'] | [b'\r', 0] => before = end - 1,
            // In little-endian UTF-16 the zero byte comes last.
            [_, 0, ..] => return Ok(end + 1),
            _ => return Ok(end),
        }
    }
    Ok(span.start)
}

/// The last byte of some text that is not blank, in any encoding.
pub(super) fn last_mark(text: &[u8]) -> Option<u8> {
    text.iter().copied().rfind(|&byte| is_mark(byte))
}

fn is_mark(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && byte != 0
}

/// The offset of the `}` that the first `end` bytes end in, blanks aside, if they do.
pub(super) async fn last_brace(input: &Input, end: u64) -> Result<Option<u64>> {
    let Some(after) = after_last(input, 0..end, is_mark).await? else { return Ok(None) };
    Ok((input.read(after - 1..after).await?[..] == *b"}").then_some(after - 1))
}

/// The offset after the last byte in `span` that `is_end` accepts.
async fn after_last(input: &Input, mut span: Range<u64>, is_end: impl Fn(u8) -> bool) -> Result<Option<u64>> {
    while !span.is_empty() {
        let start = span.end.saturating_sub(END_BYTES).max(span.start);
        if let Some(at) = input.read(start..span.end).await?.iter().rposition(|&byte| is_end(byte)) {
            return Ok(Some(start + at as u64 + 1));
        }
        span.end = start;
    }
    Ok(None)
}

/// A text file whose preamble has been read.
pub(super) struct Records<'a> {
    pub(super) input: &'a Input,
    pub(super) compression: Option<Compression>,
    pub(super) preamble: Preamble,
}

/// How far a scan came.
pub(super) struct Scanned {
    /// The offset of the last record boundary.
    pub(super) boundary: u64,
    /// How many records and lines end before it.
    pub(super) records: u64,
    pub(super) lines: u64,
    /// Whether the bound on records left bytes of the span unscanned.
    pub(super) has_more: bool,
    /// Whether the span ends within a record.
    pub(super) has_partial_record: bool,
}

impl<'a> Records<'a> {
    /// Reads the preamble as if the file ended at `end`. A fault of the file is an
    /// [`Error::BadRecord`] that is not yet reported.
    pub(super) async fn open(
        input: &'a Input,
        format: &ReadFormat,
        compression: Option<Compression>,
        end: u64,
    ) -> Result<Self> {
        let (mut chunks, mut head) = (Chunks::new(input, compression, 0..end), Vec::new());
        loop {
            let more = match chunks.next(input, |bytes| head.extend_from_slice(bytes)).await {
                // The records before a fault of the compression can still be counted and read.
                Err(Error::BadRecord(_)) if !head.is_empty() => None,
                other => other?,
            };
            let is_whole = more.is_none() || chunks.offset() == end;
            if let Some(preamble) = format.preamble(&input.place, &head, is_whole)? {
                return Ok(Self { input, compression, preamble });
            }
            if is_whole {
                let reason = "it has no first record. Remove the file".into();
                return Err(BadRecord { place: input.place.clone(), column: None, reason, record: None }.into());
            }
        }
    }

    /// Counts the records in `span`, which starts at a boundary, and stops after `max_records` or at a fault of
    /// the compression.
    pub(super) async fn scan(&self, span: Range<u64>, max_records: u64) -> Result<Scanned> {
        let (mut chunks, mut splitter) =
            (Chunks::new(self.input, self.compression, span.clone()), self.preamble.splitter());
        let mut has_more = false;
        while !has_more {
            let more = chunks.next(self.input, |bytes| splitter.push(bytes, max_records)).await;
            if if_sound(more)?.flatten().is_none() {
                break;
            }
            let reached = splitter.boundary();
            has_more = reached.records >= max_records && span.start + reached.bytes < chunks.offset();
        }
        let reached = splitter.boundary();
        Ok(Scanned {
            boundary: span.start + reached.bytes,
            records: reached.records,
            lines: reached.lines,
            has_more,
            has_partial_record: !has_more && splitter.has_partial_record(),
        })
    }

    /// The last boundary in `span` of an uncompressed file. The span starts at one.
    pub(super) async fn last_boundary(&self, span: Range<u64>) -> Result<u64> {
        match self.preamble.terminator() {
            Some(end) => Ok(after_last(self.input, span.clone(), |byte| byte == end).await?.unwrap_or(span.start)),
            None => Ok(self.scan(span, u64::MAX).await?.boundary),
        }
    }

    /// A boundary after the start of `span` and about `bytes` into it, if there is one before its end.
    pub(super) async fn cut(&self, span: Range<u64>, bytes: u64) -> Result<Option<u64>> {
        let aim = span.start.saturating_add(bytes);
        if aim >= span.end {
            return Ok(None);
        }
        let mut boundary = self.last_boundary(span.start..aim).await?;
        if boundary == span.start {
            boundary = self.scan(span.clone(), 1).await?.boundary;
        }
        Ok((span.start < boundary && boundary < span.end).then_some(boundary))
    }

    /// How many lines end before the boundary `offset`.
    pub(super) async fn lines_before(&self, offset: u64) -> Result<u64> {
        Ok(self.preamble.lines() + self.scan(self.preamble.bytes()..offset, u64::MAX).await?.lines)
    }

    /// Where to go on in a file that was taken up to its end at `taken`, and has since grown to `end`. `boundary` is
    /// the last one known before that.
    pub(super) async fn sequel(&self, boundary: u64, taken: u64, end: u64) -> Result<Sequel> {
        if taken <= self.preamble.bytes() {
            return Ok(Sequel::At(self.preamble.bytes()));
        }
        let last = self.last_boundary(boundary.max(self.preamble.bytes())..taken).await?;
        if !self.scan(last..taken, u64::MAX).await?.has_partial_record {
            return Ok(Sequel::At(last));
        }
        // The record that was taken without a line ending was whole only if nothing but one has followed.
        let record = self.scan(last..end, 1).await?;
        let added = taken..if record.records == 1 { record.boundary.max(taken) } else { end };
        Ok(match after_last(self.input, added.clone(), |byte| !matches!(byte, b'\r' | b'\n' | 0)).await? {
            Some(_) => Sequel::Cut { line: self.lines_before(last).await? + 1 },
            None if record.records == 1 => Sequel::At(added.end),
            None => Sequel::NotYet,
        })
    }
}

pub(super) enum Sequel {
    At(u64),
    /// Only part of a line ending has been added.
    NotYet,
    /// The record at this line was read before all of it was there.
    Cut {
        line: u64,
    },
}
