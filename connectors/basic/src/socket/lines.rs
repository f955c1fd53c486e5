//! Cuts a connection's bytes into lines, and bounds what waits.

use std::collections::VecDeque;

/// The connection is not read while this much waits, so the peer is slowed by TCP.
const MAX_WAITING_BYTES: u64 = 16 << 20;
/// What a line costs beyond its text. It keeps a flood of empty lines within the bound.
const LINE_OVERHEAD: u64 = 32;

pub(super) struct Line {
    /// Counted from 1.
    pub(super) number: u64,
    /// `None` if the line was too long.
    pub(super) text: Option<Vec<u8>>,
}

impl Line {
    fn cost(&self) -> u64 {
        LINE_OVERHEAD + self.text.as_ref().map_or(0, |text| text.len() as u64)
    }
}

#[derive(Default)]
pub(super) struct Lines {
    max_line_bytes: usize,
    waiting: VecDeque<Line>,
    waiting_bytes: u64,
    count: u64,
    partial: Vec<u8>,
    /// Whether the rest of a line that was too long is being dropped.
    is_skipping: bool,
}

impl Lines {
    pub(super) fn new(max_line_bytes: u64) -> Self {
        Self { max_line_bytes: usize::try_from(max_line_bytes).unwrap_or(usize::MAX), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting_bytes >= MAX_WAITING_BYTES
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let ended = piece.strip_suffix(b"\n");
            if !self.is_skipping {
                self.partial.extend_from_slice(ended.unwrap_or(piece));
                if self.partial.strip_suffix(b"\r").unwrap_or(&self.partial).len() > self.max_line_bytes {
                    (self.partial, self.is_skipping) = (Vec::new(), true);
                    self.add(None);
                }
            }
            if ended.is_some() && !std::mem::take(&mut self.is_skipping) {
                self.end_line();
            }
        }
    }

    /// Ends the input, whose last line needs no line ending.
    pub(super) fn finish(&mut self) {
        if !self.partial.is_empty() {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        let mut text = std::mem::take(&mut self.partial);
        text.pop_if(|last| *last == b'\r');
        self.add(Some(text));
    }

    fn add(&mut self, text: Option<Vec<u8>>) {
        self.count += 1;
        let line = Line { number: self.count, text };
        self.waiting_bytes += line.cost();
        self.waiting.push_back(line);
    }

    /// The first lines within both bounds, and at least one if any waits.
    pub(super) fn take(&mut self, rows: u64, bytes: u64) -> Vec<Line> {
        let (mut lines, mut cost) = (Vec::new(), 0);
        while let Some(line) = self
            .waiting
            .pop_front_if(|line| lines.is_empty() || ((lines.len() as u64) < rows && cost + line.cost() <= bytes))
        {
            cost += line.cost();
            lines.push(line);
        }
        self.waiting_bytes -= cost;
        lines
    }
}
