#![doc = include_str!("../README.md")]

mod checkpoint;
pub mod codec;
mod error;
mod key_group;
pub mod kit;
mod memory;
mod store;
mod table;

pub use checkpoint::{Archive, Cut, Delta, Manifest, Merge, Merger, Segment, write_changes};
pub use error::{Error, Result};
pub use key_group::{KeyGroup, Partitioner};
pub use memory::MemoryBackend;
pub use store::{Backend, Found, Store, TableSpec};
pub use table::{Change, Table};
