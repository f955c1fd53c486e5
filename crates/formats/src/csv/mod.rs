//! Separated values.

mod encode;
mod fields;
mod layout;
mod options;
mod record;
mod sniff;

pub(crate) use encode::CsvWriter;
pub(crate) use fields::open_quote;
pub(crate) use layout::Layout;
pub(crate) use options::{CsvOptions, Dialect};
pub(crate) use record::CsvRecords;
pub(crate) use sniff::Sniffer;
