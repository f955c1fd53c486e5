//! Tells the statements about queries from a job and from a `SELECT`.

use rillway::connector::Options;
use rillway::{Error, Result};

use crate::Submission;

pub(super) enum Command<'a> {
    Submit(Box<Submission>),
    Start(String),
    Stop(String),
    Restart(String),
    Drop {
        name: String,
        may_be_missing: bool,
    },
    ShowQueries,
    ShowCreate(String),
    Explain(String),
    /// Whatever is about tables.
    Select(&'a str),
}

impl<'a> Command<'a> {
    pub(super) fn parse(sql: &'a str) -> Result<Self> {
        let mut text = Text { rest: sql.strip_prefix('\u{feff}').unwrap_or(sql) };
        let replace = text.eat(&["create", "or", "replace", "query"]);
        if replace || text.eat(&["create", "query"]) {
            let submission = text.header()?;
            // Messages count the lines of what the client sent.
            let lines = sql[..sql.len() - text.rest.len()].matches('\n').count();
            return Ok(Self::Submit(Box::new(Submission {
                sql: "\n".repeat(lines) + text.rest,
                replace,
                ..submission
            })));
        }
        if ["create", "insert", "set"].iter().any(|word| text.clone().eat(&[word])) {
            return Ok(Self::Submit(Box::new(Submission::new(sql))));
        }
        let command = if text.eat(&["start", "query"]) {
            Self::Start(text.name()?)
        } else if text.eat(&["stop", "query"]) {
            Self::Stop(text.name()?)
        } else if text.eat(&["restart", "query"]) {
            Self::Restart(text.name()?)
        } else if text.eat(&["drop", "query"]) {
            Self::Drop { may_be_missing: text.eat(&["if", "exists"]), name: text.name()? }
        } else if text.eat(&["show", "queries"]) {
            Self::ShowQueries
        } else if text.eat(&["show", "create", "query"]) {
            Self::ShowCreate(text.name()?)
        } else if text.eat(&["explain", "query"]) {
            Self::Explain(text.name()?)
        } else if text.eat(&["show", "tables"]) {
            return Ok(Self::Select(sql));
        } else if ["start", "stop", "restart", "drop", "show", "explain", "alter"].iter().any(|word| text.eat(&[word]))
        {
            return Err(Error::Refused(
                "a server runs a job, a SELECT, SHOW QUERIES, SHOW TABLES, DESCRIBE table, and START, STOP, RESTART, \
                 DROP, EXPLAIN or SHOW CREATE followed by QUERY name"
                    .to_owned(),
            ));
        } else {
            return Ok(Self::Select(sql));
        };
        while text.symbol(';') {}
        if text.rest.is_empty() { Ok(command) } else { Err(expected("the end of the statement. Send one at a time")) }
    }

    /// Whether running it changes anything.
    pub(super) fn has_effect(&self) -> bool {
        matches!(self, Self::Submit(_) | Self::Start(_) | Self::Stop(_) | Self::Restart(_) | Self::Drop { .. })
    }
}

/// Never shows what it found instead, which may be a secret.
fn expected(what: &str) -> Error {
    Error::Refused(format!("expected {what}"))
}

/// What is left to read. Each method first passes over white space and comments.
#[derive(Clone)]
struct Text<'a> {
    rest: &'a str,
}

impl<'a> Text<'a> {
    /// `[name] [WITH (key = value, …)] AS`
    fn header(&mut self) -> Result<Submission> {
        let is_named = !self.clone().eat(&["with"]) && !self.clone().eat(&["as"]);
        let (name, mut pairs) = (is_named.then(|| self.name()).transpose()?, Vec::new());
        if self.eat(&["with"]) {
            let wrong = || expected("options such as WITH (trigger = '5 seconds', partitions = 2)");
            let mut separator = '(';
            while self.symbol(separator) {
                let key = self.value().filter(|_| self.symbol('=')).ok_or_else(wrong)?;
                pairs.push((key, self.value().ok_or_else(wrong)?));
                separator = ',';
            }
            if pairs.is_empty() || !self.symbol(')') {
                return Err(wrong());
            }
        }
        if !self.eat(&["as"]) {
            return Err(expected("AS and the job's statements after CREATE QUERY name"));
        }
        let mut options = Options::new(pairs)?;
        let submission = Submission {
            name,
            trigger: options.text("trigger"),
            executor: options.text("executor"),
            partitions: options.parsed("partitions", "a whole number", |text| text.parse().ok())?,
            drain: options.flag("drain")?.unwrap_or(false),
            allow_drop: options.flag("allow_drop")?.unwrap_or(false),
            ..Submission::default()
        };
        options.finish()?;
        Ok(submission)
    }

    fn skip(&mut self) {
        let mut open = 0;
        loop {
            self.rest = self.rest.trim_start();
            let mut chars = self.rest.chars();
            self.rest = match (chars.next(), chars.next()) {
                (Some('/'), Some('*')) => {
                    open += 1;
                    chars.as_str()
                }
                (Some('*'), Some('/')) if open > 0 => {
                    open -= 1;
                    chars.as_str()
                }
                (Some(first), _) if open > 0 => &self.rest[first.len_utf8()..],
                (Some('-'), Some('-')) => self.rest.trim_start_matches(|c| c != '\n' && c != '\r'),
                _ => return,
            };
        }
    }

    fn symbol(&mut self, symbol: char) -> bool {
        self.skip();
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// A `+` is in the names of queries that share a sink.
    fn word(&mut self) -> &'a str {
        self.skip();
        let length = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '+').unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        word
    }

    /// Reads all of `words`, or nothing.
    fn eat(&mut self, words: &[&str]) -> bool {
        let mut ahead = self.clone();
        let is_there = words.iter().all(|word| ahead.word().eq_ignore_ascii_case(word));
        if is_there {
            *self = ahead;
        }
        is_there
    }

    /// A word, or text in quotes, in which a doubled quote is a plain one.
    fn value(&mut self) -> Option<String> {
        let Some(quote) = ['`', '\'', '"'].into_iter().find(|quote| self.symbol(*quote)) else {
            return Some(self.word().to_owned()).filter(|word| !word.is_empty());
        };
        let mut value = String::new();
        loop {
            let (part, rest) = self.rest.split_once(quote)?;
            value += part;
            self.rest = rest;
            let Some(rest) = rest.strip_prefix(quote) else { return Some(value) };
            value.push(quote);
            self.rest = rest;
        }
    }

    fn name(&mut self) -> Result<String> {
        self.value().ok_or_else(|| expected("a name. Put an unusual one in `backticks`"))
    }
}
