//! Joins: with a static table, of two streams, and with a changing table as of a time.

mod buffer;
mod pairs;
mod stream;
mod table;
mod temporal;

pub(crate) use self::stream::StreamJoin;
pub use self::table::JoinTable;
pub(crate) use self::temporal::TemporalJoin;
