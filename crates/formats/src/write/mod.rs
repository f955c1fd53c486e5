//! Writing: options, the incremental encoder, and the text of single values.

mod cells;
mod digits;
mod encoder;
mod format;

pub(crate) use cells::{Cells, Style, Written};
pub(crate) use digits::java_float;
pub use encoder::Encoder;
pub use format::WriteFormat;
pub(crate) use format::pack_rows;
