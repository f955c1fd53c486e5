#![doc = include_str!("../README.md")]

mod accumulators;
mod aggregate;
mod chunk;
mod dedup;
mod error;
mod exchange;
mod join;
mod key_index;
mod multiset;
mod operator;
mod pipeline;
mod regroup;
mod result;
mod running;
mod session;
mod unnest;
mod waiting;

pub use chunk::{Chunk, Output};
pub use error::{Error, Result};
pub use exchange::{Exchange, Shuffled};
pub use join::JoinTable;
pub use operator::{Collector, Operator, Task, Tick, operator};
pub use pipeline::{Pipeline, StepContext};
