//! Syntax trees to plans.
//!
//! DataFusion's own SQL planner ties a name in a query to a name in a plan. Spark's names ignore case, may repeat
//! and may stand for expressions, so the binder keeps them apart, in [`Attribute`]s.

mod aggregate_call;
mod call;
mod declared;
mod expr;
pub mod frame;
mod from;
mod generator;
mod grouping;
mod items;
mod join;
mod lambda;
mod literal;
mod matching;
mod naming;
mod query;
mod range;
mod scope;
mod select;

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{AggregateUDF, Expr, LogicalPlan};
use datafusion::sql::sqlparser::ast::{Ident, ObjectName, ObjectNamePart};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::Catalog;
use crate::error::{Error, Result, refuse};
use crate::plans::{columns, named, project, same_name};

/// What a query can see, other than its own `FROM`.
#[derive(Clone)]
pub(crate) struct Binder<'a> {
    catalog: &'a Catalog,
    file: &'a str,
    /// Inner ones come last.
    ctes: Vec<Rc<(String, Table)>>,
    /// The columns of the query that this one is a subquery of.
    outer: Option<Rc<(Vec<Attribute>, DFSchemaRef)>>,
}

/// The result of a query: a plan, and the name in SQL of each of its columns.
#[derive(Debug, Clone)]
pub(crate) struct Table {
    plan: LogicalPlan,
    names: Vec<String>,
}

/// A name that an expression can use.
#[derive(Debug, Clone)]
struct Attribute {
    qualifier: Option<String>,
    name: String,
    expr: Expr,
    /// The second copy of a `USING` column is found only through its qualifier.
    hidden: bool,
    /// Only the columns of a frame have one.
    id: Option<frame::ColumnId>,
}

/// What a `FROM` clause gives.
#[derive(Debug, Clone)]
struct Rows {
    plan: LogicalPlan,
    attributes: Vec<Attribute>,
}

impl<'a> Binder<'a> {
    pub(crate) fn new(catalog: &'a Catalog, file: &'a str) -> Self {
        Self { catalog, file, ctes: Vec::new(), outer: None }
    }

    pub(crate) fn place(&self, error: impl Into<Error>, span: Span) -> Error {
        error.into().at(self.file, span.start)
    }

    fn attached(&self, name: &str) -> Option<&'a frame::Function> {
        self.catalog.attached.iter().find(|(other, _)| other == name).map(|(_, function)| function)
    }

    fn aggregate_function(&self, name: &str) -> Option<&'a Arc<AggregateUDF>> {
        match self.attached(name) {
            Some(frame::Function::Aggregate(function)) => Some(function),
            _ => self.catalog.state().aggregate_functions().get(name),
        }
    }

    pub(crate) fn data_type(&self, text: &str) -> Result<DataType> {
        Ok(rillway_functions::with_zone(rillway_functions::parse_ddl_type(text)?, self.catalog.time_zone()))
    }
}

impl Table {
    pub(crate) fn of(plan: LogicalPlan) -> Self {
        Self { names: plan.schema().fields().iter().map(|field| field.name().clone()).collect(), plan }
    }

    /// Projects `items`, under plan names as close to their names as uniqueness allows.
    fn select(input: LogicalPlan, items: Vec<(String, Expr)>) -> Result<Self> {
        let mut taken = std::collections::HashSet::new();
        let wanted: std::collections::HashSet<_> = items.iter().map(|(name, _)| name.to_lowercase()).collect();
        let (mut names, mut exprs) = (Vec::new(), Vec::new());
        // Each name goes on from its last number, so that many columns of one name take no quadratic time.
        let mut numbers = std::collections::HashMap::new();
        for (name, expr) in items {
            let (mut unique, number) = (name.clone(), numbers.entry(name.to_lowercase()).or_insert(1));
            while taken.contains(&unique.to_lowercase()) || (unique != name && wanted.contains(&unique.to_lowercase()))
            {
                *number += 1;
                unique = format!("{name}_{number}");
            }
            taken.insert(unique.to_lowercase());
            exprs.push(named(expr, &unique));
            names.push(name);
        }
        let plan = if exprs == columns(input.schema()) { input } else { project(input, exprs)? };
        Ok(Self { plan, names })
    }

    /// Applies a list of column names, unless it is empty.
    pub(crate) fn renamed<'a>(self, names: impl IntoIterator<Item = &'a Ident>) -> Result<Self> {
        let names: Vec<_> = names.into_iter().map(|name| name.value.clone()).collect();
        if names.is_empty() {
            return Ok(self);
        } else if names.len() != self.names.len() {
            refuse!("{} column names are given for {} columns. Name each once", names.len(), self.names.len());
        }
        let items = names.into_iter().zip(columns(self.plan.schema())).collect();
        Self::select(self.plan, items)
    }

    /// The plan of an outermost query. A name that repeats gets a number.
    pub(crate) fn into_result(self) -> Result<LogicalPlan> {
        let items = self.names.into_iter().zip(columns(self.plan.schema())).collect();
        Ok(Self::select(self.plan, items)?.plan)
    }

    fn into_rows(self, qualifier: Option<&str>) -> Rows {
        let attributes = self.names.into_iter().zip(columns(self.plan.schema()));
        let attributes = attributes.map(|(name, expr)| Attribute::new(qualifier, name, expr)).collect();
        Rows { plan: self.plan, attributes }
    }
}

impl Attribute {
    fn new(qualifier: Option<&str>, name: String, expr: Expr) -> Self {
        Self { qualifier: qualifier.map(str::to_owned), name, expr, hidden: false, id: None }
    }

    fn belongs_to(&self, qualifier: &str) -> bool {
        match qualifier.strip_prefix(frame::MARK) {
            Some(digits) => self.id.is_some_and(|id| id.is_spelled(digits)),
            None => self.qualifier.as_deref().is_some_and(|own| same_name(own, qualifier)),
        }
    }
}

impl Rows {
    fn into_table(self) -> Result<Table> {
        let visible = self.attributes.into_iter().filter(|attribute| !attribute.hidden);
        Table::select(self.plan, visible.map(|attribute| (attribute.name, attribute.expr)).collect())
    }
}

fn parts(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

fn single(name: &ObjectName) -> Result<&Ident> {
    match &name.0[..] {
        [ObjectNamePart::Identifier(part)] => Ok(part),
        _ => refuse!("`{name}` has several parts, but there are no databases or catalogs. Use the last part alone"),
    }
}
