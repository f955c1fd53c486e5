//! A processor's tables, and the writes that its keys gather for them.
//!
//! Values are read for all of an epoch's keys at once. Lists and maps have a row for each item, and are read only when
//! the function asks, so that adding to a long one costs no more than adding to a short one.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use rillway_state::{Table, TableSpec};

use crate::Result;
use crate::chunk::{Layout, numbers, take_columns};
use crate::operator::Site;

pub(super) const VALUES: usize = 0;
pub(super) const ITEMS: usize = 1;
pub(super) const EVENT_TIMERS: usize = 2;
pub(super) const CLOCK_TIMERS: usize = 3;

/// A value as JSON, and the processing time at which it is forgotten.
#[derive(Debug, Clone)]
pub(super) struct Stored {
    pub(super) json: String,
    pub(super) expiry: Option<i64>,
}

pub(super) fn tables(site: &Site) -> Vec<TableSpec> {
    let key = Layout::default().like("key", &site.inputs[0].fields()[..site.keys]);
    let stored = |layout: Layout| layout.with("value", DataType::Utf8).with("expiry", DataType::Int64).finish();
    let variable = key.clone().with("variable", DataType::Utf8);
    let items = TableSpec::new(
        format!("{}-items", site.name),
        stored(variable.clone().with("item", DataType::Utf8)),
        site.keys + 1,
    );
    let timers = |part| {
        site.table(part, key.clone().with("time", DataType::Int64).finish()).with_id(1).expiring_by(Some(site.keys))
    };
    vec![
        site.table("values", stored(variable)).with_id(1).expiring_by(Some(site.keys + 2)),
        items.with_id(1).routed_by(site.routing).expiring_by(Some(site.keys + 3)),
        timers("event_timers"),
        timers("clock_timers"),
    ]
}

/// Changes to make, each with the position of its key. No two are to the same row.
#[derive(Default)]
pub(super) struct Writes {
    /// The key, the variable, the item unless it is a value, and what to store, if anything.
    pub(super) cells: Vec<(u32, String, Option<String>, Option<Stored>)>,
    /// The key, the table, the time, and whether the timer is set.
    pub(super) timers: Vec<(u32, usize, i64, bool)>,
}

pub(super) fn texts<'a>(values: impl Iterator<Item = &'a str>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(Vec::from_iter(values)))
}

impl Writes {
    pub(super) fn apply(self, keys: &[ArrayRef], tables: &mut [Table]) -> Result<()> {
        for (table, is_put) in [(VALUES, false), (VALUES, true), (ITEMS, false), (ITEMS, true)] {
            let cells =
                || self.cells.iter().filter(|cell| cell.2.is_some() == (table == ITEMS) && cell.3.is_some() == is_put);
            let mut columns = take_columns(keys, &Vec::from_iter(cells().map(|cell| cell.0)))?;
            columns.push(texts(cells().map(|cell| cell.1.as_str())));
            columns.extend((table == ITEMS).then(|| texts(cells().filter_map(|cell| cell.2.as_deref()))));
            if is_put {
                let stored = || cells().filter_map(|cell| cell.3.as_ref());
                columns.push(texts(stored().map(|stored| stored.json.as_str())));
                columns.push(numbers(Vec::from_iter(stored().map(|stored| stored.expiry))));
                tables[table].put(columns)?;
            } else {
                tables[table].delete(&columns)?;
            }
        }
        for (table, is_set) in
            [(EVENT_TIMERS, false), (EVENT_TIMERS, true), (CLOCK_TIMERS, false), (CLOCK_TIMERS, true)]
        {
            let timers = || self.timers.iter().filter(|timer| timer.1 == table && timer.3 == is_set);
            let mut columns = take_columns(keys, &Vec::from_iter(timers().map(|timer| timer.0)))?;
            columns.push(numbers(Vec::from_iter(timers().map(|timer| timer.2))));
            if is_set { tables[table].put(columns)? } else { tables[table].delete(&columns)? }
        }
        Ok(())
    }
}
