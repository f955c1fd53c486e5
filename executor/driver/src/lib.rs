#![doc = include_str!("../README.md")]

mod committer;
mod epochs;
mod error;
mod executor;
mod inputs;
pub mod progress;
mod query;
mod record;
mod recovery;
mod watermark;

pub use error::{Error, Result};
pub use executor::{Executor, Outcome, Reading, StateTable, TableChanges, Work};
pub use progress::Progress;
pub use query::{Clock, Listener, Query, QuerySource, SystemClock, Trigger};
pub use recovery::{Recovered, folder_name};
pub use watermark::WatermarkOptions;
