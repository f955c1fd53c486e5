//! The plan of a declared source or table.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::Ident;
use rillway_functions::type_name;

use super::scope::Scope;
use super::{Attribute, Binder, Table};
use crate::error::{Result, refuse, unknown};
use crate::job::{ColumnKind, Relation};
use crate::limits::check_plan;
use crate::nodes::{Watermark, to_plan};
use crate::plans::{columns, contains, project, same_name};

impl Binder<'_> {
    pub(crate) fn declared(&self, relation: &Relation, provider: Arc<dyn TableProvider>) -> Result<Table> {
        let name = TableReference::bare(relation.name.as_str());
        let scan = LogicalPlanBuilder::scan(name.clone(), provider_as_source(provider), None)?.build()?;
        let mut rows = Table::of(scan).into_rows(Some(&relation.name));
        let stored = rows.attributes.len();
        for column in &relation.columns {
            let ColumnKind::Computed(text) = &column.kind else { continue };
            let mut compute = || {
                if rows.attributes.iter().any(|other| same_name(&other.name, &column.name.value)) {
                    refuse!("the source has a column `{}` already. Give the computed one another name", column.name);
                }
                let expr = Scope::new(self, &rows).row_expr(text, "a computed column")?;
                if contains(&expr, |part| {
                    matches!(part, Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_))
                }) {
                    refuse!("a computed column cannot hold a subquery. Compute it in a view");
                }
                // A projection for each lets the next one use its value; the optimizer merges them.
                let mut exprs = columns(rows.plan.schema());
                exprs.push(expr.alias_qualified(Some(name.clone()), &column.name.value));
                let plan = project(rows.plan.clone(), exprs)?;
                check_plan(&plan)?;
                rows = Table::of(plan).into_rows(Some(&relation.name));
                Ok::<_, crate::Error>(())
            };
            compute().map_err(|error| self.place(error, column.name.span))?;
        }
        if rows.attributes.len() > stored {
            let position = |attribute: &Attribute| {
                relation.columns.iter().position(|column| same_name(&column.name.value, &attribute.name))
            };
            rows.attributes.sort_by_key(position);
        }
        let mut table = rows.into_table()?;
        if let Some(key) = relation.primary_key.iter().find(|key| !table.names.iter().any(|name| same_name(name, key)))
        {
            return Err(unknown("primary key column", key, table.names.iter().map(String::as_str)));
        }
        if let Some(watermark) = &relation.watermark {
            let time = self.event_time(&table, &watermark.column);
            let time = time.map_err(|error| self.place(error, watermark.column.span))?;
            let source = relation.name.clone();
            table.plan = to_plan(Watermark { input: table.plan, time, delay_micros: watermark.delay_micros, source });
        }
        Ok(table)
    }

    fn event_time(&self, table: &Table, name: &Ident) -> Result<Expr> {
        let rows = table.clone().into_rows(None);
        let mut scope = Scope::new(self, &rows);
        let time = scope.name(std::slice::from_ref(name))?;
        match scope.type_of(&time)? {
            DataType::Timestamp(_, Some(_)) => Ok(time),
            other => refuse!(
                "the watermark is on `{}`, which is {} and not TIMESTAMP. Put it on a computed column, such as \
                 `ts AS timestamp_millis(ms)` or `ts AS CAST(text AS TIMESTAMP)`",
                name.value,
                type_name(&other)
            ),
        }
    }
}
