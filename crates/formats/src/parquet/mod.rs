//! Parquet, from and to bytes that the caller moves.

mod chunks;
mod encode;
mod extremes;
mod file;
mod scan;
mod size;
mod types;
mod widen;

pub(crate) use encode::{ParquetEncoder, ParquetSettings};
pub use file::{ParquetFile, RowGroup};
pub use scan::{ParquetBatches, ParquetScan};
