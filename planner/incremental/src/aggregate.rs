//! Plans `GROUP BY`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self as logical, Expr, ExprSchemable, lit, when};
use rillway_connector::OutputMode;
use rillway_upgrade::Start;

use crate::error::{Result, refuse};
use crate::facts::Facts;
use crate::grouping::{self, Keys, PaneKey};
use crate::operation::{Aggregate, Emit, GroupFunction, Operation, Regroup, Release};
use crate::planner::{Draft, Planner, Want, kept};
use crate::shape::term;
use crate::stream::{Flow, Retraction, Stream};
use crate::{panes, signed};

/// Aggregates that give the same value however often a row is repeated.
const IGNORE_REPEATS: [&str; 6] = ["min", "max", "bool_and", "bool_or", "bit_and", "bit_or"];

pub(crate) fn calls_of(exprs: &[Expr]) -> Result<Vec<AggregateFunction>> {
    let call = |expr: &Expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Ok(call),
        other => refuse(format!("{other} is not an aggregate")),
    };
    exprs.iter().map(call).collect()
}

impl Planner<'_> {
    pub(crate) fn aggregate(&mut self, aggregate: &logical::Aggregate, want: Want) -> Result<Stream> {
        let calls = calls_of(&aggregate.aggr_expr)?;
        let key_type = |index: usize| aggregate.schema.field(index).data_type().clone();
        if let [Expr::GroupingSet(sets)] = &aggregate.group_expr[..] {
            let input = self.input(&aggregate.input)?;
            let (input, group) = grouping::expand(input, sets, &key_type(sets.distinct_expr().len()))?;
            return self.group(input, &group, calls, None, want);
        }
        let mut group = Vec::new();
        for expr in &aggregate.group_expr {
            if !group.contains(expr) {
                group.push(expr.clone());
            }
        }
        if let Some(found) = panes::find(aggregate).filter(|_| calls.iter().all(|call| !call.params.distinct)) {
            let tables = self.tables.len();
            let input = self.input(&found.input)?;
            if input.flow.retraction().is_none() && group.len() == aggregate.group_expr.len() {
                return self.group(input, &group, calls, Some((found.key, found.windows, key_type(found.key))), want);
            }
            self.tables.truncate(tables);
        }
        let input = self.input(&aggregate.input)?;
        self.group(input, &group, calls, None, want)
    }

    /// Aggregates `input`, and yields the group expressions and then the calls' values.
    pub(crate) fn group(
        &mut self,
        mut input: Stream,
        group: &[Expr],
        mut calls: Vec<AggregateFunction>,
        panes: Option<PaneKey>,
        want: Want,
    ) -> Result<Stream> {
        let values: Vec<_> = calls.iter().map(|call| input.value_of(call)).collect();
        let is_retracting = input.flow.retraction().is_some();
        if !is_retracting {
            input = self.mark_distinct(input, group, &mut calls)?;
        }
        let keys = Keys::new(&input, group, panes.as_ref(), self.mode() != OutputMode::Complete)?;
        let is_global = group.is_empty();
        let release = if is_global { Release::Never } else { self.release(keys.time.as_ref(), &input) };
        let (mut emit, flow) = self.emission(&input, &keys, want);

        let (input, calls, row_count, finish) = match signed::rewrite(self.request.session, &input, &calls)? {
            Some(signed) if is_retracting => {
                let (input, sums) = signed.apply(input)?;
                (input, sums, Some(0).filter(|_| !is_global), Some(signed))
            }
            _ => (input, calls, None, None),
        };
        let counts_repeats =
            calls.iter().any(|call| !call.params.distinct && !IGNORE_REPEATS.contains(&call.func.name()));
        let (stored, start) = match &finish {
            Some(signed) => (signed.values(&input, &calls), Start::Never(signed::NO_START)),
            None => (values.clone(), Start::Null),
        };
        let mut input = input.prefix(keys.exprs.clone())?;
        if let Some((key, ..)) = panes {
            // The input has each row's time there, and the state has the end of each window.
            input.columns[keys.exprs.len() - 1] = keys.facts[key].wrapped(|window| format!("end({window})"));
        }
        let calls: Vec<_> =
            calls.into_iter().map(|call| input.compile_call(&Expr::AggregateFunction(call))).collect::<Result<_>>()?;
        let types = input
            .types()
            .take(keys.exprs.len())
            .chain(calls.iter().map(|call| call.function.field().data_type().clone()));
        let columns = types.map(|kind| (kind, Facts::default())).collect();

        let (operation, what, flow) = if is_retracting && finish.is_none() {
            let flow = if emit == Emit::Final { flow } else { Flow::Retract(self.retraction(&input, &keys)) };
            emit = if emit == Emit::Final { emit } else { Emit::Retract };
            let function = GroupFunction::Aggregate { calls, is_global, counts_repeats };
            (Operation::Regroup(Regroup { function, emit, release }), "the distinct rows of each group", flow)
        } else {
            let panes = panes.map(|(_, windows, _)| windows);
            (
                Operation::Aggregate(Aggregate { calls, panes, row_count, is_global, emit, release }),
                "one row for each group",
                flow,
            )
        };
        let mut state = kept(what, release, "reaches the group's time");
        if is_global && matches!(operation, Operation::Aggregate(_)) {
            (state.what, state.freed) = ("one row".to_owned(), Some("never, and it never grows".to_owned()));
        }
        let draft = Draft {
            kind: "aggregate",
            by: keys.describe(),
            layout: Vec::from_iter(values.iter().map(|value| value.origin.as_str())).join(", "),
            keys: keys.exprs.len(),
            routing: keys.routing,
            operation,
            kept: vec![state],
            columns,
            flow,
        };
        let mut output = draft.build(vec![input])?;
        output.shape_mut().note_calls(&stored, &start);
        let results = output.all_columns().split_off(keys.exprs.len());
        let results = if let Some(signed) = finish { signed.finish(&results)? } else { results };
        let exprs = [keys.restore(&output), results].concat();
        let mut stream = output.project(&exprs)?;
        let values = values.into_iter().map(|value| Facts { varies: emit != Emit::Final, ..value });
        stream.columns = keys.facts.into_iter().map(closed_key).chain(values).collect();
        Ok(Stream { row_keys: vec![(0..group.len()).collect()], ..stream })
    }

    /// When the groups of `keys` are yielded, and what that makes of the rows.
    fn emission(&self, input: &Stream, keys: &Keys, want: Want) -> (Emit, Flow) {
        match self.mode() {
            OutputMode::Append if keys.time.is_some() => (Emit::Final, Flow::Append),
            OutputMode::Update if want.is_top && input.flow.retraction().is_none() => {
                (Emit::Upsert, Flow::Upsert(None))
            }
            OutputMode::Complete if want.is_top => (Emit::Snapshot, Flow::Snapshot),
            _ => (Emit::Retract, Flow::Retract(self.retraction(input, keys))),
        }
    }

    fn retraction(&self, input: &Stream, keys: &Keys) -> Retraction {
        let moved = keys.facts.iter().find(|key| key.varies && input.flow.retraction().is_some());
        let emptied = moved.map(|key| format!("a group is left empty when its rows change their {}", key.origin));
        let groups = if keys.facts.is_empty() { "of all rows".to_owned() } else { format!("by {}", keys.describe()) };
        let cure = if input.sources.iter().all(|name| self.sources[name].delay.is_some()) {
            "Group by a window over the column that has the watermark"
        } else {
            "Declare a watermark (WATERMARK FOR ts DELAY '10 seconds') and group by a window over its column"
        };
        Retraction {
            cause: format!("no watermark ever closes the aggregate {groups}. {cure}"),
            deletion: input.flow.deletion().or(emptied).filter(|_| !keys.facts.is_empty()),
        }
    }

    /// Rewrites `f(DISTINCT x)` as `f(x)` over the rows that first bring `x` to their group. The values seen are then
    /// rows of their own in state, so that an epoch does not read and write a group's whole set.
    fn mark_distinct(&mut self, mut input: Stream, group: &[Expr], calls: &mut [AggregateFunction]) -> Result<Stream> {
        let mut marks: Vec<(Vec<Expr>, Expr)> = Vec::new();
        // Under a time to live, a group and its values would be forgotten at different times.
        let has_time = self.mode() != OutputMode::Complete && group.iter().any(|key| input.facts(key).time.is_some());
        if self.request.time_to_live.is_some() && !has_time {
            return Ok(input);
        }
        let distinct: Vec<_> = calls.iter().filter(|call| call.params.distinct).cloned().collect();
        for params in calls.iter_mut().map(|call| &mut call.params).filter(|params| params.distinct) {
            // A call that came to share these values later would miss those that were seen before it.
            let sharers =
                distinct.iter().filter(|it| (&it.params.args, &it.params.filter) == (&params.args, &params.filter));
            let groups = input.meaning("by", group);
            let served = sharers.map(|call| format!("the values that `{}` has seen", call.func.name()));
            let served: Vec<_> = served.map(|about| term(about, groups.clone())).collect();
            let filter = params.filter.take().map(|filter| *filter);
            let value = |arg: &Expr| match &filter {
                Some(filter) => {
                    let null = lit(ScalarValue::try_from(&arg.get_type(&input.names)?)?);
                    when(filter.clone(), arg.clone()).otherwise(null)
                }
                None => Ok(arg.clone()),
            };
            let mut values = params.args.iter().map(value).collect::<Result<Vec<_>, _>>()?;
            values.extend(filter.clone().map(Expr::is_true));
            let mark = match marks.iter().find(|(marked, _)| *marked == values) {
                Some((_, mark)) => mark.clone(),
                None => {
                    input = self.mark_first(input, group, &values, served)?;
                    marks.push((values, input.column(0)));
                    input.column(0)
                }
            };
            params.filter = Some(Box::new(filter.into_iter().fold(mark, Expr::and)));
            params.distinct = false;
        }
        Ok(input)
    }
}

/// The facts of a key once it has been grouped by.
pub(crate) fn closed_key(mut facts: Facts) -> Facts {
    facts.varies = false;
    facts.time.iter_mut().for_each(|time| time.untested.clear());
    facts
}
