//! CSV's own options.

use rillway_connector::{Error, Options, Result};
use serde::{Deserialize, Serialize};

/// The separators that are recognised without the option `delimiter`, likeliest first.
pub(super) const SEPARATORS: [u8; 4] = *b",;\t|";

/// The bytes that shape a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub(crate) separator: u8,
    pub(crate) quote: u8,
    /// Comes before a quote within a quoted field. A doubled quote is always understood.
    pub(crate) escape: u8,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct CsvOptions {
    pub(super) header: Option<bool>,
    pub(super) delimiter: Option<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    pub(super) skip_lines: u64,
    pub(super) by_position: bool,
    pub(super) allows_missing_columns: bool,
    pub(super) trims: bool,
    pub(crate) keeps_empty_rows: bool,
}

impl CsvOptions {
    pub(crate) fn from_options(options: &mut Options) -> Result<Self> {
        Ok(Self {
            skip_lines: options.parsed("skip_lines", "a whole number", |text| text.trim().parse().ok())?.unwrap_or(0),
            by_position: options.choice("match_columns", &[("name", false), ("position", true)])?.unwrap_or(false),
            allows_missing_columns: options.flag("allow_missing_columns")?.unwrap_or(false),
            trims: options.flag("trim")?.unwrap_or(false),
            keeps_empty_rows: options.flag("keep_empty_rows")?.unwrap_or(false),
            ..Self::for_writing(options)?
        })
    }

    pub(super) fn for_writing(options: &mut Options) -> Result<Self> {
        let mut character = |key| options.parsed(key, "one ASCII punctuation mark, a space or '\\t'", parse_character);
        let (delimiter, quote, escape) = (character("delimiter")?, character("quote")?, character("escape")?);
        let this = Self { header: options.flag("header")?, delimiter, quote, escape, ..Self::default() };
        let Dialect { separator, quote, escape } = this.dialect(b',');
        if [quote, escape].iter().any(|mark| [separator, b' '].contains(mark)) {
            return Err(Error::Invalid(
                "`quote` and `escape` must be neither a space nor the `delimiter`. Change them".into(),
            ));
        }
        Ok(this)
    }

    /// The dialect, with `separator` unless the options name one.
    pub(crate) fn dialect(&self, separator: u8) -> Dialect {
        let quote = self.quote.unwrap_or(b'"');
        Dialect { separator: self.delimiter.unwrap_or(separator), quote, escape: self.escape.unwrap_or(quote) }
    }
}

fn parse_character(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Some(b'\t'),
        &[byte] => (!byte.is_ascii_alphanumeric() && !matches!(byte, b'\n' | b'\r')).then_some(byte),
        _ => None,
    }
}

/// The option that selects a separator.
pub(super) fn delimiter_option(separator: u8) -> String {
    format!("delimiter = '{}'", char::from(separator).escape_default())
}
