//! Queries that are built one step at a time, as DataFrames are, and bound as SQL is.
//!
//! A step takes syntax trees. Steps that only choose or name columns add nothing to the plan: it keeps every column
//! that was ever computed, and the optimizer prunes those that nothing reads.

mod columns;
mod combine;
mod rows;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::{DataType, Schema};
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{AggregateUDF, ExprSchemable, LogicalPlan, ScalarUDF};
use datafusion::sql::sqlparser::ast::{self, Ident};

pub use self::combine::SetOperation;
use super::items::SelectList;
use super::scope::lookup;
use super::{Attribute, Binder, Rows, Table};
use crate::Catalog;
use crate::error::Result;
use crate::limits::{check_plan, with_stack};
use crate::plans::columns;
pub use crate::plans::same_name;
pub use crate::syntax::{parse_item, parse_text_query};

/// Begins the names that programs make up, to keep them apart from those that users write.
pub(super) const MARK: char = '\0';

/// What a column is known by for as long as steps pass it on under its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ColumnId(u64);

impl ColumnId {
    fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// Stands for this column, whichever others have its name. `path` is its name, and then fields of it.
    pub fn reference<'a>(self, path: impl IntoIterator<Item = &'a str>) -> ast::Expr {
        let qualifier = Ident::new(format!("{MARK}{}", self.0));
        ast::Expr::CompoundIdentifier([qualifier].into_iter().chain(path.into_iter().map(Ident::new)).collect())
    }

    pub(super) fn is_spelled(self, digits: &str) -> bool {
        digits.parse() == Ok(self.0)
    }
}

/// A column of a [`Frame`].
#[derive(Debug, Clone)]
pub struct Column {
    /// What later steps know it by.
    pub id: ColumnId,
    /// Its name, which other columns may have too.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
}

impl Column {
    /// Stands for this column in an expression.
    pub fn reference(&self) -> ast::Expr {
        self.id.reference([self.name.as_str()])
    }
}

/// A function that comes with a query, and has no name in the session.
#[derive(Debug, Clone)]
pub enum Function {
    /// Gives a value for each row.
    Scalar(Arc<ScalarUDF>),
    /// Gives a value for each group.
    Aggregate(Arc<AggregateUDF>),
}

/// The rows of a query so far, under Spark's names.
#[derive(Debug, Clone)]
pub struct Frame {
    rows: Rows,
    /// Columns that were left out, which a filter or an order can still use.
    dropped: Vec<Attribute>,
    /// The order is applied as late as possible, since steps that run in parallel would lose it.
    order: Vec<Sort>,
    /// The step that made these rows, if it aggregated. A filter or an order can ask it for more.
    grouped: Option<Arc<combine::Aggregation>>,
}

impl Frame {
    /// The rows of `plan`, under the names of its columns.
    pub fn of(plan: LogicalPlan) -> Self {
        Self::new(Table::of(plan).into_rows(None))
    }

    /// The answer of `query`.
    pub fn query(catalog: &Catalog, query: &ast::Query) -> Result<Self> {
        with_stack(|| Ok(Self::new(Binder::new(catalog, "query").query(query)?.into_rows(None))))
    }

    fn new(mut rows: Rows) -> Self {
        for attribute in &mut rows.attributes {
            attribute.id.get_or_insert_with(ColumnId::fresh);
        }
        Self { rows, dropped: Vec::new(), order: Vec::new(), grouped: None }
    }

    /// Its plan, neither analyzed nor optimized. A name that repeats gets a number.
    pub fn plan(&self) -> Result<LogicalPlan> {
        let plan = self.table()?.plan;
        check_plan(&plan).map(|()| plan)
    }

    /// The same columns, by position, with the rows of `plan`.
    #[must_use]
    pub fn with_plan(&self, plan: LogicalPlan) -> Self {
        let pairs = self.visible().zip(columns(plan.schema()));
        let attributes = pairs.map(|(attribute, expr)| Attribute { expr, ..attribute.clone() }).collect();
        Self::new(Rows { plan, attributes })
    }

    /// Its columns.
    pub fn columns(&self) -> Result<Vec<Column>> {
        let column = |(attribute, id): (&Attribute, _)| {
            let data_type = attribute.expr.get_type(self.rows.plan.schema())?;
            Ok(Column { id, name: attribute.name.clone(), data_type })
        };
        self.visible().filter_map(|attribute| Some((attribute, attribute.id?))).map(column).collect()
    }

    /// The schema of `plan`, which [`Self::plan`] gave, with names that may repeat.
    pub fn schema(&self, plan: &LogicalPlan) -> Schema {
        let fields = plan.schema().fields().iter().zip(self.visible());
        Schema::new(Vec::from_iter(fields.map(|(field, attribute)| field.as_ref().clone().with_name(&attribute.name))))
    }

    /// The column that `path` begins with, and the rest of `path` from that column's name on.
    pub fn find<'a>(&self, path: &'a [String]) -> Result<Option<(ColumnId, &'a [String])>> {
        let parts: Vec<_> = path.iter().map(Ident::new).collect();
        let Some((expr, fields)) = lookup(&self.rows.attributes, &parts)? else { return Ok(None) };
        let path = &path[path.len() - fields.len() - 1..];
        let found = self.rows.attributes.iter().find(|own| own.expr == expr && same_name(&own.name, &path[0]));
        Ok(found.and_then(|found| Some((found.id?, path))))
    }

    /// Whether every step on these rows can use the column.
    pub fn has(&self, id: ColumnId) -> bool {
        self.rows.attributes.iter().any(|attribute| attribute.id == Some(id))
    }

    /// Whether the column was left out, but a filter or an order can still use it.
    pub fn has_dropped(&self, id: ColumnId) -> bool {
        self.dropped.iter().any(|attribute| attribute.id == Some(id))
            || self.grouped.as_ref().is_some_and(|aggregation| aggregation.input.has(id))
    }

    fn visible(&self) -> impl Iterator<Item = &Attribute> {
        self.rows.attributes.iter().filter(|attribute| !attribute.hidden)
    }

    pub(crate) fn table(&self) -> Result<Table> {
        let list = SelectList::of(self.visible().cloned().collect());
        with_stack(|| list.finish(self.rows.plan.clone(), self.order.clone()))
    }

    /// The same names over `plan`, which has all the columns of the earlier one.
    fn over(&self, plan: LogicalPlan) -> Self {
        let rows = Rows { plan, attributes: self.rows.attributes.clone() };
        Self { rows, dropped: self.dropped.clone(), order: self.order.clone(), grouped: None }
    }
}

impl Catalog {
    /// Makes `name` stand for `rows`, in place of anything of that name.
    pub fn replace(&mut self, name: &str, rows: &Frame) -> Result<()> {
        let table = rows.table()?;
        self.tables.retain(|(other, _)| !same_name(name, other));
        self.tables.push((name.to_owned(), table));
        Ok(())
    }

    /// Gives the name by which a syntax tree calls `function`. Columns show the call under `shown`.
    pub fn attach(&mut self, shown: &str, function: Function) -> String {
        let name = format!("{MARK}{} {shown}", self.attached.len());
        self.attached.push((name.to_lowercase(), function));
        name
    }
}

/// Runs `work` with the binder of a step.
fn binding<T>(catalog: &Catalog, work: impl FnOnce(&Binder) -> Result<T>) -> Result<T> {
    with_stack(|| work(&Binder::new(catalog, crate::syntax::EXPRESSION)))
}
