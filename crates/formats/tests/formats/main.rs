//! The formats as their users meet them.

mod compression;
mod csv;
mod debezium;
mod fixture;
mod functions;
mod json;
mod json_oracle;
mod parquet;
mod ranges;
mod values;
mod writing;
