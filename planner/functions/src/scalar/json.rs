//! Functions of JSON text.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{Deserialize, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::cast::number::write_float;
use crate::function::{Int, Library, Memo, Str, Strings, define};

const MAX_PATH_STEPS: usize = 128;

pub(super) fn register(library: &mut Library) {
    let paths = || Memo::new(|path| Ok(parse_path(path)));
    define!(library, "get_json_object", args, [memo = paths(), out = Vec::new()], |json: Str, path: Str| -> Str {
        memo.get(path)?.as_deref().and_then(|path| extract(json, path, &mut out))
    });
    define!(library, "json_array_length", |json: Str| -> Int {
        first::<Vec<IgnoredAny>>(json).map(|items| items.len() as i32)
    });
    define!(library, "json_object_keys", args, [keys = Vec::new()], |json: Str| -> Strings {
        keys.clear();
        members(json, |key, _| keys.push(key)).map(|()| keys.as_slice())
    });
}

enum Step {
    Key(String),
    Index(usize),
    Every,
}

fn parse_path(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() && steps.len() < MAX_PATH_STEPS {
        let (step, after) = if let Some(after) = rest.strip_prefix("[*]") {
            (Step::Every, after)
        } else if let Some(quoted) = rest.strip_prefix("['") {
            quoted.split_once("']").map(|(key, after)| (Step::Key(key.to_owned()), after))?
        } else if let Some(index) = rest.strip_prefix('[') {
            index.split_once(']').and_then(|(index, after)| Some((Step::Index(index.parse().ok()?), after)))?
        } else {
            let name = rest.strip_prefix('.')?;
            let (key, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            (Step::Key(Some(key).filter(|key| !key.is_empty())?.to_owned()), after)
        };
        steps.push(step);
        rest = after;
    }
    rest.is_empty().then_some(steps)
}

/// Reads the first value of a text. As in Spark, what follows it is ignored.
fn first<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    T::deserialize(&mut serde_json::Deserializer::from_str(json)).ok()
}

fn unquote(string: &str) -> Option<Cow<'_, str>> {
    if string.contains('\\') {
        first::<String>(string).map(Cow::Owned)
    } else {
        string.get(1..string.len() - 1).map(Cow::Borrowed)
    }
}

/// Visits the keys and unparsed values of an object.
fn members<'a>(json: &'a str, visit: impl FnMut(Cow<'a, str>, &'a str)) -> Option<()> {
    struct Members<F>(F);
    impl<'a, F: FnMut(Cow<'a, str>, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
                self.0(unquote(key.get()).unwrap_or_default(), value.get());
            }
            Ok(())
        }
    }
    serde_json::Deserializer::from_str(json).deserialize_map(Members(visit)).ok()
}

fn extract<'a>(json: &str, path: &[Step], out: &'a mut Vec<u8>) -> Option<&'a str> {
    out.clear();
    let json = if path.is_empty() { first::<&RawValue>(json)?.get() } else { json };
    select(json, path, true, out)?;
    str::from_utf8(out).ok()
}

/// Writes what the path selects, if anything. At the top a string has no quotes, and a lone match no brackets.
fn select(json: &str, path: &[Step], top: bool, out: &mut Vec<u8>) -> Option<()> {
    match path {
        [] if top && json.starts_with('"') => out.extend_from_slice(unquote(json)?.as_bytes()),
        [] => compact(json, out)?,
        [Step::Key(wanted), rest @ ..] => {
            let mut found = None;
            members(json, |key, value| {
                if key == *wanted && value != "null" {
                    found.get_or_insert(value);
                }
            })?;
            select(found?, rest, top, out)?;
        }
        [Step::Index(index), rest @ ..] => select(first::<Vec<&RawValue>>(json)?.get(*index)?.get(), rest, top, out)?,
        [Step::Every, rest @ ..] => {
            let (start, mut count) = (out.len(), 0);
            for item in first::<Vec<&RawValue>>(json)? {
                let before = out.len();
                out.push(if count == 0 { b'[' } else { b',' });
                match select(item.get(), rest, false, out) {
                    Some(()) => count += 1,
                    None => out.truncate(before),
                }
            }
            match count {
                0 => return None,
                1 if top => drop(out.remove(start)),
                _ => out.push(b']'),
            }
        }
    }
    Some(())
}

/// Rewrites valid JSON as Spark does: no white space, and fractions and escapes in their usual spelling.
fn compact(mut json: &str, out: &mut Vec<u8>) -> Option<()> {
    while let Some(&byte) = json.as_bytes().first() {
        let length = match byte {
            b'"' => first::<&RawValue>(json)?.get().len(),
            b'-' | b'0'..=b'9' => {
                json.find(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).unwrap_or(json.len())
            }
            _ => 1,
        };
        let (token, rest) = json.split_at(length);
        match byte {
            b'"' if token.contains('\\') => serde_json::to_writer(&mut *out, &unquote(token)?).ok()?,
            b'-' | b'0'..=b'9' if token.contains(['.', 'e', 'E']) => write_float(token.parse::<f64>().ok()?, out),
            _ if byte.is_ascii_whitespace() => {}
            _ => out.extend_from_slice(token.as_bytes()),
        }
        json = rest;
    }
    Some(())
}
