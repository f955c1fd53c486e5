//! Tests of the public interface.

mod edges;
mod plans;
mod query;
mod recorded;
mod round_trip;
mod types;
