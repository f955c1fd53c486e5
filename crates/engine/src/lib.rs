#![doc = include_str!("../README.md")]

mod batch;
mod change_metadata;
mod error;
mod frame;
pub mod functions;
mod handle;
mod history;
mod job;
mod lookup;
mod mistakes;
mod owner;
mod place;
mod precompute;
mod query;
mod relation;
mod script;
mod session;
mod settings;
mod sink;
mod state_tables;
mod table;
mod upgrade;

pub use datafusion::logical_expr::JoinType;
pub use error::{Error, Result};
pub use frame::{Answer, DataFrame, ForeachWriter, Grouped, Keyed, Reader, StreamWriter};
pub use handle::QueryHandle;
pub use history::{Checkpoint, QueryCheckpoint};
pub use job::{Job, Ready};
pub use query::{Executor, Query, RunOptions};
pub use rillway_connector::{self as connector, Epoch, EventTime, OutputMode, Registry};
pub use rillway_driver::{Cadence, Clock, Event, Every, Listener, Observer, Progress, Trigger, progress};
pub use rillway_driver::{Fate, Finding, Upgrade};
pub use rillway_driver::{Listed, ListedKind, ListedStatus, Listing, Repair, RolledBack};
pub use rillway_operators::processor;
pub use rillway_sql::STACK_BYTES;
pub use rillway_stages::{Parts, Site};
pub use rillway_state as state;
#[cfg(feature = "rocksdb")]
pub use rillway_state_rocksdb::RocksDbBackend;
pub use rillway_storage::Folder;
pub use session::Session;
pub use settings::Settings;
pub use state_tables::{QueryTable, TableKind};
pub use upgrade::Forecast;
pub use {arrow, datafusion};
