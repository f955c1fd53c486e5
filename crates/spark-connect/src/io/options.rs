//! A reader's or writer's options on their way from Spark's names to a connector's.
//!
//! Each is translated, known to change no result, or refused. What is left over may be the connector's own, and the
//! connector refuses it if it is not.

use std::collections::BTreeMap;

use crate::plan::{Error, Result};

#[derive(Clone, Default)]
pub(crate) struct Options {
    /// By their names in lower case: each as the program spells it, and its value.
    given: BTreeMap<String, (String, String)>,
    translated: BTreeMap<String, String>,
}

impl Options {
    pub(crate) fn new(given: &BTreeMap<String, String>) -> Self {
        let given = given.iter().map(|(key, value)| (key.to_lowercase(), (key.clone(), value.clone())));
        Self { given: given.collect(), translated: BTreeMap::new() }
    }

    pub(crate) fn take(&mut self, key: &str) -> Option<String> {
        self.given.remove(&key.to_lowercase()).map(|(_, value)| value)
    }

    pub(crate) fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    /// Takes an option of which only the values in `choices` are supported.
    pub(crate) fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.take(key) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => Err(Error::unsupported(format!("the option `{key}` with the value {value:?}"))),
        }
    }

    /// Takes options of which one value each is supported, which is what the connector does anyway.
    pub(crate) fn only(&mut self, pairs: &[(&str, &str)]) -> Result<()> {
        pairs.iter().try_for_each(|&(key, value)| self.choice(key, &[(value, ())]).map(drop))
    }

    /// Takes options that change no result.
    pub(crate) fn pass_over(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| drop(self.take(key)));
    }

    /// Gives each of Spark's options to the connector under its own name for it.
    pub(crate) fn rename(&mut self, names: &[(&str, &str)]) {
        for (theirs, ours) in names {
            if let Some(value) = self.take(theirs) {
                self.set(ours, value);
            }
        }
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Into<String>) {
        self.given.remove(key);
        self.translated.insert(key.to_owned(), value.into());
    }

    /// Takes back a translated option.
    pub(crate) fn withdraw(&mut self, key: &str) -> Option<String> {
        self.translated.remove(key)
    }

    /// The value that the connector will get for `key`.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.translated.get(key).or(self.given.get(key).map(|(_, value)| value)).map(String::as_str)
    }

    /// Sets an option whose default in Spark is not the connector's.
    pub(crate) fn default_to(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.set(key, value);
        }
    }

    /// The connector's options. Spark takes values as they are, so none reads the environment.
    pub(crate) fn pairs(&self) -> Result<Vec<(String, String)>> {
        // No connector has a name in camel case.
        if let Some((key, _)) = self.given.values().find(|(key, _)| !key.contains('.') && *key != key.to_lowercase()) {
            return Err(Error::unsupported(format!("the option `{key}`")));
        }
        let all = self.given.iter().map(|(key, (_, value))| (key, value)).chain(&self.translated);
        Ok(all.map(|(key, value)| (key.clone(), value.replace("${", "$${"))).collect())
    }
}
