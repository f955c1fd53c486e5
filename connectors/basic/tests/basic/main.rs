//! Tests of the basic connectors.

mod console;
mod fixture;
mod memory;
mod noop;
mod rate;
mod socket;
