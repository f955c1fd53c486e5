#![doc = include_str!("../README.md")]

mod entry;
mod envelope;
mod error;
mod fence;
mod history;
mod writer;

pub use entry::{Commit, CommittedEpoch, EpochPlan, Snapshot};
pub use error::{Error, Result};
pub use history::History;
pub use writer::{Claim, Log};
