//! Tells the code of a SQL text from its strings, quoted names and comments, by the rules of rillway's dialect.

/// A word, a text in quotes or one other character, outside the comments.
#[derive(Debug, Clone, Copy)]
pub(super) struct Piece<'a> {
    /// Where it starts, in bytes.
    pub(super) at: usize,
    pub(super) text: &'a str,
}

impl Piece<'_> {
    pub(super) fn end(&self) -> usize {
        self.at + self.text.len()
    }

    pub(super) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }
}

/// The pieces of `sql`. A quote or a comment that is never closed is one piece, to the end.
pub(super) fn pieces(sql: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let (at, rest) = (next, &sql[next..]);
            let (length, counts) = measure(rest)?;
            next += length;
            if counts {
                return Some(Piece { at, text: &rest[..length] });
            }
        }
    })
}

/// The length of what `rest` starts with, and whether that is a piece.
fn measure(rest: &str) -> Option<(usize, bool)> {
    let (mut ahead, all) = (rest.chars(), rest.len());
    let is_word_part = |c: char| c.is_alphanumeric() || c == '_';
    Some(match (ahead.next()?, ahead.next().unwrap_or(' ')) {
        ('-', '-') => (rest.find(['\n', '\r']).unwrap_or(all), false),
        ('/', '*') => comment_length(rest).map_or((all, true), |length| (length, false)),
        (quote @ ('\'' | '"' | '`'), _) => (quoted_length(rest, quote).unwrap_or(all), true),
        // A raw string has no escapes.
        ('r' | 'R' | 'x' | 'X', quote @ ('\'' | '"')) => (rest[2..].find(quote).map_or(all, |end| end + 3), true),
        (first, _) if is_word_part(first) => (rest.find(|c| !is_word_part(c)).unwrap_or(all), true),
        (first, _) => (first.len_utf8(), !first.is_whitespace() && first != '\u{feff}'),
    })
}

/// Comments nest.
fn comment_length(text: &str) -> Option<usize> {
    let (mut open, mut at) = (0, 0);
    loop {
        let (step, deeper) = match text.as_bytes().get(at..at + 2)? {
            b"/*" => (2, 1),
            b"*/" => (2, -1),
            _ => (1, 0),
        };
        (at, open) = (at + step, open + deeper);
        if open == 0 {
            return Some(at);
        }
    }
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut chars = text.char_indices().skip(1).peekable();
    loop {
        match chars.next()? {
            (_, '\\') if quote != '`' => _ = chars.next(),
            (at, c) if c == quote && chars.next_if(|(_, c)| *c == quote).is_none() => return Some(at + 1),
            _ => {}
        }
    }
}
