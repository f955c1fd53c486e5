//! Tests of the public interface.

mod plans;
mod query;
mod recorded;
mod round_trip;
mod types;
