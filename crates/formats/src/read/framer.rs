//! Where records end. The splitter and the decoder share this, so they cannot disagree.

use memchr::{memchr, memchr3};
use serde::{Deserialize, Serialize};

use crate::csv::Dialect;

/// What ends a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Framing {
    /// The byte `newline`.
    Lines { newline: u8, keeps_blank: bool },
    /// LF, CRLF or CR outside quotes.
    Csv { dialect: Dialect, keeps_blank: bool },
    /// The brace that closes a JSON object.
    Documents { newline: u8 },
}

/// A record, or what lies between records.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Piece {
    /// How many of the bytes last given belong to it.
    pub(crate) len: usize,
    /// How many lines end in it.
    pub(crate) lines: u64,
    pub(crate) is_record: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Before a CSV field, or between JSON documents.
    #[default]
    Start,
    /// In a CSV field without quotes, or in a JSON document outside its strings.
    Plain,
    Quoted,
    Escaped,
    /// After a quote that ends a CSV field unless another one follows.
    AfterQuote,
    /// After a CR that ends a CSV record together with any LF that follows.
    AfterReturn,
    /// After the `[` or `,` that promises another JSON document.
    AfterComma,
    /// In something between JSON documents that is no object.
    Stray,
}

/// Cuts a stream of bytes into pieces.
#[derive(Debug)]
pub(crate) struct Framer {
    framing: Framing,
    state: State,
    depth: u64,
    lines: u64,
    /// Whether the open piece is a record.
    has_content: bool,
}

impl Framer {
    pub(crate) fn new(framing: Framing) -> Self {
        Self { framing, state: State::Start, depth: 0, lines: 0, has_content: false }
    }

    /// The next piece that ends in `bytes`. With `None`, all of them belong to a piece that goes on.
    #[inline]
    pub(crate) fn next(&mut self, bytes: &[u8]) -> Option<Piece> {
        let (end, keeps_blank, separator) = match self.framing {
            Framing::Lines { newline, keeps_blank } => (memchr(newline, bytes).map(|at| at + 1), keeps_blank, b' '),
            Framing::Csv { dialect, keeps_blank } => (self.csv_end(bytes, dialect), keeps_blank, dialect.separator),
            Framing::Documents { newline } => return self.document_end(bytes, newline).map(|len| self.close(len)),
        };
        let seen = &bytes[..end.unwrap_or(bytes.len())];
        self.has_content = self.has_content
            || (keeps_blank && !seen.is_empty())
            || seen.iter().any(|&byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n') && byte != separator);
        self.lines += u64::from(end.is_some());
        end.map(|len| self.close(len))
    }

    pub(super) fn framing(&self) -> Framing {
        self.framing
    }

    pub(crate) fn has_partial_record(&self) -> bool {
        self.has_content
    }

    /// Whether the open record is whole, and only an LF after its CR may still belong to it.
    pub(super) fn is_after_return(&self) -> bool {
        self.state == State::AfterReturn
    }

    /// The byte that ends lines within a record.
    pub(super) fn newline(&self) -> u8 {
        match self.framing {
            Framing::Lines { newline, .. } | Framing::Documents { newline } => newline,
            Framing::Csv { .. } => b'\n',
        }
    }

    /// Ends the open piece.
    #[inline]
    pub(crate) fn close(&mut self, len: usize) -> Piece {
        let piece = Piece { len, lines: self.lines, is_record: self.has_content };
        (self.state, self.depth, self.lines, self.has_content) = (State::Start, 0, 0, false);
        piece
    }

    fn csv_end(&mut self, bytes: &[u8], Dialect { separator, quote, escape }: Dialect) -> Option<usize> {
        let mut at = 0;
        while let rest @ [first, ..] = &bytes[at..] {
            match self.state {
                State::AfterReturn => return Some(at + usize::from(*first == b'\n')),
                State::AfterQuote if *first == quote => (self.state, at) = (State::Quoted, at + 1),
                State::AfterQuote => self.state = State::Plain,
                State::Escaped => {
                    self.lines += u64::from(*first == b'\n');
                    (self.state, at) = (State::Quoted, at + 1);
                }
                State::Quoted => {
                    at += memchr3(quote, escape, b'\n', rest)? + 1;
                    match bytes[at - 1] {
                        b'\n' => self.lines += 1,
                        byte if byte == quote => self.state = State::AfterQuote,
                        _ => self.state = State::Escaped,
                    }
                }
                _ => {
                    let stop = memchr3(b'\n', b'\r', quote, rest).unwrap_or(rest.len());
                    // A quote opens a field only where nothing but spaces lie between it and a separator.
                    let is_at_start = || match rest[..stop].iter().rfind(|&&byte| byte != b' ' || byte == separator) {
                        Some(&byte) => byte == separator,
                        None => self.state == State::Start,
                    };
                    self.state = match rest.get(stop) {
                        Some(b'\n') => return Some(at + stop + 1),
                        Some(b'\r') => State::AfterReturn,
                        Some(_) if is_at_start() => State::Quoted,
                        None if is_at_start() => State::Start,
                        _ => State::Plain,
                    };
                    at = bytes.len().min(at + stop + 1);
                }
            }
        }
        None
    }

    fn document_end(&mut self, bytes: &[u8], newline: u8) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            self.lines += u64::from(byte == newline);
            self.state = match (self.state, byte) {
                // No string holds a line ending, so a lost quote spoils one line and not all that follow.
                (State::Quoted, b'"' | b'\n' | b'\r') => State::Plain,
                (State::Quoted, b'\\') => State::Escaped,
                (State::Quoted | State::Escaped, _) => State::Quoted,
                (State::Plain, b'"') => State::Quoted,
                (State::Plain, b'}') if self.depth == 1 => return Some(at + 1),
                (State::Plain, b'}') => {
                    self.depth -= 1;
                    State::Plain
                }
                (State::Plain | State::Start | State::AfterComma, b'{') => {
                    self.depth += 1;
                    State::Plain
                }
                (State::Plain, _) => State::Plain,
                (State::Stray, b',' | b'\n' | b'\r') => return Some(at + 1),
                (State::Stray, _) => State::Stray,
                (_, b']') => {
                    self.has_content = false;
                    return Some(at + 1);
                }
                (State::Start, b' ' | b'\t' | b'\n' | b'\r') => return Some(at + 1),
                (_, b'[' | b',' | b' ' | b'\t' | b'\n' | b'\r') => State::AfterComma,
                _ => State::Stray,
            };
            self.has_content = true;
        }
        None
    }
}
