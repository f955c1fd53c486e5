#![doc = include_str!("../README.md")]

mod aggregate;
mod bind;
mod columns;
mod error;
mod function;
mod grouped;
mod interpreter;
mod plans;
mod pool;
mod process;
mod scalar;
mod scope;
mod sharing;
mod sinks;
mod worker;

pub use error::{EXCEPTION, Error, INTERRUPTED, Result};
pub use function::Code;
pub use plans::Input;
pub use pool::{Config, Python};
pub use scalar::Udf;
pub use scope::Scope;
pub use sinks::{Foreach, ForeachBatch};
