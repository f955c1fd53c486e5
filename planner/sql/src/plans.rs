//! Small steps for building plans, which leave names exactly as they are given.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinConstraint, NullEquality, Result, TableReference};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Filter, Join, JoinType, LogicalPlan, Projection, SubqueryAlias, cast,
};

/// Names are compared without regard to case.
pub fn same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// `name`, or the first of `name_2`, `name_3`, … that is not taken.
pub(crate) fn fresh_name(name: &str, taken: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.to_owned();
    let mut number = 1;
    while taken(&candidate) {
        number += 1;
        candidate = format!("{name}_{number}");
    }
    candidate
}

/// A name like `name` that no column of `schema` has.
pub(crate) fn fresh_column(name: &str, schema: &DFSchema) -> String {
    fresh_name(name, |name| schema.has_column_with_unqualified_name(name))
}

/// The unqualified column of exactly this name; DataFusion's `col` would parse it.
pub(crate) fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

pub(crate) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Gives `expr` this name, without an alias where it has it already.
pub(crate) fn named(expr: Expr, name: &str) -> Expr {
    match expr.unalias() {
        Expr::Column(column) if column.name == name => Expr::Column(column),
        other => other.alias(name),
    }
}

pub(crate) fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(exprs, Arc::new(input)).map(LogicalPlan::Projection)
}

/// Keeps the columns of `input` and adds `exprs` after them.
pub(crate) fn extend(input: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    let mut all = columns(input.schema());
    all.extend(exprs);
    if all.len() == input.schema().fields().len() { Ok(input) } else { project(input, all) }
}

/// Projects `exprs` under the names and qualifiers of `schema`.
pub(crate) fn project_as(input: LogicalPlan, exprs: Vec<Expr>, schema: &DFSchema) -> Result<LogicalPlan> {
    let exprs: Vec<_> = exprs
        .into_iter()
        .zip(schema.columns())
        .map(|(expr, wanted)| match expr.unalias() {
            Expr::Column(column) if column == wanted => Expr::Column(column),
            other => other.alias_qualified(wanted.relation, wanted.name),
        })
        .collect();
    if exprs == columns(input.schema()) { Ok(input) } else { project(input, exprs) }
}

pub(crate) fn filter(input: LogicalPlan, predicate: Expr) -> Result<LogicalPlan> {
    Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter)
}

pub(crate) fn aggregate(input: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    Aggregate::try_new(Arc::new(input), keys, calls).map(LogicalPlan::Aggregate)
}

pub(crate) fn qualify(input: LogicalPlan, name: &str) -> Result<LogicalPlan> {
    SubqueryAlias::try_new(Arc::new(input), TableReference::bare(name)).map(LogicalPlan::SubqueryAlias)
}

/// The optimizer finds the keys in the condition.
pub(crate) fn join(left: LogicalPlan, right: LogicalPlan, kind: JoinType, on: Option<Expr>) -> Result<LogicalPlan> {
    let (left, right, nulls) = (Arc::new(left), Arc::new(right), NullEquality::NullEqualsNothing);
    Join::try_new(left, right, vec![], on, kind, JoinConstraint::On, nulls, false).map(LogicalPlan::Join)
}

/// Replaces the outermost parts of `expr` for which `replacement` has one.
pub(crate) fn replace(expr: Expr, mut replacement: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    let step = |part: Expr| {
        Ok(match replacement(&part)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    };
    Ok(expr.transform_down(step)?.data)
}

pub(crate) fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

/// Casts `expr`, unless it has the type already.
pub(crate) fn widen(expr: Expr, wider: &DataType, schema: &DFSchema) -> Result<Expr> {
    Ok(if expr.get_type(schema)? == *wider { expr } else { cast(expr, wider.clone()) })
}

/// Joins conditions in their order. A few lean left, so that each guards the next; many make a shallow tree.
pub(crate) fn balanced(mut operands: Vec<Expr>, combine: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if operands.len() <= 32 {
        return operands.into_iter().reduce(combine);
    }
    let right = operands.split_off(operands.len().div_ceil(2));
    Some(combine(balanced(operands, combine)?, balanced(right, combine)?))
}
