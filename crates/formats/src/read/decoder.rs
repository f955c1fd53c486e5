//! The push decoder of the text formats.

use std::mem;

use arrow::array::RecordBatch;
use rillway_connector::{BadRecord, OnError, Report, Result, Scan};

use super::encoding::Transcoder;
use super::framer::Piece;
use super::rows::Rows;
use super::{Framer, Framing, Preamble, Problem, ReadFormat};
use crate::Format;
use crate::csv::open_quote;

/// How much is checked for UTF-8 and then decoded while it is still in the cache.
const SLICE_BYTES: usize = 128 << 10;

/// Turns chunks of bytes, cut anywhere, into batches of the scan's columns. Bad records go to the scan's report.
///
/// After each `push`, `flush` and `finish`: answer [`wants_lines_before`](Self::wants_lines_before) if the decoder
/// came from [`ReadFormat::decoder_at`], then call [`next_batch`](Self::next_batch) until it gives `None`.
pub struct Decoder {
    format: ReadFormat,
    name: String,
    report: Report,
    pub(crate) rows: Rows,
    stage: Stage,
    framer: Framer,
    transcoder: Transcoder,
    converted: Vec<u8>,
    /// The start of a record that has not ended, cut off just past the limit on its size.
    partial: Vec<u8>,
    offset: u64,
    is_in_array: bool,
    lines_before: Option<u64>,
    /// The lines that have ended since `offset`.
    lines: u64,
    /// Bad records that wait for `lines_before`, each with its line after `offset`.
    unplaced: Vec<(u64, BadRecord)>,
}

enum Stage {
    /// These bytes do not tell the preamble yet.
    Head(Vec<u8>),
    Records,
    /// The whole input was reported as bad.
    Refused,
}

impl Decoder {
    pub(super) fn new(format: &ReadFormat, name: &str, scan: &Scan) -> Self {
        Self {
            format: format.clone(),
            name: name.to_owned(),
            report: scan.report.clone(),
            rows: Rows::new(&format.0, scan),
            stage: Stage::Head(Vec::new()),
            framer: Framer::new(Framing::Lines { newline: b'\n', keeps_blank: false }),
            transcoder: Transcoder::default(),
            converted: Vec::new(),
            partial: Vec::new(),
            offset: 0,
            is_in_array: false,
            lines_before: None,
            lines: 0,
            unplaced: Vec::new(),
        }
    }

    pub(super) fn start(&mut self, preamble: &Preamble, offset: u64) {
        self.rows.adopt(preamble);
        (self.framer, self.transcoder) = (Framer::new(preamble.framing), Transcoder::new(preamble.encoding));
        (self.stage, self.offset, self.is_in_array) = (Stage::Records, offset, preamble.is_array());
        self.lines_before = (offset == preamble.bytes()).then_some(preamble.lines());
    }

    /// Decodes the records that end in `bytes`.
    pub fn push(&mut self, bytes: &[u8]) -> Result<()> {
        for slice in bytes.chunks(SLICE_BYTES) {
            match &mut self.stage {
                Stage::Head(head) => {
                    head.extend_from_slice(slice);
                    // Looking again only when a line has ended or the head has doubled keeps tiny chunks cheap.
                    if slice.contains(&b'\n')
                        || (head.len() - slice.len()).checked_ilog2() != head.len().checked_ilog2()
                    {
                        self.read_head(false)?;
                    }
                }
                Stage::Records => {
                    let mut converted = mem::take(&mut self.converted);
                    let text = self.transcoder.convert(slice, &mut converted);
                    self.push_text(text)?;
                    self.converted = converted;
                }
                Stage::Refused => {}
            }
        }
        Ok(())
    }

    /// Decodes one whole message as one record, and gives how many rows it made.
    #[inline]
    pub(crate) fn decode_message(&mut self, message: &[u8]) -> Result<usize, Box<Problem>> {
        let mut converted = mem::take(&mut self.converted);
        let mut transcoder = Transcoder::new(self.format.0.encoding.unwrap_or_default());
        let text = transcoder.convert(message, &mut converted);
        let record = if self.format.format() == Format::Text { text } else { trim_ending(text) };
        let is_plain = record.is_ascii() && record.len() <= self.format.0.max_record_bytes;
        let checked = match transcoder.remainder() {
            [] if is_plain => Ok(()),
            [] => self.check(record),
            remainder => self.check(remainder),
        };
        let decoded = checked.and_then(|()| self.rows.decode(record));
        self.converted = converted;
        decoded
    }

    /// Makes a batch of the rows so far, however few.
    pub fn flush(&mut self) -> Result<()> {
        self.rows.flush()
    }

    /// Ends the input: decodes a last record that has no line ending, and flushes.
    pub fn finish(&mut self) -> Result<()> {
        if matches!(&self.stage, Stage::Head(head) if !head.is_empty()) {
            self.read_head(true)?;
        }
        let remainder = mem::take(&mut self.transcoder).remainder();
        self.push_text(remainder)?;
        let piece = self.framer.close(0);
        self.end_partial(piece)?;
        self.flush()
    }

    /// Whether bytes of a record that has not ended are waiting.
    pub fn has_partial_record(&self) -> bool {
        match &self.stage {
            Stage::Head(head) => head.last().is_some_and(|last| !matches!(last, b'\n' | b'\r')),
            _ if self.framer.is_after_return() => false,
            _ => self.framer.has_partial_record() || !self.transcoder.remainder().is_empty(),
        }
    }

    /// See [`Preamble::is_array`].
    pub fn is_in_array(&self) -> bool {
        self.is_in_array
    }

    /// Whether a bad record waits for [`Self::set_lines_before`]. If that is not called, [`Self::next_batch`] names
    /// the record by its line after the starting offset.
    pub fn wants_lines_before(&self) -> bool {
        self.lines_before.is_none() && !self.unplaced.is_empty()
    }

    /// Says how many lines end before the starting offset, those of the preamble included. It may be called up front.
    pub fn set_lines_before(&mut self, lines: u64) {
        self.lines_before = Some(lines);
    }

    /// The next finished batch, of up to 8,192 rows. A bad record that stops the query surfaces here, if not earlier.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        self.report_unplaced()?;
        Ok(self.rows.batches.pop_front())
    }

    fn read_head(&mut self, is_whole: bool) -> Result<()> {
        let Stage::Head(head) = mem::replace(&mut self.stage, Stage::Refused) else { return Ok(()) };
        match self.format.preamble(&self.name, &head, is_whole) {
            Ok(Some(preamble)) => {
                self.start(&preamble, preamble.bytes());
                self.push(&head[preamble.bytes() as usize..])
            }
            Ok(None) => {
                self.stage = Stage::Head(head);
                Ok(())
            }
            Err(fault) => self.report.bad_record(fault),
        }
    }

    fn push_text(&mut self, mut text: &[u8]) -> Result<()> {
        if !self.partial.is_empty() {
            let Some(piece) = self.framer.next(text) else {
                self.hold(text);
                return Ok(());
            };
            self.hold(&text[..piece.len]);
            self.end_partial(piece)?;
            text = &text[piece.len..];
        }
        // Only the records that reach past the valid part are checked one by one.
        let doubtful = simdutf8::compat::from_utf8(text).map_or_else(|error| text.len() - error.valid_up_to(), |_| 0);
        let limit = self.format.0.max_record_bytes;
        let has_lines = matches!(self.framer.framing(), Framing::Lines { newline: b'\n', .. });
        loop {
            if has_lines {
                let run = self.rows.decode_run(&text[..text.len().saturating_sub(doubtful)], limit);
                if run.lines > 0 {
                    (self.lines, text) = (self.lines + run.lines as u64, &text[run.bytes..]);
                    self.rows.flush_if_full()?;
                    continue;
                }
            }
            let Some(piece) = self.framer.next(text) else { break };
            let (record, rest) = text.split_at(piece.len);
            self.decode(record, piece, rest.len() >= doubtful && record.len() <= limit)?;
            text = rest;
        }
        self.hold(text);
        Ok(())
    }

    fn hold(&mut self, text: &[u8]) {
        // Three bytes more keep a record over the limit even when a CRLF is trimmed off.
        let room = (self.format.0.max_record_bytes + 3).saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&text[..text.len().min(room)]);
    }

    fn end_partial(&mut self, piece: Piece) -> Result<()> {
        let mut record = mem::take(&mut self.partial);
        self.decode(&record, piece, false)?;
        record.clear();
        self.partial = record;
        Ok(())
    }

    #[inline]
    fn decode(&mut self, record: &[u8], piece: Piece, is_checked: bool) -> Result<()> {
        if piece.is_record {
            let record = trim_ending(record);
            let checked = if is_checked { Ok(()) } else { self.check(record) };
            if let Err(problem) = checked.and_then(|()| self.rows.decode(record)) {
                self.recover(*problem, record, piece)?;
            }
        }
        self.lines += piece.lines;
        self.rows.flush_if_full()
    }

    /// Rejects a bad record. If it is skipped, the lines that a stray CSV quote took in are not skipped with it.
    #[cold]
    fn recover(&mut self, problem: Problem, record: &[u8], piece: Piece) -> Result<()> {
        let framing = self.framer.framing();
        if self.report.on_error() == OnError::Fail || !matches!(framing, Framing::Csv { .. }) {
            return self.reject(problem, record);
        }
        let taken_in = piece.lines.max(1 + memchr::memchr_iter(b'\r', record).count() as u64);
        if record.len() > self.format.0.max_record_bytes && taken_in > 1 {
            // Only its start was kept, so its lines can be neither read nor counted as records.
            let reason = format!("{}. It takes in {taken_in} lines, so it is not skipped", problem.reason);
            return Err(crate::format::bad_file(&self.name, reason).into());
        }
        let newline = if record.contains(&b'\n') { b'\n' } else { b'\r' };
        let open = match framing {
            _ if problem.is_open_quote => Some(problem.at),
            // A byte that is not UTF-8 is found before any quote is.
            Framing::Csv { dialect, .. } if record.len() <= self.format.0.max_record_bytes => {
                open_quote(record, dialect)
            }
            _ => None,
        };
        let first_end = open.and_then(|at| Some(at + memchr::memchr(newline, record.get(at..)?)?));
        let Some(first_end) = first_end else { return self.reject(problem, record) };
        let (first, rest) = record.split_at(first_end + 1);
        let lines = self.lines;
        for line in [first].into_iter().chain(rest.split_inclusive(|&byte| byte == newline)) {
            let mut framer = Framer::new(framing);
            let is_record = framer.next(line).map_or(framer.has_partial_record(), |piece| piece.is_record);
            let text = trim_ending(line);
            if is_record && let Err(problem) = self.check(text).and_then(|()| self.rows.decode(text)) {
                self.reject(*problem, text)?;
            }
            self.lines += memchr::memchr_iter(newline, line).count() as u64;
            self.rows.flush_if_full()?;
        }
        self.lines = lines;
        Ok(())
    }

    fn check(&self, record: &[u8]) -> Result<(), Box<Problem>> {
        let limit = self.format.0.max_record_bytes;
        if record.len() > limit {
            let reason = format!(
                "the record is longer than {limit} bytes. Look for a quote or brace left open, raise max_record_bytes"
            );
            return Err(Problem::at(0, reason));
        }
        let Err(error) = simdutf8::compat::from_utf8(record) else { return Ok(()) };
        let (at, encoding) = (error.valid_up_to(), self.format.0.encoding.unwrap_or(self.transcoder.encoding));
        Err(match error.error_len() {
            _ if encoding.is_utf16() => Problem::at(at, "the text is not valid UTF-16. Save the file again as UTF-8"),
            _ => Problem::at(
                at,
                format!(
                    "the byte {:#04x} is not UTF-8. Save the file as UTF-8, set encoding = 'windows-1252'",
                    record[at]
                ),
            ),
        })
    }

    #[cold]
    fn reject(&mut self, problem: Problem, record: &[u8]) -> Result<()> {
        let before = &record[..problem.at.min(record.len())];
        let line = self.lines + 1 + memchr::memchr_iter(self.framer.newline(), before).count() as u64;
        self.unplaced.push((line, self.bad_record(problem, record)));
        // A record that is only counted needs no place.
        if self.lines_before.is_some() || self.report.on_error() == OnError::Skip {
            self.report_unplaced()
        } else {
            Ok(())
        }
    }

    fn bad_record(&self, problem: Problem, record: &[u8]) -> BadRecord {
        let record = (self.report.on_error() != OnError::Skip).then(|| String::from_utf8_lossy(record).into_owned());
        BadRecord { place: String::new(), column: problem.column, reason: problem.reason, record }
    }

    fn report_unplaced(&mut self) -> Result<()> {
        self.unplaced.drain(..).try_for_each(|(line, record)| {
            let place = match self.lines_before {
                Some(before) => format!("{} line {}", self.name, before + line),
                None => format!("{} line {line} after byte {}", self.name, self.offset),
            };
            self.report.bad_record(BadRecord { place, ..record })
        })
    }
}

#[inline]
fn trim_ending(record: &[u8]) -> &[u8] {
    let record = record.strip_suffix(b"\n").unwrap_or(record);
    record.strip_suffix(b"\r").unwrap_or(record)
}
