//! Ready-made assigners, triggers and evictors.

use std::time::Duration;

use rillway_connector::EventTime;
use rillway_planner::plan::Windows;

use super::{Assigner, Close, Decision, Event, Evictor, Place, Tally, Window, WindowTrigger};
use crate::processor::UserResult;

/// The most windows that one row may be in.
const MAX_WINDOWS_PER_ROW: i64 = 100_000;

/// The start and end of each window of `size`, one every `slide`, that holds `position`.
fn spans(position: i64, size: i64, slide: i64) -> UserResult<impl Iterator<Item = (i64, i64)>> {
    if slide <= 0 || slide > size || size / slide > MAX_WINDOWS_PER_ROW {
        return Err(format!(
            "a window's slide must be above zero, at most its size, and at least a {MAX_WINDOWS_PER_ROW}th of it"
        )
        .into());
    }
    let last = Windows { size, slide, offset: 0 }.last_end(position.saturating_add(size));
    let ends =
        std::iter::successors(Some(last), move |end| end.checked_sub(slide)).take_while(move |&end| end > position);
    Ok(ends.map(move |end| (end.saturating_sub(size), end)))
}

/// Windows of a number of rows. A window's start and end count the key's rows from 0.
#[derive(Debug, Clone, Copy)]
pub struct CountWindows {
    size: u32,
    slide: u32,
}

impl CountWindows {
    /// Windows of `size` rows, one after the other.
    pub fn tumbling(size: u32) -> Self {
        Self { size, slide: size }
    }

    /// Windows of `size` rows, one starting at every `slide`th row.
    pub fn sliding(size: u32, slide: u32) -> Self {
        Self { size, slide }
    }
}

impl<Row> Assigner<Row> for CountWindows {
    fn assign(&self, _row: &Row, place: Place) -> UserResult<Vec<Window>> {
        let spans = spans(place.index as i64, self.size.into(), self.slide.into())?.filter(|(start, _)| *start >= 0);
        Ok(spans
            .map(|(start, end)| Window { label: String::new(), start, end, close: Close::AfterRows(self.size.into()) })
            .collect())
    }

    fn counts_rows(&self) -> bool {
        true
    }
}

/// Windows of event time, aligned as SQL's are. A window's start and end are microseconds. A row without a time is in none.
#[derive(Debug, Clone, Copy)]
pub struct TimeWindows {
    size: Duration,
    slide: Duration,
}

impl TimeWindows {
    /// Windows of `size`, one after the other.
    pub fn tumbling(size: Duration) -> Self {
        Self { size, slide: size }
    }

    /// Windows of `size`, one starting every `slide`.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self { size, slide }
    }
}

impl<Row> Assigner<Row> for TimeWindows {
    fn assign(&self, _row: &Row, place: Place) -> UserResult<Vec<Window>> {
        let Some(time) = place.time else { return Ok(Vec::new()) };
        let spans = spans(time.0, self.size.as_micros().try_into()?, self.slide.as_micros().try_into()?)?;
        Ok(spans
            .map(|(start, end)| Window { label: String::new(), start, end, close: Close::At(EventTime(end)) })
            .collect())
    }

    fn needs_time(&self) -> bool {
        true
    }
}

/// Fires when a window is complete and for each late row, and if asked to, early as well.
#[derive(Debug, Clone, Copy, Default)]
pub struct Triggers {
    early_rows: Option<u64>,
    early_interval: Option<Duration>,
    purges: bool,
}

impl Triggers {
    /// Fires early after every `rows` new rows.
    #[must_use]
    pub fn early_every_rows(self, rows: u64) -> Self {
        Self { early_rows: Some(rows), ..self }
    }

    /// Fires early when a new row has waited for `interval` of processing time.
    #[must_use]
    pub fn early_after(self, interval: Duration) -> Self {
        Self { early_interval: Some(interval), ..self }
    }

    /// Gives each firing only the rows that came since the last.
    #[must_use]
    pub fn purging(self) -> Self {
        Self { purges: true, ..self }
    }
}

impl<Row> WindowTrigger<Row> for Triggers {
    fn decide(&self, event: Event<'_, Row>, _window: &Window, tally: &Tally) -> Decision {
        let (fire, wake_in) = match event {
            Event::Row(_) => (self.early_rows.is_some_and(|rows| tally.new_rows >= rows), self.early_interval),
            Event::Woken => (tally.new_rows > 0, None),
            Event::Complete | Event::LateRow(_) => (true, None),
        };
        Decision { fire, purge: fire && self.purges, close: false, wake_in }
    }
}

/// Keeps only a window's last rows, before the window function sees them.
#[derive(Debug, Clone, Copy)]
pub struct KeepLast(pub usize);

impl<Row> Evictor<Row> for KeepLast {
    fn before(&self, rows: &mut Vec<Row>, _window: &Window) {
        rows.drain(..rows.len().saturating_sub(self.0));
    }
}
