//! JSON in single columns: Spark's `from_json` and `to_json`, on the decoder and encoder of the `json` format.

mod debezium;
mod encode;
mod fault;
mod functions;
mod keys;
mod object;
mod record;
mod respell;
mod search;
mod token;
mod value;

pub(crate) use debezium::{ChangeTime, Changes};
pub(crate) use encode::{JsonWriter, change_events};
pub use functions::{Rules, format_column, parse_column};
pub(crate) use object::Object;
pub(crate) use record::{JsonRecords, has_documents};
