//! gzip and zstd, a chunk at a time.

use std::io::{self, Write};

use flate2::{Decompress, FlushDecompress, Status};
use rillway_connector::BadRecord;
use serde::{Deserialize, Serialize};
use zstd::stream::raw::{self, Operation};

use crate::format::bad_file;

/// The most output that one step gives, however well the input compresses.
const PIECE_BYTES: usize = 256 << 10;
const GZIP_WINDOW_BITS: u8 = 15;

/// How a text file is compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// RFC 1952.
    Gzip,
    /// RFC 8878.
    Zstd,
}

impl Compression {
    /// Tells from a file's first four bytes.
    pub fn detect(head: &[u8]) -> Option<Self> {
        match head {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
        }
    }
}

/// Decompresses chunks cut anywhere, concatenated members included.
pub struct Decompressor {
    compression: Compression,
    name: String,
    /// The member being read. There is none between members.
    member: Option<Member>,
    piece: Vec<u8>,
}

enum Member {
    Gzip(Decompress),
    Zstd(raw::Decoder<'static>),
}

impl Decompressor {
    /// Starts on the input that messages call `name`.
    pub fn new(compression: Compression, name: &str) -> Self {
        Self { compression, name: name.to_owned(), member: None, piece: vec![0; PIECE_BYTES] }
    }

    /// Takes bytes off the front of `input` and gives the next piece of output, at most 256 KB. Call it until `None`,
    /// which means that `input` is used up.
    pub fn next(&mut self, input: &mut &[u8]) -> Result<Option<&[u8]>, BadRecord> {
        loop {
            let (read, written) = self.step(input).map_err(|error| {
                let kind = self.compression.name();
                bad_file(&self.name, format!("the {kind} data is damaged ({error}). Replace the file"))
            })?;
            *input = &input[read..];
            if written > 0 {
                return Ok(Some(&self.piece[..written]));
            }
            if input.is_empty() {
                return Ok(None);
            }
        }
    }

    /// Ends the input. A stream that was cut short is an error.
    pub fn finish(&self) -> Result<(), BadRecord> {
        let reason =
            || format!("the {} data is cut short. Replace the file with a whole copy", self.compression.name());
        if self.member.is_some() { Err(bad_file(&self.name, reason())) } else { Ok(()) }
    }

    /// Gives the bytes read and written.
    fn step(&mut self, input: &[u8]) -> io::Result<(usize, usize)> {
        let member = match (&mut self.member, input) {
            (Some(member), _) => member,
            // Tapes and some uploaders pad a file with zeros.
            (None, [] | [0, ..]) => return Ok((input.iter().take_while(|&&byte| byte == 0).count(), 0)),
            (member, _) => member.insert(match self.compression {
                Compression::Gzip => Member::Gzip(Decompress::new_gzip(GZIP_WINDOW_BITS)),
                Compression::Zstd => Member::Zstd(raw::Decoder::new()?),
            }),
        };
        let (read, written, has_ended) = match member {
            Member::Gzip(state) => {
                let before = (state.total_in(), state.total_out());
                let status = state.decompress(input, &mut self.piece, FlushDecompress::None)?;
                let (read, written) = (state.total_in() - before.0, state.total_out() - before.1);
                (read as usize, written as usize, status == Status::StreamEnd)
            }
            Member::Zstd(state) => {
                let status = state.run_on_buffers(input, &mut self.piece)?;
                (status.bytes_read, status.bytes_written, status.remaining == 0)
            }
        };
        if has_ended {
            self.member = None;
        } else if read == 0 && written == 0 && !input.is_empty() {
            return Err(io::Error::other("it leads nowhere"));
        }
        Ok((read, written))
    }
}

/// Compresses one file into memory that the caller drains.
pub(crate) enum Compressor {
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    pub(crate) fn new(compression: Compression) -> io::Result<Self> {
        Ok(match compression {
            Compression::Gzip => Self::Gzip(Box::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()))),
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Self::Zstd(encoder)
            }
        })
    }

    pub(crate) fn write(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Gzip(encoder) => encoder.write_all(bytes).map(|()| out.append(encoder.get_mut())),
            Self::Zstd(encoder) => encoder.write_all(bytes).map(|()| out.append(encoder.get_mut())),
        }
    }

    pub(crate) fn finish(self, out: &mut Vec<u8>) -> io::Result<()> {
        out.append(&mut match self {
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Zstd(encoder) => encoder.finish()?,
        });
        Ok(())
    }
}
