//! One `SELECT`. Every clause is bound against the rows of `FROM`; each step then rewrites the clauses after it.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Expr, LogicalPlan, Window};
use datafusion::sql::sqlparser::ast::{self, Distinct, GroupByExpr};

use super::call::call_of;
use super::grouping::Grouping;
use super::items::{SelectList, window_name};
use super::scope::Scope;
use super::{Attribute, Binder, Table};
use crate::error::{Result, refuse};
use crate::plans::{column, contains, extend, filter, fresh_column, replace};

impl Binder<'_> {
    pub(super) fn select(&self, select: &ast::Select, order: Option<&ast::OrderBy>) -> Result<Table> {
        self.clauses(select, order).map_err(|error| self.place(error, select.select_token.0.span))
    }

    fn clauses(&self, select: &ast::Select, order: Option<&ast::OrderBy>) -> Result<Table> {
        if !select.cluster_by.is_empty() || !select.distribute_by.is_empty() || !select.sort_by.is_empty() {
            refuse!(
                "SORT BY, CLUSTER BY and DISTRIBUTE BY are not supported. Use ORDER BY, or the sink's partition_by"
            );
        }
        let rows = self.from(select)?;
        let mut scope = Scope::new(self, &rows);
        scope.named_windows = &select.named_window;
        let mut plan = rows.plan.clone();
        if let Some(condition) = &select.selection {
            let bound = scope.row_expr(condition, "WHERE")?;
            plan = filter(plan, scope.condition(bound, condition)?)?;
        }

        // The call may use an alias, which is not known yet, so its fault counts only if the select list needs it.
        let window = grouped_window(&mut scope, &select.group_by);
        scope.window = window.clone().unwrap_or_default();
        let mut list = SelectList::bind(&mut scope, &select.projection)
            .map_err(|error| window.err().filter(|_| error.message.contains("window`")).unwrap_or(error))?;
        let grouping = Grouping::bind(&mut scope, &select.group_by, &list)?;
        let having = select.having.as_ref().map(|having| grouping.having(&mut scope, having)).transpose()?;
        let qualify = select.qualify.as_ref().map(|condition| {
            let bound = scope.expr(condition)?;
            scope.condition(bound, condition)
        });
        let qualify = qualify.transpose()?;
        scope.aliases_first = true;
        let keys = order.map(|order| list.order_by(&mut scope, order)).transpose()?.unwrap_or_default();
        let on = match &select.distinct {
            Some(Distinct::On(on)) => on.iter().map(|key| list.key(&mut scope, key)).collect::<Result<_>>()?,
            _ => Vec::new(),
        };

        let mut clauses = Clauses { having, qualify, keys, on };
        let plan = evaluate(plan, &mut list, grouping, &mut clauses)?;
        let Clauses { keys, on, .. } = clauses;
        match &select.distinct {
            None | Some(Distinct::All) => list.finish(plan, keys),
            Some(Distinct::Distinct) => list.finish_distinct(plan, keys),
            Some(Distinct::On(_)) => list.finish_distinct_on(plan, on, keys),
        }
    }
}

/// What follows the select list.
#[derive(Default)]
pub(super) struct Clauses {
    having: Option<Expr>,
    qualify: Option<Expr>,
    keys: Vec<Sort>,
    on: Vec<Expr>,
}

pub(super) fn is_aggregate(expr: &Expr) -> bool {
    contains(expr, |part| matches!(part, Expr::AggregateFunction(_)))
}

/// Adds the steps that the items and clauses need, after which each of them is computed from one row.
pub(super) fn evaluate(
    mut plan: LogicalPlan,
    list: &mut SelectList,
    grouping: Grouping,
    clauses: &mut Clauses,
) -> Result<LogicalPlan> {
    let (mut having, mut qualify) = (clauses.having.take(), clauses.qualify.take());
    let (Clauses { keys, on, .. }, has_having) = (clauses, having.is_some());
    let early = grouping.needs(&list.deferred, list.items.iter().map(|item| &item.expr).chain(&having));
    plan = compute(plan, list.deferred.drain(..early))?;
    let added = list.deferred.iter().map(|(name, _)| name).chain(list.generators.iter().map(|made| &made.column));
    let added: Vec<_> = added.cloned().collect();
    let names: Vec<_> = list.items.iter().map(|item| (item.name.clone(), item.expr.clone())).collect();
    let mut late: Vec<&mut Expr> = list.items.iter_mut().map(|item| &mut item.expr).collect();
    late.extend(keys.iter_mut().map(|key| &mut key.expr).chain(on.iter_mut()).chain(&mut qualify));
    late.extend(list.generators.iter_mut().map(|generator| &mut generator.list));
    let deferred = list.deferred.iter_mut().map(|(_, expr)| expr);
    let mut all: Vec<_> = late.iter_mut().map(|expr| &mut **expr).chain(deferred).chain(&mut having).collect();
    if has_having || grouping.is_explicit() || all.iter().any(|expr| is_aggregate(expr)) {
        plan = grouping.apply(plan, &mut all, &added, &names)?;
    }
    plan = compute(plan, list.deferred.drain(..))?;
    if let Some(having) = having {
        plan = filter(plan, having)?;
    }
    plan = analytic(plan, &mut late, &added)?;
    if let Some(qualify) = qualify {
        plan = filter(plan, qualify)?;
    }
    for generator in std::mem::take(&mut list.generators) {
        plan = generator.apply(plan)?;
    }
    Ok(plan)
}

/// The time window in `GROUP BY`, which the select list knows by name.
fn grouped_window(scope: &mut Scope, group_by: &GroupByExpr) -> Result<Option<Attribute>> {
    fn leaves<'a>(key: &'a ast::Expr, found: &mut Vec<&'a ast::Expr>) {
        match key {
            ast::Expr::Rollup(sets) | ast::Expr::Cube(sets) | ast::Expr::GroupingSets(sets) => {
                found.extend(sets.iter().flatten());
            }
            ast::Expr::Tuple(keys) => found.extend(keys),
            other => found.push(other),
        }
    }
    let GroupByExpr::Expressions(keys, _) = group_by else { return Ok(None) };
    let mut found = Vec::new();
    keys.iter().for_each(|key| leaves(key, &mut found));
    let key = found.into_iter().find(|key| call_of(key).is_some_and(|(name, _)| name.ends_with("window")));
    let Some(window) = key.map(|key| scope.expr(key)).transpose()? else { return Ok(None) };
    Ok(window_name(&window).map(|name| Attribute::new(None, name.to_owned(), window)))
}

/// Adds the columns one at a time, as each may use those before it.
fn compute(plan: LogicalPlan, mut columns: impl Iterator<Item = (String, Expr)>) -> Result<LogicalPlan> {
    columns.try_fold(plan, |plan, (name, expr)| {
        let plan = extend(plan, [expr.alias(name)])?;
        crate::limits::check_plan(&plan).map(|()| plan)
    })
}

/// Computes the calls with `OVER`, one node for each distinct `OVER`, and puts their columns in their place.
fn analytic(mut plan: LogicalPlan, exprs: &mut [&mut Expr], reserved: &[String]) -> Result<LogicalPlan> {
    let is_call = |part: &Expr| matches!(part, Expr::WindowFunction(_));
    loop {
        let mut calls: Vec<Expr> = Vec::new();
        for expr in exprs.iter() {
            expr.apply(|part| {
                let Expr::WindowFunction(call) = part else { return Ok(TreeNodeRecursion::Continue) };
                let nested = part.apply_children(|child| match contains(child, is_call) {
                    true => Ok(TreeNodeRecursion::Stop),
                    false => Ok(TreeNodeRecursion::Continue),
                })?;
                let fits = match calls.first() {
                    Some(Expr::WindowFunction(first)) => {
                        (&first.params.partition_by, &first.params.order_by)
                            == (&call.params.partition_by, &call.params.order_by)
                    }
                    _ => true,
                };
                if fits && nested != TreeNodeRecursion::Stop && !calls.contains(part) {
                    calls.push(part.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        if calls.is_empty() {
            return Ok(plan);
        }
        let mut names: Vec<String> = Vec::new();
        for call in &calls {
            if call.column_refs().iter().any(|used| !plan.schema().has_column(used)) {
                refuse!("OVER cannot use the rows that its own select list makes. Use LATERAL VIEW");
            }
            let Expr::WindowFunction(call) = call else { continue };
            let wanted = fresh_column(&format!("{}()", call.fun.name()), plan.schema());
            names.push(crate::plans::fresh_name(&wanted, |name| {
                names.iter().chain(reserved).any(|taken| taken == name)
                    || plan.schema().has_column_with_unqualified_name(name)
            }));
        }
        for expr in exprs.iter_mut() {
            let computed =
                |part: &Expr| Ok(calls.iter().position(|call| call == part).map(|index| column(&names[index])));
            **expr = replace(std::mem::take(*expr), computed)?;
        }
        let calls = calls.into_iter().zip(names).map(|(call, name)| call.alias(name)).collect();
        plan = LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?);
        crate::limits::check_plan(&plan)?;
    }
}
