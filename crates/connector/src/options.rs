//! The `WITH (…)` options of a source or a sink.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::{Error, Result};

/// Options that remember which keys were asked for, so that [`Options::finish`] can refuse the rest.
///
/// Keys match in any letter case. Values may be secret, so `Debug` shows only the keys.
#[derive(Clone, Default)]
pub struct Options {
    values: BTreeMap<String, Value>,
    known: BTreeSet<String>,
}

#[derive(Clone)]
struct Value {
    text: String,
    /// As the user wrote it, before `${NAME}` was filled in. Only this may appear in a message.
    written: String,
}

impl Options {
    /// Takes the pairs as they are.
    pub fn new<K: Into<String>, V: Into<String>>(pairs: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (key, value) in pairs {
            let (key, text) = (key.into().to_lowercase(), value.into());
            if values.insert(key.clone(), Value { written: text.clone(), text }).is_some() {
                return Err(Error::Invalid(format!("the option `{key}` is given twice. Keep one")));
            }
        }
        Ok(Self { values, known: BTreeSet::new() })
    }

    /// Replaces each `${NAME}` in a value with what `variable` gives for it. `$${` stands for a plain `${`.
    pub fn expand(mut self, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        for (key, value) in &mut self.values {
            let (mut text, mut rest) = (String::new(), value.written.as_str());
            while let Some((before, after)) = rest.split_once("${") {
                if let Some(before) = before.strip_suffix('$') {
                    text.extend([before, "${"]);
                    rest = after;
                    continue;
                }
                let (name, after) = after.split_once('}').ok_or_else(|| {
                    Error::Invalid(format!("the option `{key}` has a `${{` with no `}}`. Write `$${{` for a plain one"))
                })?;
                let found = variable(name).ok_or_else(|| {
                    Error::Invalid(format!(
                        "the option `{key}` reads the environment variable {name}, which is not set. Set it before the run"
                    ))
                })?;
                text.extend([before, &found]);
                rest = after;
            }
            value.text = text + rest;
        }
        Ok(self)
    }

    /// The value of `key`, if it is given.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.known.insert(key.to_owned());
        self.values.get(key).map(|value| value.text.clone())
    }

    /// The value of `key`, which must be given.
    pub fn required(&mut self, key: &str) -> Result<String> {
        self.text(key).ok_or_else(|| Error::Invalid(self.lack(key)))
    }

    /// What a message may say for `part` of the value of `key`.
    pub(crate) fn shown<'a>(&'a self, key: &str, part: &'a str) -> &'a str {
        self.values.get(key).filter(|value| value.written != value.text).map_or(part, |value| &value.written)
    }

    fn lack(&self, key: &str) -> String {
        let unknown = self.values.keys().filter(|given| !self.known.contains(*given));
        let hint = nearest(key, unknown).map(|near| format!(" (is `{near}` meant to be it?)")).unwrap_or_default();
        format!("the option `{key}` is missing{hint}. Add {key} = '…'")
    }

    /// The value of `key` as read by `parse`. `expected` completes the sentence "It must be …".
    pub fn parsed<T>(&mut self, key: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(text) = self.text(key) else { return Ok(None) };
        let written = &self.values[key].written;
        let refusal = || Error::Invalid(format!("the option `{key}` is '{written}'. It must be {expected}"));
        parse(&text).map(Some).ok_or_else(refusal)
    }

    /// The value of `key` as `true` or `false`.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// The value of `key` as a whole number of at least 1.
    pub fn positive(&mut self, key: &str) -> Result<Option<u64>> {
        self.parsed(key, "a whole number of at least 1", |text| text.trim().parse().ok().filter(|&number| number > 0))
    }

    /// The value of `key` as a length of time that is not negative.
    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.parsed(key, "a duration such as '10 seconds'", |text| {
            u64::try_from(rillway_time::parse_duration(text).ok()?).ok().map(Duration::from_micros)
        })
    }

    /// The value of `key` as a number of bytes, plain or in KB, MB or GB (powers of 1,024).
    pub fn bytes(&mut self, key: &str) -> Result<Option<u64>> {
        self.parsed(key, "a size such as '64 MB'", |text| {
            let text = text.trim().to_ascii_lowercase();
            let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
            let shift = match unit.trim() {
                "" | "b" => 0,
                "k" | "kb" | "kib" => 10,
                "m" | "mb" | "mib" => 20,
                "g" | "gb" | "gib" => 30,
                _ => return None,
            };
            number.parse::<u64>().ok()?.checked_mul(1 << shift).filter(|&size| size > 0)
        })
    }

    /// The value of `key` as one of `choices`, in any letter case.
    pub fn choice<T: Clone>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        self.parsed(key, &format!("one of {}", names.join(", ")), |text| {
            choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|(_, value)| value.clone())
        })
    }

    /// Like [`choice`](Self::choice), for an option that must be given.
    pub fn required_choice<T: Clone>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| format!("'{name}'"))).join(", ");
        self.choice(key, choices)?.ok_or_else(|| Error::Invalid(format!("{}, with one of {names}", self.lack(key))))
    }

    /// Every option whose key starts with `prefix`, with the prefix taken off.
    pub fn prefixed(&mut self, prefix: &str) -> Vec<(String, String)> {
        let found = self.values.iter().filter_map(|(key, value)| Some((key, key.strip_prefix(prefix)?, value)));
        found
            .map(|(key, rest, value)| {
                self.known.insert(key.clone());
                (rest.to_owned(), value.text.clone())
            })
            .collect()
    }

    /// Every option as it was written, before any `${NAME}` was filled in.
    pub fn written(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (key.as_str(), value.written.as_str()))
    }

    /// The key of an option that nobody has asked for.
    pub fn unknown(&self) -> Option<&str> {
        self.values.keys().find(|key| !self.known.contains(*key)).map(String::as_str)
    }

    /// Refuses any option that nobody asked for, and suggests the nearest known one.
    pub fn finish(&self) -> Result<()> {
        let Some(unknown) = self.unknown() else { return Ok(()) };
        let cure = match nearest(unknown, &self.known) {
            Some(near) => format!("Did you mean `{near}`?"),
            None => {
                format!("The options here are {}", Vec::from_iter(self.known.iter().map(String::as_str)).join(", "))
            }
        };
        Err(Error::Invalid(format!("unknown option `{unknown}`. {cure}")))
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    // The distance takes quadratic time and memory, and no word of twice the length is near.
    let candidates =
        candidates.into_iter().filter(|other| name.len().max(other.len()) <= 2 * name.len().min(other.len()));
    let scored = candidates.map(|other| (strsim::normalized_damerau_levenshtein(name, other), other));
    scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}
