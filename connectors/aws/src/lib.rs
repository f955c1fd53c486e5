#![doc = include_str!("../README.md")]

mod config;
mod fault;
mod outbox;
mod sink;

pub use config::Aws;
pub use fault::{Fault, attempt, persist};
pub use sink::{Target, TargetSink, Turn};
