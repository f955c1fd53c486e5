//! Windows of any shape: an [`Assigner`] puts rows in them, a [`WindowTrigger`] says when one is computed, and an
//! [`Evictor`] may take rows out before or after that.

mod parts;
mod processor;

use std::time::Duration;

use rillway_connector::EventTime;
use serde::{Deserialize, Serialize};

pub use self::parts::{CountWindows, KeepLast, TimeWindows, Triggers};
pub use self::processor::{CustomWindows, Windowed};
use super::UserResult;

/// A group of one key's rows. Windows are the same if all their fields are.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Window {
    /// Whatever else tells it from the key's other windows.
    pub label: String,
    /// Where it starts, in the assigner's own unit.
    pub start: i64,
    /// Where it ends.
    pub end: i64,
    /// When it is complete.
    pub close: Close,
}

/// When a window is complete. Whatever this says, every window is complete once the stream ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Close {
    /// When the watermark reaches this.
    At(EventTime),
    /// When it has had this many rows.
    AfterRows(u64),
    /// When its trigger says.
    ByTrigger,
}

/// Where a row stands in its key's stream.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Place {
    /// How many rows the key had before it, if the assigner [counts rows](Assigner::counts_rows), and else 0.
    pub index: u64,
    /// Its event time.
    pub time: Option<EventTime>,
}

/// Puts rows in windows.
pub trait Assigner<Row>: Send + Sync + 'static {
    /// The windows that hold `row`.
    fn assign(&self, row: &Row, place: Place) -> UserResult<Vec<Window>>;

    /// Whether it needs [`Place::time`], so that running it without an event time is a mistake.
    fn needs_time(&self) -> bool {
        false
    }

    /// Whether it needs [`Place::index`], which takes a counter for each key until the stream ends.
    fn counts_rows(&self) -> bool {
        false
    }
}

/// What has just happened to a window.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a, Row> {
    /// It got a row, and was not complete after it.
    Row(&'a Row),
    /// It is complete.
    Complete,
    /// It got a row after it was complete, within the allowed lateness.
    LateRow(&'a Row),
    /// The time that the trigger asked to be woken at has come.
    Woken,
}

/// What a trigger knows of a window.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tally {
    /// How many rows it has had.
    pub rows: u64,
    /// How many of them came since it last fired.
    pub new_rows: u64,
    /// How often it has fired.
    pub firings: u64,
    /// The processing time at which it is to be woken.
    pub wakes_at: Option<EventTime>,
    /// Whether it is complete.
    pub is_complete: bool,
}

/// What to do with a window.
#[derive(Debug, Clone, Copy, Default)]
pub struct Decision {
    /// Compute it now.
    pub fire: bool,
    /// Then forget its rows, so that the next firing has only newer ones.
    pub purge: bool,
    /// Then end it. A later row would start it anew.
    pub close: bool,
    /// Ask again after this much processing time, unless an earlier request is pending.
    pub wake_in: Option<Duration>,
}

/// Says when a window is computed.
pub trait WindowTrigger<Row>: Send + Sync + 'static {
    /// What to do about `event`.
    fn decide(&self, event: Event<'_, Row>, window: &Window, tally: &Tally) -> Decision;
}

/// Takes rows out of a window for good, around each firing.
pub trait Evictor<Row>: Send + Sync + 'static {
    /// Runs before the window function.
    fn before(&self, _rows: &mut Vec<Row>, _window: &Window) {}

    /// Runs after it.
    fn after(&self, _rows: &mut Vec<Row>, _window: &Window) {}
}

/// When a firing is, next to its window's completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    /// Before it.
    Early,
    /// At it.
    OnTime,
    /// After it.
    Late,
}

/// One computation of a window.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Firing<'a> {
    /// The window.
    pub window: &'a Window,
    /// When this is.
    pub timing: Timing,
    /// How often the window fired before.
    pub index: u64,
}
