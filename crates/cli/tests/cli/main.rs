//! The binary as its users meet it. Where real time would make a test slow or flaky, it uses the library instead.
#![cfg(unix)]

mod bad_input;
mod changes;
mod checkpoints;
mod commands;
mod declarations;
mod embedded;
mod examples;
mod executors;
mod files;
mod fixture;
mod history;
mod limits;
mod mistakes;
mod pressure;
mod s3;
mod state;
mod upgrades;
mod watermarks;
