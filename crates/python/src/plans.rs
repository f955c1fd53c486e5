//! The DataFrame operations that take a Python function, as logical plans.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion::common::{Column, DFSchema, NullHandling, ScalarValue, UnnestOptions};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use rillway::processor::bulk::{TimerClock, Variable};
use rillway::processor::{Columns, Processor};
use rillway_functions::type_name;
use rillway_planner::CustomNode;
use rillway_sql::nodes::to_plan;
use serde_json::{Value, json};

use crate::columns::plain_fields;
use crate::function::Function;
use crate::grouped::Grouped;
use crate::scalar::{Scalar, Shape};
use crate::{Code, Error, Result, Scope};

/// Rows for a Python function.
#[derive(Debug, Clone)]
pub struct Input {
    /// The rows.
    pub plan: LogicalPlan,
    /// What they are grouped by, in terms of the plan's columns.
    pub keys: Vec<Expr>,
    /// The column that has a watermark.
    pub event_time: Option<String>,
}

impl Input {
    fn fields(&self) -> Fields {
        self.plan.schema().fields().clone()
    }

    fn names(&self) -> Vec<String> {
        self.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn columns(&self) -> Vec<Expr> {
        self.plan.schema().columns().into_iter().map(Expr::Column).collect()
    }

    /// Rows without a key are all in one group.
    fn grouping(&self) -> Vec<Expr> {
        if self.keys.is_empty() { vec![lit(true)] } else { self.keys.iter().cloned().map(Expr::unalias).collect() }
    }

    /// Its keys in the types of `other`'s.
    fn grouping_like(&self, other: &Self) -> Result<Vec<Expr>> {
        if self.keys.len() != other.keys.len() {
            return Err(Error::Refused(format!(
                "one input is grouped by {} columns and the other by {}. Group both by the same keys",
                other.keys.len(),
                self.keys.len()
            )));
        }
        let like = |(own, theirs): (Expr, Expr)| Ok(cast(own, theirs.get_type(other.plan.schema())?));
        self.grouping().into_iter().zip(other.grouping()).map(like).collect()
    }

    /// The event time. That of a window is its end.
    fn time(&self) -> Option<Expr> {
        let place = self.fields().iter().position(|field| Some(field.name()) == self.event_time.as_ref())?;
        let column = self.columns().swap_remove(place);
        match self.fields()[place].data_type() {
            DataType::Struct(_) => Some(get_field(column, "end")),
            _ => Some(column),
        }
    }

    /// `exprs`, under names that cannot clash.
    fn project(&self, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
        let named = exprs.into_iter().enumerate().map(|(place, expr)| expr.alias(format!("#{place}")));
        Ok(LogicalPlanBuilder::from(self.plan.clone()).project(named)?.build()?)
    }

    fn nulls(&self) -> Result<Vec<Expr>> {
        self.fields().iter().map(|field| Ok(lit(ScalarValue::try_from(field.data_type())?))).collect()
    }
}

impl Scope {
    /// `mapInPandas` and `mapInArrow`. The function is called once for all rows of a batch query, and in a stream once
    /// for each batch of rows.
    pub fn map_partitions(&self, code: Code, input: Input, output: Fields, is_streaming: bool) -> Result<LogicalPlan> {
        code.expect(&[205, 207], "mapInPandas and mapInArrow")?;
        if !is_streaming {
            let input = Input { keys: Vec::new(), ..input };
            return self.grouped(code, &input, output, json!({}))?.node("map", &input, None, None);
        }
        let (function, output) = (Function::new(self, code, json!({}))?, self.output(&output)?);

        let lists = Scalar::new(function, Shape::Rows { input: input.names(), output: output.clone() });
        let rows = Column::new_unqualified("#0");
        let fields =
            output.iter().map(|field| get_field(rows.clone().into(), field.name().as_str()).alias(field.name()));
        Ok(LogicalPlanBuilder::from(input.project([lists.into_udf().call(input.columns())])?)
            .unnest_column_with_options(rows.clone(), UnnestOptions::new().with_null_handling(NullHandling::Drop))?
            .project(fields)?
            .build()?)
    }

    /// `applyInPandas` and `applyInArrow`. In a stream, a group is the rows of its key in one epoch.
    pub fn group_map(&self, code: Code, input: Input, output: Fields) -> Result<LogicalPlan> {
        code.expect(&[201, 209, 215, 216], "applyInPandas and applyInArrow")?;
        self.grouped(code, &input, output, json!({}))?.node("applyInPandas", &input, None, None)
    }

    /// `cogroup(…).applyInPandas` and `applyInArrow`.
    pub fn cogroup_map(&self, code: Code, left: Input, right: Input, output: Fields) -> Result<LogicalPlan> {
        code.expect(&[206, 210], "cogroup")?;
        // Each row says which side it is from, and has nulls for the other.
        let sides = [
            left.project([left.grouping(), vec![lit(false)], left.columns(), right.nulls()?].concat())?,
            right.project([right.grouping_like(&left)?, vec![lit(true)], left.nulls()?, right.columns()].concat())?,
        ];
        let [first, second] = sides;
        let plan = LogicalPlanBuilder::from(first).union(second)?.build()?;
        let mut both = Input { plan, keys: Vec::new(), event_time: None };
        both.keys = both.columns()[..left.grouping().len()].to_vec();
        let options = json!({ "other_columns": right.names() });
        self.grouped(code, &left, output, options)?.node("cogroup", &both, None, None)
    }

    /// `applyInPandasWithState`. `timeout_conf` is one of `GroupStateTimeout`'s values.
    pub fn apply_with_state(
        &self,
        code: Code,
        input: Input,
        output: Fields,
        state: Fields,
        timeout_conf: &str,
    ) -> Result<LogicalPlan> {
        const NAME: &str = "applyInPandasWithState";
        code.expect(&[208], NAME)?;
        if state.is_empty() {
            return Err(Error::Refused(format!("the state of {NAME} needs a field")));
        }
        let choices = ["NoTimeout", "ProcessingTimeTimeout", "EventTimeTimeout"];
        let (timeout, clock) = clock(NAME, timeout_conf, choices, &input)?;
        let options = json!({ "timeout": timeout, "has_watermark": input.event_time.is_some() });
        let variable = Variable { name: String::new(), ids: Fields::empty(), values: plain_fields(&state, "UTC") };
        let function =
            Grouped { variables: vec![variable].into(), clock, ..self.grouped(code, &input, output, options)? };
        function.node(NAME, &input, input.time(), None)
    }

    /// `transformWithStateInPandas` and `transformWithState`. Later operators may take the output's
    /// `event_time_column`, unless that is empty, as event time.
    pub fn transform_with_state(
        &self,
        code: Code,
        input: Input,
        initial: Option<Input>,
        output: Fields,
        time_mode: &str,
        event_time_column: &str,
    ) -> Result<LogicalPlan> {
        const NAME: &str = "transformWithState";
        code.expect(&[211, 212, 213, 214], NAME)?;
        let (mode, clock) = clock(NAME, time_mode, ["None", "ProcessingTime", "EventTime"], &input)?;
        let function = self.grouped(code, &input, output, json!({ "time_mode": mode }))?;
        let output_time = match event_time_column {
            "" => None,
            _ if input.event_time.is_none() => {
                return Err(Error::Refused(
                    "eventTimeColumnName needs an input with a watermark. Add withWatermark".into(),
                ));
            }
            name => Some(instant(&function.output, name)?),
        };
        Grouped { variables: OnceLock::new(), clock, output_time, ..function }.node(NAME, &input, input.time(), initial)
    }

    fn output(&self, fields: &Fields) -> Result<Fields> {
        if fields.is_empty() {
            return Err(Error::Refused("the schema of a Python function's output needs a column".to_owned()));
        }
        Ok(plain_fields(fields, &self.time_zone))
    }

    fn grouped(&self, code: Code, input: &Input, output: Fields, mut options: Value) -> Result<Grouped> {
        (options["keys"], options["columns"]) = (input.keys.len().into(), input.names().into());
        let (function, output) = (Function::new(self, code, options)?, self.output(&output)?);
        Ok(Grouped { function, variables: Vec::new().into(), clock: None, output, output_time: None })
    }
}

/// Finds `chosen` among the names for no clock, processing time and event time.
fn clock(
    operation: &str,
    chosen: &str,
    choices: [&'static str; 3],
    input: &Input,
) -> Result<(&'static str, Option<TimerClock>)> {
    let clocks = [None, Some(TimerClock::ProcessingTime), Some(TimerClock::EventTime)];
    match choices.into_iter().zip(clocks).find(|(name, _)| name.eq_ignore_ascii_case(chosen)) {
        None => Err(Error::Refused(format!("{operation} does not know '{chosen}'. Use {}", choices.join(", ")))),
        Some((name, Some(TimerClock::EventTime))) if input.event_time.is_none() => {
            Err(Error::Refused(format!("{operation} with {name} needs a watermark. Add withWatermark before groupBy")))
        }
        Some(found) => Ok(found),
    }
}

fn instant(output: &Fields, name: &str) -> Result<usize> {
    let place = output.iter().position(|field| field.name().eq_ignore_ascii_case(name));
    let place = place.ok_or_else(|| Error::Refused(format!("eventTimeColumnName `{name}` is not in the output")))?;
    match output[place].data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => Ok(place),
        other => Err(Error::Refused(format!("eventTimeColumnName `{name}` is {}, not TIMESTAMP", type_name(other)))),
    }
}

impl Grouped {
    /// `name` names the state. It is the operation's and not the function's, so that one may be renamed.
    fn node(self, name: &str, input: &Input, time: Option<Expr>, initial: Option<Input>) -> Result<LogicalPlan> {
        let (keys, has_time) = (input.grouping(), time.is_some());
        let key = keys.iter().map(|key| Ok(Field::new("key", key.get_type(input.plan.schema())?, true)));
        let columns = Columns {
            key: key.collect::<Result<_>>()?,
            input: input.fields(),
            initial: initial.as_ref().map(Input::fields).unwrap_or_default(),
            output: Arc::new(Schema::new(self.output.clone())),
        };
        let mut inputs = vec![input.project(keys.iter().cloned().chain(time).chain(input.columns()))?];
        if let Some(initial) = initial {
            inputs.push(initial.project([initial.grouping_like(input)?, initial.columns()].concat())?);
        }
        let (schema, output_time) = (Arc::new(DFSchema::try_from(columns.output.clone())?), self.output_time);
        let logic = Arc::new(Processor::bulk(name, Arc::new(self), columns));
        Ok(to_plan(CustomNode {
            name: name.to_owned(),
            inputs,
            keys: keys.len(),
            has_time,
            output_time,
            logic,
            schema,
        }))
    }
}
