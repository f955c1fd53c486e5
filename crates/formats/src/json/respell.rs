//! Where Spark's `from_json` differs from JSON as it is written.

use super::encode::write_string;
use super::fault::Parsed;
use super::token::{self, peek};
use crate::values::number;
use crate::write::java_float;

/// Appends the value at `at`, whose depth has been checked, without spaces and with its fractions as Java spells them.
pub(super) fn compact(text: &[u8], at: usize, out: &mut Vec<u8>, scratch: &mut Vec<u8>) -> Parsed<usize> {
    let string = |at, out: &mut Vec<u8>, scratch: &mut Vec<u8>| {
        token::string(text, at, scratch).map(|(string, end)| {
            write_string(string, out);
            end
        })
    };
    match peek(text, at) {
        b'"' => string(at, out, scratch),
        open @ (b'[' | b'{') => {
            let close = if open == b'[' { b']' } else { b'}' };
            out.push(open);
            let end = token::each(text, at, close, |mut at| {
                if open == b'{' {
                    at = token::colon(text, string(at, out, scratch)?)?;
                    out.push(b':');
                }
                compact(text, at, out, scratch).inspect(|_| out.push(b','))
            })?;
            out.pop_if(|last| *last == b',');
            out.push(close);
            Ok(end)
        }
        _ => token::skip_value(text, at).inspect(|&end| {
            let word = &text[at..end];
            match number::float::<f64>(word).filter(|_| word.iter().any(|byte| b".eE".contains(byte))) {
                Some(fraction) => java_float(fraction, out),
                None => out.extend_from_slice(word),
            }
        }),
    }
}

/// The text with its strings in double quotes, if it has any single ones.
pub(super) fn double_quoted(text: &[u8]) -> Option<Vec<u8>> {
    memchr::memchr(b'\'', text)?;
    let (mut out, mut open, mut bytes) = (Vec::with_capacity(text.len()), None, text.iter().copied());
    while let Some(byte) = bytes.next() {
        match (open, byte) {
            (Some(_), b'\\') => match bytes.next()? {
                b'\'' => out.push(b'\''),
                escaped => out.extend([b'\\', escaped]),
            },
            (None, b'"' | b'\'') | (Some(b'"'), b'"') | (Some(b'\''), b'\'') => {
                open = open.xor(Some(byte));
                out.push(b'"');
            }
            (_, b'"') => out.extend(b"\\\""),
            _ => out.push(byte),
        }
    }
    Some(out)
}
