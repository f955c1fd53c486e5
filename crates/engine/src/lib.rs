#![doc = include_str!("../README.md")]

mod batch;
mod checkpoint;
mod error;
mod handle;
mod job;
mod query;
mod relation;
mod session;
mod settings;
mod sink;
mod table;

pub use error::{Error, Result};
pub use handle::QueryHandle;
pub use job::Job;
pub use query::{Query, RunOptions};
pub use rillway_connector::{self as connector, OutputMode, Registry};
pub use rillway_driver::{Clock, Listener, Progress, Trigger, progress};
pub use rillway_storage::Folder;
pub use session::Session;
pub use settings::Settings;
pub use {arrow, datafusion};
