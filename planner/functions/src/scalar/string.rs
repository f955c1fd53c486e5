//! Functions of strings. Positions count characters, from 1.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use arrow::datatypes::DataType::{self, Binary, Boolean, Int32, Utf8};
use datafusion::common::{Result, exec_err};
use datafusion::functions::{string, unicode};
use datafusion_spark::function::string as spark;

use crate::function::{Args, Bytes, Call, Column, Emit, Int, Library, Str, check_size, define};
use crate::nested::Lists;
use crate::types::array_of;

pub(super) fn register(library: &mut Library) {
    measures(library);
    parts(library);
    edits(library);
    let all_binary = |call: &Call<'_>| !call.types.is_empty() && call.types.iter().all(|ty| *ty == Binary);
    library.add(
        "concat",
        move |call| {
            let ty = if all_binary(call) { Binary } else { Utf8 };
            Some((vec![ty.clone(); call.types.len()], ty))
        },
        concat,
    );
    library.add(
        "concat_ws",
        |call| {
            let part = |ty: &DataType| if ty.is_nested() { array_of(Utf8) } else { Utf8 };
            Some(([Utf8].into_iter().chain(call.types.get(1..)?.iter().map(part)).collect(), Utf8))
        },
        concat_ws,
    );
}

fn measures(library: &mut Library) {
    const LENGTH: &str = "length len char_length character_length";
    define!(library, LENGTH, |text: Str| -> Int { text.chars().count() as i32 });
    define!(library, LENGTH, |bytes: Bytes| -> Int { bytes.len() as i32 });
    define!(library, "octet_length", |text: Str| -> Int { text.len() as i32 });
    define!(library, "octet_length", |bytes: Bytes| -> Int { bytes.len() as i32 });
    define!(library, "bit_length", |text: Str| -> Int { check_size(text.len() * 8)? });
    define!(library, "bit_length", |bytes: Bytes| -> Int { check_size(bytes.len() * 8)? });
    define!(library, "ascii", |text: Str| -> Int { text.chars().next().map_or(0, |first| first as i32) });
    define!(library, "instr", |text: Str, part: Str| -> Int { locate(part, text, 1) });
    define!(library, "locate position", |part: Str, text: Str, start: Int| -> Int { locate(part, text, start) })
        .defaults(2, [1]);
    define!(library, "find_in_set", |item: Str, set: Str| -> Int {
        set.split(',').position(|member| member == item).map_or(0, |index| index as i32 + 1)
    });
    library.delegate("contains", &[Utf8, Utf8], Boolean, string::contains());
    library.delegate("startswith", &[Utf8, Utf8], Boolean, string::starts_with());
    library.delegate("endswith", &[Utf8, Utf8], Boolean, string::ends_with());
    library.delegate("levenshtein", &[Utf8, Utf8], Int32, string::levenshtein());
    define!(library, "levenshtein", |from: Str, to: Str, most: Int| -> Int {
        let distance = datafusion::common::utils::datafusion_strsim::levenshtein(from, to);
        i32::try_from(distance).ok().filter(|distance| *distance <= most).unwrap_or(-1)
    });
}

fn parts(library: &mut Library) {
    define!(library, "substring substr", |text: Str, start: Int, length: Int| -> Str {
        substring(text, start, length)
    })
    .defaults(2, [i32::MAX]);
    define!(library, "substring substr", |bytes: Bytes, start: Int, length: Int| -> Bytes {
        let (skip, take) = span(start, length, || bytes.len());
        bytes.iter().copied().skip(skip).take(take).collect::<Vec<_>>()
    })
    .defaults(2, [i32::MAX]);
    define!(library, "left", |text: Str, length: Int| -> Str { substring(text, 1, length) });
    define!(library, "right", |text: Str, length: Int| -> Str {
        if length > 0 { substring(text, -length, i32::MAX) } else { "" }
    });
    define!(library, "trim", |text: Str| -> Str { text.trim_matches(' ') });
    define!(library, "ltrim", |text: Str| -> Str { text.trim_start_matches(' ') });
    define!(library, "rtrim", |text: Str| -> Str { text.trim_end_matches(' ') });
    define!(library, "trim", |set: Str, text: Str| -> Str { text.trim_matches(|c| set.contains(c)) });
    define!(library, "ltrim", |set: Str, text: Str| -> Str { text.trim_start_matches(|c| set.contains(c)) });
    define!(library, "rtrim", |set: Str, text: Str| -> Str { text.trim_end_matches(|c| set.contains(c)) });
    define!(library, "btrim", |text: Str, set: Str| -> Str { text.trim_matches(|c| set.contains(c)) })
        .defaults(1, [" "]);
    library.delegate("substring_index", &[Utf8, Utf8, DataType::Int64], Utf8, unicode::substr_index());
    define!(library, "split_part", |text: Str, separator: Str, index: Int| -> Str {
        let nth = index.unsigned_abs() as usize;
        let part = match index {
            0 => return exec_err!("split_part has no part 0. The first is 1, and the last is -1"),
            _ if separator.is_empty() => Some(text).filter(|_| nth == 1),
            1.. => text.split(separator).nth(nth - 1),
            _ => text.split(separator).count().checked_sub(nth).and_then(|nth| text.split(separator).nth(nth)),
        };
        part.unwrap_or("")
    });
}

fn edits(library: &mut Library) {
    library.delegate("upper ucase", &[Utf8], Utf8, string::upper());
    library.delegate("lower lcase", &[Utf8], Utf8, string::lower());
    library.delegate("translate", &[Utf8, Utf8, Utf8], Utf8, unicode::translate());
    library.delegate("soundex", &[Utf8], Utf8, spark::soundex());
    define!(library, "reverse", |text: Str| -> Str { text.chars().rev().collect::<String>() });
    define!(library, "initcap", args, [out = String::new()], |text: Str| -> Str {
        out.clear();
        for c in text.chars() {
            if out.is_empty() || out.ends_with(' ') {
                out.extend(c.to_uppercase())
            } else {
                out.extend(c.to_lowercase())
            }
        }
        out.as_str()
    });
    define!(library, "repeat", |text: Str, count: Int| -> Str {
        check_length(text.len() * count.max(0) as usize)?;
        text.repeat(count.max(0) as usize)
    });
    define!(library, "space", |count: Int| -> Str { " ".repeat(check_length(count.max(0) as usize)?) });
    define!(library, "replace", |text: Str, old: Str, new: Str| -> Str {
        if !old.is_empty() && new.len() > old.len() && text.len().saturating_mul(new.len()) > i32::MAX as usize {
            check_size(text.matches(old).count().saturating_mul(new.len()))?;
        }
        if old.is_empty() { text.to_owned() } else { text.replace(old, new) }
    })
    .defaults(2, [""]);
    for (name, before) in [("lpad", true), ("rpad", false)] {
        define!(library, name, args, [out = String::new()], |text: Str, length: Int, padding: Str| -> Str {
            let kept = substring(text, 1, length);
            let padding = padding.chars().cycle().take(check_length(length.max(0) as usize)? - kept.chars().count());
            out.clear();
            out.push_str(if before { "" } else { kept });
            out.extend(padding);
            out.push_str(if before { kept } else { "" });
            out.as_str()
        })
        .defaults(2, [" "]);
    }
    define!(library, "overlay", |text: Str, new: Str, start: Int, length: Int| -> Str {
        let length = if length < 0 { new.chars().count() as i32 } else { length };
        let before = substring(text, 1, start.saturating_sub(1));
        [before, new, substring(text, start.saturating_add(length), i32::MAX)].concat()
    })
    .defaults(3, [-1]);
}

/// A mistaken count would otherwise take all memory.
fn check_length(length: usize) -> Result<usize> {
    const MAX_LENGTH: usize = 100_000_000;
    if length > MAX_LENGTH {
        return exec_err!("a repeated or padded string would be longer than {MAX_LENGTH}. Check the count");
    }
    Ok(length)
}

/// How many units to skip and to take. A negative start counts from the end, and 0 is the same as 1.
fn span(start: i32, length: i32, count: impl FnOnce() -> usize) -> (usize, usize) {
    let start = if start < 0 { count() as i64 + i64::from(start) } else { i64::from(start.max(1)) - 1 };
    (start.max(0) as usize, (i64::from(length) + start.min(0)).max(0) as usize)
}

fn substring(text: &str, start: i32, length: i32) -> &str {
    let (skip, take) = span(start, length, || text.chars().count());
    let rest = &text[byte_offset(text, skip)..];
    &rest[..byte_offset(rest, take)]
}

/// Where the text is after so many characters.
pub(super) fn byte_offset(text: &str, characters: usize) -> usize {
    match text.as_bytes().get(..characters) {
        None => text.len(),
        Some(start) if start.is_ascii() => characters,
        Some(_) => text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset),
    }
}

fn locate(part: &str, text: &str, start: i32) -> i32 {
    if start < 1 || part.is_empty() {
        return i32::from(start >= 1);
    }
    let rest = &text[byte_offset(text, start as usize - 1)..];
    rest.find(part).map_or(0, |offset| start + rest[..offset].chars().count() as i32)
}

fn concat(args: &Args<'_>) -> Result<ArrayRef> {
    let binary = args.values.iter().map(|value| arrow::compute::cast(value, &Binary)).collect::<Result<Vec<_>, _>>()?;
    let columns = binary.iter().map(Column::<Bytes>::new).collect::<Result<Vec<_>>>()?;
    let (mut bytes, mut offsets, mut valid) = (Vec::new(), vec![0], Vec::with_capacity(args.rows));
    for row in 0..args.rows {
        valid.push(columns.iter().all(|column| column.get(row).map(|part| bytes.extend_from_slice(part)).is_some()));
        offsets.push(check_size(bytes.len())?);
    }
    let offsets = arrow::buffer::OffsetBuffer::new(offsets.into());
    let joined = arrow::array::BinaryArray::try_new(offsets, bytes.into(), Some(valid.into()))?;
    Ok(arrow::compute::cast(&joined, args.result)?)
}

fn concat_ws(args: &Args<'_>) -> Result<ArrayRef> {
    let separators = Column::<Str>::new(&args.values[0])?;
    // A plain string is read as an array of one.
    let as_lists = |value: &ArrayRef| match value.data_type() {
        Utf8 => {
            let offsets = arrow::buffer::OffsetBuffer::from_repeated_length(1, value.len());
            Ok(Lists { offsets, values: Arc::clone(value), nulls: None })
        }
        _ => Lists::of(value),
    };
    let parts = args.values[1..].iter().map(as_lists).collect::<Result<Vec<_>>>()?;
    let parts: Vec<_> = parts.iter().map(|lists| (lists, lists.values.as_string::<i32>())).collect();
    let (mut builder, mut out) = (StringBuilder::new(), String::new());
    for row in 0..args.rows {
        let joined = separators.get(row).map(|separator| {
            let texts = parts
                .iter()
                .flat_map(|(lists, texts)| lists.range(row).filter(|&at| texts.is_valid(at)).map(|at| texts.value(at)));
            join(texts, separator, &mut out)
        });
        Emit::<Str>::emit(joined, &mut builder)?;
    }
    Ok(Arc::new(builder.finish()))
}

pub(super) fn join<'a, 'b>(parts: impl Iterator<Item = &'a str>, separator: &str, out: &'b mut String) -> &'b str {
    out.clear();
    for (index, part) in parts.enumerate() {
        out.push_str(if index == 0 { "" } else { separator });
        out.push_str(part);
    }
    out
}
