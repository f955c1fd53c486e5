//! Text to syntax trees.

mod dialect;
mod excerpt;
mod forms;
mod interval;
mod lexer;
mod outline;
mod statement;
mod tokens;

use datafusion::sql::sqlparser::ast::{Query, SelectItem};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
pub use excerpt::with_excerpts;
pub(crate) use interval::interval_value;
pub use outline::outline;
use statement::StatementParser;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::limits::with_stack;

/// What messages call the text of one expression.
pub(crate) const EXPRESSION: &str = "expression";

/// Parses the text of a job file. `file` is its name, for messages.
pub fn parse_job(text: &str, file: &str) -> Result<Job> {
    with_stack(|| {
        let tokens = lexer::tokenize(text, file)?;
        let statements = statements(&tokens).map(|tokens| StatementParser::new(tokens, file)?.statement());
        Ok(Job { statements: statements.collect::<Result<_>>()? })
    })
}

pub(crate) fn parse_query(text: &str, file: &str) -> Result<Box<Query>> {
    let tokens = lexer::tokenize(text, file)?;
    match statements(&tokens).collect::<Vec<_>>()[..] {
        [query] => StatementParser::new(query, file)?.query(),
        _ => Err(Error::new("expected exactly one query").within(file)),
    }
}

/// Parses one query. Its parameters, `:name` and `?`, are placeholders.
pub fn parse_text_query(text: &str) -> Result<Box<Query>> {
    with_stack(|| parse_query(text, "query")).map_err(|error| error.of_class("PARSE_SYNTAX_ERROR"))
}

/// Parses one item of a select list: a star, or an expression with or without an alias.
pub fn parse_item(text: &str) -> Result<SelectItem> {
    with_stack(|| StatementParser::new(&lexer::tokenize(text, EXPRESSION)?, EXPRESSION)?.item())
        .map_err(|error| error.of_class("PARSE_SYNTAX_ERROR"))
}

fn statements(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty())
}
