//! Functions that take a regular expression.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType::Utf8;
use datafusion::common::{Result, exec_err};

use super::java_regex::JavaRegex;
use super::string::byte_offset;
use super::unique_map;
use crate::function::{Args, Bool, Column, Int, Library, Memo, Str, Strings, define};
use crate::nested::Lists;
use crate::types::map_of;

pub(super) fn register(library: &mut Library) {
    let patterns = || Memo::new(JavaRegex::new);
    define!(library, "regexp_like rlike regexp", args, [memo = patterns()], |text: Str, pattern: Str| -> Bool {
        memo.get(pattern)?.regex().is_match(text)
    })
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_substr", args, [memo = patterns()], |text: Str, pattern: Str| -> Str {
        memo.get(pattern)?.regex().find(text).map(|found| found.as_str()).filter(|found| !found.is_empty())
    })
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_instr", args, [memo = patterns()], |text: Str, pattern: Str| -> Int {
        memo.get(pattern)?.regex().find(text).map_or(0, |found| text[..found.start()].chars().count() as i32 + 1)
    })
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_count", args, [memo = patterns()], |text: Str, pattern: Str| -> Int {
        let (regex, mut start) = (memo.get(pattern)?, 0);
        std::iter::from_fn(|| regex.next(text, &mut start, false)).count() as i32
    })
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_extract", args, [memo = patterns()], |text: Str, pattern: Str, group: Int| -> Str {
        extract(memo.get(pattern)?, text, &mut 0, group)?.unwrap_or("")
    })
    .defaults(2, [1])
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_extract_all", args, [memo = patterns(), all = Vec::new()], |text: Str,
                                                                                         pattern: Str,
                                                                                         group: Int|
     -> Strings {
        let (regex, mut start) = (memo.get(pattern)?, 0);
        all.clear();
        while let Some(found) = extract(regex, text, &mut start, group)? {
            all.push(found);
        }
        all.as_slice()
    })
    .defaults(2, [1])
    .check_text(1, JavaRegex::new);
    define!(library, "regexp_replace", args, [memo = patterns(), out = String::new()], |text: Str,
                                                                                        pattern: Str,
                                                                                        new: Str,
                                                                                        start: Int|
     -> Str {
        replace(memo.get(pattern)?, text, new, start, &mut out)?;
        out.as_str()
    })
    .defaults(3, [1])
    .check_text(1, JavaRegex::new);
    define!(library, "split", args, [memo = Memo::new(Splitter::new), parts = Vec::new()], |text: Str,
                                                                                            pattern: Str,
                                                                                            limit: Int|
     -> Strings {
        memo.get(pattern)?.split(text, limit, &mut parts);
        parts.as_slice()
    })
    .defaults(2, [-1])
    .check_text(1, JavaRegex::new);
    library.add("str_to_map", |_| Some((vec![Utf8; 3], map_of(Utf8, Utf8))), str_to_map).defaults(1, [",", ":"]);
}

fn extract<'a>(regex: &mut JavaRegex, text: &'a str, start: &mut usize, group: i32) -> Result<Option<&'a str>> {
    let Some(whole) = regex.next(text, start, group != 0) else { return Ok(None) };
    Ok(Some(if group == 0 { &text[whole] } else { regex.group(text, regex.check_group(group)?) }))
}

fn replace(regex: &mut JavaRegex, text: &str, new: &str, position: i32, out: &mut String) -> Result<()> {
    if position < 1 {
        return exec_err!("regexp_replace cannot start at position {position}. The first is 1");
    }
    let (before, text) = text.split_at(byte_offset(text, position as usize - 1));
    let (mut start, mut copied) = (0, 0);
    out.clear();
    out.push_str(before);
    while let Some(found) = regex.next(text, &mut start, new.contains('$')) {
        out.push_str(&text[copied..found.start]);
        regex.expand(text, new, out)?;
        crate::function::check_size(out.len())?;
        copied = found.end;
    }
    out.push_str(&text[copied..]);
    Ok(())
}

enum Splitter {
    Characters,
    Separator(char),
    Pattern(JavaRegex),
}

impl Splitter {
    fn new(pattern: &str) -> Result<Self> {
        let mut chars = pattern.chars();
        Ok(match (chars.next(), chars.next(), chars.next()) {
            (None, ..) => Self::Characters,
            (Some(plain), None, _) if !r".$|()[{^?*+\".contains(plain) => Self::Separator(plain),
            (Some('\\'), Some(quoted), None) if quoted.is_ascii_punctuation() => Self::Separator(quoted),
            _ => Self::Pattern(JavaRegex::new(pattern)?),
        })
    }

    fn split<'a>(&mut self, text: &'a str, limit: i32, parts: &mut Vec<&'a str>) {
        let limit = if limit > 0 { limit as usize } else { usize::MAX };
        let (mut start, mut rest) = (0, 0);
        parts.clear();
        match self {
            Self::Separator(separator) => return parts.extend(text.splitn(limit, *separator)),
            Self::Characters => {
                for (end, _) in text.char_indices().skip(1).take(limit - 1) {
                    parts.push(&text[std::mem::replace(&mut rest, end)..end]);
                }
            }
            Self::Pattern(regex) => {
                while let Some(found) = regex.next(text, &mut start, false).filter(|_| parts.len() + 1 < limit) {
                    if found.end > 0 {
                        parts.push(&text[std::mem::replace(&mut rest, found.end)..found.start]);
                    }
                }
            }
        }
        parts.push(&text[rest..]);
    }
}

fn str_to_map(args: &Args<'_>) -> Result<ArrayRef> {
    let column = |index: usize| Column::<Str>::new(&args.values[index]);
    let (texts, outer, inner) = (column(0)?, column(1)?, column(2)?);
    let (mut between_pairs, mut within_pair) = (Memo::new(Splitter::new), Memo::new(Splitter::new));
    let (mut keys, mut values) = (StringBuilder::new(), StringBuilder::new());
    let (mut pairs, mut pair, mut lengths, mut valid) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in 0..args.rows {
        pairs.clear();
        if let (Some(text), Some(outer), Some(inner)) = (texts.get(row), outer.get(row), inner.get(row)) {
            between_pairs.get(outer)?.split(text, -1, &mut pairs);
            for text in &pairs {
                within_pair.get(inner)?.split(text, 2, &mut pair);
                keys.append_value(pair[0]);
                values.append_option(pair.get(1));
            }
        }
        lengths.push(pairs.len());
        valid.push(!pairs.is_empty());
    }
    let keys: ArrayRef = Arc::new(keys.finish());
    let rows = Lists { offsets: OffsetBuffer::from_lengths(lengths), values: keys.clone(), nulls: Some(valid.into()) };
    unique_map(rows, keys, Arc::new(values.finish()), args.session)
}
