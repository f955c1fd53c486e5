//! The formats as their users meet them.

mod avro;
mod avro_damage;
mod compression;
mod csv;
mod debezium;
mod fixture;
mod functions;
mod json;
mod json_oracle;
mod json_runs;
mod messages;
mod parquet;
mod ranges;
mod values;
mod writing;
