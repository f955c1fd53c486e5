//! Stateful functions that users write: a [`StatefulProcessor`] with value, list and map state and timers, and the
//! simpler forms that are built on it.
//!
//! Keys, rows and state are plain Rust types that `serde` can read or write. A row is a struct whose fields are named
//! as its columns are, or a tuple. A timestamp is an `i64` of microseconds, a date an `i32` of days, and a decimal an
//! `f64` or a `String`. State is stored as JSON, and its type may gain fields, which then start at zero.

pub mod bulk;
mod cells;
mod context;
mod finite;
mod groups;
mod keyed;
mod lenient;
mod operator;
mod rows;
mod variables;
pub mod windows;

use rillway_connector::EventTime;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::context::{Context, State};
pub use self::groups::{FlatMapGroups, GroupState};
use self::operator::ProcessorOperator;
pub(crate) use self::operator::custom;
pub use self::operator::{Columns, Processor};
pub use self::rows::{read_rows, write_rows};
pub use self::variables::{ListState, MapState, ValueState};

/// Why a user's function failed. It stops the query, with the key in the message, and nothing of that epoch counts.
pub type UserError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a user's function.
pub type UserResult<T = ()> = Result<T, UserError>;

/// A time at which to be called back. A key has at most one timer for each time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// It fires when the watermark reaches this.
    EventTime(EventTime),
    /// It fires in the first epoch whose processing time reaches this.
    ProcessingTime(EventTime),
}

/// Code that runs for each key, with state that is kept exactly once.
///
/// In each epoch every key with rows gets one call of [`on_rows`](Self::on_rows), and then its due timers fire in order.
/// When the stream ends, by a drain or in a batch run, all timers fire.
pub trait StatefulProcessor: Send + Sync + 'static {
    /// The key: the value of its only column, or a tuple or struct of its columns.
    type Key: DeserializeOwned;
    /// A row of the stream.
    type Input: DeserializeOwned;
    /// A row of the initial state. Without one, use `()`.
    type Initial: DeserializeOwned;
    /// A row of the result.
    type Output: Serialize;

    /// Whether rows behind the watermark are passed on too. Otherwise they are counted and dropped.
    const TAKES_LATE_ROWS: bool = false;

    /// Takes one epoch's rows of `key`: in event-time order if there is an event time, and else as they came.
    fn on_rows(&self, key: &Self::Key, rows: Vec<Self::Input>, context: &mut Context<'_, Self::Output>) -> UserResult;

    /// Takes a timer of `key` that has fallen due.
    fn on_timer(&self, _key: &Self::Key, _timer: Timer, _context: &mut Context<'_, Self::Output>) -> UserResult {
        Ok(())
    }

    /// Takes the initial rows of `key`, before any row of the stream, once in the life of a checkpoint.
    fn on_initial_state(
        &self,
        _key: &Self::Key,
        _rows: Vec<Self::Initial>,
        _context: &mut Context<'_, Self::Output>,
    ) -> UserResult {
        Err("an initial state was given, but on_initial_state is not implemented".into())
    }
}
