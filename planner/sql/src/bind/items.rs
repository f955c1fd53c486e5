//! The select list, and the clauses that refer to its items.

use std::sync::Arc;

use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{Distinct, DistinctOn, Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, Ident, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind, Spanned, Value, WildcardAdditionalOptions,
};

use super::call::{call_of, plain_arguments};
use super::expr::sort_key;
use super::generator::{self, Generator};
use super::scope::Scope;
use super::{Attribute, Table, parts};
use crate::error::{Error, Result, refuse, unknown};
use crate::limits::check_width;
use crate::plans::{column, columns, contains, project, replace, same_name};
use crate::window::Kind;

#[derive(Default)]
pub(super) struct SelectList {
    pub(super) items: Vec<Attribute>,
    pub(super) generators: Vec<Generator>,
    /// Volatile items by their column's name. Each is computed once, however often its alias is used.
    pub(super) deferred: Vec<(String, Expr)>,
}

impl SelectList {
    pub(super) fn of(items: Vec<Attribute>) -> Self {
        Self { items, ..Self::default() }
    }

    /// Binds the items, and leaves them in `scope` as aliases.
    pub(super) fn bind(scope: &mut Scope, items: &[SelectItem]) -> Result<Self> {
        let mut list = Self::default();
        list.add(scope, items).map(|()| list)
    }

    /// Binds more items, in the scope that has the earlier ones.
    pub(super) fn add(&mut self, scope: &mut Scope, items: &[SelectItem]) -> Result<()> {
        for item in items {
            let added = self.item(scope, item);
            let added = added
                .map_err(|error| if error.place.is_some() { error } else { scope.binder.place(error, item.span()) })?;
            let added = added.into_iter().map(|item| Attribute::new(None, item.name, item.expr));
            scope.aliases.extend(added);
            check_width(scope.aliases.len())?;
        }
        self.items = scope.aliases.clone();
        Ok(())
    }

    fn item(&mut self, scope: &mut Scope, item: &SelectItem) -> Result<Vec<Attribute>> {
        let (expr, aliases) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, &[][..]),
            SelectItem::ExprWithAlias { expr, alias } => (expr, std::slice::from_ref(alias)),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, &aliases[..]),
            SelectItem::Wildcard(options) => return except(scope.star(&[])?, options),
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                return except(scope.star(&parts(name))?, options);
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::Expr(expr), options) => {
                let root = scope.expr(expr)?;
                return except(scope.fields(root)?, options);
            }
        };
        if let Some((name, call)) = call_of(expr).filter(|(name, _)| generator::NAMES.contains(&name.as_str())) {
            let (generator, outputs) = scope.generator(&name, &plain_arguments(call)?, aliases)?;
            self.generators.push(generator);
            return Ok(outputs);
        }
        let mut bound = scope.expr(expr)?;
        let name = match aliases {
            [] => window_name(&bound)
                .filter(|_| call_of(expr).is_some())
                .map_or_else(|| scope.output_name(expr), str::to_owned),
            [Ident { value, .. }] => value.clone(),
            _ => refuse!("only a function that makes rows, such as posexplode(), takes several names"),
        };
        if !aliases.is_empty()
            && bound.is_volatile()
            && !contains(&bound, |part| matches!(part, Expr::WindowFunction(_)))
        {
            let reserved = scope.reserve(&name, scope.type_of(&bound)?)?;
            let computed = std::mem::replace(&mut bound, column(&reserved));
            self.deferred.push((reserved, computed));
        }
        Ok(vec![Attribute::new(None, name, bound)])
    }

    /// Binds a key of `GROUP BY`, `ORDER BY` or `DISTINCT ON`, where a whole number is the position of an item.
    pub(super) fn key(&self, scope: &mut Scope, expr: &ast::Expr) -> Result<Expr> {
        if let ast::Expr::Value(value) = expr
            && let Value::Number(digits, _) = &value.value
            && let Ok(position) = digits.parse::<usize>()
        {
            let Some(item) = position.checked_sub(1).and_then(|index| self.items.get(index)) else {
                let problem =
                    format!("the select list has no item {position}. Its items are 1 to {}", self.items.len());
                return Err(scope.binder.place(Error::new(problem), value.span));
            };
            return Ok(item.expr.clone());
        }
        scope.expr(expr)
    }

    pub(super) fn order_by(&self, scope: &mut Scope, order: &ast::OrderBy) -> Result<Vec<Sort>> {
        match &order.kind {
            OrderByKind::All(options) => {
                Ok(self.items.iter().map(|item| sort_key(item.expr.clone(), *options)).collect())
            }
            OrderByKind::Expressions(keys) => {
                keys.iter().map(|key| Ok(sort_key(self.key(scope, &key.expr)?, key.options))).collect()
            }
        }
    }

    fn named_exprs(&self) -> Vec<(String, Expr)> {
        self.items.iter().map(|item| (item.name.clone(), item.expr.clone())).collect()
    }

    /// Projects the items and sorts them. Keys that are not items are carried along, and dropped afterwards.
    pub(super) fn finish(self, input: LogicalPlan, keys: Vec<Sort>) -> Result<Table> {
        let mut carried = self.named_exprs();
        let mut position = |key: &Sort| {
            carried.iter().position(|(_, expr)| *expr == key.expr).unwrap_or_else(|| {
                carried.push(("sort_key".to_owned(), key.expr.clone()));
                carried.len() - 1
            })
        };
        let positions: Vec<_> = keys.iter().map(&mut position).collect();
        let Table { plan, mut names } = Table::select(input, carried)?;
        let outputs = columns(plan.schema());
        let mut plan =
            sorted(plan, keys.iter().zip(positions).map(|(key, at)| key.with_expr(outputs[at].clone())).collect());
        if names.len() > self.items.len() {
            names.truncate(self.items.len());
            plan = project(plan, outputs[..names.len()].to_vec())?;
        }
        Ok(Table { plan, names })
    }

    pub(super) fn finish_distinct(self, input: LogicalPlan, keys: Vec<Sort>) -> Result<Table> {
        let Table { plan, names } = Table::select(input, self.named_exprs())?;
        let outputs = columns(plan.schema());
        let selected = |part: &Expr| match self.items.iter().position(|item| item.expr == *part) {
            None if matches!(part, Expr::Column(_)) => refuse!("with DISTINCT, ORDER BY can use only what is selected"),
            Some(_) if part.as_literal().is_some() => Ok(None),
            position => Ok(position.map(|position| outputs[position].clone())),
        };
        let keys =
            keys.iter().map(|key| Ok(key.with_expr(replace(key.expr.clone(), selected)?))).collect::<Result<_>>()?;
        Ok(Table { plan: sorted(LogicalPlan::Distinct(Distinct::All(Arc::new(plan))), keys), names })
    }

    /// The node sits below the projection, so that it sees event time whether or not that is selected.
    pub(super) fn finish_distinct_on(self, input: LogicalPlan, on: Vec<Expr>, keys: Vec<Sort>) -> Result<Table> {
        if !keys.is_empty() && !keys.iter().map(|key| &key.expr).take(on.len()).eq(&on) {
            refuse!("with DISTINCT ON, ORDER BY must begin with the same keys in the same order");
        }
        let all = columns(input.schema());
        let distinct = DistinctOn::try_new(on, all, (!keys.is_empty()).then_some(keys), Arc::new(input))?;
        Table::select(LogicalPlan::Distinct(Distinct::On(distinct)), self.named_exprs())
    }
}

/// The name of the column that `expr` makes, if it calls a time window.
pub(super) fn window_name(expr: &Expr) -> Option<&'static str> {
    Kind::of(expr)?.0.column_name()
}

pub(super) fn sorted(input: LogicalPlan, keys: Vec<Sort>) -> LogicalPlan {
    match keys.is_empty() {
        true => input,
        false => LogicalPlan::Sort(datafusion::logical_expr::Sort { expr: keys, input: Arc::new(input), fetch: None }),
    }
}

fn except(mut columns: Vec<Attribute>, options: &WildcardAdditionalOptions) -> Result<Vec<Attribute>> {
    for name in options
        .opt_except
        .iter()
        .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
    {
        if !columns.iter().any(|column| same_name(&column.name, &name.value)) {
            return Err(unknown("column", &name.value, columns.iter().map(|column| column.name.as_str())));
        }
        columns.retain(|column| !same_name(&column.name, &name.value));
    }
    if columns.is_empty() {
        refuse!("EXCEPT leaves no column");
    }
    Ok(columns)
}
