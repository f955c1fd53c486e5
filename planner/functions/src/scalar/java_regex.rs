//! Java's regular expressions on the `regex` crate.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use regex::{CaptureLocations, Regex};

const CACHED_PATTERNS: usize = 256;

thread_local! {
    /// Each thread has its own, because a `Regex` is fastest on the first thread that uses it.
    static COMPILED: RefCell<HashMap<String, Rc<Regex>>> = RefCell::default();
}

pub(super) struct JavaRegex {
    regex: Rc<Regex>,
    groups: CaptureLocations,
}

impl JavaRegex {
    pub(super) fn new(pattern: &str) -> Result<Self> {
        let regex = match COMPILED.with_borrow(|compiled| compiled.get(pattern).cloned()) {
            Some(regex) => regex,
            None => {
                let compile = |translated: String| {
                    let last_line = |error: regex::Error| error.to_string().lines().last().map(str::to_owned);
                    Regex::new(&translated).map_err(|error| last_line(error).unwrap_or_default().replace("error: ", ""))
                };
                let regex = translate(pattern).and_then(compile).map(Rc::new);
                let regex = regex.map_err(|why| exec_datafusion_err!("cannot use the pattern '{pattern}': {why}"))?;
                COMPILED.with_borrow_mut(|compiled| {
                    if compiled.len() >= CACHED_PATTERNS {
                        compiled.clear();
                    }
                    compiled.insert(pattern.to_owned(), Rc::clone(&regex));
                });
                regex
            }
        };
        Ok(Self { groups: regex.capture_locations(), regex })
    }

    pub(super) fn regex(&self) -> &Regex {
        &self.regex
    }

    pub(super) fn check_group(&self, group: i32) -> Result<usize> {
        let count = self.groups.len() - 1;
        match usize::try_from(group) {
            Ok(group) if group <= count => Ok(group),
            _ => exec_err!("the pattern has no group {group}. It has {count}, and 0 is the whole match"),
        }
    }

    /// The next match from `*start` on. As in Java, an empty match may follow another match directly.
    pub(super) fn next(&mut self, text: &str, start: &mut usize, with_groups: bool) -> Option<Range<usize>> {
        let rest = text.get(*start..)?;
        let found = match with_groups {
            true => self.regex.captures_read_at(&mut self.groups, text, text.len() - rest.len())?,
            false => self.regex.find_at(text, *start)?,
        };
        let step = if found.is_empty() { text[found.end()..].chars().next().map_or(1, char::len_utf8) } else { 0 };
        *start = found.end() + step;
        Some(found.range())
    }

    /// A group of the last match that was found with groups.
    pub(super) fn group<'a>(&self, text: &'a str, group: usize) -> &'a str {
        self.groups.get(group).map_or("", |(start, end)| &text[start..end])
    }

    /// Appends a replacement in which `$1` and `${name}` are groups, and a backslash quotes the next character.
    pub(super) fn expand(&self, text: &str, mut replacement: &str, out: &mut String) -> Result<()> {
        while let Some(at) = replacement.find(['$', '\\']) {
            out.push_str(&replacement[..at]);
            let rest = &replacement[at + 1..];
            let (piece, used) = if replacement[at..].starts_with('\\') {
                rest.chars().next().map(|quoted| (&rest[..quoted.len_utf8()], quoted.len_utf8()))
            } else if let Some((name, _)) = rest.strip_prefix('{').and_then(|named| named.split_once('}')) {
                let group = self.regex.capture_names().position(|known| known == Some(name));
                group.map(|group| (self.group(text, group), name.len() + 2))
            } else {
                let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
                (1..=digits.min(4)).rev().find_map(|length| {
                    let group = rest[..length].parse().ok().filter(|&group| group < self.groups.len())?;
                    Some((self.group(text, group), length))
                })
            }
            .ok_or_else(|| {
                let fault = &replacement[at..];
                exec_datafusion_err!(
                    "'{fault}' in the replacement is not a group of the pattern. Quote $ and \\ with \\"
                )
            })?;
            out.push_str(piece);
            replacement = &rest[used..];
        }
        out.push_str(replacement);
        Ok(())
    }
}

/// Rewrites what the two syntaxes both accept but read differently, and what only Java spells that way.
fn translate(pattern: &str) -> Result<String, String> {
    let dot_has_flag = pattern.split("(?").skip(1).any(|group| {
        let end = group.find(|c: char| !c.is_ascii_alphabetic() && c != '-').unwrap_or(0);
        group[..end].contains('s')
    });
    let (mut out, mut class_depth, mut after_quantifier) = (String::new(), 0, false);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => chars = escape(chars.as_str(), &mut out)?.chars(),
            '+' if after_quantifier => return Err("possessive quantifiers are not supported".to_owned()),
            '.' if class_depth == 0 && !dot_has_flag => out.push_str(r"[^\n\r\x{85}\x{2028}\x{2029}]"),
            '~' => out.push_str(r"\~"),
            '-' if class_depth > 0 && out.ends_with('-') => out.push_str(r"\-"),
            _ => {
                let closes = c == ']' && class_depth > 0 && !out.ends_with("[^") && !is_class_start(&out);
                class_depth += i32::from(c == '[') - i32::from(closes);
                out.push(c);
            }
        }
        after_quantifier = class_depth == 0 && matches!(c, '*' | '+' | '?' | '}');
    }
    Ok(out)
}

fn is_class_start(out: &str) -> bool {
    out.ends_with('[') && !out.ends_with(r"\[")
}

/// Translates what follows a backslash, and returns the text after it.
fn escape<'a>(text: &'a str, out: &mut String) -> Result<&'a str, String> {
    let letter = text.chars().next().ok_or("it ends with a backslash")?;
    let mut rest = &text[letter.len_utf8()..];
    let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
    let class = |members: &str| format!("[{negation}{members}]");
    out.push_str(&match letter {
        'd' | 'D' => class("0-9"),
        'w' | 'W' => class("0-9A-Za-z_"),
        's' | 'S' => class(r"\t-\r\x20"),
        'h' | 'H' => class(r"\t\p{Zs}\x{180e}"),
        'v' | 'V' => class(r"\n-\r\x{85}\x{2028}\x{2029}"),
        'R' => r"(?:\r\n|[\n-\r\x{85}\x{2028}\x{2029}])".to_owned(),
        'e' => r"\x1b".to_owned(),
        'Q' => {
            let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
            rest = after;
            regex::escape(quoted)
        }
        'p' | 'P' | 'x' if rest.starts_with('{') => {
            let (name, after) = rest[1..].split_once('}').ok_or("a brace is not closed")?;
            rest = after;
            match name {
                "Lower" | "Upper" | "ASCII" | "Alpha" | "Digit" | "Alnum" | "Punct" | "Graph" | "Print" | "Blank"
                | "Cntrl" | "XDigit" | "Space" => class(&format!("[:{}:]", name.to_lowercase())),
                _ => format!(r"\{letter}{{{name}}}"),
            }
        }
        _ if letter.is_ascii_alphanumeric() => format!(r"\{letter}"),
        _ => format!(r"\x{{{:x}}}", u32::from(letter)),
    });
    Ok(rest)
}
