//! What can be done with grouped rows: aggregates, and users' stateful functions.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, Schema, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::utils::find_aggregate_exprs;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};
use rillway_operators::processor::{Columns, FlatMapGroups, GroupState, Processor, StatefulProcessor, UserResult};
use rillway_planner::CustomNode;
use rillway_sql::nodes::to_plan;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::DataFrame;
use crate::functions::col;
use crate::{Error, Result};

/// Rows that are grouped for aggregates.
pub struct Grouped {
    rows: DataFrame,
    keys: Vec<Expr>,
}

impl Grouped {
    pub(super) fn new(rows: DataFrame, keys: Vec<Expr>) -> Self {
        Self { rows, keys }
    }

    /// One row for each group: its keys, and then `values`, which are aggregates or are computed from them.
    pub fn agg(self, values: impl IntoIterator<Item = Expr>) -> Result<DataFrame> {
        let (keys, values) = (self.rows.bind_outputs(self.keys)?, self.rows.bind_outputs(values)?);
        let (calls, count) = (find_aggregate_exprs(&values), keys.len());
        let grouped = self.rows.then(|plan| plan.aggregate(keys, calls.clone()))?;
        let (mut columns, width) = (grouped.columns(), grouped.plan.schema().fields().len());
        let results = columns.split_off(width - calls.len());
        columns.truncate(count);
        for value in values {
            let result = |part: Expr| {
                Ok(calls
                    .iter()
                    .position(|call| *call == part)
                    .map_or(Transformed::no(part), |call| Transformed::yes(results[call].clone())))
            };
            columns.push(value.transform_down(result)?.data);
        }
        grouped.then(|plan| plan.project(columns))
    }
}

/// Rows that are grouped for a stateful function. See [`processor`](crate::processor) for how rows become Rust values.
pub struct Keyed {
    rows: DataFrame,
    name: String,
    keys: Vec<Expr>,
    event_time: Option<String>,
    output_time: Option<String>,
    initial: Option<DataFrame>,
}

impl Keyed {
    pub(super) fn new(rows: DataFrame, name: &str, keys: Vec<Expr>) -> Self {
        Self { rows, name: name.to_owned(), keys, event_time: None, output_time: None, initial: None }
    }

    /// Goes by the event time in `column`, which has a watermark: rows come in its order, late ones are dropped, and
    /// event-time timers and timeouts fire.
    #[must_use]
    pub fn event_time(self, column: &str) -> Self {
        Self { event_time: Some(column.to_owned()), ..self }
    }

    /// Lets later windows and joins take this column of the output as event time. Rows whose time is at or behind the
    /// watermark from before their epoch are late there.
    #[must_use]
    pub fn output_event_time(self, column: &str) -> Self {
        Self { output_time: Some(column.to_owned()), ..self }
    }

    /// Starts from `rows`, a query over static tables that has the same keys.
    #[must_use]
    pub fn initial_state(self, rows: DataFrame) -> Self {
        Self { initial: Some(rows), ..self }
    }

    /// Runs `processor` for each key. `output` declares its columns, as in `"user STRING, n BIGINT"`.
    pub fn process(self, output: &str, processor: impl StatefulProcessor) -> Result<DataFrame> {
        let Self { rows, name, keys, event_time, output_time, initial } = self;
        let refuse = |reason: &str| Error::refused(reason).at(format!("the function `{name}`"));
        let output = Arc::new(Schema::new(rows.session.columns(output)?));
        let bound = rows.bind_outputs(keys.clone())?;
        let key: Fields = bound.iter().map(|key| Ok(key.to_field(rows.plan.schema())?.1)).collect::<Result<_>>()?;
        if key.is_empty() {
            return Err(refuse("it needs a key. To see all rows together, group by a constant"));
        }
        let time = event_time.as_deref().map(|column| rows.bind(col(column))).transpose()?;
        let is_instant = |kind: &DataType| matches!(kind, DataType::Timestamp(TimeUnit::Microsecond, _));
        if time.as_ref().is_some_and(|time| !time.get_type(rows.plan.schema()).is_ok_and(|kind| is_instant(&kind))) {
            return Err(refuse("its event time must be a TIMESTAMP"));
        }
        let place = |column: String| {
            let place = output
                .fields()
                .iter()
                .position(|field| field.name().eq_ignore_ascii_case(&column) && is_instant(field.data_type()));
            place.filter(|_| time.is_some()).ok_or_else(|| {
                refuse("an output event time must be a TIMESTAMP of the output, and needs an input event time")
            })
        };
        let output_time = output_time.map(place).transpose()?;

        let names = |rows: &DataFrame| rows.schema().fields().clone();
        let columns = Columns {
            key: key.clone(),
            input: names(&rows),
            initial: initial.as_ref().map(names).unwrap_or_default(),
            output: output.clone(),
        };
        let (session, has_time) = (rows.session.clone(), time.is_some());
        let time = time.unwrap_or_else(|| lit(ScalarValue::TimestampMicrosecond(None, None)));
        let mut inputs = vec![prefixed(rows, bound.into_iter().chain([time]).collect())?];
        if let Some(initial) = initial {
            let keys = initial
                .bind_outputs(keys)?
                .into_iter()
                .zip(&key)
                .map(|(own, field)| cast(own.unalias(), field.data_type().clone()));
            inputs.push(prefixed(initial, keys.collect())?);
        }
        let (logic, schema) =
            (Arc::new(Processor::new(&name, processor, columns)), Arc::new(DFSchema::try_from(output)?));
        Ok(DataFrame {
            session,
            plan: to_plan(CustomNode { name, inputs, keys: key.len(), has_time, output_time, logic, schema }),
        })
    }

    /// Calls `function` with each key's new rows, or its timeout, and its state. Each call gives any number of rows.
    pub fn flat_map_groups_with_state<Key, Row, State, Output>(
        self,
        output: &str,
        function: impl Fn(&Key, Vec<Row>, &mut GroupState<State>) -> UserResult<Vec<Output>> + Send + Sync + 'static,
    ) -> Result<DataFrame>
    where
        Key: DeserializeOwned + 'static,
        Row: DeserializeOwned + 'static,
        State: Serialize + DeserializeOwned + 'static,
        Output: Serialize + 'static,
    {
        self.process(output, FlatMapGroups::new(function))
    }

    /// The same, where each call gives one row.
    pub fn map_groups_with_state<Key, Row, State, Output>(
        self,
        output: &str,
        function: impl Fn(&Key, Vec<Row>, &mut GroupState<State>) -> UserResult<Output> + Send + Sync + 'static,
    ) -> Result<DataFrame>
    where
        Key: DeserializeOwned + 'static,
        Row: DeserializeOwned + 'static,
        State: Serialize + DeserializeOwned + 'static,
        Output: Serialize + 'static,
    {
        self.flat_map_groups_with_state(output, move |key, rows, state| Ok(vec![function(key, rows, state)?]))
    }
}

/// `exprs` and then the columns of `rows`, under names that cannot clash.
fn prefixed(rows: DataFrame, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    let all = exprs.into_iter().chain(rows.plan.schema().columns().into_iter().map(|column: Column| column.into()));
    let all: Vec<_> = all.enumerate().map(|(place, expr)| expr.unalias().alias(format!("#{place}"))).collect();
    Ok(rows.then(|plan| plan.project(all))?.plan)
}
