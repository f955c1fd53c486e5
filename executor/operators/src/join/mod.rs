//! Joins: with a static or a lookup table, of two streams, and with a changing table as of a time.

mod buffer;
mod lookup;
mod pairs;
mod stream;
mod table;
mod temporal;

pub(crate) use self::lookup::LookupJoin;
pub use self::lookup::fetch;
pub(crate) use self::stream::StreamJoin;
pub use self::table::JoinTable;
pub(crate) use self::temporal::TemporalJoin;
