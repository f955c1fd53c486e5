//! The keys seen in an object, each with a guess at the text that follows its value.

use std::collections::HashMap;

use super::literal::{Literal, window};

/// How many spellings of keys are remembered from one object to the next, and how many bytes of text.
const MAX_REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 4 << 20;

/// Stands for the place before an object's first key.
pub(super) const START: usize = 0;

/// What a key's value is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    /// A wanted column. `is_exact` unless the key has another letter case.
    Column {
        index: usize,
        is_exact: bool,
    },
    /// A declared column that nobody wants.
    Unwanted,
    Unknown,
}

pub(super) struct Key {
    pub(super) target: Target,
    /// How often it was met as an unknown key since the last report.
    pub(super) count: u64,
    /// Without quotes, escapes resolved.
    pub(super) name: Box<str>,
    guess: Guess,
}

/// The text from the end of one value to the start of the next, such as `,"amount":`, as it was last time.
#[derive(Default)]
struct Guess {
    text: Vec<u8>,
    start: Literal,
    key: usize,
}

pub(super) struct Keys {
    pub(super) all: Vec<Key>,
    by_spelling: HashMap<Box<[u8]>, usize>,
    bytes: usize,
}

impl Keys {
    pub(super) fn new() -> Self {
        let start = Key { target: Target::Unknown, count: 0, name: "".into(), guess: Guess::default() };
        Self { all: vec![start], by_spelling: HashMap::new(), bytes: 0 }
    }

    /// If the text at `at` is what followed `previous` last time: the key in it, and the offset after it.
    #[inline(always)]
    pub(super) fn guess(&self, previous: usize, text: &[u8], at: usize) -> Option<(usize, usize)> {
        let guess = &self.all[previous].guess;
        let is_right = match window(text, at) {
            Some(block) if guess.text.len() <= Literal::MAX_BYTES => guess.start.starts(block),
            _ => text[at..].starts_with(&guess.text),
        };
        (is_right && guess.key != START).then_some((guess.key, at + guess.text.len()))
    }

    /// Notes that `text`, which holds `key`, followed the value of `previous`.
    pub(super) fn learn(&mut self, previous: usize, text: &[u8], key: usize) {
        let guess = &mut self.all[previous].guess;
        (guess.start, guess.key) = (Literal::new(text), key);
        self.bytes += text.len().saturating_sub(guess.text.capacity());
        text.clone_into(&mut guess.text);
    }

    pub(super) fn find(&self, spelling: &[u8]) -> Option<usize> {
        self.by_spelling.get(spelling).copied()
    }

    pub(super) fn add(&mut self, spelling: &[u8], name: &str, target: Target) -> usize {
        self.bytes += spelling.len();
        self.by_spelling.insert(spelling.into(), self.all.len());
        self.all.push(Key { target, count: 0, name: name.into(), guess: Guess::default() });
        self.all.len() - 1
    }

    /// Whether keys keep changing, as when they hold data, so that it is time to start afresh.
    #[inline]
    pub(super) fn is_full(&self, declared: usize) -> bool {
        self.all.len() > MAX_REMEMBERED + declared || self.bytes > MAX_REMEMBERED_BYTES
    }
}
