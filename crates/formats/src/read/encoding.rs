//! Character encodings, and their conversion to UTF-8.

use serde::{Deserialize, Serialize};

/// The byte-order mark in UTF-8.
pub(crate) const BOM: &[u8] = b"\xef\xbb\xbf";

/// Stands in for what cannot be converted. It is never valid UTF-8, so its record is a bad one.
const INVALID: u8 = 0xff;

/// What Windows-1252 has at 0x80 to 0x9f, where Latin-1 has only control codes.
const WINDOWS_1252: [u16; 32] = [
    0x20ac, 0x81, 0x201a, 0x192, 0x201e, 0x2026, 0x2020, 0x2021, 0x2c6, 0x2030, 0x160, 0x2039, 0x152, 0x8d, 0x17d,
    0x8f, 0x90, 0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014, 0x2dc, 0x2122, 0x161, 0x203a, 0x153, 0x9d,
    0x17e, 0x178,
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    #[default]
    Utf8,
    Utf16Le,
    Utf16Be,
    Windows1252,
}

impl Encoding {
    pub(super) const NAMES: [(&'static str, Self); 7] = [
        ("utf-8", Self::Utf8),
        ("utf-16le", Self::Utf16Le),
        ("utf-16be", Self::Utf16Be),
        ("windows-1252", Self::Windows1252),
        ("latin1", Self::Windows1252),
        ("iso-8859-1", Self::Windows1252),
        ("utf8", Self::Utf8),
    ];

    /// The encoding of a file and the length of its byte-order mark, which overrules `declared`.
    pub(super) fn detect(head: &[u8], declared: Option<Self>) -> (Self, usize) {
        match (head, declared) {
            ([0xef, 0xbb, 0xbf, ..], _) => (Self::Utf8, 3),
            ([0xff, 0xfe, ..], _) => (Self::Utf16Le, 2),
            ([0xfe, 0xff, ..], _) => (Self::Utf16Be, 2),
            (_, Some(declared)) => (declared, 0),
            ([1..=127, 0, 1..=127, 0, ..], _) => (Self::Utf16Le, 0),
            ([0, 1..=127, 0, 1..=127, ..], _) => (Self::Utf16Be, 0),
            _ => (Self::Utf8, 0),
        }
    }

    pub(super) fn is_utf16(self) -> bool {
        matches!(self, Self::Utf16Le | Self::Utf16Be)
    }

    /// How many bytes in this encoding were converted to `utf8`.
    pub(super) fn source_len(self, utf8: &[u8]) -> usize {
        let characters = || utf8.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count();
        match self {
            Self::Utf8 => utf8.len(),
            Self::Windows1252 => characters(),
            Self::Utf16Le | Self::Utf16Be => {
                2 * (characters() + utf8.iter().filter(|b| matches!(b, 0xf0..0xf8)).count())
            }
        }
    }
}

/// Converts chunks that are cut anywhere.
#[derive(Debug, Default)]
pub(super) struct Transcoder {
    pub(super) encoding: Encoding,
    odd_byte: Option<u8>,
    high_surrogate: Option<u16>,
}

impl Transcoder {
    pub(super) fn new(encoding: Encoding) -> Self {
        Self { encoding, ..Self::default() }
    }

    /// `bytes` as UTF-8, in `scratch` unless they are that already.
    pub(super) fn convert<'a>(&mut self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        match self.encoding {
            Encoding::Utf8 => return bytes,
            Encoding::Windows1252 => bytes.iter().for_each(|&byte| match byte {
                ..0x80 => scratch.push(byte),
                0x80..0xa0 => push_code(WINDOWS_1252[usize::from(byte - 0x80)].into(), scratch),
                _ => push_code(byte.into(), scratch),
            }),
            Encoding::Utf16Le | Encoding::Utf16Be => bytes.iter().for_each(|&byte| {
                if let Some(unit) = self.unit(byte) {
                    self.push_unit(unit, scratch);
                }
            }),
        }
        scratch
    }

    /// The UTF-16 unit that `byte` completes.
    pub(super) fn unit(&mut self, byte: u8) -> Option<u16> {
        let Some(first) = self.odd_byte.take() else {
            self.odd_byte = Some(byte);
            return None;
        };
        Some(u16::from_le_bytes(if self.encoding == Encoding::Utf16Le { [first, byte] } else { [byte, first] }))
    }

    /// What marks the last record as bad, if the input so far ends within a character.
    pub(super) fn remainder(&self) -> &'static [u8] {
        if self.odd_byte.is_some() || self.high_surrogate.is_some() { &[INVALID] } else { &[] }
    }

    fn push_unit(&mut self, unit: u16, out: &mut Vec<u8>) {
        match (self.high_surrogate.take(), unit) {
            (Some(high), 0xdc00..0xe000) => {
                return push_code(0x10000 + (u32::from(high & 0x3ff) << 10 | u32::from(unit & 0x3ff)), out);
            }
            (Some(_), _) => out.push(INVALID),
            (None, _) => {}
        }
        match unit {
            0xd800..0xdc00 => self.high_surrogate = Some(unit),
            _ => push_code(unit.into(), out),
        }
    }
}

fn push_code(code: u32, out: &mut Vec<u8>) {
    match char::from_u32(code) {
        Some(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        None => out.push(INVALID),
    }
}
