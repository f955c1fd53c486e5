//! Shows the lines of a job file that a message points at, without anything that may be secret.

use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::lexer;
use super::tokens::is_word;

/// How many characters of a long line are shown on each side of the place.
const MARGIN: usize = 70;
/// The options whose values are shown.
const PLAIN_OPTIONS: [&str; 8] =
    ["connector", "format", "output_mode", "path", "partition_by", "on_error", "dead_letter", "late_rows"];

/// Adds a line of `text` and a caret below each line of `message` that starts with a place in `file`.
///
/// Comments, the values of most options, and whatever cannot be told from a value are shown as `…`.
pub fn with_excerpts(message: &str, text: &str, file: &str) -> String {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut lines = Vec::new();
    for line in message.split('\n') {
        lines.push(line.to_owned());
        lines.extend(location(line, file).and_then(|at| excerpt(text, at, line)));
    }
    lines.join("\n")
}

fn location(message: &str, file: &str) -> Option<Location> {
    let (line, rest) = message.strip_prefix(file)?.strip_prefix(" line ")?.split_once(", column ")?;
    Some(Location::new(line.parse().ok()?, rest.split([':', ',']).next()?.parse().ok()?))
}

fn excerpt(text: &str, at: Location, message: &str) -> Option<String> {
    let index = |number: u64| usize::try_from(number).ok()?.checked_sub(1);
    let line = Vec::from_iter(text.replace("\r\n", "\n").split(['\n', '\r']).nth(index(at.line)?)?.chars());
    let (caret, tokens) = (index(at.column)?.min(line.len()), lexer::tokens_before_fault(text));
    let mut is_shown = Vec::from_iter(line.iter().map(|c| c.is_whitespace()));
    for (TokenWithSpan { token, span }, is_safe) in tokens.iter().zip(safety(&tokens, message)) {
        if (span.start.line..=span.end.line).contains(&at.line) {
            let from = if span.start.line == at.line { index(span.start.column)? } else { 0 };
            let to = if span.end.line == at.line { index(span.end.column)? } else { line.len() };
            let is_quoted = matches!(token, Token::SingleQuotedString(_)) && span.start.line == span.end.line;
            for (column, is_shown) in is_shown.iter_mut().enumerate().take(to).skip(from) {
                *is_shown = is_safe || (is_quoted && (column == from || column + 1 == to));
            }
        }
    }
    let (mut shown, mut indent) = (String::new(), None);
    for (column, c) in line.into_iter().enumerate() {
        if is_shown[column] && column.abs_diff(caret) <= MARGIN {
            shown.push(if c.is_control() { ' ' } else { c });
        } else if shown.trim_end().ends_with('…') {
            shown.truncate(shown.trim_end().len());
        } else {
            shown.push('…');
        }
        if column == caret {
            indent = Some(shown.chars().count() - 1);
        }
    }
    let (number, indent) = (at.line.to_string(), indent.unwrap_or_else(|| shown.chars().count()));
    Some(format!("  {number} | {}\n  {} | {}^", shown.trim_end(), " ".repeat(number.len()), " ".repeat(indent)))
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Head,
    Options,
    Query,
}

/// Whether each token may be shown. The statements need not parse, so this errs on the side of hiding.
fn safety(tokens: &[TokenWithSpan], message: &str) -> Vec<bool> {
    let token = |index: Option<usize>| index.and_then(|index| tokens.get(index)).map_or(&Token::EOF, |it| &it.token);
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| is_word(token, word));
    let (mut part, mut is_in_value) = (Part::Head, false);
    let judge = |(index, TokenWithSpan { token: this, span }): (usize, &TokenWithSpan)| {
        let (key, before, next) = (token(index.checked_sub(2)), token(index.checked_sub(1)), token(Some(index + 1)));
        let is_value = part != Part::Query && *before == Token::Eq;
        // A value without quotes is many tokens, up to the next space or comma.
        is_in_value = is_value || (is_in_value && tokens[index - 1].span.end == span.start && *this != Token::Comma);
        if *this == Token::SemiColon {
            part = Part::Head;
        }
        if is_in_value {
            return matches!(this, Token::RParen | Token::SemiColon) || (is_value && is_plain(key, this, message));
        }
        let opens_options = is_any(this, &["with", "options"]) && (part == Part::Head || *next == Token::LParen);
        if opens_options || (is_word(this, "set") && !is_word(next, "time")) {
            part = Part::Options;
            return true;
        } else if is_word(this, "create") || (is_word(this, "insert") && is_word(next, "into")) {
            part = Part::Head;
        }
        match (part, this) {
            (Part::Query, _) => {}
            (Part::Head, Token::Eq) => part = Part::Options,
            (_, Token::LParen | Token::RParen | Token::Comma | Token::Eq | Token::Period) => {}
            (Part::Head, _) if is_any(this, &["insert", "select", "view"]) => part = Part::Query,
            (Part::Head, Token::SingleQuotedString(_)) => return is_any(before, &["delay", "interval", "zone"]),
            (Part::Head, _) => {}
            (Part::Options, _) => return matches!(next, Token::Eq | Token::Period),
        }
        true
    };
    tokens.iter().enumerate().map(judge).collect()
}

fn is_plain(key: &Token, value: &Token, message: &str) -> bool {
    let text = match value {
        Token::SingleQuotedString(text) => text.clone(),
        other => other.to_string(),
    };
    // A URL may carry credentials, and a string that lacks its closing quote holds the options after it.
    let is_harmless = PLAIN_OPTIONS.iter().any(|plain| is_word(key, plain)) && !text.contains(['@', '?', '=', '\n']);
    is_harmless || is_word(value, "true") || is_word(value, "false") || message.contains(&format!("'{text}'"))
}
