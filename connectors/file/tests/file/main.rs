//! Tests of the file connector.

mod after_read;
mod avro;
mod backlog;
mod faults;
mod fixture;
mod growth;
mod joining;
mod paths;
mod reading;
mod removal_races;
mod rolling;
mod s3;
mod sink;
mod vanishing;
