//! Tests of what connectors share.

mod deliver;
mod options;
mod registry;
mod report;
