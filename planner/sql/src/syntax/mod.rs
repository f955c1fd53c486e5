//! Text to syntax trees.

mod dialect;
mod forms;
mod interval;
mod lexer;
mod statement;
mod tokens;

use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
pub(crate) use interval::interval_value;
use statement::StatementParser;

use crate::error::{Error, Result};
use crate::job::Job;
use crate::limits::with_stack;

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

fn statements(tokens: &[TokenWithSpan]) -> impl Iterator<Item = &[TokenWithSpan]> {
    tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty())
}
