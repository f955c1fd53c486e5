#![doc = include_str!("../README.md")]

mod aggregate;
mod cast;
mod clock;
mod function;
mod lambda;
mod nested;
mod operators;
mod scalar;
mod session;
mod types;

pub use clock::{clock_reads, with_processing_time};
pub use operators::guard;
pub use session::install;
pub use types::{parse_ddl_type, type_name, with_zone};
