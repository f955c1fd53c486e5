//! Source and sink traits, options, the registry, and a test kit for connector authors.

mod error;
mod options;
mod registry;
mod report;
mod sink;
mod source;
mod units;

pub use error::{Error, Result};
pub use options::Options;
pub use registry::{Column, Connector, Registry, SinkDefinition, SourceDefinition};
pub use report::{BadRecord, Findings, OnError, Report};
pub use sink::{Commit, OpenSink, OutputMode, Sink, SinkContext, Staged, StagedEpoch, Writer};
pub use source::{BatchStream, Budget, Cursor, Partition, Position, Range, Scan, Source, Split, Status};
pub use units::{CommitId, Epoch, EventTime, Generation};
