#![doc = include_str!("../README.md")]

mod connectors;
mod entry;
mod envelope;
mod error;
mod fence;
mod history;
mod timeline;
mod writer;

pub use connectors::{Connectors, Recipe};
pub use entry::{Action, Commit, CommittedEpoch, EpochPlan, Event, Snapshot};
pub use error::{Error, Result};
pub use history::History;
pub use timeline::Timeline;
pub use writer::{Claim, Log};
