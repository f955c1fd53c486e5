//! Prefix consistency: at every commit the sink holds the batch answer over the input that was committed.
//!
//! `PROPTEST_CASES` sets how many cases each operator gets in each output mode, and `CONSISTENCY_SEED` picks others.

mod aggregates;
mod grammar;
mod history;
mod operators;
mod property;
mod regressions;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod simulation;
mod time_to_live;
mod trickle;
mod verdict;
mod world;
