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
pub use fence::Fence;
pub use history::History;
pub use rillway_connector::{CommitId, Epoch, Generation};
pub use timeline::Timeline;
pub use writer::{Claim, Log};
