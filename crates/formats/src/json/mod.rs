//! JSON in single columns: Spark's `from_json` and `to_json`, on the decoder and encoder of the `json` format.

mod debezium;
mod encode;
mod fault;
mod functions;
mod instant;
mod keys;
mod literal;
mod object;
mod record;
mod respell;
mod runs;
mod search;
mod shape;
mod token;
mod value;

pub(crate) use debezium::{ChangeTime, Changes};
pub(crate) use encode::{JsonWriter, change_events};
pub use functions::{Rules, format_column, parse_column};
pub(crate) use object::Object;
pub(crate) use record::{JsonRecords, has_documents};
pub(crate) use runs::{Bounds, Run};
