//! Stateful functions that take many keys in one call, as Arrow data. This suits code in another process, for which a
//! call is dear.
//!
//! The state is typed: each [`Variable`] is a table of the key, its ids, an expiry and its values.

mod operator;
mod round;

use std::any::Any;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Fields;

pub(super) use self::operator::BulkOperator;
pub use self::round::{Phase, Round};
use super::UserResult;

/// Code that runs for many keys at once, with state that is kept exactly once.
///
/// In each epoch it gets the initial rows, then the stream's rows, and then the due timers. Within each of those
/// phases, a key is in only one [`Round`].
pub trait BulkFunction: Any + Send + Sync {
    /// What it stores. It is asked once, when a query starts.
    fn variables(&self) -> UserResult<Vec<Variable>>;

    /// What its timers go by, if it has any. They are in a table after those of the variables, whose only column
    /// after the key is an id: the time in microseconds. Under event time, late rows are counted and dropped.
    fn clock(&self) -> Option<TimerClock>;

    /// The output column that later operators take as event time. A row that is already late there is an error.
    fn output_time(&self) -> Option<usize>;

    /// Runs one round. Nothing is written until it returns, so it may start over as often as it likes.
    fn call(&self, round: &Round<'_>) -> UserResult<Answer>;
}

/// What makes a timer due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimerClock {
    /// The watermark.
    EventTime,
    /// The epoch's processing time.
    ProcessingTime,
}

/// A table of state. After the key, its columns are the ids, the processing time in microseconds at which the row is
/// forgotten or a null, and the values.
#[derive(Debug, Clone)]
pub struct Variable {
    /// Its name, of at most 60 bytes. A function's only variable may have an empty one.
    pub name: String,
    /// What tells a key's rows apart. Without any, a key has one row.
    pub ids: Fields,
    /// What is stored. Without any, it says that an earlier version's variable of this name is to be dropped.
    pub values: Fields,
}

/// What a round comes to.
#[derive(Debug, Default)]
pub struct Answer {
    /// The rows of the result.
    pub output: Vec<RecordBatch>,
    /// The changes to the state, in order.
    pub writes: Vec<Write>,
}

/// A change to some rows of one table.
#[derive(Debug)]
pub struct Write {
    /// The table's place among the variables.
    pub table: usize,
    /// What is done.
    pub action: Action,
    /// For each row, the place of its key in the round.
    pub keys: Vec<u32>,
    /// The columns after the key, as far as the action needs them.
    pub columns: Vec<ArrayRef>,
}

/// What a [`Write`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Removes all rows of the keys.
    Clear,
    /// Removes the rows with these ids.
    Delete,
    /// Stores whole rows.
    Put,
}
