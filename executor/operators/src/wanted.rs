//! Reads from a filter what a source can use to pass over rows.

use std::ops::Bound::{Excluded, Included, Unbounded};

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, Literal};
use rillway_connector::Wanted;
use rillway_planner::plan::Expression;

/// What holds of every row that passes `test`, whose input has the columns `names`.
pub fn wanted_by(test: &Expression, names: &[&str]) -> Wanted {
    if let Some(list) = test.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
        let equals = |item| comparison(list.expr(), Operator::Eq, item, names).unwrap_or_default();
        return Wanted::OneOf(list.list().iter().map(equals).collect());
    }
    let Some(binary) = test.downcast_ref::<BinaryExpr>() else { return Wanted::Anything };
    let (left, right) = (binary.left(), binary.right());
    let sides = || vec![wanted_by(left, names), wanted_by(right, names)];
    match *binary.op() {
        Operator::And => Wanted::AllOf(sides()),
        Operator::Or => Wanted::OneOf(sides()),
        op => comparison(left, op, right, names)
            .or_else(|| comparison(right, op.swap()?, left, names))
            .unwrap_or_default(),
    }
}

fn comparison(column: &Expression, op: Operator, constant: &Expression, names: &[&str]) -> Option<Wanted> {
    let name = *names.get(column.downcast_ref::<Column>()?.index())?;
    let value = constant.downcast_ref::<Literal>()?.value().to_array().ok()?;
    let (from, to) = match op {
        Operator::Eq => (Included(value.clone()), Included(value)),
        Operator::Gt => (Excluded(value), Unbounded),
        Operator::GtEq => (Included(value), Unbounded),
        Operator::Lt => (Unbounded, Excluded(value)),
        Operator::LtEq => (Unbounded, Included(value)),
        _ => return None,
    };
    Some(Wanted::Between(name.to_owned(), from, to))
}
