#![doc = include_str!("../README.md")]

mod context;
mod feed;
mod graph;
mod lead;
mod outlet;
mod partition;
mod scan;
mod setup;
mod shares;
mod site;
mod stages;
mod statics;
mod tally;
mod watch;

pub use context::Context;
pub use feed::HeadStart;
pub use graph::pipeline;
pub use outlet::{Delivery, Outlet};
pub use partition::{Partition, Partitions};
pub use scan::{Scanner, dead_letter_batch, dead_letter_schema};
pub use setup::{Setup, SourceSetup};
pub use shares::{share_in_proportion, share_splits};
pub use site::{Parts, Site};
pub use stages::Stages;
pub use statics::{StaticTables, Statics};
pub use tally::Tally;
