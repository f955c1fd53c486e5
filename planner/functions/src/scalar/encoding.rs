//! Digests, character sets, number bases and URLs.

use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{NO_PAD, STANDARD};
use datafusion::common::{Result, exec_err};
use datafusion::functions::crypto;
use datafusion_spark::function::{hash, math, url};

use crate::function::{Bytes, Int, Library, Long, Str, define};

/// Spark breaks Base64 into lines of 76 characters.
const MIME_LINE_BYTES: usize = 57;
const LENIENT: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, NO_PAD.with_decode_allow_trailing_bits(true));

pub(super) fn register(library: &mut Library) {
    library.delegate("md5", &[Binary], Utf8, crypto::md5());
    library.delegate("sha1 sha", &[Binary], Utf8, hash::sha1());
    library.delegate("sha2", &[Binary, Int32], Utf8, hash::sha2());
    library.delegate("crc32", &[Binary], Int64, hash::crc32());
    define!(library, "base64", |bytes: Bytes| -> Str {
        bytes.chunks(MIME_LINE_BYTES).map(|line| STANDARD.encode(line)).collect::<Vec<_>>().join("\r\n")
    });
    define!(library, "unbase64", |text: Str| -> Bytes {
        let digits: Vec<_> = text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte)).collect();
        let Ok(bytes) = LENIENT.decode(digits) else { return exec_err!("unbase64 got a text that is cut short") };
        bytes
    });
    library.delegate("unhex", &[Utf8], Binary, math::unhex());
    library.delegate("url_encode", &[Utf8], Utf8, url::url_encode());
    library.delegate("url_decode", &[Utf8], Utf8, url::url_decode());
    define!(library, "chr char", |code: Long| -> Str {
        if code < 0 { String::new() } else { char::from(code as u8).to_string() }
    });
    define!(library, "bin", |value: Long| -> Str { format!("{value:b}") });
    define!(library, "hex", |value: Long| -> Str { format!("{value:X}") });
    define!(library, "hex", |text: Str| -> Str { hex(text.as_bytes()) });
    define!(library, "hex", |bytes: Bytes| -> Str { hex(bytes) });
    define!(library, "conv", |text: Str, from: Int, to: Int| -> Str { convert_base(text, from, to)? });
    define!(library, "encode", |text: Str, charset: Str| -> Bytes {
        match last_code(charset)? {
            None => text.as_bytes().to_vec(),
            Some(last) => match text.chars().find(|&c| c > last) {
                Some(c) => return exec_err!("{charset} has no character '{c}'. Encode the text as UTF-8"),
                None => text.chars().map(|c| c as u8).collect(),
            },
        }
    })
    .check_text(1, last_code);
    define!(library, "decode", |bytes: Bytes, charset: Str| -> Str {
        let text = match last_code(charset)? {
            None => String::from_utf8(bytes.to_vec()).ok(),
            Some(last) => bytes.iter().map(|&byte| Some(char::from(byte)).filter(|&c| c <= last)).collect(),
        };
        let Some(text) = text else { return exec_err!("the bytes are not {charset}. Name their character set") };
        text
    })
    .check_text(1, last_code);
}

/// The last character of a set that has one byte for each, or `None` for UTF-8.
fn last_code(charset: &str) -> Result<Option<char>> {
    match charset.to_ascii_uppercase().as_str() {
        "UTF-8" | "UTF8" => Ok(None),
        "ISO-8859-1" => Ok(Some('\u{ff}')),
        "US-ASCII" => Ok(Some('\u{7f}')),
        _ => exec_err!("the character set '{charset}' is not supported. Use UTF-8, ISO-8859-1 or US-ASCII"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| digit_character(digit.into())).collect()
}

fn digit_character(digit: u64) -> char {
    char::from(b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[digit as usize])
}

/// Reads digits up to the first invalid one. The value is unsigned, unless the target base is negative.
fn convert_base(text: &str, from: i32, to: i32) -> Result<Option<String>> {
    let (text, base) = (text.trim_matches(' '), u64::from(to.unsigned_abs()));
    if text.is_empty() || !(2..=36).contains(&from) || !(2..=36).contains(&base) {
        return Ok(None);
    }
    let mut digits = text.strip_prefix('-').unwrap_or(text).chars().map_while(|c| c.to_digit(from as u32));
    let Some(size) = digits.try_fold(0u64, |sum, digit| sum.checked_mul(from as u64)?.checked_add(digit.into())) else {
        return exec_err!("conv of '{text}' overflows 64 bits");
    };
    let (negative, value) = match (text.starts_with('-'), to < 0) {
        (negative, true) => (negative || (size as i64) < 0, (size as i64).unsigned_abs()),
        (true, false) => (false, if (size as i64) < 0 { u64::MAX } else { size.wrapping_neg() }),
        (false, false) => (false, size),
    };
    let places = std::iter::successors(Some(value), |rest| Some(rest / base).filter(|&rest| rest > 0));
    let reversed: Vec<_> = places.map(|rest| digit_character(rest % base)).chain(negative.then_some('-')).collect();
    Ok(Some(reversed.into_iter().rev().collect()))
}
