//! Runs a chain of stateless steps on a chunk.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::kernels::numeric::neg;
use arrow::compute::{filter_record_batch, max};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::expressions::Column;
use rillway_connector::{EventTime, Wanted};
use rillway_planner::plan::{Expression, Lateness, Step};

use crate::chunk::{batch, is_due, keep, times};
use crate::dictionaries::{self, packed_batch, unpacked};
use crate::unnest::Unnest;
use crate::{Chunk, Error, JoinTable, Output, Result, Tick, wanted_by};

/// Steps, each with the schema that it yields.
#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    steps: Vec<(Step, SchemaRef)>,
}

/// What steps need besides their rows, and what they note of them.
#[non_exhaustive]
pub struct StepContext<'a> {
    /// The clocks.
    pub tick: Tick,
    /// The static tables, by their place in the plan.
    pub tables: &'a HashMap<usize, Arc<JoinTable>>,
    /// Event times after this do not move the watermark.
    pub horizon: EventTime,
    /// The greatest event time seen, up to the horizon.
    pub max_event_time: Option<EventTime>,
    /// How many rows were beyond the horizon.
    pub beyond_horizon: u64,
    /// How many rows have passed each place, by the number of steps still to come there.
    pub passed: Vec<u64>,
}

impl<'a> StepContext<'a> {
    /// A context without a horizon, that has seen no rows.
    pub fn new(tick: Tick, tables: &'a HashMap<usize, Arc<JoinTable>>) -> Self {
        Self { tick, tables, horizon: EventTime::MAX, max_event_time: None, beyond_horizon: 0, passed: Vec::new() }
    }

    fn make_room(&mut self, steps: usize) {
        self.passed.resize(self.passed.len().max(steps + 1), 0);
    }

    fn observe(&mut self, rows: &RecordBatch, column: usize) {
        let times = times(rows, column);
        let mut latest = max(times);
        if latest > Some(self.horizon.0) {
            self.beyond_horizon += times.iter().flatten().filter(|&time| time > self.horizon.0).count() as u64;
            latest = times.iter().flatten().filter(|&time| time <= self.horizon.0).max();
        }
        self.max_event_time = self.max_event_time.max(latest.map(EventTime));
    }
}

impl Pipeline {
    /// The same steps, after one more.
    #[must_use]
    pub fn preceded_by(&self, step: Step, schema: SchemaRef) -> Self {
        Self { steps: [(step, schema)].into_iter().chain(self.steps.iter().cloned()).collect() }
    }

    /// Whether it is faster on text that comes as `Dictionary(Int32, Utf8)`, which it takes in any column.
    pub fn prefers_dictionaries(&self) -> bool {
        self.steps.iter().any(|(step, _)| dictionaries::gains(step))
    }

    /// Which rows of an input with the columns `names` can have any effect. A filter counts only if nothing but a
    /// choice of columns comes before it: a watermark, for one, must see every row.
    pub fn wanted<'a>(&self, mut names: Vec<&'a str>) -> Wanted {
        for (step, _) in &self.steps {
            let name_of = |expr: &Expression| Some(names[expr.downcast_ref::<Column>()?.index()]);
            let chosen: Option<Vec<&'a str>> = match step {
                Step::Filter { predicate, .. } => return wanted_by(predicate, &names),
                Step::Project(exprs) => exprs.iter().map(name_of).collect(),
                _ => None,
            };
            let Some(chosen) = chosen else { break };
            names = chosen;
        }
        Wanted::Anything
    }

    /// Counts `rows` that are not [wanted](Self::wanted), as if they had come as far as the filter.
    pub fn pass_over(&self, rows: u64, context: &mut StepContext<'_>) {
        let Some(filter) = self.steps.iter().position(|(step, _)| matches!(step, Step::Filter { .. })) else { return };
        context.make_room(self.steps.len());
        context.passed[self.steps.len() - filter..=self.steps.len()].iter_mut().for_each(|count| *count += rows);
    }

    /// Runs the steps on `chunk`. `out` never gets an empty chunk.
    pub fn run(&self, chunk: Chunk, context: &mut StepContext<'_>, out: Output<'_>) -> Result<()> {
        context.make_room(self.steps.len());
        run(&self.steps, chunk, context, out)
    }
}

fn run(steps: &[(Step, SchemaRef)], mut chunk: Chunk, context: &mut StepContext<'_>, out: Output<'_>) -> Result<()> {
    for (place, (step, schema)) in steps.iter().enumerate() {
        chunk.rows = unpacked(chunk.rows, |column| dictionaries::takes(step, column))?;
        let (rows, count) = (&chunk.rows, chunk.rows.num_rows());
        if count == 0 {
            return Ok(());
        }
        context.passed[steps.len() - place] += count as u64;
        let tables = context.tables;
        let mut rest = |chunk: Chunk| run(&steps[place + 1..], chunk, context, out);
        match step {
            Step::Watermark(column) => context.observe(rows, *column),
            Step::Project(exprs) => chunk.rows = project(exprs, rows, schema)?,
            Step::Filter { predicate, output } => {
                let passes = predicate.evaluate(rows)?.into_array(count)?;
                let Some(passes) = passes.as_boolean_opt() else { return Ok(()) };
                let kept = filter_record_batch(&rows.project(output)?, passes)?;
                chunk.rows = packed_batch(schema, kept.columns().to_vec(), passes.true_count())?;
            }
            Step::Expand(projections) => {
                return projections
                    .iter()
                    .try_for_each(|exprs| rest(Chunk { rows: project(exprs, rows, schema)?, ..chunk }));
            }
            Step::Unnest { lists, structs, nulls } => {
                return Unnest { lists, structs, nulls: *nulls, output: schema }.run(&chunk, &mut rest);
            }
            Step::TableJoin(join) => {
                let table =
                    tables.get(&join.table).ok_or_else(|| Error::Failed("a static table was not loaded".to_owned()))?;
                return table.probe(join, &chunk, schema, &mut rest);
            }
            Step::Negate(columns) if chunk.retracts => {
                let signed = rows.columns().iter().enumerate();
                let signed =
                    signed.map(|(at, column)| if columns.contains(&at) { neg(column) } else { Ok(column.clone()) });
                chunk = Chunk::insert(batch(schema, signed.collect::<Result<_, _>>()?, count)?);
            }
            Step::KeepInserts if chunk.retracts => return Ok(()),
            Step::Negate(_) | Step::KeepInserts => {}
            Step::Late { column, rule } => chunk.rows = late_rows(rows, *column, *rule, &context.tick)?,
        }
    }
    context.passed[0] += chunk.rows.num_rows() as u64;
    if chunk.rows.num_rows() == 0 { Ok(()) } else { out(Chunk { rows: unpacked(chunk.rows, |_| false)?, ..chunk }) }
}

fn project(exprs: &[Expression], rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = exprs.iter().map(|expr| expr.evaluate(rows)?.into_array(rows.num_rows()));
    packed_batch(schema, columns.collect::<Result<_, _>>()?, rows.num_rows())
}

fn late_rows(rows: &RecordBatch, column: usize, rule: Lateness, tick: &Tick) -> Result<RecordBatch> {
    let (times, watermark) = (times(rows, column), tick.previous_watermark.minus(rule.lag).0);
    match rule.windows.map(|windows| windows.last_end(watermark)) {
        Some(last_closed) => keep(rows, |row| times.is_valid(row) && times.value(row) < last_closed),
        None => keep(rows, |row| is_due(times, row, watermark)),
    }
}
