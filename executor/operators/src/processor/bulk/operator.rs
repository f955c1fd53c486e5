//! Cuts one partition's share of an epoch into rounds.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::min;
use arrow::datatypes::{DataType, Fields, Schema};
use rillway_connector::EventTime;
use rillway_state::{Table, TableSpec};

use super::{BulkFunction, Phase, Round, TimerClock, Variable};
use crate::chunk::{BATCH_ROWS, Layout, batch, concat, emit, numbers_in, rows_of, take_columns, times};
use crate::expiry::forget;
use crate::key_index::{Buckets, KeyIndex};
use crate::operator::{OnTime, Site};
use crate::processor::Columns;
use crate::{Collector, Error, Operator, Output, Result, Task, Tick};

/// A round takes no further key once it has this many rows.
const ROUND_ROWS: usize = 65_536;
/// Three times this, for a name that is all escapes, still fits in a file's name.
const MAX_NAME: usize = 60;

pub(in crate::processor) struct BulkOperator {
    function: Arc<dyn BulkFunction>,
    columns: Columns,
    site: Site,
    lag: i64,
    variables: Vec<TableSpec>,
}

impl BulkOperator {
    pub(in crate::processor) fn new(
        function: Arc<dyn BulkFunction>,
        columns: Columns,
        site: Site,
        lag: i64,
    ) -> Result<Self> {
        let variables = function.variables().map_err(|error| Error::Failed(error.to_string()))?;
        let variables = variables.iter().map(|variable| table(&site, variable)).collect::<Result<_>>()?;
        Ok(Self { function, columns, site, lag, variables })
    }

    /// Runs `rows`, which start with their key and end in `fields`.
    fn phase(&self, phase: Phase, rows: &RecordBatch, fields: &Fields, task: &mut Task, out: Output<'_>) -> Result<()> {
        if rows.num_rows() == 0 {
            return Ok(());
        }
        let (keys, tick) = (&rows.columns()[..self.site.keys], task.tick);
        let values = &rows.columns()[rows.num_columns() - fields.len()..];
        let fields = fields.iter().zip(values).map(|(field, column)| {
            field.as_ref().clone().with_data_type(column.data_type().clone()).with_nullable(true)
        });
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let index = KeyIndex::new(keys)?;
        let mut of_key = Buckets::new(&index.groups, index.len(), |_| true);
        let mut watermark = tick.previous_watermark;
        if phase == Phase::Timers {
            let times = numbers_in(rows, self.site.keys);
            (of_key, watermark) = (of_key.sorted_by(|row| times[row]), tick.watermark);
        }

        let mut groups = of_key.iter().peekable();
        while groups.peek().is_some() {
            let (mut firsts, mut picks, mut ends) = (Vec::new(), Vec::new(), Vec::new());
            while let Some(group) = groups.next_if(|_| picks.len() < ROUND_ROWS && ends.len() < BATCH_ROWS) {
                firsts.push(group[0]);
                picks.extend_from_slice(group);
                ends.push(picks.len() as u32);
            }
            let round = Round {
                phase,
                keys: take_columns(keys, &firsts)?,
                rows: batch(&schema, take_columns(values, &picks)?, picks.len())?,
                ends,
                watermark: watermark.minus(self.lag),
                tick,
                tables: task.tables,
            };
            let answer = self.function.call(&round).map_err(|error| Error::Failed(error.to_string()))?;
            let keys = round.keys;
            answer.writes.iter().try_for_each(|write| write.apply(&keys, task.tables))?;
            for rows in answer.output {
                let rows = batch(&self.site.output, rows.columns().to_vec(), rows.num_rows())?;
                self.check_times(&rows, &tick)?;
                emit(&rows, false, out)?;
            }
        }
        Ok(())
    }

    /// Later operators would drop such a row, although no source was late.
    fn check_times(&self, rows: &RecordBatch, tick: &Tick) -> Result<()> {
        let (Some(column), watermark) = (self.function.output_time(), tick.previous_watermark.minus(self.lag)) else {
            return Ok(());
        };
        match min(times(rows, column)) {
            Some(earliest) if earliest <= watermark.0 => Err(Error::Failed(format!(
                "a function gave a row whose event time `{}` is {} ms after 1970, and the watermark had already come \
                 to {} ms. Give each row the time of an input row or of its timer",
                self.columns.output.field(column).name(),
                earliest / 1000,
                watermark.0 / 1000
            ))),
            _ => Ok(()),
        }
    }
}

fn key_layout(site: &Site) -> Layout {
    Layout::default().like("key", &site.inputs[0].fields()[..site.keys])
}

fn table(site: &Site, Variable { name, ids, values }: &Variable) -> Result<TableSpec> {
    if name.len() > MAX_NAME {
        return Err(Error::Failed(format!("the name of the state `{name}` is over {MAX_NAME} bytes long. Shorten it")));
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let escaped =
        name.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!(".{byte:02x}") });
    let add = |layout, fields: &Fields| {
        fields.iter().fold(layout, |layout: Layout, field| layout.with(field.name(), field.data_type().clone()))
    };
    let layout = add(add(key_layout(site), ids).with("_expiry", DataType::Int64), values);
    let part = format!("{}{}", if values.is_empty() { "deleted-" } else { "" }, escaped.collect::<String>());
    let spec = site.table(&part, layout.finish());
    Ok(spec.with_id(ids.len()).expiring_by(Some(site.keys + ids.len())))
}

impl Operator for BulkOperator {
    fn tables(&self) -> Vec<TableSpec> {
        let timers = self.function.clock().map(|clock| {
            let name = if clock == TimerClock::EventTime { "event-timers" } else { "clock-timers" };
            let schema = key_layout(&self.site).with("time", DataType::Int64).finish();
            self.site.table(name, schema).with_id(1).expiring_by(Some(self.site.keys))
        });
        self.variables.iter().cloned().chain(timers).collect()
    }

    fn collector(&self, input: usize, tick: &Tick) -> Result<Box<dyn Collector + '_>> {
        let drops_late_rows = input == 0 && self.function.clock() == Some(TimerClock::EventTime);
        Ok(Box::new(OnTime::new(drops_late_rows.then_some((self.site.keys, self.lag)), tick)))
    }

    fn process(&self, mut task: Task<'_>, out: Output<'_>) -> Result<()> {
        let (tick, inputs) = (task.tick, std::mem::take(&mut task.inputs));
        for table in &mut task.tables[..self.variables.len()] {
            forget(table, tick.processing_time.0)?;
        }
        if let Some(chunks) = inputs.get(1) {
            let rows = rows_of(&self.site.inputs[1], chunks)?;
            self.phase(Phase::Initial, &rows, &self.columns.initial, &mut task, out)?;
        }
        self.phase(Phase::Rows, &rows_of(&self.site.inputs[0], &inputs[0])?, &self.columns.input, &mut task, out)?;

        let limit = match self.function.clock() {
            None => return Ok(()),
            Some(TimerClock::ProcessingTime) if tick.watermark != EventTime::MAX => tick.processing_time,
            Some(_) => tick.watermark.minus(self.lag),
        };
        let (timers, mut due) = (&mut task.tables[self.variables.len()], Vec::new());
        while let Some(rows) = timers.expire(limit.0)? {
            due.push(rows);
        }
        let due = concat(&timers.spec().schema, &due)?;
        self.phase(Phase::Timers, &due, &due.schema().fields()[self.site.keys..].into(), &mut task, out)
    }

    fn wakes_at(&self, tables: &[Table]) -> Option<EventTime> {
        let timers = tables.last().filter(|_| self.function.clock() == Some(TimerClock::ProcessingTime));
        timers?.store().next_expiry().map(EventTime)
    }
}
