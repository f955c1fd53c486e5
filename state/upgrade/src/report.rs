//! What happens to each part of a checkpoint, for people.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::Migration;

/// What happens to a part of a checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It goes on as it is.
    Kept,
    /// It goes on in another form.
    Migrated,
    /// It is new, and knows nothing of earlier rows.
    Started,
    /// It is lost.
    Dropped,
    /// It stops the query from starting.
    Refused,
}

/// The fate of a source, a table or a column.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// What it is about.
    pub subject: String,
    /// What happens to that.
    pub fate: Fate,
    /// How, or why. It may be empty.
    pub detail: String,
    /// Whether the user must allow it.
    pub needs_consent: bool,
    /// The findings of its columns.
    pub columns: Vec<Self>,
}

/// What a restart does with a checkpoint.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Upgrade {
    /// The fate of each source and table. There is none if the checkpoint has no epoch yet.
    pub findings: Vec<Finding>,
    /// How each table that goes on gets its rows, by its name.
    #[serde(skip)]
    pub migrations: BTreeMap<String, Migration>,
}

impl Finding {
    /// A finding without columns.
    pub fn new(subject: impl Into<String>, fate: Fate, detail: impl Into<String>) -> Self {
        Self { subject: subject.into(), fate, detail: detail.into(), needs_consent: false, columns: Vec::new() }
    }

    pub(crate) fn of_columns(subject: String, columns: Vec<Self>) -> Self {
        let fate = match columns.iter().all(|column| column.fate == Fate::Kept) {
            true => Fate::Kept,
            false if columns.iter().any(|column| column.fate == Fate::Refused) => Fate::Refused,
            false => Fate::Migrated,
        };
        Self { columns, ..Self::new(subject, fate, "") }
    }

    pub(crate) fn needing_consent(self) -> Self {
        Self { needs_consent: true, ..self }
    }

    fn outcome(&self) -> String {
        let fate = match self.fate {
            Fate::Kept => "is kept",
            Fate::Migrated => "is migrated",
            Fate::Started => "starts empty",
            Fate::Dropped => "is dropped",
            Fate::Refused => "is refused",
        };
        if self.detail.is_empty() { fate.to_owned() } else { format!("{fate}: {}", self.detail) }
    }
}

impl Upgrade {
    /// Why the query cannot start, if it cannot.
    pub fn refusal(&self, allows_drop: bool) -> Option<String> {
        let refused = self.sentences(|finding| finding.fate == Fate::Refused);
        if !refused.is_empty() {
            return Some(format!("{}. Undo that change, or give the query a new checkpoint", refused.join("; ")));
        }
        let lost = self.sentences(|finding| finding.needs_consent);
        (!lost.is_empty() && !allows_drop).then(|| {
            format!("{}. To go on without that state, pass --allow-drop (allow_drop in the API). Or undo the change, or give the query a new checkpoint", lost.join("; "))
        })
    }

    /// A sentence for each thing that starts empty or is dropped.
    pub fn warnings(&self) -> Vec<String> {
        self.sentences(|finding| matches!(finding.fate, Fate::Started | Fate::Dropped))
    }

    fn sentences(&self, is_wanted: impl Fn(&Finding) -> bool) -> Vec<String> {
        let mut sentences = Vec::new();
        for finding in &self.findings {
            if finding.columns.is_empty() && is_wanted(finding) {
                sentences.push(format!("{} {}", finding.subject, finding.outcome()));
            }
            let sentence =
                |column: &Finding| format!("`{}` of {} {}", column.subject, finding.subject, column.outcome());
            sentences.extend(finding.columns.iter().filter(|column| is_wanted(column)).map(sentence));
        }
        sentences
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "  {} {}", finding.subject, finding.outcome())?;
            for column in &finding.columns {
                writeln!(f, "  │ {} {}", column.subject, column.outcome())?;
            }
        }
        Ok(())
    }
}
