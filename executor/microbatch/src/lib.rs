#![doc = include_str!("../README.md")]

mod executor;
mod outlet;
mod scan;
mod stages;
mod statics;
mod tasks;

pub use executor::{MicroBatch, Setup, SourceSetup};
pub use scan::{dead_letter_batch, dead_letter_schema, share_splits};
pub use statics::StaticTables;
