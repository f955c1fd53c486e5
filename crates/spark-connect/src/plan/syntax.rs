//! Makers of syntax trees. A name or a text is never spelled out as SQL, so it needs no quoting.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CaseWhen, CastKind, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, ObjectName,
    OneOrManyWithParens, OrderByExpr, SelectItem, Subscript, TypedString, Value, WindowSpec, WindowType,
};
use rillway_functions::type_name;
use rillway_sql::frame::Column;

use super::{Error, Kind, Result};

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(super) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

/// A number as SQL spells it, with its sign and the suffix of its type.
pub(super) fn number(digits: impl ToString) -> Expr {
    Expr::value(Value::Number(digits.to_string(), false))
}

fn named_type(name: impl Into<String>) -> ast::DataType {
    ast::DataType::Custom(ObjectName::from(vec![Ident::new(name)]), Vec::new())
}

/// The literal of the type `name` that `text` spells.
pub(super) fn typed(name: impl Into<String>, text: impl Into<String>) -> Expr {
    let value = Value::SingleQuotedString(text.into()).with_empty_span();
    Expr::TypedString(TypedString { data_type: named_type(name), value, uses_odbc_syntax: false })
}

pub(super) fn cast(expr: Expr, to: &DataType) -> Expr {
    convert(CastKind::Cast, expr, to)
}

pub(super) fn try_cast(expr: Expr, to: &DataType) -> Expr {
    convert(CastKind::TryCast, expr, to)
}

fn convert(kind: CastKind, expr: Expr, to: &DataType) -> Expr {
    Expr::Cast { kind, expr: Box::new(expr), data_type: named_type(type_name(to)), array: false, format: None }
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(super) fn is_not_null(expr: Expr) -> Expr {
    Expr::IsNotNull(Box::new(expr))
}

pub(super) fn case(arms: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: arms.into_iter().map(|(condition, result)| CaseWhen { condition, result }).collect(),
        else_result: otherwise.map(Box::new),
    }
}

/// An element of an array, a value of a map, or a field of a struct.
pub(super) fn part(whole: Expr, key: Expr) -> Expr {
    let access = AccessExpr::Subscript(Subscript::Index { index: key });
    Expr::CompoundFieldAccess { root: Box::new(Expr::Nested(Box::new(whole))), access_chain: vec![access] }
}

pub(super) fn function(name: &str, args: impl IntoIterator<Item = Expr>, is_distinct: bool) -> ast::Function {
    let arg = |arg| match arg {
        Expr::Wildcard(_) => FunctionArgExpr::Wildcard,
        Expr::QualifiedWildcard(name, _) => FunctionArgExpr::QualifiedWildcard(name),
        other => FunctionArgExpr::Expr(other),
    };
    ast::Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        args: FunctionArguments::List(FunctionArgumentList {
            args: args.into_iter().map(arg).map(FunctionArg::Unnamed).collect(),
            duplicate_treatment: is_distinct.then_some(DuplicateTreatment::Distinct),
            clauses: Vec::new(),
        }),
        parameters: FunctionArguments::None,
        within_group: Vec::new(),
        filter: None,
        over: None,
        null_treatment: None,
        uses_odbc_syntax: false,
    }
}

pub(super) fn call(name: &str, args: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(function(name, args, false))
}

pub(super) fn lambda(parameters: impl IntoIterator<Item = String>, body: Expr) -> Expr {
    let params = parameters.into_iter().map(|name| LambdaFunctionParameter { name: Ident::new(name), data_type: None });
    let params = OneOrManyWithParens::Many(params.collect());
    Expr::Lambda(LambdaFunction { params, body: Box::new(body), syntax: LambdaSyntax::Arrow })
}

pub(super) fn ascending(expr: Expr) -> OrderByExpr {
    OrderByExpr { expr, options: <_>::default(), with_fill: None }
}

/// Counts from 1 the rows that have the same `keys`.
pub(super) fn repeat_number(keys: Vec<Expr>) -> Expr {
    let order_by = keys.iter().take(1).cloned().map(ascending).collect();
    let spec = WindowSpec { window_name: None, partition_by: keys, order_by, window_frame: None };
    Expr::Function(ast::Function { over: Some(WindowType::WindowSpec(spec)), ..function("row_number", [], false) })
}

pub(super) fn aliased(expr: Expr, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: Ident::new(name) }
}

/// The items that pass `columns` on as they are.
pub(super) fn kept(columns: &[Column]) -> Vec<SelectItem> {
    columns.iter().map(|column| SelectItem::UnnamedExpr(column.reference())).collect()
}

pub(super) fn identifier(path: &[String]) -> Expr {
    match path {
        [name] => Expr::Identifier(Ident::new(name)),
        _ => Expr::CompoundIdentifier(path.iter().map(Ident::new).collect()),
    }
}

/// The parts of a name such as ``a.`b.c` ``. There is at least one.
pub(super) fn path(name: &str) -> Result<Vec<String>> {
    let (mut parts, mut part, mut is_quoted) = (Vec::new(), String::new(), false);
    let mut chars = name.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '`' if is_quoted && chars.next_if_eq(&'`').is_some() => part.push('`'),
            '`' => is_quoted = !is_quoted,
            '.' if !is_quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(c),
        }
    }
    if is_quoted {
        let message = format!("a backtick in the name {name} is never closed. Inside backticks, write one twice");
        return Err(Error { kind: Kind::Analysis, class: Some("INVALID_ATTRIBUTE_NAME_SYNTAX"), message });
    }
    parts.push(part);
    Ok(parts)
}
