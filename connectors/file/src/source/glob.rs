//! Patterns of paths: `*`, `?`, `[a-z]`, `[!a]`, `{a,b}` and `**`.

use regex::Regex;
use rillway_storage::Entry;

pub(super) const SPECIAL: [char; 4] = ['*', '?', '[', '{'];

/// A pattern for each level of a path, or `None` for `**`. A folder that matches brings all that is below it.
#[derive(Debug, Clone, Default)]
pub(super) struct Glob(Vec<Option<Regex>>);

impl Glob {
    /// Gives `None` if a bracket or a brace is not closed within its level.
    pub(super) fn new(pattern: &str) -> Option<Self> {
        let levels = pattern.split('/').filter(|level| !matches!(*level, "" | "."));
        let levels = levels.map(|level| if level == "**" { Some(None) } else { translate(level).map(Some) });
        levels.collect::<Option<_>>().map(Self)
    }

    /// Whether a file matches, or a folder may hold one that does.
    pub(super) fn admits(&self, path: &str, entry: Entry) -> bool {
        if self.0.is_empty() {
            return true;
        }
        // How many levels of the pattern the path so far may have used up.
        let mut states = self.skip_wildcards([0]);
        for name in path.split('/') {
            states = self.skip_wildcards(states.into_iter().filter_map(|state| match self.0.get(state) {
                Some(Some(level)) => level.is_match(name).then_some(state + 1),
                _ => Some(state),
            }));
        }
        states.iter().any(|&state| entry == Entry::Folder || state == self.0.len())
    }

    fn skip_wildcards(&self, states: impl IntoIterator<Item = usize>) -> Vec<usize> {
        let wildcards = |state: usize| self.0[state..].iter().take_while(|level| level.is_none()).count();
        let mut states: Vec<_> = states.into_iter().flat_map(|state| state..=state + wildcards(state)).collect();
        states.sort_unstable();
        states.dedup();
        states
    }
}

fn translate(level: &str) -> Option<Regex> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let (mut regex, mut braces, mut chars) = (String::new(), 0, level.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '*' => regex.push_str(".*"),
            '?' => regex.push('.'),
            '[' => {
                regex.push_str(if chars.next_if(|c| matches!(c, '!' | '^')).is_some() { "[^" } else { "[" });
                regex.push_str(&literal(chars.next()?));
                while let Some(c) = Some(chars.next()?).filter(|&c| c != ']') {
                    regex.push_str(&if c == '-' { c.to_string() } else { literal(c) });
                }
                regex.push(']');
            }
            '{' => {
                braces += 1;
                regex.push_str("(?:");
            }
            ',' if braces > 0 => regex.push('|'),
            '}' if braces > 0 => {
                braces -= 1;
                regex.push(')');
            }
            c => regex.push_str(&literal(c)),
        }
    }
    Regex::new(&format!("(?s)^{regex}$")).ok()
}
