//! JSON's grammar. Each function takes the offset where its token starts and gives the offset after it.

use super::fault::{Fault, Kind, Parsed};
use super::literal::window;
use super::search::special;

/// How deep the arrays and objects within one undeclared or `STRING` value may nest.
pub(super) const MAX_DEPTH: usize = 128;

/// The byte at `at`, or past the end a zero, which no token starts with.
#[inline(always)]
pub(super) fn peek(text: &[u8], at: usize) -> u8 {
    text.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub(super) fn skip_space(text: &[u8], mut at: usize) -> usize {
    while matches!(peek(text, at), b' ' | b'\t' | b'\n' | b'\r') {
        at += 1;
    }
    at
}

#[inline]
pub(super) fn literal(text: &[u8], at: usize, word: &[u8]) -> Parsed<usize> {
    if text[at..].starts_with(word) { Ok(at + word.len()) } else { Err(Fault::syntax(at, "a value")) }
}

/// Checks a string without building it.
#[inline(always)]
pub(super) fn skip_string(text: &[u8], at: usize) -> Parsed<usize> {
    let stop = special(text, at + 1);
    if peek(text, stop) == b'"' { Ok(stop + 1) } else { skip_escapes(text, stop) }
}

fn skip_escapes(text: &[u8], mut stop: usize) -> Parsed<usize> {
    while peek(text, stop) != b'"' {
        stop = special(text, escape(text, stop)?.1);
    }
    Ok(stop + 1)
}

/// Appends a string's contents to `out`.
#[inline(always)]
pub(super) fn append_string(text: &[u8], at: usize, out: &mut Vec<u8>) -> Parsed<usize> {
    let mut start = at + 1;
    loop {
        let stop = special(text, start);
        out.extend_from_slice(&text[start..stop]);
        if peek(text, stop) == b'"' {
            return Ok(stop + 1);
        }
        let (c, next) = escape(text, stop)?;
        let c = c.ok_or_else(|| {
            Fault::new(stop, Kind::Value("a \\u escape holds half of a surrogate pair. Correct the text".into()))
        })?;
        out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes());
        start = next;
    }
}

/// A string's contents, which are put in `scratch` only if they have escapes.
#[inline(always)]
pub(super) fn string<'a>(text: &'a [u8], at: usize, scratch: &'a mut Vec<u8>) -> Parsed<(&'a [u8], usize)> {
    let stop = special(text, at + 1);
    if peek(text, stop) == b'"' {
        return Ok((&text[at + 1..stop], stop + 1));
    }
    scratch.clear();
    let end = append_string(text, at, scratch)?;
    Ok((scratch, end))
}

/// The character that an escape stands for. Half a surrogate pair stands for none.
fn escape(text: &[u8], at: usize) -> Parsed<(Option<char>, usize)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?))
    };
    let c = match (peek(text, at), peek(text, at + 1)) {
        (b'\\', c @ (b'"' | b'\\' | b'/')) => c,
        (b'\\', b'b') => 8,
        (b'\\', b'f') => 12,
        (b'\\', b'n') => b'\n',
        (b'\\', b'r') => b'\r',
        (b'\\', b't') => b'\t',
        (b'\\', b'u') => {
            let first = unit(at).ok_or_else(|| Fault::syntax(at, "four hexadecimal digits after \\u"))?;
            return Ok(match (first, unit(at + 6)) {
                (0xd800..0xdc00, Some(second @ 0xdc00..0xe000)) => {
                    (char::from_u32(0x10000 + ((first & 0x3ff) << 10 | second & 0x3ff)), at + 12)
                }
                _ => (char::from_u32(first), at + 6),
            });
        }
        (b'\\', _) => return Err(Fault::syntax(at + 1, "an escape such as \\\\ or \\n")),
        _ => return Err(Fault::syntax(at, "a closing quote or an escaped control character")),
    };
    Ok((Some(c.into()), at + 2))
}

/// Reads an integer of up to 15 digits without a branch for each digit. Any other number gives `None`.
#[inline(always)]
pub(super) fn short_integer(text: &[u8], at: usize) -> Option<(i64, usize)> {
    const POWERS: [u64; 8] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
    let is_negative = peek(text, at) == b'-';
    let start = at + usize::from(is_negative);
    let (mut value, mut count) = eight_digits(text, start);
    if count == 8 {
        let (low, more) = eight_digits(text, start + 8);
        (value, count) = (value * POWERS.get(more)? + low, count + more);
    }
    let end = start + count;
    let is_plain = count == 1 || (count > 1 && peek(text, start) != b'0');
    (is_plain && !matches!(peek(text, end), b'.' | b'e' | b'E'))
        .then_some((if is_negative { -(value as i64) } else { value as i64 }, end))
}

/// The value of the digits that lead the next eight bytes, and how many they are.
#[inline(always)]
fn eight_digits(text: &[u8], at: usize) -> (u64, usize) {
    let word = match window(text, at) {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => text.iter().skip(at).rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    let (digits, count) = leading_digits(word);
    (digits_value(digits.unbounded_shl(64 - 8 * count as u32)), count)
}

/// Eight bytes with each digit turned into its value, and how many digits lead them.
#[inline(always)]
pub(super) fn leading_digits(word: u64) -> (u64, usize) {
    let digits = word ^ 0x3030_3030_3030_3030;
    let others = (digits | digits.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0;
    (digits, others.trailing_zeros() as usize / 8)
}

/// The number whose eight digits these are, from the lowest byte up. Neighbours merge into pairs, fours and the whole.
#[inline(always)]
pub(super) fn digits_value(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff
}

/// Checks a number. `NaN` and `Infinity` count, as Python and Spark write them.
pub(super) fn skip_number(text: &[u8], at: usize) -> Parsed<usize> {
    let digits = |from: usize| match text[from..].iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => Err(Fault::syntax(from, if from == at { "a value" } else { "a digit" })),
        count => Ok(from + count),
    };
    let start = at + usize::from(peek(text, at) == b'-');
    let mut end = match peek(text, start) {
        b'N' => return literal(text, at, b"NaN"),
        b'I' => return literal(text, start, b"Infinity"),
        b'0' => start + 1,
        _ => digits(start)?,
    };
    if peek(text, end) == b'.' {
        end = digits(end + 1)?;
    }
    if matches!(peek(text, end), b'e' | b'E') {
        end = digits(end + 1 + usize::from(matches!(peek(text, end + 1), b'+' | b'-')))?;
    }
    Ok(end)
}

/// Checks any value without building it.
#[inline(always)]
pub(super) fn skip_value(text: &[u8], at: usize) -> Parsed<usize> {
    if peek(text, at) == b'"' {
        return skip_string(text, at);
    }
    short_integer(text, at).map_or_else(|| skip_nested(text, at, 0), |(_, end)| Ok(end))
}

fn skip_nested(text: &[u8], at: usize, depth: usize) -> Parsed<usize> {
    match peek(text, at) {
        b'"' => skip_string(text, at),
        b't' => literal(text, at, b"true"),
        b'f' => literal(text, at, b"false"),
        b'n' => literal(text, at, b"null"),
        b'[' | b'{' if depth == MAX_DEPTH => Err(Fault::new(at, Kind::TooDeep)),
        b'[' => each(text, at, b']', |at| skip_nested(text, at, depth + 1)),
        b'{' => each(text, at, b'}', |at| skip_nested(text, colon(text, skip_key(text, at)?)?, depth + 1)),
        _ => skip_number(text, at),
    }
}

pub(super) fn skip_key(text: &[u8], at: usize) -> Parsed<usize> {
    if peek(text, at) == b'"' { skip_string(text, at) } else { Err(Fault::syntax(at, "a key in double quotes")) }
}

/// Passes a colon and the space around it.
pub(super) fn colon(text: &[u8], at: usize) -> Parsed<usize> {
    let at = skip_space(text, at);
    if peek(text, at) == b':' { Ok(skip_space(text, at + 1)) } else { Err(Fault::syntax(at, "':'")) }
}

/// Calls `member` at the start of each member of the array or object that opens at `at`.
#[inline]
pub(super) fn each(text: &[u8], at: usize, close: u8, mut member: impl FnMut(usize) -> Parsed<usize>) -> Parsed<usize> {
    let mut at = skip_space(text, at + 1);
    if peek(text, at) == close {
        return Ok(at + 1);
    }
    loop {
        at = skip_space(text, member(at)?);
        match peek(text, at) {
            b',' => at = skip_space(text, at + 1),
            byte if byte == close => return Ok(at + 1),
            _ => return Err(Fault::syntax(at, if close == b']' { "',' or ']'" } else { "',' or '}'" })),
        }
    }
}
