//! The items of a `FROM` clause.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, Ident, JoinConstraint, JoinOperator, Spanned, TableAlias, TableFactor,
};

use super::call::{call_of, plain, plain_arguments};
use super::range::RANGE;
use super::scope::Scope;
use super::{Binder, Rows, Table, generator, parts, single};
use crate::error::{Result, refuse, unknown};
use crate::limits::check_plan;
use crate::nodes::{DedupWithinWatermark, to_plan};
use crate::plans::{qualify, same_name};

const DEDUP: &str = "dedup_within_watermark";

/// What a query without `FROM` reads.
pub(super) fn one_row() -> Rows {
    let plan = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: Arc::new(DFSchema::empty()) });
    Rows { plan, attributes: Vec::new() }
}

impl Binder<'_> {
    pub(super) fn from(&self, select: &ast::Select) -> Result<Rows> {
        let mut rows = None;
        for item in &select.from {
            let first = match rows {
                None => self.factor(&item.relation)?,
                Some(left) => self.join(left, &item.relation, &JoinOperator::CrossJoin(JoinConstraint::None))?,
            };
            rows = Some(self.joins(first, &item.joins)?);
        }
        select.lateral_views.iter().try_fold(rows.unwrap_or_else(one_row), |rows, view| {
            let bind = || {
                let Some((name, call)) = call_of(&view.lateral_view) else {
                    refuse!("LATERAL VIEW takes a function that makes rows, such as explode()")
                };
                let qualifier = Some(single(&view.lateral_view_name)?.value.as_str());
                let rows = self.lateral(
                    rows,
                    (&name, &plain_arguments(call)?),
                    view.outer,
                    qualifier,
                    &view.lateral_col_alias,
                )?;
                check_plan(&rows.plan).map(|()| rows)
            };
            bind().map_err(|error: crate::Error| self.place(error, view.lateral_view.span()))
        })
    }

    fn joins(&self, first: Rows, joins: &[ast::Join]) -> Result<Rows> {
        joins.iter().try_fold(first, |left, join| self.join(left, &join.relation, &join.join_operator))
    }

    pub(super) fn factor(&self, factor: &TableFactor) -> Result<Rows> {
        let bind = || match factor {
            TableFactor::Table { version: Some(_), .. } => {
                refuse!("FOR SYSTEM_TIME AS OF belongs on the right side of a JOIN")
            }
            _ => self.current(factor),
        };
        bind().map_err(|error: crate::Error| self.place(error, factor.span()))
    }

    /// Binds `factor` without regard to a `FOR SYSTEM_TIME`.
    pub(super) fn current(&self, factor: &TableFactor) -> Result<Rows> {
        if let Some(rows) = self.generated(one_row, factor) {
            return rows;
        }
        match factor {
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                refuse!("TABLESAMPLE is not supported. Use WHERE rand() < 0.1")
            }
            TableFactor::Table { with_hints, partitions, .. } if !with_hints.is_empty() || !partitions.is_empty() => {
                refuse!("a table takes no options in a query. Give them where it is declared")
            }
            TableFactor::Table { name, alias, args: None, .. } => {
                // A program may give a table a name with dots.
                let parts = parts(name);
                let whole = Vec::from_iter(parts.iter().map(|part| part.value.as_str())).join(".");
                let table = self.table(&Ident::new(whole)).or_else(|_| self.table(single(name)?));
                self.aliased(
                    table.map_err(|error| error.of_class("TABLE_OR_VIEW_NOT_FOUND"))?,
                    alias.as_ref(),
                    parts.last(),
                )
            }
            TableFactor::Table { name, alias, args: Some(args), .. } => match single(name)? {
                name if same_name(&name.value, DEDUP) => self.dedup(&args.args, alias.as_ref()),
                name if same_name(&name.value, RANGE) => {
                    self.aliased(self.range(&plain(&args.args)?)?, alias.as_ref(), None)
                }
                name => Err(unknown("table function", &name.value, generator::NAMES.into_iter().chain([DEDUP, RANGE]))),
            },
            TableFactor::Derived { lateral: false, subquery, alias, .. } => {
                self.aliased(self.query(subquery)?, alias.as_ref(), None)
            }
            TableFactor::NestedJoin { table_with_joins: inner, alias } => {
                let rows = self.joins(self.factor(&inner.relation)?, &inner.joins)?;
                if alias.is_some() { self.aliased(rows.into_table()?, alias.as_ref(), None) } else { Ok(rows) }
            }
            TableFactor::Derived { .. } => refuse!("LATERAL subqueries are not supported. Use a join, or LATERAL VIEW"),
            TableFactor::Pivot { .. } => refuse!("PIVOT is not supported. Use aggregates with FILTER (WHERE …)"),
            TableFactor::Unpivot { .. } => refuse!("UNPIVOT is not supported. Use stack()"),
            _ => refuse!("expected a table, a subquery or a function that makes rows"),
        }
    }

    /// Applies `factor` to the rows of `left`, if it calls a generator.
    pub(super) fn generated(&self, left: impl FnOnce() -> Rows, factor: &TableFactor) -> Option<Result<Rows>> {
        let (name, args, alias) = generator_call(factor)?;
        let columns: Vec<_> = alias.iter().flat_map(|alias| &alias.columns).map(|column| column.name.clone()).collect();
        let qualifier = alias.map(|alias| alias.name.value.as_str());
        Some(plain(args).and_then(|args| self.lateral(left(), (&name, &args), false, qualifier, &columns)))
    }

    fn table(&self, name: &Ident) -> Result<Table> {
        let known = || self.ctes.iter().rev().map(|cte| &**cte).chain(&self.catalog.tables);
        match known().find(|(other, _)| same_name(other, &name.value)) {
            Some((_, table)) => Ok(table.clone()),
            None => Err(unknown("source, table or view", &name.value, known().map(|(name, _)| name.as_str()))),
        }
    }

    fn aliased(&self, table: Table, alias: Option<&TableAlias>, own_name: Option<&Ident>) -> Result<Rows> {
        let mut table = table.renamed(alias.iter().flat_map(|alias| &alias.columns).map(|column| &column.name))?;
        let qualifier = alias.map(|alias| &alias.name).or(own_name).map(|name| name.value.as_str());
        if let Some(name) = qualifier {
            let is_own = |(own, _): (Option<&datafusion::common::TableReference>, _)| {
                own.is_some_and(|own| same_name(own.table(), name))
            };
            if !table.plan.schema().iter().all(is_own) {
                table.plan = qualify(table.plan, name)?;
            }
        }
        Ok(table.into_rows(qualifier))
    }

    fn dedup(&self, args: &[FunctionArg], alias: Option<&TableAlias>) -> Result<Rows> {
        let args = plain(args)?;
        let (table, name) = match args.first() {
            Some(ast::Expr::Identifier(name)) => (self.table(name)?, Some(name)),
            Some(ast::Expr::Subquery(query)) => (self.query(query)?, None),
            _ => refuse!("{DEDUP}() takes a source, a view or a subquery, and then the keys"),
        };
        let rows = table.clone().into_rows(name.map(|name| name.value.as_str()));
        let mut scope = Scope::new(self, &rows);
        let keys = match &args[1..] {
            [] => rows.attributes.iter().map(|attribute| attribute.expr.clone()).collect(),
            keys => keys.iter().map(|key| scope.row_expr(key, DEDUP)).collect::<Result<_>>()?,
        };
        let plan = to_plan(DedupWithinWatermark { input: table.plan, keys });
        self.aliased(Table { plan, names: table.names }, alias, name)
    }
}

pub(super) fn generator_call(factor: &TableFactor) -> Option<(String, &[FunctionArg], Option<&TableAlias>)> {
    let (name, args, alias) = match factor {
        TableFactor::Table { name, args: Some(args), alias, .. } => (name, &args.args, alias),
        TableFactor::Function { name, args, alias, .. } => (name, args, alias),
        _ => return None,
    };
    let name = single(name).ok()?.value.to_lowercase();
    generator::NAMES.contains(&name.as_str()).then_some((name, args, alias.as_ref()))
}
