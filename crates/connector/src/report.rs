//! What a reader finds besides rows: bad records, undeclared keys and rows that it passed over.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Result;

/// How many undeclared keys one report tells apart. Further ones are counted together under `…`.
const MAX_UNKNOWN_KEYS: usize = 100;

/// A record, or a whole file, that cannot be read as declared.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadRecord {
    /// Where it is, such as `in/a.csv line 7`.
    pub place: String,
    /// The column at fault, if one is.
    pub column: Option<String>,
    /// What is wrong and how to cure it, such as `'n/a' is not a number. Set null_value = 'n/a'`.
    pub reason: String,
    /// The record's text, if it has one.
    pub record: Option<String>,
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "{}, column `{column}`: {}", self.place, self.reason),
            None => write!(f, "{}: {}", self.place, self.reason),
        }
    }
}

/// What to do with a bad record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnError {
    /// Stop the query.
    #[default]
    Fail,
    /// Count it and go on.
    Skip,
    /// Count it, keep it for a dead-letter sink and go on.
    Keep,
}

/// Where a reader puts its findings. Clones share them.
#[derive(Debug, Clone, Default)]
pub struct Report {
    on_error: OnError,
    findings: Arc<Mutex<Findings>>,
}

/// What was reported.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Findings {
    /// How many records were skipped.
    pub skipped: u64,
    /// The skipped records, under [`OnError::Keep`].
    pub kept: Vec<BadRecord>,
    /// How often each key that is no declared column was seen.
    pub unknown_keys: BTreeMap<String, u64>,
    /// How many rows were left out as not [wanted](crate::Scan::wanted).
    pub passed_over: u64,
}

impl Report {
    /// An empty report.
    pub fn new(on_error: OnError) -> Self {
        Self { on_error, findings: Arc::default() }
    }

    /// What happens to a bad record.
    pub fn on_error(&self) -> OnError {
        self.on_error
    }

    /// Reports a bad record. On `Ok` the reader leaves it out and goes on.
    pub fn bad_record(&self, mut record: BadRecord) -> Result<()> {
        if self.on_error == OnError::Fail {
            record.reason.push_str(", or set on_error = 'skip'");
            return Err(record.into());
        }
        let mut findings = self.findings.lock();
        findings.skipped += 1;
        if self.on_error == OnError::Keep {
            findings.kept.push(record);
        }
        Ok(())
    }

    /// Counts `times` records that had a key which is no declared column.
    pub fn unknown_key(&self, key: &str, times: u64) {
        let keys = &mut self.findings.lock().unknown_keys;
        let key = if keys.len() < MAX_UNKNOWN_KEYS || keys.contains_key(key) { key } else { "…" };
        *keys.entry(key.to_owned()).or_default() += times;
    }

    /// Counts `rows` that are left out as not [wanted](crate::Scan::wanted).
    pub fn pass_over(&self, rows: u64) {
        self.findings.lock().passed_over += rows;
    }

    /// Takes what was reported since the last call.
    pub fn take(&self) -> Findings {
        std::mem::take(&mut self.findings.lock())
    }
}
