//! The names that Spark gives to expressions without an alias.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Subscript, UnaryOperator, Value,
};

use crate::limits::EXPRESSION_DEPTH;

const LONGEST: usize = 200;

pub(super) fn output_name(expr: &Expr) -> String {
    match own_name(expr) {
        Some(name) => name.to_owned(),
        None => pretty(expr, 0).chars().take(LONGEST).collect(),
    }
}

/// The name of a column or a field. A cast keeps it.
pub(super) fn own_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => own_name(inner),
        _ => None,
    }
}

fn pretty(expr: &Expr, depth: usize) -> String {
    if depth > EXPRESSION_DEPTH {
        return "…".to_owned();
    }
    let inner = |expr: &Expr| pretty(expr, depth + 1);
    match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => output_name(expr),
        Expr::Nested(expr) => inner(expr),
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) => text.clone(),
            Value::Number(text, _) => text.trim_end_matches(char::is_alphabetic).to_owned(),
            other => other.to_string(),
        },
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
            format!("concat({}, {})", inner(left), inner(right))
        }
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", inner(left), inner(right)),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
            format!("-{}", inner(expr))
        }
        Expr::UnaryOp { op, expr } => format!("({op} {})", inner(expr)),
        Expr::IsNull(expr) => format!("({} IS NULL)", inner(expr)),
        Expr::IsNotNull(expr) => format!("({} IS NOT NULL)", inner(expr)),
        Expr::Cast { expr, data_type, .. } => {
            format!("CAST({} AS {})", inner(expr), data_type.to_string().to_uppercase())
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            access_chain.iter().fold(inner(root), |text, access| match access {
                AccessExpr::Subscript(Subscript::Index { index }) => format!("{text}[{}]", inner(index)),
                other => format!("{text}{other}"),
            })
        }
        Expr::Function(call) => call_name(call, depth),
        Expr::Subquery(_) => "scalarsubquery()".to_owned(),
        Expr::Exists { .. } => "exists()".to_owned(),
        other => other.to_string(),
    }
}

pub(super) fn call_name(call: &Function, depth: usize) -> String {
    let mut text = format!("{}(", call.name.to_string().to_lowercase());
    if let FunctionArguments::List(list) = &call.args {
        if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) {
            text += "DISTINCT ";
        }
        let args = list.args.iter().map(|arg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => pretty(expr, depth + 1),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if text == "count(" => "1".to_owned(),
            other => other.to_string(),
        });
        text += &args.collect::<Vec<_>>().join(", ");
    }
    text.push(')');
    if let Some(filter) = &call.filter {
        text += &format!(" FILTER (WHERE {})", pretty(filter, depth + 1));
    }
    if let Some(over) = &call.over {
        text += &format!(" OVER {over}");
    }
    text
}
