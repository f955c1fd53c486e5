//! The statements that people ask of a set of tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::sql::sqlparser::dialect::DatabricksDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use rillway_functions::type_name;

use super::QueryTable;
use crate::{Answer, Result, Session};

/// A longer text is taken for a query.
const MAX_COMMAND_BYTES: usize = 4 << 10;

impl Session {
    /// Answers `SHOW TABLES`, `DESCRIBE table` or a query, over `tables` and what the session has. `memory` is that of
    /// [`DataFrame::execute`](crate::DataFrame::execute).
    pub async fn ask(&self, tables: &[QueryTable], sql: &str, memory: Option<usize>) -> Result<Answer> {
        let (words, mut session) = (words(sql).unwrap_or_default(), self.clone());
        session.register_tables(tables)?;
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["show", "tables"] => Ok(QueryTable::listing(tables).await?.into()),
            ["describe" | "desc", name] | ["describe" | "desc", "table", name] => {
                let schema = Arc::clone(session.select_all(name)?.schema().inner());
                let names = StringArray::from_iter_values(schema.fields().iter().map(|field| field.name()));
                let types = StringArray::from_iter_values(schema.fields().iter().map(|it| type_name(it.data_type())));
                let columns: [(_, ArrayRef); 2] = [("column", Arc::new(names)), ("type", Arc::new(types))];
                Ok(RecordBatch::try_from_iter(columns)?.into())
            }
            _ => session.sql(sql)?.execute(memory).await,
        }
    }
}

/// The words of `sql` in lower case, if it has nothing else.
fn words(sql: &str) -> Option<Vec<String>> {
    let sql = Some(sql).filter(|sql| sql.len() <= MAX_COMMAND_BYTES)?;
    let tokens = Tokenizer::new(&DatabricksDialect {}, sql).tokenize().ok()?.into_iter();
    let word = |token| if let Token::Word(word) = token { Some(word.value.to_lowercase()) } else { None };
    tokens.filter(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon)).map(word).collect()
}
