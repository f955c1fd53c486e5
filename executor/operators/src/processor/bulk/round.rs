//! One call's keys and rows, and the way to their state.

use arrow::array::{ArrayRef, RecordBatch};
use rillway_connector::EventTime;
use rillway_state::Table;

use super::{Action, Write};
use crate::chunk::{conform, take_columns};
use crate::{Error, Result, Tick};

/// What the rows of a round are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Rows of the initial state.
    Initial,
    /// Rows of the stream, as they came.
    Rows,
    /// The times of due timers, in order. They have left their table.
    Timers,
}

/// Some keys, each with all its rows of one phase.
pub struct Round<'a> {
    /// What the rows are.
    pub phase: Phase,
    /// The columns of the keys.
    pub keys: Vec<ArrayRef>,
    /// The rows, key by key.
    pub rows: RecordBatch,
    /// Where the rows of each key end.
    pub ends: Vec<u32>,
    /// For timers, the watermark after the epoch. Otherwise the one from before it, which decided what was late.
    pub watermark: EventTime,
    pub(super) tick: Tick,
    pub(super) tables: &'a [Table],
}

impl Round<'_> {
    /// The epoch's processing time.
    pub fn processing_time(&self) -> EventTime {
        self.tick.processing_time
    }

    /// The epoch and a number. Counting up from that, a round has 2³⁰ pairs that follow all that its keys had before.
    pub fn first_arrival(&self) -> (u64, u64) {
        (self.tick.epoch.0, self.tick.first_arrival() | (self.phase as u64) << 30)
    }

    /// The stored rows of the keys at `places`: all of them, or for each place the one with these `ids`. It gives the
    /// place of each row's key, and the columns after the key.
    pub fn read(&self, table: usize, places: &[u32], ids: &[ArrayRef]) -> Result<(Vec<u32>, RecordBatch)> {
        let table = self.tables.get(table).ok_or_else(unfit)?;
        let wanted = columns_for(table, &self.keys, places, ids)?;
        let found = match wanted.len() {
            _ if ids.is_empty() => table.get(&wanted)?,
            width if width == table.spec().identity_columns() => table.store().get_exact(&wanted)?,
            _ => return Err(unfit()),
        };
        let rows = found.rows.project(&Vec::from_iter(self.keys.len()..found.rows.num_columns()))?;
        Ok((found.keys.iter().map(|&asked| places[asked]).collect(), rows))
    }
}

impl Write {
    pub(super) fn apply(&self, keys: &[ArrayRef], tables: &mut [Table]) -> Result<()> {
        let table = tables.get_mut(self.table).ok_or_else(unfit)?;
        let columns = columns_for(table, keys, &self.keys, &self.columns)?;
        match self.action {
            Action::Clear => table.delete(table.get(&columns[..keys.len()])?.rows.columns())?,
            Action::Delete => table.delete(&columns)?,
            Action::Put => table.put(columns)?,
        }
        Ok(())
    }
}

/// The keys at `places` and then `rest`, in the types of `table`.
fn columns_for(table: &Table, keys: &[ArrayRef], places: &[u32], rest: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let fields = table.spec().schema.fields();
    let fits = keys.len() + rest.len() <= fields.len()
        && places.iter().all(|&place| (place as usize) < keys[0].len())
        && rest.iter().all(|column| column.len() == places.len());
    if !fits {
        return Err(unfit());
    }
    let columns = take_columns(keys, places)?.into_iter().chain(rest.iter().cloned());
    columns.zip(fields).map(|(column, field)| conform(column, field.data_type())).collect()
}

fn unfit() -> Error {
    Error::Failed("a function used state that it had not declared when the query started".to_owned())
}
