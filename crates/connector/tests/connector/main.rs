//! Tests of what connectors share.

mod deliver;
mod kit_sink;
mod kit_source;
mod options;
mod registry;
mod report;
mod sequence;
mod spool;
