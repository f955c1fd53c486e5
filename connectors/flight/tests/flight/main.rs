//! Tests of the Flight connector, with Arrow's Rust client.

mod cluster;
mod fixture;
mod listen;
mod sink;
mod sink_contract;
mod source;
