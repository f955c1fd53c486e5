#![doc = include_str!("../README.md")]

mod bind;
mod catalog;
mod error;
mod job;
mod limits;
pub mod nodes;
mod plans;
mod rewrite;
mod syntax;
pub mod window;

pub use bind::frame;
pub use catalog::{Catalog, StoredColumn};
pub use error::{Error, Result};
pub use job::{Insert, Job, Relation, Sink, Statement, View};
pub use limits::STACK_BYTES;
pub use syntax::{outline, parse_job, with_excerpts};
