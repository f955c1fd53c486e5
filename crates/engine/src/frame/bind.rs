//! Gives an expression that a program built the meaning that it would have in SQL.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::planner::{PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// Finds the columns of `expr` in `schema` and its functions in `session`.
pub(super) fn bind(expr: Expr, schema: &DFSchema, session: &SessionState) -> Result<Expr> {
    let step = |expr| {
        Ok(Transformed::yes(match expr {
            Expr::Column(name) => column(&name, schema)?,
            Expr::BinaryExpr(binary) => operator(binary, schema, session)?,
            Expr::ScalarFunction(call) => {
                match (session.scalar_functions().get(call.name()), session.aggregate_functions().get(call.name())) {
                    (Some(function), _) => function.call(call.args),
                    (None, Some(aggregate)) => aggregate.call(call.args),
                    (None, None) => Expr::ScalarFunction(call),
                }
            }
            Expr::AggregateFunction(mut call) => {
                call.func = session.aggregate_functions().get(call.func.name()).cloned().unwrap_or(call.func);
                Expr::AggregateFunction(call)
            }
            other => other,
        }))
    };
    Ok(expr.transform_up(step)?.data)
}

/// The same, for an expression that makes a column. A struct's field is named after the field.
pub(super) fn bind_output(expr: Expr, schema: &DFSchema, session: &SessionState) -> Result<Expr> {
    let name = match &expr {
        Expr::Column(column) => column.name.rsplit('.').next().unwrap_or_default().to_owned(),
        other => other.schema_name().to_string(),
    };
    Ok(match bind(expr, schema, session)? {
        named @ (Expr::Column(_) | Expr::Alias(_)) => named,
        other => other.alias(name),
    })
}

fn column(wanted: &Column, schema: &DFSchema) -> Result<Expr> {
    let whole = wanted.flat_name();
    let parts: Vec<_> = whole.split('.').collect();
    let mut readings = vec![(wanted.relation.as_ref().map(|table| table.table()), wanted.name.as_str(), &parts[..0])];
    readings.extend(parts.get(1).map(|name| (Some(parts[0]), *name, &parts[2..])));
    readings.push((None, parts[0], &parts[1..]));
    for (table, name, path) in readings {
        let is_in_table = |column: &Column| {
            table
                .is_none_or(|table| column.relation.as_ref().is_some_and(|own| own.table().eq_ignore_ascii_case(table)))
        };
        let found: Vec<_> = schema
            .columns()
            .into_iter()
            .filter(|column| is_in_table(column) && column.name.eq_ignore_ascii_case(name))
            .collect();
        match &found[..] {
            [] => {}
            [only] => {
                return path.iter().try_fold(Expr::Column(only.clone()), |outer, name| field(outer, name, schema));
            }
            _ => return plan_err!("`{whole}` could be {}. Write one of those", listed(&found)),
        }
    }
    plan_err!("there is no column `{whole}`. There are {}", listed(&schema.columns()))
}

fn listed(columns: &[Column]) -> String {
    Vec::from_iter(columns.iter().map(|column| format!("`{}`", column.flat_name()))).join(", ")
}

fn field(outer: Expr, name: &str, schema: &DFSchema) -> Result<Expr> {
    let fields = if let DataType::Struct(fields) = outer.get_type(schema)? { fields } else { Default::default() };
    match fields.iter().find(|field| field.name().eq_ignore_ascii_case(name)) {
        Some(field) => Ok(outer.field(field.name().as_str())),
        None => plan_err!("`{outer}` has no field `{name}`"),
    }
}

/// Arithmetic has Spark's result types, which must be known before the expression gets a place in a plan.
fn operator(binary: BinaryExpr, schema: &DFSchema, session: &SessionState) -> Result<Expr> {
    let op = match binary.op {
        Operator::Plus => BinaryOperator::Plus,
        Operator::Minus => BinaryOperator::Minus,
        Operator::Multiply => BinaryOperator::Multiply,
        Operator::Divide => BinaryOperator::Divide,
        Operator::Modulo => BinaryOperator::Modulo,
        _ => return Ok(Expr::BinaryExpr(binary)),
    };
    for planner in session.expr_planners() {
        let raw = RawBinaryExpr { op: op.clone(), left: *binary.left.clone(), right: *binary.right.clone() };
        if let PlannerResult::Planned(planned) = planner.plan_binary_op(raw, schema)? {
            return Ok(planned);
        }
    }
    Ok(Expr::BinaryExpr(binary))
}
