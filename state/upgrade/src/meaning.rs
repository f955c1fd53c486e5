//! What a column computes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// A longer spelling is cut and given a hash, so that nested views cannot blow it up.
const MAX_BYTES: usize = 160;
/// Stands for the source of what reads none.
const NO_SOURCE: &str = "";

/// How a value is computed, spelled once for each source that it can come from.
///
/// One more arm of a `UNION` adds a spelling and leaves the others, so the new meaning [covers](Self::covers) the old.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Meaning(BTreeMap<String, String>);

impl Meaning {
    /// What is spelled `text` in the rows of `source`.
    pub fn of(source: &str, text: impl Into<String>) -> Self {
        Self(BTreeMap::from([(source.to_owned(), bounded(text.into()))]))
    }

    /// What reads no source.
    pub fn constant(text: impl Into<String>) -> Self {
        Self::of(NO_SOURCE, text)
    }

    /// A function of `parts`, which `spell` writes given their spellings.
    pub fn combine(parts: &[&Self], spell: impl Fn(&[&str]) -> String) -> Self {
        let mut sources: BTreeSet<_> = parts.iter().flat_map(|part| part.0.keys()).map(String::as_str).collect();
        sources.remove(NO_SOURCE);
        sources.extend(sources.is_empty().then_some(NO_SOURCE));
        let spelling = |source: &str| {
            let texts: Vec<_> = parts.iter().map(|part| part.seen_from(source)).collect();
            (source.to_owned(), bounded(spell(&Vec::from_iter(texts.iter().map(String::as_str)))))
        };
        Self(sources.into_iter().map(spelling).collect())
    }

    /// The call of `function` on `parts`.
    pub fn call(function: &str, parts: &[&Self]) -> Self {
        Self::combine(parts, |texts| format!("{function}({})", texts.join(", ")))
    }

    /// Ties a constant to the rows of `sources`, which may later meet those of others.
    #[must_use]
    pub fn within(self, sources: &BTreeSet<String>) -> Self {
        match self.0.get(NO_SOURCE) {
            Some(text) => Self(sources.iter().map(|source| (source.clone(), text.clone())).collect()),
            None => self,
        }
    }

    /// What is this in some rows and `other` in the rest.
    #[must_use]
    pub fn united(mut self, other: Self) -> Self {
        for (source, theirs) in other.0 {
            let ours = self.0.remove(&source).unwrap_or_else(|| theirs.clone());
            let both: BTreeSet<_> = ours.split(" | ").chain(theirs.split(" | ")).collect();
            let text = if ours == theirs { ours.clone() } else { bounded(Vec::from_iter(both).join(" | ")) };
            self.0.insert(source, text);
        }
        self
    }

    /// Whether it is the same as `earlier` in the rows of every source that `earlier` knew.
    pub fn covers(&self, earlier: &Self) -> bool {
        earlier.0.iter().all(|(source, text)| self.0.get(source) == Some(text))
    }

    /// Whether in the rows of each of `sources` it is one of `others`.
    pub(crate) fn is_among(&self, others: &[&Self], sources: &BTreeSet<String>) -> bool {
        let mut spellings = self.0.iter().filter(|(source, _)| sources.contains(*source)).peekable();
        spellings.peek().is_some()
            && spellings.all(|(source, text)| others.iter().any(|other| other.0.get(source) == Some(text)))
    }

    /// Whether it is more than a source's column.
    pub(crate) fn is_computed(&self) -> bool {
        self.0.values().any(|text| text.contains('('))
    }

    fn seen_from(&self, source: &str) -> String {
        let foreign = || Vec::from_iter(self.0.iter().map(|(source, text)| format!("{source}.{text}"))).join(" | ");
        self.0.get(source).or(self.0.get(NO_SOURCE)).cloned().unwrap_or_else(foreign)
    }
}

fn bounded(text: String) -> String {
    if text.len() <= MAX_BYTES {
        return text;
    }
    format!("{}…({:016x})", &text[..text.floor_char_boundary(MAX_BYTES / 2)], xxh3_64(text.as_bytes()))
}
