//! Tests of the file connector.

mod backlog;
mod faults;
mod fixture;
mod growth;
mod paths;
mod reading;
mod s3;
mod sink;
mod vanishing;
