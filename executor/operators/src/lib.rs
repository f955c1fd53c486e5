#![doc = include_str!("../README.md")]

mod accumulators;
mod aggregate;
mod chunk;
mod dedup;
mod dictionaries;
mod error;
mod exchange;
mod expiry;
mod join;
mod key_index;
mod leaders;
mod multiset;
mod operator;
mod pipeline;
pub mod processor;
mod regroup;
mod result;
mod running;
mod session;
mod shape;
mod top;
mod unnest;
mod waiting;
mod wanted;

pub use chunk::{Chunk, Output};
pub use error::{Error, Result};
pub use exchange::{Exchange, Shuffled};
pub use join::{JoinTable, fetch};
pub use operator::{Collector, Operator, Task, Tick, operator};
pub use pipeline::{Pipeline, StepContext};
pub use shape::table_shape;
pub use wanted::wanted_by;
