//! The formats by name.

use rillway_connector::{BadRecord, Options, Result};

use crate::json::ChangeTime;

/// A way to store rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One JSON object a record.
    Json,
    /// Separated values.
    Csv,
    /// One line a record, in one column.
    Text,
    /// Apache Parquet.
    Parquet,
    /// Debezium's change events as JSON.
    DebeziumJson,
    /// Apache Avro: object container files, or a datum in each message.
    Avro,
}

impl Format {
    /// Each format with its name in a job.
    pub const NAMES: [(&'static str, Self); 6] = [
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("text", Self::Text),
        ("parquet", Self::Parquet),
        ("debezium-json", Self::DebeziumJson),
        ("avro", Self::Avro),
    ];

    /// The format that the required option `format` names.
    pub fn from_options(options: &mut Options) -> Result<Self> {
        options.required_choice("format", &Self::NAMES)
    }

    /// Its name in a job.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Whether its records also take rows back. Its batches then end in the column `_op`, of `+` and `-`.
    pub fn is_changelog(self) -> bool {
        self == Self::DebeziumJson
    }

    /// Whether its records hold the metadata `key`.
    ///
    /// See [`ReadFormat::with_metadata`](crate::ReadFormat::with_metadata).
    pub fn has_metadata(self, key: &str) -> bool {
        self == Self::DebeziumJson && ChangeTime::named(key).is_some()
    }
}

/// A fault of the whole input `name`.
pub(crate) fn bad_file(name: &str, reason: impl Into<String>) -> BadRecord {
    BadRecord { place: name.to_owned(), column: None, reason: reason.into(), record: None }
}

/// Why a file that starts with `head` is no text, with the cure.
pub(crate) fn binary_format(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'A', b'R', b'1', 0x15, ..] => "this is a Parquet file. Set format = 'parquet'",
        [b'P', b'K', 3, 4, ..] => "this is a zip archive or an Excel workbook. Unpack it or save it as CSV",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "this is an Excel workbook. Save it as CSV",
        [0x1f, 0x8b, ..] => "this is gzip data. Decompress it",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "this is zstd data. Decompress it",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', ..] => {
            "this is a bzip2 file. Compress it with gzip or zstd instead"
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "this is an xz file. Compress it with gzip or zstd instead",
        [0x04, 0x22, 0x4d, 0x18, ..] => "this is an LZ4 file. Compress it with gzip or zstd instead",
        [b'O', b'b', b'j', 1, ..] => "this is an Avro file. Set format = 'avro'",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => "this is an Arrow file. Move it out of the input",
        [b'%', b'P', b'D', b'F', b'-', ..] => "this is a PDF document. Move it out of the input",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "the file is in UTF-32. Save it as UTF-8",
        _ => return None,
    })
}
