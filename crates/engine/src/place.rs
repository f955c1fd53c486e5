//! Where in a job file a refusal belongs.
//!
//! Connectors, the planner and the driver know nothing of the file, so their messages are placed by what they name.

use std::fmt;

use crate::relation::Relation;
use crate::{Error, Query};

/// The words by which a refusal names a clause of a query.
const CLAUSES: [(&str, &str); 6] = [
    ("aggregate by", "GROUP BY"),
    ("ORDER BY", "ORDER BY"),
    ("LIMIT", "LIMIT"),
    ("join ", "JOIN"),
    ("DISTINCT", "DISTINCT"),
    ("OVER", "OVER"),
];

/// Where a statement is, and its parts. What a program built has only a name.
#[derive(Clone, Default)]
pub(crate) struct Place {
    start: String,
    /// What follows each place, such as ``, sink `out` ``.
    subject: String,
    /// See [`rillway_sql::Relation::parts`].
    parts: Vec<(String, String)>,
}

impl Place {
    pub(crate) fn named(name: String) -> Self {
        Self { start: name, ..Self::default() }
    }

    pub(crate) fn new(start: &str, parts: Vec<(String, String)>) -> Self {
        Self { start: start.to_owned(), subject: String::new(), parts }
    }

    pub(crate) fn of_declaration(kind: &str, name: &str, start: &str, parts: &[(String, String)]) -> Self {
        Self { subject: format!(", {kind} `{name}`"), ..Self::new(start, parts.to_vec()) }
    }

    /// Where `part` is, if there is exactly one.
    pub(crate) fn part(&self, part: &str) -> Option<String> {
        let mut found = self.parts.iter().filter(|(name, _)| name == part);
        found.next().filter(|_| found.next().is_none()).map(|(_, place)| format!("{place}{}", self.subject))
    }

    /// Where `part` is, or else the statement.
    pub(crate) fn near(&self, part: &str) -> String {
        self.part(part).unwrap_or_else(|| self.to_string())
    }

    /// Where the option is that `message` names first.
    pub(crate) fn option_in(&self, message: &str) -> Option<String> {
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let mention = |key: &str| {
            message.match_indices(key).map(|(at, _)| at).find(|&at| {
                let after = &message[at + key.len()..];
                let is_marked = key.contains(['_', '.']) || ["`", " '", " ="].iter().any(|it| after.starts_with(it));
                is_marked && !message[..at].ends_with(is_letter) && !after.starts_with(is_letter)
            })
        };
        let (_, place) = self.parts.iter().filter_map(|(key, place)| Some((mention(key)?, place))).min()?;
        Some(format!("{place}{}", self.subject))
    }

    /// `error`, at the option that it names, or else at the statement.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let place = self.option_in(&error.to_string()).unwrap_or_else(|| self.to_string());
        error.at(place)
    }

    fn is_in_file(&self) -> bool {
        !self.subject.is_empty()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.start, self.subject)
    }
}

impl Query {
    /// The planner's refusal at the clause that it names, and then each declaration that its cure would change.
    pub(crate) fn unplannable(&self, reason: &str) -> Error {
        let mut message = format!("{}: {reason}", self.clause_in(reason));
        if reason.contains("WATERMARK FOR") {
            for Relation { place, .. } in Relation::sources_in(&self.logical) {
                if place.is_in_file() && place.part("WATERMARK").is_none() {
                    message += &format!("\n{place}: it has no watermark");
                }
            }
        }
        if reason.contains("output_mode") && self.sink.place.is_in_file() {
            message += &format!("\n{}: it is in {} mode", self.sink.place.near("output_mode"), self.sink.mode);
        }
        Error::Refused(message)
    }

    /// A checkpoint's refusal, at what has changed.
    pub(crate) fn unfit(&self, error: rillway_driver::Error) -> Error {
        let (error, sink) = (Error::from(error), &self.sink.place);
        let Error::Refused(reason) = &error else { return error };
        let has_moved = |source: &Relation| reason.contains(&format!("has read `{}` from", source.name));
        let place = match Relation::sources_in(&self.logical).into_iter().find(has_moved) {
            _ if !sink.is_in_file() => return error,
            Some(source) if source.place.is_in_file() => source.place.near("path"),
            _ if reason.contains("the sink is refused: it was in") => sink.near("output_mode"),
            _ if reason.contains("the sink is refused") => sink.near("path"),
            _ => self.clause_in(reason),
        };
        error.at(place)
    }

    /// Where the clause is that the cause in `reason` names first, or else the query.
    fn clause_in(&self, reason: &str) -> String {
        let cause = reason.split(". ").next().unwrap_or(reason);
        let first = CLAUSES.iter().filter_map(|(words, clause)| Some((cause.find(words)?, clause))).min();
        first.map_or_else(|| self.place.to_string(), |(_, clause)| self.place.near(clause))
    }
}
