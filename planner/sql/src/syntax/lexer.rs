//! Text to tokens. `sqlparser`'s own tokenizer knows neither Spark's escapes nor its raw strings and number suffixes.

use datafusion::sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

use crate::error::{Error, Result, refuse};
use crate::limits::FILE_BYTES;

/// The tokens of `text`, without white space, comments and hints.
pub(super) fn tokenize(text: &str, file: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::new();
    read(text, file, &mut tokens).map(|()| tokens)
}

/// The tokens of `text`, as far as it has any.
pub(super) fn tokens_before_fault(text: &str) -> Vec<TokenWithSpan> {
    let mut tokens = Vec::new();
    let _ = read(text, "", &mut tokens);
    tokens
}

fn read(text: &str, file: &str, tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    if text.len() > FILE_BYTES {
        return Err(Error::new(format!("it is longer than the limit of {} MiB", FILE_BYTES >> 20)).within(file));
    }
    let mut lexer = Lexer { rest: text.strip_prefix('\u{feff}').unwrap_or(text), at: Location::new(1, 1) };
    while !lexer.rest.is_empty() {
        let start = lexer.at;
        if let Some(token) = lexer.token().map_err(|error| error.at(file, start))? {
            tokens.push(TokenWithSpan::new(token, Span::new(start, lexer.at)));
        }
    }
    Ok(())
}

struct Lexer<'a> {
    rest: &'a str,
    at: Location,
}

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Lexer<'a> {
    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        for (index, c) in taken.char_indices() {
            let ends_line = c == '\n' || (c == '\r' && !self.rest[index + 1..].starts_with('\n'));
            let Location { line, column } = self.at;
            self.at = if ends_line { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, test: impl Fn(char) -> bool) -> &'a str {
        self.take(self.rest.find(|c| !test(c)).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.starts_with(prefix) && !self.take(prefix.len()).is_empty()
    }

    fn next_char(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.take(c.len_utf8());
        Some(c)
    }

    fn token(&mut self) -> Result<Option<Token>> {
        if !self.take_while(char::is_whitespace).is_empty() {
            return Ok(None);
        }
        let mut ahead = self.rest.chars();
        Ok(Some(match (ahead.next().unwrap_or(' '), ahead.next().unwrap_or(' ')) {
            ('-', '-') => {
                self.take_while(|c| c != '\n' && c != '\r');
                return Ok(None);
            }
            ('/', '*') => return self.comment().map(|()| None),
            (quote @ ('\'' | '"'), _) => Token::SingleQuotedString(self.quoted(quote, true)?),
            ('`', _) => Token::make_word(&self.quoted('`', false)?, Some('`')),
            ('r' | 'R', quote @ ('\'' | '"')) => Token::SingleQuotedString(self.raw(quote)?),
            ('x' | 'X', quote @ ('\'' | '"')) => Token::HexStringLiteral(self.raw(quote)?),
            ('0'..='9', _) | ('.', '0'..='9') => self.number(),
            (c, _) if is_word_part(c) => Token::make_word(self.take_while(is_word_part), None),
            _ => self.symbol()?,
        }))
    }

    fn comment(&mut self) -> Result<()> {
        let mut open = 0;
        loop {
            if self.eat("/*") {
                open += 1;
            } else if self.eat("*/") {
                open -= 1;
                if open == 0 {
                    return Ok(());
                }
            } else if self.next_char().is_none() {
                refuse!("this comment is never closed. End it with */");
            }
        }
    }

    fn raw(&mut self, quote: char) -> Result<String> {
        self.take(2);
        let text = self.take_while(|c| c != quote);
        match self.next_char() {
            Some(_) => Ok(text.to_owned()),
            None => refuse!("this {quote} is never closed"),
        }
    }

    fn quoted(&mut self, quote: char, escapes: bool) -> Result<String> {
        self.take(1);
        let mut text = String::new();
        loop {
            match self.next_char() {
                None => refuse!("this {quote} is never closed"),
                Some('\\') if escapes => self.escape(&mut text)?,
                Some(c) if c != quote => text.push(c),
                Some(_) if self.rest.starts_with(quote) => text.extend(self.next_char()),
                Some(_) => return Ok(text),
            }
        }
    }

    /// Reads `prefix` and then `digits` digits as a number, or nothing.
    fn code(&mut self, prefix: &str, digits: usize, radix: u32) -> Option<u32> {
        let text = self.rest.strip_prefix(prefix)?.get(..digits)?;
        let code = text.chars().try_fold(0u32, |code, c| code.checked_mul(radix)?.checked_add(c.to_digit(radix)?))?;
        self.take(prefix.len() + digits);
        Some(code)
    }

    fn escape(&mut self, text: &mut String) -> Result<()> {
        let octal = self.rest.starts_with(['0', '1']).then(|| self.code("", 3, 8)).flatten();
        if let Some(mut code) = octal.or_else(|| self.code("u", 4, 16)).or_else(|| self.code("U", 8, 16)) {
            if (0xD800..0xDC00).contains(&code)
                && let Some(low @ 0xDC00..0xE000) = self.code("\\u", 4, 16)
            {
                code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
            }
            let Some(c) = char::from_u32(code) else { refuse!("an escape in this string names no Unicode character") };
            text.push(c);
            return Ok(());
        }
        match self.next_char() {
            Some('0') => text.push('\0'),
            Some('b') => text.push('\u{8}'),
            Some('n') => text.push('\n'),
            Some('r') => text.push('\r'),
            Some('t') => text.push('\t'),
            Some('Z') => text.push('\u{1a}'),
            // These stay escaped, for LIKE.
            Some(c @ ('%' | '_')) => text.extend(['\\', c]),
            other => text.extend(other),
        }
        Ok(())
    }

    /// A number keeps its suffix. Digits that run into other letters are a name, such as `2nd`.
    fn number(&mut self) -> Token {
        let bytes = self.rest.as_bytes();
        let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let whole = digits(0);
        let mut end = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
        if matches!(bytes.get(end), Some(b'e' | b'E')) {
            let first = end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-')));
            if digits(first) > first {
                end = digits(first);
            }
        }
        let number = self.take(end);
        let suffix = self.take_while(is_word_part);
        let text = format!("{number}{suffix}");
        let known = ["", "l", "s", "y", "d", "f", "bd"].iter().any(|known| suffix.eq_ignore_ascii_case(known));
        if known || end > whole { Token::Number(text, false) } else { Token::make_word(&text, None) }
    }

    fn symbol(&mut self) -> Result<Token> {
        if self.eat(">>>") {
            return Ok(Token::CustomBinaryOperator(">>>".to_owned()));
        }
        let symbols = [
            ("<=>", Token::Spaceship),
            ("<=", Token::LtEq),
            (">=", Token::GtEq),
            ("<>", Token::Neq),
            ("!=", Token::Neq),
            ("==", Token::Eq),
            ("<<", Token::ShiftLeft),
            (">>", Token::ShiftRight),
            ("||", Token::StringConcat),
            ("->", Token::Arrow),
            ("=>", Token::RArrow),
            ("::", Token::DoubleColon),
        ];
        if let Some((_, token)) = symbols.into_iter().find(|(text, _)| self.eat(text)) {
            return Ok(token);
        }
        Ok(match self.next_char().unwrap_or(' ') {
            '(' => Token::LParen,
            ')' => Token::RParen,
            '[' => Token::LBracket,
            ']' => Token::RBracket,
            ',' => Token::Comma,
            ';' => Token::SemiColon,
            '.' => Token::Period,
            ':' => Token::Colon,
            '=' => Token::Eq,
            '<' => Token::Lt,
            '>' => Token::Gt,
            '+' => Token::Plus,
            '-' => Token::Minus,
            '*' => Token::Mul,
            '/' => Token::Div,
            '%' => Token::Mod,
            '&' => Token::Ampersand,
            '|' => Token::Pipe,
            '^' => Token::Caret,
            '~' => Token::Tilde,
            '?' => Token::Placeholder("?".to_owned()),
            '!' => Token::ExclamationMark,
            '‘' | '’' | '“' | '”' => refuse!("this is a typographic quote. Write strings in plain quotes: '"),
            '$' => refuse!("unexpected character. ${{NAME}} works only inside the quotes of an option's value"),
            // The character may be a part of a secret that lacks its quotes, so it is not shown.
            _ => refuse!("unexpected character. Put a string in 'quotes', and an unusual name in `backticks`"),
        })
    }
}
