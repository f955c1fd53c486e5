//! Plans window functions (`OVER`) and top N.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::execution::FunctionRegistry;
use datafusion::execution::context::ExecutionProps;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::{AggregateFunction, WindowFunction};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, SortExpr, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_planner::create_window_expr;
use rillway_connector::OutputMode;
use rillway_upgrade::Meaning;

use crate::bounds::{clock_change, interval_micros};
use crate::costly::is_unsteady;
use crate::error::{Result, refuse};
use crate::facts::{Facts, Form};
use crate::grouping::Keys;
use crate::operation::{Emit, GroupFunction, Operation, Ranking, Regroup, Release, Running, RunningFunction, Slice};
use crate::plan::Step;
use crate::planner::{Draft, Planner, Want, kept};
use crate::stream::{Flow, Retraction, Stream};

fn ranking(function: &WindowFunction) -> Option<Ranking> {
    match function.fun.name() {
        "row_number" => Some(Ranking::RowNumber),
        "rank" => Some(Ranking::Rank),
        "dense_rank" => Some(Ranking::DenseRank),
        _ => None,
    }
}

/// Whether `function` may differ over the same stored rows. Its partition is stored with them, and so cannot.
fn reads_unsteady_values(function: &WindowFunction) -> bool {
    let params = &function.params;
    let order = params.order_by.iter().map(|sort| &sort.expr);
    params.args.iter().chain(params.filter.as_deref()).chain(order).any(is_unsteady)
}

/// How far back a window function looks, if it never looks ahead.
enum Reach {
    Rows(usize),
    Time(i64),
    Rank,
    DenseRank,
    All(AggregateFunction),
}

impl Planner<'_> {
    pub(crate) fn over(&mut self, window: &Window, want: Want) -> Result<Stream> {
        let mut stream = self.input(&window.input)?;
        let width = stream.columns.len();
        let functions = window.window_expr.iter().map(|expr| match expr.clone().unalias_nested().data {
            Expr::WindowFunction(function) => Ok(*function),
            other => refuse(format!("{other} is not a window function")),
        });
        let functions = functions.collect::<Result<Vec<_>>>()?;
        let is_rank = |column| column == width && functions.len() == 1 && ranking(&functions[0]).is_some();
        let top = want.rank.filter(|&(column, _)| is_rank(column)).map(|(_, most)| most);
        let are_alike = |a: &WindowFunction, b: &WindowFunction| {
            a.params.partition_by == b.params.partition_by && a.params.order_by == b.params.order_by
        };
        // Each run's values go before the columns so far, so the runs go last to first.
        for run in functions.chunk_by(are_alike).rev() {
            stream = self.windowed(stream, run, top)?;
        }
        stream.rotated(functions.len())
    }

    /// The rows of each of `keys` that are within `slice` in `order`.
    pub(crate) fn top(&mut self, input: Stream, keys: &[Expr], order: Vec<SortExpr>, slice: Slice) -> Result<Stream> {
        let names = input.names.clone();
        let mut rank = WindowFunction::new(row_number_udwf(), Vec::new());
        (rank.params.partition_by, rank.params.order_by) = (keys.to_vec(), order);
        let last = slice.fetch.map(|fetch| slice.skip.saturating_add(fetch) as u64);
        let ranked = self.windowed(input, &[rank], last)?;
        let test =
            ranked.column(0).gt(lit(slice.skip as u64)).and(ranked.column(0).lt_eq(lit(last.unwrap_or(u64::MAX))));
        let step = Step::Filter { predicate: ranked.compile(&test)?, output: (0..ranked.columns.len()).collect() };
        let rows = ranked.all_columns().split_off(1);
        let mut stream = ranked.then(step, None).project(&rows)?.named(&names);
        stream.select_by(&Meaning::constant(format!("after {}", slice.skip)));
        if slice.skip > 0 {
            stream.flow = stream.flow.deleting("a row may move before the OFFSET");
        }
        Ok(stream)
    }

    /// Puts the values of `functions`, which share their partitions and order, before the input's columns.
    fn windowed(&mut self, input: Stream, functions: &[WindowFunction], top: Option<u64>) -> Result<Stream> {
        let (names, width) = (input.names.clone(), input.columns.len());
        let params = &functions[0].params;
        let keys = Keys::new(&input, &params.partition_by, None, self.mode() != OutputMode::Complete)?;
        let is_final = self.mode() == OutputMode::Append && keys.time.is_some();
        // Where the sink can take rows back, no row needs to wait for the watermark.
        let waits = self.mode() == OutputMode::Append || (self.mode() == OutputMode::Update && top.is_none());
        let first = params.order_by.first().filter(|sort| sort.asc && input.facts(&sort.expr).form == Form::Plain);
        let time = first.map(|sort| &sort.expr).filter(|time| input.facts(time).time.is_some());
        let reaches: Option<Vec<_>> = functions.iter().map(|function| self.reach(function)).collect();
        let computed = input.meaning("over", &Vec::from_iter(functions.iter().cloned().map(Expr::from)));
        let mut output = match (time, reaches, &input.flow) {
            (Some(time), Some(reaches), Flow::Append) if waits && !is_final => {
                self.running(input, &keys, time, functions, reaches)?
            }
            _ => self.regrouped(input, &keys, functions, top, is_final)?,
        };
        output.shape_mut().relies_on("its window functions and their order", &computed);
        let mut kept = output.all_columns().split_off(output.columns.len() - functions.len() - width);
        kept.rotate_left(width);
        output.project(&kept)?.keep_names(functions.len(), &names)
    }

    fn regrouped(
        &mut self,
        input: Stream,
        keys: &Keys,
        functions: &[WindowFunction],
        top: Option<u64>,
        is_final: bool,
    ) -> Result<Stream> {
        if !is_final && functions.iter().any(reads_unsteady_values) {
            return refuse(
                "the order and the arguments of a window function or a top N are computed again when their rows \
                 change, so they must give the same answer each time. Select a value such as rand() or now() as a \
                 column in a subquery first",
            );
        }
        let params = &functions[0].params;
        let release = self.release(keys.time.as_ref(), &input);
        let (emit, flow) = if is_final {
            (Emit::Final, Flow::Append)
        } else {
            let cause = format!(
                "a later row may change {}(). Partition by a window that a watermark closes, or order by the \
                 watermark's column and look only backwards",
                functions[0].fun.name()
            );
            // The first row of a key is only ever replaced by another.
            let is_replaced =
                top == Some(1) && functions[0].fun.name() == "row_number" && keys.facts.iter().all(|key| !key.varies);
            let displaced = top.filter(|_| !is_replaced).map(|top| format!("a row may fall out of the top {top}"));
            (Emit::Retract, Flow::Retract(Retraction { cause, deletion: input.flow.deletion().or(displaced) }))
        };
        let prunes = ranking(&functions[0]).filter(|_| top.is_some() && matches!(input.flow, Flow::Append));
        let partition: Vec<_> = params.partition_by.iter().filter_map(|key| input.index_of(key)).collect();
        let timed = params.partition_by.iter().zip(&keys.facts).find(|(_, facts)| facts.time.is_some());
        let timed = timed.and_then(|(key, _)| input.index_of(key));
        let (count, layout) = (keys.exprs.len(), layout(&input, functions, top));
        let input = input.prefix(keys.exprs.clone())?;
        let compiled = functions.iter().map(|function| compile(&input, function)).collect::<Result<Vec<_>>>()?;
        // Every rank that is yielded of a top 1 is 1.
        let mut columns = with_values(&input, functions, &compiled, !is_final && top != Some(1))?;
        for (index, (_, facts)) in columns.iter_mut().skip(count).take(input.columns.len() - count).enumerate() {
            facts.time = facts.time.take().filter(|_| Some(index) == timed);
            facts.varies |= !is_final && top.is_some() && !partition.contains(&index);
        }
        let mut row_keys = Vec::new();
        if functions[0].fun.name() == "row_number" && partition.len() == params.partition_by.len() {
            let partition = Vec::from_iter(partition.iter().map(|column| count + column));
            row_keys.extend((top == Some(1)).then(|| partition.clone()));
            row_keys.push([partition, vec![input.columns.len()]].concat());
        }
        // In update mode a row that falls out of the top is only ever overwritten by the one that takes its place.
        if top.is_none() || self.mode() != OutputMode::Update {
            row_keys.extend(input.row_keys.clone());
        }
        let order = input.compile_order(&params.order_by)?;
        let what = prunes.and(top).map_or("every row".to_owned(), |top| format!("the top {top} rows of each key"));
        let draft = Draft {
            kind: if top.is_some() { "top rows" } else { "window functions" },
            by: keys.describe(),
            layout,
            keys: count,
            routing: keys.routing,
            operation: Operation::Regroup(Regroup {
                function: GroupFunction::Over { order, functions: compiled, top, prunes },
                emit,
                release,
            }),
            kept: vec![kept(what, release, "reaches the key's time")],
            columns,
            flow,
        };
        Ok(Stream { row_keys, ..draft.build(vec![input])? })
    }

    fn running(
        &mut self,
        input: Stream,
        keys: &Keys,
        time: &Expr,
        functions: &[WindowFunction],
        reaches: Vec<Reach>,
    ) -> Result<Stream> {
        let lag = input.facts(time).time.map_or(input.lag, |bound| self.heed(&bound, input.lag));
        let (release, timed) = (self.release(None, &input), input.index_of(time));
        let (count, layout) = (keys.exprs.len(), layout(&input, functions, None));
        let input = input.prefix([keys.exprs.clone(), vec![time.clone()]].concat())?;
        let compiled = functions.iter().map(|function| compile(&input, function)).collect::<Result<Vec<_>>>()?;
        let mut columns = with_values(&input, functions, &compiled, false)?;
        for (index, (_, facts)) in columns.iter_mut().skip(count + 1).enumerate() {
            facts.time = facts.time.take().filter(|_| Some(index) == timed);
        }
        let order = input.compile_order(&functions[0].params.order_by)?;
        let kinds = order.iter().filter_map(|sort| sort.expr.data_type(input.names.as_arrow()).ok());
        let change = kinds.map(|kind| clock_change(&kind)).max().unwrap_or(0);
        let mut running = Running { order, functions: Vec::new(), reach_rows: 0, reach_time: None, lag, release };
        let is_bounded = reaches.iter().all(|reach| matches!(reach, Reach::Time(_) | Reach::Rows(0)));
        for ((reach, compiled), function) in reaches.into_iter().zip(compiled).zip(functions) {
            running.functions.push(match reach {
                Reach::Rows(rows) => {
                    running.reach_rows = running.reach_rows.max(rows);
                    RunningFunction::Recent(compiled)
                }
                Reach::Time(micros) => {
                    let slack = if micros >= rillway_time::MICROS_PER_DAY { change } else { 0 };
                    running.reach_time = running.reach_time.max(Some(micros.saturating_add(slack)));
                    RunningFunction::Recent(compiled)
                }
                Reach::Rank => RunningFunction::Rank(compiled),
                Reach::DenseRank => RunningFunction::DenseRank(compiled),
                Reach::All(call) => RunningFunction::Total {
                    call: input.compile_call(&Expr::AggregateFunction(call))?,
                    includes_ties: function.params.window_frame.units != WindowFrameUnits::Rows,
                },
            });
        }
        if is_bounded {
            running.release = Release::Watermark { lag };
        }
        let kept = vec![
            kept("each row", Release::Watermark { lag }, "reaches its time"),
            kept("the totals and last rows of each key", running.release, "has passed the frame"),
        ];
        let (by, operation) = (keys.describe(), Operation::Running(running));
        let flow = Flow::Append;
        Draft {
            kind: "running functions",
            by,
            layout,
            keys: count,
            routing: keys.routing,
            operation,
            kept,
            columns,
            flow,
        }
        .build(vec![input])
    }

    fn reach(&self, function: &WindowFunction) -> Option<Reach> {
        let (params, frame) = (&function.params, &function.params.window_frame);
        let number = |value: &ScalarValue| {
            usize::try_from(i64::try_from(value.cast_to(&arrow::datatypes::DataType::Int64).ok()?).ok()?).ok()
        };
        let ignores_nulls = params.null_treatment.is_some_and(|nulls| nulls.to_string().starts_with("IGNORE"));
        match function.fun.name() {
            "row_number" | "rank" => return Some(Reach::Rank),
            "dense_rank" => return Some(Reach::DenseRank),
            "lag" if !ignores_nulls => {
                return params.args.get(1).map_or(Some(1), |rows| number(rows.as_literal()?)).map(Reach::Rows);
            }
            _ => {}
        }
        let aggregate = match &function.fun {
            WindowFunctionDefinition::AggregateUDF(aggregate) => Arc::clone(aggregate),
            WindowFunctionDefinition::WindowUDF(other) if ["first_value", "last_value"].contains(&other.name()) => {
                self.request.session.udaf(other.name()).ok()?
            }
            WindowFunctionDefinition::WindowUDF(_) => return None,
        };
        match (&frame.start_bound, &frame.end_bound, frame.units) {
            (_, WindowFrameBound::Following(_), _) => None,
            (start, WindowFrameBound::CurrentRow, _) if start.is_unbounded() => {
                let (args, filter) = (params.args.clone(), params.filter.clone());
                Some(Reach::All(AggregateFunction::new_udf(
                    aggregate,
                    args,
                    params.distinct,
                    filter,
                    Vec::new(),
                    params.null_treatment,
                )))
            }
            (WindowFrameBound::CurrentRow, ..) => Some(Reach::Rows(0)),
            (WindowFrameBound::Preceding(rows), _, WindowFrameUnits::Rows) => number(rows).map(Reach::Rows),
            (WindowFrameBound::Preceding(span), _, WindowFrameUnits::Range) => interval_micros(span).map(Reach::Time),
            _ => None,
        }
    }
}

fn compile(input: &Stream, function: &WindowFunction) -> Result<Arc<dyn WindowExpr>> {
    function.params.args.iter().try_for_each(|arg| input.compile(arg).map(drop))?;
    let expr = Expr::from(function.clone());
    Ok(create_window_expr(&expr, &input.names, &ExecutionProps::new(), &PhysicalPlanningContext::default())?)
}

/// The input's columns, and then one for each function.
fn with_values(
    input: &Stream,
    functions: &[WindowFunction],
    compiled: &[Arc<dyn WindowExpr>],
    varies: bool,
) -> Result<Vec<(arrow::datatypes::DataType, Facts)>> {
    let mut columns: Vec<_> = input.types().zip(input.columns.clone()).collect();
    for (function, compiled) in functions.iter().zip(compiled) {
        columns
            .push((compiled.field()?.data_type().clone(), Facts { varies, ..input.facts(&function.clone().into()) }));
    }
    Ok(columns)
}

fn layout(input: &Stream, functions: &[WindowFunction], top: Option<u64>) -> String {
    let values: Vec<_> = functions.iter().cloned().map(Expr::from).collect();
    let order: String =
        functions[0].params.order_by.iter().map(|sort| if sort.asc { " ascending" } else { " descending" }).collect();
    let top = top.map(|top| format!(" up to {top}")).unwrap_or_default();
    format!("{}{order}{top} of rows of {}", input.describe(&values), input.describe(&input.all_columns()))
}
