#![doc = include_str!("../README.md")]

mod compression;
mod csv;
mod format;
pub mod json;
mod parquet;
mod read;
mod values;
mod write;

pub use self::parquet::{ParquetBatches, ParquetFile, ParquetScan, RowGroup};
pub use compression::{Compression, Decompressor};
pub use format::Format;
pub use read::{Boundary, Decoder, Preamble, ReadFormat, Splitter};
pub use write::{Encoder, WriteFormat};

/// The most rows in a decoded batch.
const BATCH_ROWS: usize = 8192;
