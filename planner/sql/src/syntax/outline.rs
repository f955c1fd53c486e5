//! A job file without anything that may be secret.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_word;
use super::{lexer, statements};
use crate::error::Result;

/// The sources, tables, views and `INSERT`s of a job file, as a job file. Options, settings, sinks and comments are left
/// out, so each source and table has just an empty `connector`.
pub fn outline(text: &str, file: &str) -> Result<String> {
    let (tokens, mut outline) = (lexer::tokenize(text, file)?, String::new());
    for tokens in statements(&tokens) {
        let kind = |token: &&TokenWithSpan| {
            ["insert", "set", "source", "table", "sink", "view"].iter().any(|word| is_word(&token.token, word))
        };
        let is = |word: &str| tokens.iter().find(kind).is_some_and(|token| is_word(&token.token, word));
        let (kept, ending) = if is("insert") || is("view") {
            (tokens, ";\n")
        } else if is("source") || is("table") {
            (&tokens[..options_start(tokens)], "WITH (connector = '');\n")
        } else {
            continue;
        };
        outline.extend(kept.iter().map(|token| spelled(&token.token) + " "));
        outline.push_str(ending);
    }
    Ok(outline)
}

/// The place of the first `WITH` after a declaration's name that is outside all parentheses.
fn options_start(tokens: &[TokenWithSpan]) -> usize {
    let mut depth = 0;
    let is_start = |token: &TokenWithSpan| {
        depth += i64::from(token.token == Token::LParen) - i64::from(token.token == Token::RParen);
        depth == 0 && is_word(&token.token, "with")
    };
    tokens.iter().position(is_start).unwrap_or(0)
}

/// Text that the lexer reads as `token`.
fn spelled(token: &Token) -> String {
    match token {
        Token::SingleQuotedString(text) => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        Token::Word(word) if word.quote_style.is_some() => format!("`{}`", word.value.replace('`', "``")),
        other => other.to_string(),
    }
}
