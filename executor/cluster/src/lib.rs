#![doc = include_str!("../README.md")]

mod address;
mod admission;
mod attempt;
mod chore;
mod driver;
mod frames;
mod original;
mod parcel;
mod placement;
mod protocol;
mod round;
mod scheduler;
mod worker;

pub use driver::Cluster;
pub use protocol::JobFile;
pub use rillway_driver::Error;
pub use scheduler::{Scheduler, SchedulerOptions};
pub use worker::{Loader, WorkerOptions, work};
