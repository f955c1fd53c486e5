//! Bytes from and to text by the name of an encoding, and masks.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType::Utf8;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};

use crate::function::{Args, Bytes, Column, Library, Str, define, each_row};

pub(super) fn register(library: &mut Library) {
    for (name, is_strict) in [("to_binary", true), ("try_to_binary", false)] {
        define!(library, name, |text: Str, encoding: Str| -> Bytes {
            let bytes = Encoding::named(encoding)?.read(text);
            if bytes.is_none() && is_strict {
                return exec_err!("'{text}' is not {encoding}. Correct it, or use try_to_binary to get NULL");
            }
            bytes
        })
        .defaults(1, ["hex"])
        .check_text(1, Encoding::named);
    }
    let defaults = [Some("X"), Some("x"), Some("n"), None].map(ScalarValue::from);
    library.add("mask", |_| Some((vec![Utf8; 5], Utf8)), mask).defaults(1, defaults);
}

enum Encoding {
    Hex,
    Base64,
    Text,
}

impl Encoding {
    fn named(name: &str) -> Result<Self> {
        let known = [("hex", Self::Hex), ("base64", Self::Base64), ("utf-8", Self::Text), ("utf8", Self::Text)];
        match known.into_iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
            Some((_, encoding)) => Ok(encoding),
            None => plan_err!("'{name}' is not an encoding of bytes. Use hex, base64 or utf-8"),
        }
    }

    fn read(&self, text: &str) -> Option<Vec<u8>> {
        match self {
            Self::Hex => {
                let nibbles = text.chars().map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()?;
                Some(
                    nibbles
                        .rchunks(2)
                        .rev()
                        .map(|pair| pair.iter().fold(0, |byte, next| byte * 16 + *next as u8))
                        .collect(),
                )
            }
            Self::Base64 => {
                BASE64_STANDARD_NO_PAD.decode(text.replace(char::is_whitespace, "").trim_end_matches('=')).ok()
            }
            Self::Text => Some(text.as_bytes().to_vec()),
        }
    }
}

/// `to_char` of bytes.
pub(super) fn spell_bytes(args: &Args<'_>) -> Result<ArrayRef> {
    each_row!(args, |bytes: Bytes, encoding: Str| -> Str {
        match Encoding::named(encoding)? {
            Encoding::Hex => Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02X}"))).concat(),
            Encoding::Base64 => BASE64_STANDARD.encode(bytes),
            Encoding::Text => String::from_utf8_lossy(bytes).into_owned(),
        }
    })
}

/// The arguments after the text stand in for capitals, small letters, digits and the rest. Null keeps that kind.
fn mask(args: &Args<'_>) -> Result<ArrayRef> {
    let columns = args.values.iter().map(Column::<Str>::new).collect::<Result<Vec<_>>>()?;
    let masked = |row| {
        let mut marks = [None; 4];
        for (mark, given) in marks.iter_mut().zip(&columns[1..]) {
            match given.get(row).map(|text| (text, text.parse::<char>())) {
                Some((text, Err(_))) => return exec_err!("a mask is one character, not '{text}'"),
                given => *mark = given.and_then(|(_, mark)| mark.ok()),
            }
        }
        let kind =
            |c: char| [c.is_uppercase(), c.is_lowercase(), c.is_numeric()].iter().position(|is| *is).unwrap_or(3);
        Ok(columns[0].get(row).map(|text| text.chars().map(|c| marks[kind(c)].unwrap_or(c)).collect::<String>()))
    };
    Ok(Arc::new((0..args.rows).map(masked).collect::<Result<StringArray>>()?))
}
