//! The grammar of a job file's statements.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SelectItem, Value};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::dialect::{Parsed, Spark};
use super::forms::{eat_word, eat_words, type_text};
use super::tokens::{check_depth, clauses, is_word, prepare};
use crate::error::{Error, Result, place, unknown};
use crate::job::{ColumnDeclaration, ColumnKind, Insert, Relation, Sink, Statement, View, WatermarkDeclaration};
use crate::limits::NESTING;
use crate::plans::same_name;

pub(super) struct StatementParser<'a> {
    parser: Parser<'static>,
    file: &'a str,
    /// Where the statement ends, which is the place of whatever is missing from it.
    end: Location,
    /// The clauses of the statement, and its options so far.
    parts: Vec<(String, Location)>,
}

impl<'a> StatementParser<'a> {
    pub(super) fn new(tokens: &[TokenWithSpan], file: &'a str) -> Result<Self> {
        let end = tokens.last().map_or(Location::empty(), |token| token.span.end);
        let tokens = prepare(tokens);
        check_depth(&tokens, file)?;
        let parts = clauses(&tokens);
        let parser = Parser::new(&Spark).with_recursion_limit(4 * NESTING).with_tokens_with_locations(tokens);
        Ok(Self { parser, file, end, parts })
    }

    pub(super) fn statement(mut self) -> Result<Statement> {
        let start = self.place();
        let statement = if self.eat(&["create"]) {
            self.create()?
        } else if self.eat(&["insert", "into"]) {
            if !is_word(&self.parser.peek_nth_token_ref(1).token, "select") {
                self.eat(&["table"]);
            }
            let (place, sink) = (self.place(), self.name("the name of a sink")?.value);
            Statement::Insert(Insert {
                sink,
                place,
                parts: self.parts(),
                file: self.file.to_owned(),
                query: self.query()?,
            })
        } else if self.eat(&["set", "time", "zone"]) {
            let (place, value) = (self.place(), self.string("a zone in quotes, such as 'UTC'")?);
            Statement::Set { key: "time_zone".to_owned(), value, place }
        } else if self.eat(&["set"]) {
            let (place, (key, value)) = (self.place(), self.option()?);
            Statement::Set { key, value, place }
        } else if self.eat(&["select"]) || self.eat(&["with"]) {
            return Err(
                Error::new("this query has no sink. Put INSERT INTO and a sink's name before it").within(&start)
            );
        } else {
            return Err(self.expected("CREATE, INSERT INTO or SET"));
        };
        self.finish()?;
        Ok(statement)
    }

    /// A query that runs to the end of the statement.
    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        let query = self.run(Parser::parse_query)?;
        self.finish()?;
        Ok(query)
    }

    /// An item of a select list that runs to the end of the text.
    pub(super) fn item(&mut self) -> Result<SelectItem> {
        let item = self.run(Parser::parse_select_item)?;
        self.finish().map(|()| item)
    }

    fn create(&mut self) -> Result<Statement> {
        self.eat(&["or", "replace"]);
        let _ = self.eat(&["temporary"]) || self.eat(&["temp"]);
        if self.eat(&["source"]) {
            self.relation().map(Statement::Source)
        } else if self.eat(&["table"]) {
            self.relation().map(Statement::Table)
        } else if self.eat(&["sink"]) {
            let (place, name) = (self.place(), self.name("the sink's name")?.value);
            if self.sees(&Token::LParen) {
                return Err(self.error("a sink takes its columns from its query. Leave the list out"));
            }
            Ok(Statement::Sink(Sink { name, options: self.options()?, place, parts: self.parts() }))
        } else if self.eat(&["view"]) {
            let (place, name) = (self.place(), self.name("the view's name")?.value);
            let columns = if self.sees(&Token::LParen) { self.names()? } else { Vec::new() };
            self.expect(&["AS"])?;
            let (parts, file) = (self.parts(), self.file.to_owned());
            Ok(Statement::View(View { name, place, parts, file, columns, query: self.query()? }))
        } else {
            Err(self.expected("SOURCE, TABLE, SINK or VIEW"))
        }
    }

    fn relation(&mut self) -> Result<Relation> {
        let (place, name) = (self.place(), self.name("a name")?.value);
        let (mut columns, mut watermark, mut key) = (Vec::<ColumnDeclaration>::new(), None, Vec::new());
        let mut declared = HashSet::new();
        if self.sees(&Token::LParen) {
            self.list(|this| {
                let (at, file) = (this.here(), this.file);
                let twice = |what: &str| Err(Error::new(format!("{what} is declared twice. Keep one")).at(file, at));
                let mut key_here = Vec::new();
                if this.eat(&["watermark", "for"]) {
                    if watermark.replace(this.watermark()?).is_some() {
                        return twice("the watermark");
                    }
                } else if this.eat(&["primary", "key"]) {
                    key_here = this.names()?;
                    this.eat(&["not", "enforced"]);
                } else {
                    let column = this.column(&mut key_here)?;
                    if !declared.insert(column.name.value.to_lowercase()) {
                        return twice(&format!("the column `{}`", column.name.value));
                    }
                    columns.push(column);
                }
                if !key_here.is_empty() && !std::mem::replace(&mut key, key_here).is_empty() {
                    return twice("the primary key");
                }
                Ok(())
            })?;
        }
        let primary_key = key.into_iter().map(|name| self.key_column(name, &columns)).collect::<Result<_>>()?;
        let (options, parts) = (self.options()?, self.parts());
        Ok(Relation { name, options, primary_key, place, parts, file: self.file.to_owned(), columns, watermark })
    }

    /// A source that describes itself has no columns yet; the catalog checks its key.
    fn key_column(&self, name: Ident, columns: &[ColumnDeclaration]) -> Result<String> {
        let names = || columns.iter().map(|column| column.name.value.as_str());
        match names().find(|other| same_name(other, &name.value)) {
            Some(declared) => Ok(declared.to_owned()),
            None if columns.iter().all(|column| matches!(column.kind, ColumnKind::Computed(_))) => Ok(name.value),
            None => Err(unknown("column", &name.value, names()).at(self.file, name.span.start)),
        }
    }

    fn column(&mut self, key: &mut Vec<Ident>) -> Result<ColumnDeclaration> {
        let name = self.name("a column's name")?;
        if self.eat(&["as"]) {
            let expr = self.run(Parser::parse_expr)?;
            return Ok(ColumnDeclaration { name, kind: ColumnKind::Computed(Box::new(expr)) });
        }
        let data_type = self.run(type_text)?;
        let (mut nullable, mut metadata_key) = (true, None);
        loop {
            if self.eat(&["not", "null"]) {
                nullable = false;
            } else if self.eat(&["metadata", "from"]) {
                metadata_key = Some(self.string("the metadata's key in quotes")?);
            } else if self.eat(&["metadata"]) {
                metadata_key = Some(name.value.clone());
            } else if self.eat(&["primary", "key"]) {
                self.eat(&["not", "enforced"]);
                key.push(name.clone());
            } else if self.eat(&["comment"]) {
                self.string("a comment in quotes")?;
            } else if !self.eat(&["null"]) {
                return Ok(ColumnDeclaration { name, kind: ColumnKind::Stored { data_type, nullable, metadata_key } });
            }
        }
    }

    fn watermark(&mut self) -> Result<WatermarkDeclaration> {
        const DELAY: &str = "DELAY and a duration, such as DELAY '10 seconds'";
        let column = self.name("the event-time column")?;
        if !self.eat(&["delay"]) {
            return Err(self.expected(DELAY));
        }
        let at = self.here();
        let text = match self.run(Parser::parse_prefix)? {
            Expr::Interval(interval) => *interval.value,
            other => other,
        };
        let delay = match text {
            Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)) => {
                rillway_time::parse_duration(&value.into_string().unwrap_or_default())
                    .map_err(|error| error.to_string())
            }
            _ => Err(format!("expected {DELAY}")),
        };
        match delay {
            Ok(delay_micros @ 0..) => Ok(WatermarkDeclaration { column, delay_micros }),
            Ok(_) => Err(Error::new("the delay of a watermark cannot be negative").at(self.file, at)),
            Err(problem) => Err(Error::new(problem).at(self.file, at)),
        }
    }

    fn options(&mut self) -> Result<Vec<(String, String)>> {
        if !self.eat(&["with"]) {
            return Err(self.expected("WITH (connector = '…', …)"));
        }
        let mut keys = HashSet::new();
        self.list(|this| {
            let at = this.here();
            let (key, value) = this.option()?;
            if !keys.insert(key.to_lowercase()) {
                return Err(Error::new(format!("the option `{key}` is given twice. Keep one")).at(this.file, at));
            }
            this.parts.push((key.to_lowercase(), at));
            Ok((key, value))
        })
    }

    fn option(&mut self) -> Result<(String, String)> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.parser.consume_token(&Token::Period) {
            parts.push(match self.parser.peek_token().token {
                Token::Word(word) => word.value,
                Token::SingleQuotedString(text) => text,
                _ => return Err(self.expected("the name of an option")),
            });
            self.parser.advance_token();
        }
        if !self.parser.consume_token(&Token::Eq) {
            return Err(self.expected("= after the name of the option"));
        }
        let sign = if self.parser.consume_token(&Token::Minus) { "-" } else { "" };
        let value = match self.parser.peek_token().token {
            Token::Number(number, _) => format!("{sign}{number}"),
            Token::SingleQuotedString(text) if sign.is_empty() => text,
            word if sign.is_empty() && (is_word(&word, "true") || is_word(&word, "false")) => {
                word.to_string().to_ascii_lowercase()
            }
            _ => return Err(self.expected("a value: a string in quotes, a number, true or false")),
        };
        self.parser.advance_token();
        Ok((parts.join("."), value))
    }

    fn names(&mut self) -> Result<Vec<Ident>> {
        self.list(|this| this.name("a column's name"))
    }

    /// Items in parentheses, with commas between them.
    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if !self.parser.consume_token(&Token::LParen) {
            return Err(self.expected("("));
        }
        let mut items = Vec::new();
        while !self.parser.consume_token(&Token::RParen) {
            if !items.is_empty() && !self.parser.consume_token(&Token::Comma) {
                return Err(self.expected("a comma or )"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn name(&mut self, what: &str) -> Result<Ident> {
        match &self.parser.peek_token_ref().token {
            Token::Word(word) if !word.value.is_empty() => self.run(Parser::parse_identifier),
            _ => Err(self.expected(what)),
        }
    }

    fn string(&mut self, what: &str) -> Result<String> {
        let Token::SingleQuotedString(text) = self.parser.peek_token().token else { return Err(self.expected(what)) };
        self.parser.advance_token();
        Ok(text)
    }

    fn sees(&self, token: &Token) -> bool {
        self.parser.peek_token_ref().token == *token
    }

    fn eat(&mut self, words: &[&str]) -> bool {
        eat_words(&mut self.parser, words)
    }

    fn expect(&mut self, words: &[&str]) -> Result<()> {
        match words.iter().find(|word| !eat_word(&mut self.parser, word)) {
            Some(word) => Err(self.expected(word)),
            None => Ok(()),
        }
    }

    fn finish(&self) -> Result<()> {
        match self.sees(&Token::EOF) {
            true => Ok(()),
            false => Err(self.expected("the end of the statement. Is a comma, an operator or a semicolon missing?")),
        }
    }

    fn here(&self) -> Location {
        if self.sees(&Token::EOF) { self.end } else { self.parser.peek_token_ref().span.start }
    }

    fn place(&self) -> String {
        place(self.file, self.here())
    }

    fn parts(&self) -> Vec<(String, String)> {
        self.parts.iter().map(|(part, at)| (part.clone(), place(self.file, *at))).collect()
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(self.file, self.here())
    }

    /// Never shows what it found instead, which may be an option's value.
    fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}"))
    }

    /// Runs a part of `sqlparser`, whose errors hold their position as text.
    fn run<T>(&mut self, parse: impl FnOnce(&mut Parser<'static>) -> Parsed<T>) -> Result<T> {
        parse(&mut self.parser).map_err(|error| {
            let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = error else {
                return self.error("this is nested too deeply. Name the inner parts with views");
            };
            let located = text.rsplit_once(" at Line: ").and_then(|(message, position)| {
                let (line, column) = position.split_once(", Column: ")?;
                Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
            });
            let (message, at) = located.unwrap_or((&text, if text.ends_with("EOF") { self.end } else { self.here() }));
            let message = match message.replacen("Expected: ", "expected ", 1).split_once(", found: ") {
                Some((wanted, "EOF")) => format!("{wanted}, but the statement ends"),
                Some((wanted, found)) if found.starts_with('\'') => format!("{wanted}, but found a string"),
                Some((wanted, found)) => format!("{wanted}, but found `{}`", found.trim_matches('`')),
                None => message.to_owned(),
            };
            Error::new(message).at(self.file, at)
        })
    }
}
