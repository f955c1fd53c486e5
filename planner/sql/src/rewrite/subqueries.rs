//! Turns subqueries into joins.
//!
//! DataFusion's own rules lose the nulls of `IN`, and repeat a row whose scalar subquery has several.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, TableReference};
use datafusion::functions_aggregate::count::count;
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Aggregate, Distinct, EmptyRelation, Expr, JoinType, LogicalPlan, lit, when};

use super::correlation::{Lifted, carry, group, is_correlated, lift};
use super::only_row::only_row;
use crate::Catalog;
use crate::error::refuse;
use crate::nodes::exactly;
use crate::plans::{balanced, column, columns, contains, filter, join, project_as, qualify, replace};

pub(super) fn lower(plan: LogicalPlan, catalog: &Catalog) -> Result<LogicalPlan> {
    Lowering { catalog, names: 0 }.plan(plan)
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_))
}

pub(super) struct Lowering<'a> {
    pub(super) catalog: &'a Catalog,
    /// How many names have been made up.
    pub(super) names: usize,
}

/// A subquery as the right side of a join.
struct Side {
    plan: LogicalPlan,
    values: Vec<Expr>,
    conditions: Vec<Expr>,
    name: String,
}

impl Lowering<'_> {
    fn plan(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(plan.transform_up(|node| self.node(node))?.data)
    }

    fn node(&mut self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        if !plan.expressions().iter().any(|expr| contains(expr, is_subquery)) {
            return Ok(Transformed::no(plan));
        }
        let output = plan.schema().clone();
        let (lowered, by_position) = match plan {
            LogicalPlan::Filter(node) => (self.filter(Arc::unwrap_or_clone(node.input), node.predicate)?, false),
            LogicalPlan::Join(mut node) if node.join_type == JoinType::Inner => {
                let conditions = node.filter.take().into_iter().flat_map(split_conjunction_owned);
                let (with, without) = conditions.partition(|condition| contains(condition, is_subquery));
                node.filter = balanced(without, Expr::and);
                (self.filter(LogicalPlan::Join(node), balanced(with, Expr::and).unwrap_or(lit(true)))?, false)
            }
            LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(Distinct::On(_)) => {
                (self.below(plan)?, true)
            }
            LogicalPlan::Sort(_) | LogicalPlan::Window(_) => (self.below(plan)?, false),
            _ => refuse!("a subquery cannot be used here, as in an outer join's ON. Select it in an inner query"),
        };
        let exprs = columns(if by_position { lowered.schema() } else { &output });
        project_as(lowered, exprs, &output).map(Transformed::yes)
    }

    /// Joins the subqueries of a node to its input.
    fn below(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let [input] = exactly(plan.inputs())?;
        let (mut input, names) = (input.clone(), NamePreserver::new(&plan));
        let plan = plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(Transformed::yes(name.restore(self.expr(&mut input, never_null(expr)?)?)))
        })?;
        plan.data.map_children(|_| Ok(Transformed::yes(input.clone())))?.data.recompute_schema()
    }

    /// A whole condition that is a subquery needs only a semi or an anti join.
    fn filter(&mut self, mut input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
        let (with, without): (Vec<_>, _) =
            split_conjunction_owned(predicate).into_iter().partition(|condition| contains(condition, is_subquery));
        if let Some(condition) = balanced(without, Expr::and) {
            input = filter(input, condition)?;
        }
        for condition in with {
            let (inverted, test) = match &condition {
                Expr::Not(inner) => (true, inner.as_ref()),
                other => (false, other),
            };
            let kind = |negated| if negated != inverted { JoinType::LeftAnti } else { JoinType::LeftSemi };
            input = match test {
                Expr::Exists(Exists { subquery, negated }) => {
                    let side = self.rows_of(&subquery.subquery, false)?;
                    attach(input, side.plan, kind(*negated), side.conditions)?
                }
                Expr::InSubquery(InSubquery { expr, subquery, negated }) if !contains(expr, is_subquery) => {
                    let side = self.rows_of(&subquery.subquery, true)?;
                    let conditions = [equalities(expr, &side.values)?, side.conditions].concat();
                    let mut joined = attach(input, side.plan, kind(*negated), conditions)?;
                    if kind(*negated) == JoinType::LeftAnti {
                        let unknown = self.unknown(&mut joined, expr, &subquery.subquery)?;
                        joined = filter(joined, Expr::Not(Box::new(unknown)))?;
                    }
                    joined
                }
                _ => {
                    let condition = self.expr(&mut input, condition)?;
                    filter(input, condition)?
                }
            };
        }
        Ok(input)
    }

    fn expr(&mut self, input: &mut LogicalPlan, expr: Expr) -> Result<Expr> {
        let negate = |negated, expr| if negated { Expr::Not(Box::new(expr)) } else { expr };
        let step = |part: Expr| {
            Ok(Transformed::yes(match part {
                Expr::ScalarSubquery(subquery) => self.scalar(input, &subquery.subquery)?,
                Expr::Exists(Exists { subquery, negated }) => {
                    let side = self.rows_of(&subquery.subquery, false)?;
                    negate(negated, mark(input, side, vec![])?)
                }
                Expr::InSubquery(InSubquery { expr, subquery, negated }) => {
                    let side = self.rows_of(&subquery.subquery, true)?;
                    let equal = equalities(&expr, &side.values)?;
                    let found = mark(input, side, equal)?;
                    let unknown = self.unknown(input, &expr, &subquery.subquery)?;
                    let null = lit(ScalarValue::Boolean(None));
                    negate(negated, when(found, lit(true)).when(unknown, null).otherwise(lit(false))?)
                }
                Expr::SetComparison(_) => refuse!("ANY and ALL are not supported. Use IN, EXISTS, min() or max()"),
                other => return Ok(Transformed::no(other)),
            }))
        };
        Ok(expr.transform_up(step)?.data)
    }

    /// For a `value` that equals no row of `subquery`: whether a null leaves that open.
    fn unknown(&mut self, input: &mut LogicalPlan, value: &Expr, subquery: &LogicalPlan) -> Result<Expr> {
        if let [only] = &columns(subquery.schema())[..]
            && !is_correlated(subquery)
        {
            let lifted = Lifted { plan: self.plan(subquery.clone())?, conditions: Vec::new() };
            let counts = self.totals(input, lifted, vec![count(lit(1i64)), count(only.clone())])?;
            let [rows, known] = exactly(counts)?;
            return Ok(rows.clone().gt(known).or(value.clone().is_null().and(rows.gt(lit(0i64)))));
        }
        let side = self.rows_of(subquery, true)?;
        let open = equalities(value, &side.values)?.into_iter().map(Expr::is_not_false).collect();
        mark(input, side, open)
    }

    fn rows_of(&mut self, subquery: &LogicalPlan, with_values: bool) -> Result<Side> {
        let mut plan = self.plan(subquery.clone())?;
        if !with_values {
            plan = existence(plan);
        } else if let LogicalPlan::Distinct(Distinct::All(input)) = plan {
            plan = Arc::unwrap_or_clone(input);
        }
        let values = if with_values { columns(plan.schema()) } else { vec![lit(true)] };
        let lifted = lift(&plan, self)?;
        self.side(lifted, values)
    }

    /// Gives the columns names that the outer query cannot have, and makes its columns plain ones again.
    fn side(&mut self, lifted: Lifted, values: Vec<Expr>) -> Result<Side> {
        self.names += 1;
        let name = format!("subquery {}", self.names);
        let count = values.len();
        let values = values.into_iter().enumerate().map(|(index, value)| value.alias(format!("{name} value {index}")));
        let Lifted { plan, conditions } = carry(lifted, values.collect(), self)?;
        let plan = qualify(plan, &name)?;
        let joined = |part: &Expr| {
            Ok(match part {
                Expr::Column(inner) => Some(Column::new(Some(TableReference::bare(name.as_str())), &inner.name).into()),
                Expr::OuterReferenceColumn(_, outer) => Some(outer.clone().into()),
                _ => None,
            })
        };
        let conditions = conditions.into_iter().map(|condition| replace(condition, joined)).collect::<Result<_>>()?;
        Ok(Side { values: columns(plan.schema())[..count].to_vec(), plan, conditions, name })
    }

    /// Joins aggregates over the matching rows of `lifted` to `input`. With no such row, each has its empty value.
    fn totals(&mut self, input: &mut LogicalPlan, lifted: Lifted, calls: Vec<Expr>) -> Result<Vec<Expr>> {
        let (schema, always_matches) = (lifted.plan.schema().clone(), lifted.conditions.is_empty());
        let (values, matched) = self.join_totals(input, lifted, &calls)?;
        if always_matches {
            return Ok(values);
        }
        let empty = match calls.iter().map(value_of_no_rows).collect() {
            Some(known) => known,
            None => {
                let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema });
                self.join_totals(input, Lifted { plan, conditions: Vec::new() }, &calls)?.0
            }
        };
        let or_empty = |(value, empty): (Expr, Expr)| match empty {
            Expr::Literal(ScalarValue::Null, _) => Ok(value),
            empty => when(matched.clone(), value).otherwise(empty),
        };
        values.into_iter().zip(empty).map(or_empty).collect()
    }

    /// The value of each call, and a column that is true where a group matched.
    fn join_totals(&mut self, input: &mut LogicalPlan, lifted: Lifted, calls: &[Expr]) -> Result<(Vec<Expr>, Expr)> {
        let name = |index| format!("total {index}");
        let named = calls.iter().enumerate().map(|(index, call)| call.clone().unalias().alias(name(index)));
        let grouped = group(lifted, vec![], named.collect(), self)?;
        let values = (0..calls.len()).map(|index| column(name(index))).chain([lit(true)]).collect();
        let Side { plan, mut values, conditions, .. } = self.side(grouped, values)?;
        *input = attach(input.clone(), plan, JoinType::Left, conditions)?;
        let matched = values.pop().unwrap_or_default();
        Ok((values, matched))
    }

    fn scalar(&mut self, input: &mut LogicalPlan, subquery: &LogicalPlan) -> Result<Expr> {
        let plan = self.plan(subquery.clone())?;
        let [value] = exactly(columns(plan.schema()))?;
        if let Some((value, total)) = over_total(&plan, value.clone())? {
            let lifted = lift(&total.input, self)?;
            let results = self.totals(input, lifted, total.aggr_expr.clone())?;
            return replace(value, |part| match part {
                Expr::Column(used) => Ok(Some(results[total.schema.index_of_column(used)?].clone())),
                Expr::OuterReferenceColumn(_, outer) => Ok(Some(outer.clone().into())),
                _ => Ok(None),
            });
        }
        let lifted = lift(&plan, self)?;
        let results = self.totals(input, lifted, vec![first_value(value, vec![]), count(lit(1i64))])?;
        Ok(only_row(results))
    }
}

/// Knowing this for the everyday aggregates saves a join that computes it.
fn value_of_no_rows(call: &Expr) -> Option<Expr> {
    let Expr::AggregateFunction(call) = call.clone().unalias() else { return None };
    match call.func.name() {
        "count" => Some(lit(0i64)),
        "sum" | "avg" | "min" | "max" | "first_value" => Some(lit(ScalarValue::Null)),
        _ => None,
    }
}

/// Where Spark computes `IN` or `NOT IN` with a subquery as a value, it gives false in place of null.
fn never_null(expr: Expr) -> Result<Expr> {
    let is_in = |expr: &Expr| matches!(expr, Expr::InSubquery(_));
    replace(expr, |part| {
        let is_test = is_in(part) || matches!(part, Expr::Not(inner) if is_in(inner));
        Ok(is_test.then(|| part.clone().is_true()))
    })
}

/// Drops the steps at the top that cannot change whether there is a row.
fn existence(plan: LogicalPlan) -> LogicalPlan {
    use datafusion::logical_expr::{FetchType, SkipType};
    match &plan {
        LogicalPlan::Projection(_) | LogicalPlan::Distinct(_) | LogicalPlan::SubqueryAlias(_) => {}
        LogicalPlan::Limit(limit)
            if matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
                && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(Some(1..)))) => {}
        _ => return plan,
    }
    plan.inputs().first().map_or_else(|| plan.clone(), |input| existence((*input).clone()))
}

/// If `plan` only computes from the one row of an aggregate without keys: `value` over that row, and the aggregate.
fn over_total(plan: &LogicalPlan, value: Expr) -> Result<Option<(Expr, &Aggregate)>> {
    let through = |exprs: &[Expr]| {
        let inlined = replace(value.clone(), |part| match part {
            Expr::Column(used) => Ok(Some(exprs[plan.schema().index_of_column(used)?].clone().unalias())),
            _ => Ok(None),
        })?;
        crate::limits::check_expression(&inlined)?;
        Ok::<_, datafusion::error::DataFusionError>(inlined)
    };
    match plan {
        LogicalPlan::Aggregate(total) if total.group_expr.is_empty() && !plan.contains_outer_reference() => {
            Ok(Some((value, total)))
        }
        LogicalPlan::Projection(node) => over_total(&node.input, through(&node.expr)?),
        LogicalPlan::SubqueryAlias(node) => over_total(&node.input, through(&columns(node.input.schema()))?),
        LogicalPlan::Filter(node) => over_total(&node.input, when(node.predicate.clone(), value).end()?),
        _ => Ok(None),
    }
}

/// `(a, b) IN (SELECT …)` has its left side as a call of `named_struct`.
fn equalities(value: &Expr, others: &[Expr]) -> Result<Vec<Expr>> {
    let own: Vec<_> = match value {
        _ if others.len() == 1 => vec![value],
        Expr::ScalarFunction(call) if call.args.len() == 2 * others.len() => {
            call.args.iter().skip(1).step_by(2).collect()
        }
        _ => refuse!("IN needs as many values on its left as its subquery has columns"),
    };
    Ok(own.into_iter().zip(others).map(|(own, other)| own.clone().eq(other.clone())).collect())
}

fn attach(input: LogicalPlan, side: LogicalPlan, kind: JoinType, conditions: Vec<Expr>) -> Result<LogicalPlan> {
    let plan = join(input, side, kind, balanced(conditions, Expr::and).or(Some(lit(true))))?;
    crate::limits::check_plan(&plan)?;
    Ok(plan)
}

/// Adds a column to `input` that tells whether a row of `side` matches.
fn mark(input: &mut LogicalPlan, side: Side, tests: Vec<Expr>) -> Result<Expr> {
    *input = attach(input.clone(), side.plan, JoinType::LeftMark, [tests, side.conditions].concat())?;
    Ok(Column::new(Some(TableReference::bare(side.name)), "mark").into())
}
