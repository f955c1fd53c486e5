//! Cuts a record into fields.

use memchr::{memchr, memchr2};

use super::Dialect;
use crate::read::Problem;
use crate::values::show;

/// Where a field's text lies in its record, inside any quotes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
    pub(super) is_quoted: bool,
    has_escapes: bool,
}

impl Span {
    fn plain(start: usize, end: usize) -> Self {
        Self { start, end, is_quoted: false, has_escapes: false }
    }

    /// The field's text, which is put in `scratch` only if it has escapes.
    #[inline]
    pub(super) fn text<'a>(self, record: &'a [u8], dialect: Dialect, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        let text = &record[self.start..self.end];
        if self.has_escapes { unescape(text, dialect, scratch) } else { text }
    }
}

fn unescape<'a>(mut text: &[u8], Dialect { quote, escape, .. }: Dialect, out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    while let Some(at) = memchr2(quote, escape, text) {
        let is_pair = text.get(at + 1).is_some_and(|&next| next == quote || next == escape);
        let kept = at + usize::from(is_pair);
        out.extend_from_slice(&text[..at]);
        out.push(text[kept]);
        text = &text[kept + 1..];
    }
    out.extend_from_slice(text);
    out
}

/// Replaces `spans` with the fields of a record that has no line ending.
#[inline]
pub(super) fn split(record: &[u8], dialect: Dialect, spans: &mut Vec<Span>) -> Result<(), Box<Problem>> {
    spans.clear();
    if memchr(dialect.quote, record).is_some() {
        return split_quoted(record, dialect, spans);
    }
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let (words, tail) = record.as_chunks::<8>();
    let mut start = 0;
    let mut cut = |end| spans.push(Span::plain(std::mem::replace(&mut start, end + 1), end));
    for (index, word) in words.iter().enumerate() {
        let difference = u64::from_le_bytes(*word) ^ u64::from_le_bytes([dialect.separator; 8]);
        // The top bit of each byte that equals the separator.
        let mut found = !(((difference & LOW) + LOW) | difference | LOW);
        while found != 0 {
            cut(index * 8 + found.trailing_zeros() as usize / 8);
            found &= found - 1;
        }
    }
    (record.len() - tail.len()..record.len()).filter(|&at| record[at] == dialect.separator).for_each(&mut cut);
    cut(record.len());
    Ok(())
}

/// Where a quote opens that `record` does not close, if one does.
pub(crate) fn open_quote(record: &[u8], dialect: Dialect) -> Option<usize> {
    split(record, dialect, &mut Vec::new()).err().filter(|problem| problem.is_open_quote).map(|problem| problem.at)
}

fn split_quoted(record: &[u8], dialect: Dialect, spans: &mut Vec<Span>) -> Result<(), Box<Problem>> {
    let Dialect { separator, quote, .. } = dialect;
    let skip_spaces =
        |at: usize| at + record[at..].iter().take_while(|&&byte| byte == b' ' && byte != separator).count();
    let mut at = 0;
    while at <= record.len() {
        let open = skip_spaces(at);
        if record.get(open) != Some(&quote) {
            let end = at + record[at..].iter().take_while(|&&byte| byte != separator).count();
            spans.push(Span::plain(at, end));
            at = end + 1;
            continue;
        }
        let span = quoted(record, open, dialect).ok_or_else(|| unclosed(record, open))?;
        let after = skip_spaces(span.end + 1);
        if record.get(after).is_some_and(|&byte| byte != separator) {
            return Err(stray_quote(record, span));
        }
        spans.push(span);
        at = after + 1;
    }
    Ok(())
}

fn quoted(record: &[u8], open: usize, Dialect { quote, escape, .. }: Dialect) -> Option<Span> {
    let (mut at, mut has_escapes) = (open + 1, false);
    loop {
        at += memchr2(quote, escape, record.get(at..)?)?;
        if record[at] == quote && record.get(at + 1) != Some(&quote) {
            return Some(Span { start: open + 1, end: at, is_quoted: true, has_escapes });
        }
        (at, has_escapes) = (at + 2, true);
    }
}

#[cold]
fn unclosed(record: &[u8], open: usize) -> Box<Problem> {
    let field = show(&record[open..]);
    let reach = match memchr::memchr_iter(b'\n', &record[open..]).count() {
        0 => String::new(),
        lines => format!(", so it takes in the next {lines} lines"),
    };
    Problem::open_quote(open, format!("the quote that starts {field} is never closed{reach}. Close it"))
}

#[cold]
fn stray_quote(record: &[u8], span: Span) -> Box<Problem> {
    let (field, inside) = (show(&record[span.start - 1..]), &record[span.start..span.end]);
    let reason = match memchr::memchr_iter(b'\n', inside).count() {
        _ if inside.ends_with(b"\\") => format!("{field} has a backslash before a quote. Set escape = '\\\\'"),
        0 => format!("text follows the closing quote in {field}. Double each quote within a quoted field"),
        lines => {
            let reason =
                format!("the quote that starts {field} is not closed, so it takes in the next {lines} lines. Close it");
            return Problem::open_quote(span.start, reason);
        }
    };
    Problem::at(span.start, reason)
}
