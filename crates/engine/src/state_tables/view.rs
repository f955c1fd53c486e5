//! How a state table is shown: under the query's own names, with values in place of accumulators' states.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use rillway_planner::Plan;
use rillway_planner::operation::{Call, Operation, RunningFunction, Stateful};
use rillway_planner::plan::{Expression, Kind, Node, Step};
use rillway_state::TableSpec;
use serde::{Deserialize, Serialize};

use super::catalog::{Names, typeable};
use super::value::{Recipe, evaluate};

/// The microseconds from the year 1 to the year 9999. Operators write a time outside them for "never".
const CALENDAR: Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// What a commit records so that a table can be shown without its job. Nothing depends on it: what cannot be read is
/// passed over, and the stored columns are shown as they are.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Hints {
    pub(super) time_zone: Option<String>,
    /// By stored column, what the query's result calls it, or the aggregate whose state starts there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    aliases: BTreeMap<usize, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    aggregates: BTreeMap<usize, Recipe>,
}

impl Hints {
    pub(super) fn read(recorded: Option<&serde_json::Value>) -> Self {
        recorded.and_then(|recorded| Self::deserialize(recorded).ok()).unwrap_or_default()
    }

    /// Notes `call` over `input`, whose state starts at `*column`, and moves that past it.
    fn add(&mut self, call: &Call, input: &Schema, alias: Option<&String>, column: &mut usize) {
        self.aliases.extend(alias.map(|alias| (*column, alias.clone())));
        self.aggregates.insert(*column, Recipe::of(&call.function, input));
        *column += call.function.state_fields().map_or(0, |fields| fields.len());
    }
}

/// By column, the name that the query's result has for it.
type Aliases = BTreeMap<usize, String>;

/// The hints for each of `tables`, which are those of `plan`.
pub(crate) fn hints(
    plan: &Plan,
    tables: &[rillway_driver::StateTable],
    time_zone: &str,
) -> BTreeMap<String, serde_json::Value> {
    let names = plan.root.schema.fields().iter().map(|field| field.name().clone()).enumerate();
    let mut found = BTreeMap::new();
    gather(&plan.root, names.filter(|(_, name)| typeable(name) == *name).collect(), &mut found);
    let record = |table: &rillway_driver::StateTable| {
        let own = found.remove(&table.spec.name).unwrap_or_default();
        let hints = Hints { time_zone: Some(time_zone.to_owned()), ..own };
        (table.spec.name.clone(), serde_json::to_value(hints).unwrap_or_default())
    };
    tables.iter().map(record).collect()
}

/// Follows `aliases` of the columns of `node` towards the sources, for as long as the values pass unchanged.
fn gather(node: &Node, aliases: Aliases, found: &mut BTreeMap<String, Hints>) {
    let moved = |to: &dyn Fn(usize) -> Option<usize>| {
        aliases.iter().rev().filter_map(|(&column, name)| Some((to(column)?, name.clone()))).collect()
    };
    let below: Aliases = match &node.kind {
        Kind::Step(Step::Project(exprs)) => moved(&|column| passed_on(exprs.get(column)?)),
        Kind::Step(Step::Filter { output, .. }) => moved(&|column| output.get(column).copied()),
        Kind::Step(Step::Watermark(_) | Step::KeepInserts) => moved(&Some),
        Kind::Stateful(stateful) => match stateful.operation {
            Operation::Sort(..) | Operation::Limit(_) | Operation::Materialize | Operation::Net => {
                moved(&|column| Some(column + stateful.keys))
            }
            _ => {
                found.extend(node.inputs.first().and_then(|input| of_operator(stateful, &input.schema, &aliases)));
                Aliases::new()
            }
        },
        _ => Aliases::new(),
    };
    node.inputs.iter().for_each(|input| gather(input, below.clone(), found));
}

fn passed_on(expr: &Expression) -> Option<usize> {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) => passed_on(cast.expr()),
        None => expr.downcast_ref::<Column>().map(Column::index),
    }
}

fn of_operator(stateful: &Stateful, input: &Schema, aliases: &Aliases) -> Option<(String, Hints)> {
    let (calls, head) = match &stateful.operation {
        Operation::Aggregate(aggregate) => (&aggregate.calls, stateful.keys),
        Operation::Session(session) => (&session.calls, stateful.keys + 2),
        Operation::Running(running) => {
            let (mut hints, mut column) = (Hints::default(), stateful.keys);
            for function in &running.functions {
                match function {
                    RunningFunction::Recent(_) => {}
                    RunningFunction::Rank(_) | RunningFunction::DenseRank(_) => column += 1,
                    RunningFunction::Total { call, .. } => hints.add(call, input, None, &mut column),
                }
            }
            return Some((format!("{}-totals", stateful.name), hints));
        }
        _ => return None,
    };
    let keys = aliases.range(..head).map(|(&column, name)| (column, name.clone()));
    let (mut hints, mut column) = (Hints { aliases: keys.collect(), ..Hints::default() }, head);
    for (index, call) in calls.iter().enumerate() {
        hints.add(call, input, aliases.get(&(head + index)), &mut column);
    }
    Some((stateful.name.clone(), hints))
}

/// Whether the stored column `name` is a key that is constant, or a copy of a key or of a value.
fn tells_nothing(spec: &TableSpec, name: &str) -> bool {
    let stored = spec.schema.fields();
    let is_key = |name| stored[..spec.key_columns].iter().any(|key| key.name() == name);
    let is_copy = name.starts_with("_yielded ") || (!is_key(name) && name.strip_prefix('_').is_some_and(is_key));
    is_copy || (name == "_all" && stored.len() > 1)
}

/// How one column of a view follows from stored ones.
#[derive(Debug)]
enum Shown {
    AsStored,
    /// A number of microseconds, as an instant.
    Instant,
    /// The value of an aggregate, from its state.
    Value(Arc<AggregateFunctionExpr>),
}

/// A state table as people see it.
#[derive(Debug)]
pub(super) struct View {
    pub(super) spec: TableSpec,
    pub(super) schema: SchemaRef,
    /// For each column, its stored columns.
    columns: Vec<(Range<usize>, Shown)>,
}

impl View {
    pub(super) fn new(spec: TableSpec, hints: Option<&serde_json::Value>, functions: &SessionState) -> Self {
        let (hints, stored) = (Hints::read(hints), spec.schema.fields());
        let zone = hints.time_zone.as_deref().unwrap_or("UTC");
        let (mut names, mut fields, mut columns, mut next) = (Names::default(), Vec::new(), Vec::new(), 0);
        while let Some(field) = stored.get(next) {
            let (start, recipe, mut name) = (next, hints.aggregates.get(&next), field.name().as_str());
            let mut alias = hints.aliases.get(&start);
            next += 1;
            let (kind, shown) = match recipe.and_then(|recipe| recipe.make(functions, zone, &stored[start..])) {
                Some((function, width)) => {
                    // The parts of a state are named like `avg(amount).sum`.
                    name = name.rfind(')').map_or(recipe.map_or(name, Recipe::function), |end| &name[..=end]);
                    next = start + width;
                    (function.field().data_type().clone(), Shown::Value(function))
                }
                None if tells_nothing(&spec, name) => continue,
                None if spec.expiry_column == Some(start) && *field.data_type() == DataType::Int64 => {
                    (DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())), Shown::Instant)
                }
                None => {
                    // A part of an aggregate's state must not pass for its value.
                    alias = alias.filter(|_| recipe.is_none());
                    (field.data_type().clone(), Shown::AsStored)
                }
            };
            fields.push(Field::new(names.unique(alias.map_or(name, String::as_str)), kind, true));
            columns.push((start..next, shown));
        }
        Self { spec, schema: Arc::new(Schema::new(fields)), columns }
    }

    /// The stored column that `name` shows as it is, if that is one of the key's or the id's.
    pub(super) fn identity_column(&self, name: &str) -> Option<usize> {
        match &self.columns[self.schema.index_of(name).ok()?] {
            (stored, Shown::AsStored) if stored.start < self.spec.identity_columns() => Some(stored.start),
            _ => None,
        }
    }

    /// The stored columns that `projection` needs.
    pub(super) fn needs(&self, projection: &[usize]) -> Vec<usize> {
        projection.iter().flat_map(|&column| self.columns[column].0.clone()).collect()
    }

    /// The columns of `projection`, which has `schema`, from `rows` of those that it needs.
    pub(super) fn show(&self, projection: &[usize], schema: &SchemaRef, rows: &RecordBatch) -> Result<RecordBatch> {
        let (mut rest, mut columns) = (rows.columns(), Vec::<ArrayRef>::new());
        for (&column, field) in projection.iter().zip(schema.fields()) {
            let (stored, shown) = &self.columns[column];
            let own;
            (own, rest) = rest.split_at(stored.len());
            columns.push(match shown {
                Shown::AsStored => Arc::clone(&own[0]),
                Shown::Instant => {
                    let numbers = own[0].as_primitive::<Int64Type>();
                    let times =
                        numbers.unary_opt::<_, TimestampMicrosecondType>(|it| CALENDAR.contains(&it).then_some(it));
                    Arc::new(times.with_data_type(field.data_type().clone()))
                }
                Shown::Value(function) => evaluate(function, own, rows.num_rows())?,
            });
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
    }
}
