//! Replaces the streaming nodes of an optimized plan with DataFusion's own.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, DistinctOn, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, SortExpr, Window, WindowFrame,
    WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, lit, when,
};

use crate::nodes::{DedupWithinWatermark, SessionAggregate, TemporalJoin, Watermark, downcast, unaliased};
use crate::plans::{aggregate, balanced, column, columns, extend, filter, fresh_column, join, project_as};

pub(crate) fn to_batch(plan: LogicalPlan) -> Result<LogicalPlan> {
    let step = |plan: LogicalPlan| {
        let (lowered, exprs) = if let Some(watermark) = downcast::<Watermark>(&plan) {
            return Ok(Transformed::yes(watermark.input.clone()));
        } else if let Some(DedupWithinWatermark { input, keys }) = downcast(&plan) {
            first_rows(input, keys, &columns(input.schema()), &[])?
        } else if let Some(node) = downcast(&plan) {
            sessions(node)?
        } else if let Some(node) = downcast(&plan) {
            versions(node)?
        } else if let LogicalPlan::Distinct(Distinct::All(input)) = &plan {
            (aggregate(input.as_ref().clone(), columns(input.schema()), vec![])?, columns(input.schema()))
        } else if let LogicalPlan::Distinct(Distinct::On(DistinctOn {
            input, on_expr, select_expr, sort_expr, ..
        })) = &plan
        {
            first_rows(input, on_expr, select_expr, sort_expr.as_deref().unwrap_or_default())?
        } else if let LogicalPlan::Aggregate(node) = &plan
            && matches!(&node.group_expr[..], [Expr::GroupingSet(sets)] if !sets.distinct_expr().is_empty())
        {
            without_empty_total(node)?
        } else {
            return Ok(Transformed::no(plan));
        };
        project_as(lowered, exprs, plan.schema()).map(Transformed::yes)
    };
    Ok(plan.transform_up(step)?.data.transform_up(super::safeguards::add)?.data)
}

/// A plan, and the expressions over it that give the columns of the node that it replaces.
type Lowered = (LogicalPlan, Vec<Expr>);

fn numbered(prefix: &str, exprs: impl IntoIterator<Item = Expr>, input: &LogicalPlan) -> Vec<Expr> {
    let name = |index| fresh_column(&format!("{prefix} {index}"), input.schema());
    exprs.into_iter().enumerate().map(|(index, expr)| expr.unalias().alias(name(index))).collect()
}

fn first_rows(input: &LogicalPlan, keys: &[Expr], select: &[Expr], order: &[SortExpr]) -> Result<Lowered> {
    let firsts = select.iter().map(|expr| first_value(expr.clone().unalias(), order.to_vec()));
    let mut plan = aggregate(input.clone(), numbered("key", keys.to_vec(), input), numbered("first", firsts, input))?;
    let mut exprs = columns(plan.schema());
    let selected = exprs.split_off(keys.len());
    if !order.is_empty() {
        plan = LogicalPlanBuilder::from(plan)
            .sort(order.iter().zip(exprs).map(|(key, expr)| key.with_expr(expr)))?
            .build()?;
    }
    Ok((plan, selected))
}

/// Grouping sets of no rows have a grand total in DataFusion, and none in Spark or in a stream.
fn without_empty_total(node: &Aggregate) -> Result<Lowered> {
    let rows = fresh_column("rows", &node.schema);
    let calls = node.aggr_expr.iter().cloned().chain([count(lit(1i64)).alias(&rows)]).collect();
    let counted = LogicalPlan::Aggregate(Aggregate::try_new(node.input.clone(), node.group_expr.clone(), calls)?);
    Ok((filter(counted, column(rows).gt(lit(0i64)))?, columns(&node.schema)))
}

/// Adds the column of a call with `OVER`, whose frame is the rows from the first to `end`.
fn over(
    input: LogicalPlan,
    name: &str,
    mut call: WindowFunction,
    (partition, order): (&[Expr], Vec<SortExpr>),
    end: WindowFrameBound,
) -> Result<(LogicalPlan, Expr)> {
    let start = WindowFrameBound::Preceding(ScalarValue::UInt64(None));
    call.params.window_frame = WindowFrame::new_bounds(WindowFrameUnits::Rows, start, end);
    (call.params.partition_by, call.params.order_by) = (partition.to_vec(), order);
    let name = fresh_column(name, input.schema());
    let window = Window::try_new(vec![Expr::from(call).alias(&name)], Arc::new(input))?;
    Ok((LogicalPlan::Window(window), column(name)))
}

fn row_number(input: LogicalPlan, name: &str, partition: &[Expr], order: Vec<SortExpr>) -> Result<(LogicalPlan, Expr)> {
    let call = WindowFunction::new(WindowFunctionDefinition::WindowUDF(row_number_udwf()), vec![]);
    over(input, name, call, (partition, order), WindowFrameBound::CurrentRow)
}

fn with_column(input: LogicalPlan, name: &str, expr: Expr) -> Result<(LogicalPlan, Expr)> {
    let name = fresh_column(name, input.schema());
    Ok((extend(input, [expr.alias(&name)])?, column(name)))
}

/// In order of time, a row opens a session if every earlier row's window ends before it.
fn sessions(node: &SessionAggregate) -> Result<Lowered> {
    let width = node.input.schema().fields().len();
    let plan = extend(node.input.clone(), numbered("key", node.group_expr.clone(), &node.input))?;
    let mut keys = columns(plan.schema()).split_off(width);
    let window = keys.remove(node.window_index);
    let (plan, start) = with_column(plan, "start", get_field(window.clone(), "start"))?;
    let (plan, end) = with_column(plan, "end", get_field(window, "end"))?;
    let greatest = |expr| WindowFunction::new(WindowFunctionDefinition::AggregateUDF(max_udaf()), vec![expr]);
    let by_start = || start.clone().sort(true, true);
    let previous = WindowFrameBound::Preceding(ScalarValue::UInt64(Some(1)));
    let (plan, reach) = over(plan, "reach", greatest(end.clone()), (&keys, vec![by_start()]), previous)?;
    let opens = when(reach.clone().is_null().or(reach.lt(start.clone())), start.clone()).end()?;
    let (plan, opens) = with_column(plan, "opens", opens)?;
    // Of rows with the same start, the one that opens the session must come first.
    let order = vec![by_start(), opens.clone().sort(true, false)];
    let (plan, session) = over(plan, "session", greatest(opens), (&keys, order), WindowFrameBound::CurrentRow)?;

    let calls = [min(start), max(end)].into_iter().chain(node.aggr_expr.iter().cloned());
    let calls = numbered("call", calls, &plan);
    let plan = aggregate(plan, keys.iter().cloned().chain([session]).collect(), calls)?;
    let mut results = columns(plan.schema()).split_off(keys.len() + 1);
    let bounds = ["start", "end"].into_iter().zip(results.drain(..2)).flat_map(|(name, bound)| [lit(name), bound]);
    keys.insert(node.window_index, named_struct(bounds.collect()));
    Ok((plan, [keys, results].concat()))
}

/// Joins each left row with every version up to its time, and keeps the latest.
fn versions(node: &TemporalJoin) -> Result<Lowered> {
    let (left, row) = row_number(node.left.clone(), &fresh_column("left row", &node.schema), &[], vec![])?;
    let (right, arrival) = row_number(node.right.clone(), &fresh_column("right row", &node.schema), &[], vec![])?;
    let keys = node.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let on = balanced(keys.chain([node.right_time.clone().lt_eq(node.time.clone())]).collect(), Expr::and);
    let plan = join(left, right, if node.keep_unmatched { JoinType::Left } else { JoinType::Inner }, on)?;
    let latest = vec![node.right_time.clone().sort(false, false), arrival.sort(false, false)];
    let (plan, rank) = row_number(plan, "rank", &[row], latest)?;
    let plan = filter(plan, rank.eq(lit(1u64)))?;
    let (left, right) = (columns(node.left.schema()), columns(node.right.schema()));
    match unaliased(node.filter.iter().cloned().collect()).pop() {
        None => Ok((plan, [left, right].concat())),
        Some(test) if !node.keep_unmatched => Ok((filter(plan, test)?, [left, right].concat())),
        Some(test) => {
            let (plan, passes) = with_column(plan, "passes", test)?;
            let right = right.into_iter().map(|value| when(passes.clone(), value).end()).collect::<Result<_>>()?;
            Ok((plan, [left, right].concat()))
        }
    }
}
