//! Calls a user's processor for each key of one partition, in one epoch.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Fields, Int64Type};
use arrow::util::display::array_value_to_string;
use rillway_connector::EventTime;
use rillway_state::Table;
use serde::de::DeserializeOwned;

use super::cells::{CLOCK_TIMERS, EVENT_TIMERS, ITEMS, Stored, VALUES, Writes};
use super::context::timer_in;
use super::rows::{read_row, write_rows};
use super::{Context, ProcessorOperator, State, StatefulProcessor, Timer, UserResult};
use crate::chunk::{BATCH_ROWS, batch, concat, emit, numbers_in, rows_of, times};
use crate::expiry::forget;
use crate::key_index::{Buckets, KeyIndex};
use crate::{Error, Output, Result, Task, Tick};

/// How many timers that timers have set may fire for one key once the stream has ended, when every timer is due.
const MAX_FINAL_TIMERS: usize = 100_000;

/// A processor, with its types hidden.
pub(super) trait Keyed: Send + Sync {
    fn process(&self, operator: &ProcessorOperator, task: Task<'_>, out: Output<'_>) -> Result<()>;
}

impl<P: StatefulProcessor> Keyed for P {
    fn process(&self, operator: &ProcessorOperator, task: Task<'_>, out: Output<'_>) -> Result<()> {
        let (site, tick) = (&operator.site, task.tick);
        let has_ended = tick.watermark == EventTime::MAX;
        let mut run = Run::<P> {
            operator,
            tables: task.tables,
            tick,
            appended: tick.first_arrival(),
            late: task.late,
            output: Vec::new(),
        };
        for table in [VALUES, ITEMS] {
            forget(&mut run.tables[table], tick.processing_time.0)?;
        }

        if let Some(chunks) = task.inputs.get(1).filter(|chunks| !chunks.is_empty()) {
            let rows = rows_of(&site.inputs[1], chunks)?;
            let (keys, of_key) = run.group(&rows)?;
            run.pass(&keys, tick.previous_watermark, out, |key, place, context| {
                self.on_initial_state(
                    key,
                    read(&operator.columns.initial, &rows.columns()[site.keys..], of_key.of(place))?,
                    context,
                )
            })?;
        }
        if !task.inputs[0].is_empty() {
            let rows = rows_of(&site.inputs[0], &task.inputs[0])?;
            let ((keys, of_key), times) = (run.group(&rows)?, times(&rows, site.keys));
            let time = |row: usize| times.is_valid(row).then(|| EventTime(times.value(row)));
            let of_key = if operator.has_time { of_key.sorted_by(time) } else { of_key };
            run.pass(&keys, tick.previous_watermark, out, |key, place, context| {
                context.row_times = of_key.of(place).iter().map(|&row| time(row as usize)).collect();
                self.on_rows(
                    key,
                    read(&operator.columns.input, &rows.columns()[site.keys + 1..], of_key.of(place))?,
                    context,
                )
            })?;
        }

        let limits =
            [tick.watermark.minus(operator.lag), if has_ended { EventTime::MAX } else { tick.processing_time }];
        let (rows, timers) = run.due_timers(limits)?;
        if !timers.is_empty() {
            let (keys, of_key) = run.group(&rows)?;
            run.pass(&keys, tick.watermark, out, |key, place, context| {
                context.due = of_key.of(place).iter().map(|&row| timers[row as usize]).collect();
                fire(self, key, context, limits)
            })?;
        }
        Ok(())
    }
}

/// Fires a key's due timers in order, and with them those that they set for a later time that is also due.
fn fire<P: StatefulProcessor>(
    processor: &P,
    key: &P::Key,
    context: &mut Context<'_, P::Output>,
    limits: [EventTime; 2],
) -> UserResult {
    let mut chained = 0;
    while let Some(timer) = context.due.pop_first() {
        processor.on_timer(key, timer, context)?;
        let is_due = |other: &Timer| match *other {
            Timer::EventTime(time) => time <= limits[0],
            Timer::ProcessingTime(time) => time <= limits[1],
        };
        let set = context.changed_timers.iter().filter(|(other, is_set)| **is_set && is_due(other));
        let next: Vec<_> = set.map(|(other, _)| *other).filter(|other| *other > timer || context.has_ended()).collect();
        chained += next.len();
        if context.has_ended() && chained > MAX_FINAL_TIMERS {
            return Err("its timers keep setting more after the stream has ended. Stop when has_ended() is true".into());
        }
        for other in next {
            context.changed_timers.remove(&other);
            context.due.insert(other);
        }
    }
    Ok(())
}

fn read<T: DeserializeOwned>(fields: &Fields, columns: &[ArrayRef], rows: &[u32]) -> UserResult<Vec<T>> {
    let read = |&row: &u32| {
        read_row(fields, columns, row as usize).map_err(|error| format!("a row does not fit its type: {error}").into())
    };
    rows.iter().map(read).collect()
}

struct Run<'a, P: StatefulProcessor> {
    operator: &'a ProcessorOperator,
    tables: &'a mut [Table],
    tick: Tick,
    appended: u64,
    late: &'a mut u64,
    output: Vec<P::Output>,
}

impl<P: StatefulProcessor> Run<'_, P> {
    /// The distinct keys of `rows`, and the rows of each.
    fn group(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Buckets)> {
        let keys = &rows.columns()[..self.operator.site.keys];
        let index = KeyIndex::new(keys)?;
        Ok((index.firsts(keys)?, Buckets::new(&index.groups, index.len(), |_| true)))
    }

    /// Takes the due timers out of their tables, and gives each with a row that starts with its key.
    fn due_timers(&mut self, limits: [EventTime; 2]) -> Result<(RecordBatch, Vec<Timer>)> {
        let (mut batches, mut timers) = (Vec::new(), Vec::new());
        for (table, limit) in [EVENT_TIMERS, CLOCK_TIMERS].into_iter().zip(limits) {
            while let Some(rows) = self.tables[table].expire(limit.0)? {
                timers.extend(numbers_in(&rows, self.operator.site.keys).iter().map(|&time| timer_in(table, time)));
                batches.push(rows);
            }
        }
        Ok((concat(&self.tables[EVENT_TIMERS].spec().schema, &batches)?, timers))
    }

    /// Makes one call for each of `keys`, and then writes what they changed.
    fn pass(
        &mut self,
        keys: &[ArrayRef],
        watermark: EventTime,
        out: Output<'_>,
        call: impl Fn(&P::Key, u32, &mut Context<'_, P::Output>) -> UserResult,
    ) -> Result<()> {
        let (found, width) = (self.tables[VALUES].get(keys)?, keys.len());
        let [variables, values] = [width, width + 1].map(|column| found.rows.column(column).as_string::<i32>());
        let expiries = found.rows.column(width + 2).as_primitive::<Int64Type>();
        let (mut writes, mut stored) = (Writes::default(), found.keys.iter().enumerate().peekable());
        for place in 0..keys[0].len() {
            let own = std::iter::from_fn(|| stored.next_if(|(_, key)| **key == place)).map(|(row, _)| {
                let expiry = expiries.is_valid(row).then(|| expiries.value(row));
                (variables.value(row).to_owned(), Stored { json: values.value(row).to_owned(), expiry })
            });
            let state = State {
                tables: self.tables,
                keys: (keys, place),
                epoch: self.tick.epoch,
                now: self.tick.processing_time,
                watermark: watermark.minus(self.operator.lag),
                has_event_time: self.operator.has_time,
                row_times: Vec::new(),
                values: own.collect(),
                changed_values: BTreeSet::new(),
                changed_items: Default::default(),
                appended: &mut self.appended,
                late: self.late,
                changed_timers: Default::default(),
                due: BTreeSet::new(),
                lacks_event_time: false,
            };
            let mut context = Context { state, output: &mut self.output };
            let result = catch_unwind(AssertUnwindSafe(|| {
                let key = read_row(&self.operator.columns.key, keys, place)
                    .map_err(|error| format!("the key does not fit its type: {error}"))?;
                call(&key, place as u32, &mut context)
            }));
            let problem = match result {
                Ok(Ok(())) if context.lacks_event_time => {
                    Some("it set an event-time timer, but was given no event time".to_owned())
                }
                Ok(result) => result.err().map(|error| error.to_string()),
                Err(panic) => {
                    let text =
                        panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
                    Some(format!("it panicked: {}", text.unwrap_or("without a message")))
                }
            };
            if let Some(problem) = problem {
                return Err(Error::Failed(format!(
                    "the function `{}` failed for the key {}: {problem}",
                    self.operator.name,
                    spell(keys, place)
                )));
            }
            context.state.finish(&mut writes);
            if self.output.len() >= BATCH_ROWS {
                self.flush(out)?;
            }
        }
        writes.apply(keys, self.tables)?;
        self.flush(out)
    }

    fn flush(&mut self, out: Output<'_>) -> Result<()> {
        let unfit = |error| {
            Error::Failed(format!(
                "the output of the function `{}` does not fit its schema: {error}",
                self.operator.name
            ))
        };
        let rows = write_rows(&self.operator.columns.output, &std::mem::take(&mut self.output)).map_err(unfit)?;
        emit(&batch(&self.operator.site.output, rows.columns().to_vec(), rows.num_rows())?, false, out)
    }
}

fn spell(keys: &[ArrayRef], row: usize) -> String {
    let value = |column: &ArrayRef| {
        if column.is_null(row) { "null".to_owned() } else { array_value_to_string(column, row).unwrap_or_default() }
    };
    format!("({})", Vec::from_iter(keys.iter().map(value)).join(", "))
}
