#![doc = include_str!("../README.md")]

mod at_once;
mod contents;
mod deliver;
mod error;
mod hosting;
pub mod ipc;
pub mod kit;
mod lookup;
mod net;
mod options;
mod registry;
mod report;
mod retry;
mod sequence;
mod sink;
mod source;
mod spool;
mod undo;
mod units;
pub mod versioned;
mod wanted;

pub use at_once::AtOnce;
pub use contents::Contents;
pub use deliver::{Deliver, Staging};
pub use error::{Error, Result};
pub use hosting::{Hosted, Seat, Whereabouts};
pub use lookup::{Lookup, LookupOptions, LookupTable};
pub use net::NetChanges;
pub use options::Options;
pub use registry::{Column, Connector, Registry, SinkDefinition, SourceDefinition};
pub use report::{BadRecord, Findings, OnError, Report};
pub use retry::{Attempts, Retry};
pub use sequence::{Numbered, Sequence};
pub use sink::{Commit, OpenSink, OutputMode, Reach, Sink, SinkContext, Staged, StagedEpoch, Writer};
pub use source::{
    Backlog, BatchStream, Budget, Cursor, Partition, Position, Range, Scan, Source, SourceContext, Split, Status,
};
pub use spool::{Feed, Inbox, Messages, Spool, SpoolOptions};
pub use undo::{Move, Obstacle, Undo};
pub use units::{CommitId, Epoch, EventTime, Generation};
pub use wanted::Wanted;
