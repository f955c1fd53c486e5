//! Spells one node of an expression, given its parts. DataFusion's own spelling may change between versions.

use arrow::datatypes::{Decimal128Type, DecimalType};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, SortExpr};

/// The spelling for people. It leaves out the casts that only widen.
pub(crate) fn readable(expr: &Expr, parts: &[&str]) -> String {
    let head = match expr {
        Expr::Literal(value, _) => return value.to_string(),
        Expr::IsNotNull(_) => return format!("({} IS NOT NULL)", parts.concat()),
        Expr::IsNull(_) => return format!("({} IS NULL)", parts.concat()),
        Expr::Cast(_) => return parts.concat(),
        Expr::BinaryExpr(binary) => return format!("({})", parts.join(&format!(" {} ", binary.op))),
        Expr::ScalarFunction(call) => call.name().to_owned(),
        Expr::AggregateFunction(call) => {
            let mut head = call.func.name().to_owned();
            head.extend(call.params.distinct.then_some(" distinct"));
            head.extend(call.params.filter.as_ref().map(|_| " filtered"));
            head.extend(call.params.null_treatment.map(|nulls| format!(" {nulls}").to_lowercase()));
            head.extend(call.params.order_by.iter().map(|sort| if sort.asc { " ascending" } else { " descending" }));
            head
        }
        Expr::WindowFunction(call) => format!("{} {}", call.fun.name(), call.params.window_frame).to_lowercase(),
        Expr::HigherOrderFunction(call) => call.name().to_owned(),
        other => other.variant_name().to_lowercase(),
    };
    format!("{head}({})", parts.join(", "))
}

/// The spelling that state is known by. It has all that changes a value, and nothing that a wider type changes.
pub(crate) fn exact(expr: &Expr, parts: &[&str]) -> String {
    let order = |sorts: &[SortExpr]| format!("{:?}", Vec::from_iter(sorts.iter().map(|it| (it.asc, it.nulls_first))));
    let variant = match expr {
        Expr::Literal(value, _) => return literal(value),
        Expr::ScalarFunction(call) => return format!("{}({})", any_width(call.name()), parts.join(", ")),
        Expr::Like(like) | Expr::SimilarTo(like) => {
            format!("{} {} {:?}", like.negated, like.case_insensitive, like.escape_char)
        }
        Expr::InList(list) => list.negated.to_string(),
        Expr::Between(range) => range.negated.to_string(),
        Expr::Case(case) => format!("{} {}", case.expr.is_some(), case.else_expr.is_some()),
        Expr::TryCast(cast) => cast.field.data_type().to_string(),
        Expr::LambdaVariable(variable) => return format!("<{}>", variable.name),
        // Front ends make up the names of parameters, so those are known by their places.
        Expr::Lambda(lambda) => {
            let number = |body: String, (place, name)| body.replace(&format!("<{name}>"), &format!("<{place}>"));
            return format!("lambda({})", lambda.params.iter().enumerate().fold(parts.concat(), number));
        }
        Expr::AggregateFunction(call) if !call.params.order_by.is_empty() => order(&call.params.order_by),
        Expr::WindowFunction(call) => {
            let params = &call.params;
            let (arguments, nulls) = (params.args.len(), params.null_treatment);
            format!("{arguments} {} {nulls:?} {}", params.distinct, order(&params.order_by))
        }
        _ => return readable(expr, parts),
    };
    format!("{}[{variant}]", readable(expr, parts))
}

/// A number is spelled alike in every type, as it takes the type of what it meets.
fn literal(value: &ScalarValue) -> String {
    match (value, value.try_as_str()) {
        (_, Some(Some(text))) => format!("{text:?}"),
        (&ScalarValue::Decimal128(Some(digits), precision, scale), _) => {
            let text = Decimal128Type::format_decimal(digits, precision, scale);
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
        }
        _ => value.to_string(),
    }
}

/// A function's name, without the width of the type if it is a cast to a whole or a decimal number.
fn any_width(name: &str) -> String {
    let Some((cast, to)) = name.split_once("cast_as_") else { return name.to_owned() };
    match (to, to.strip_prefix("decimal(").and_then(|sizes| sizes.split_once(','))) {
        ("tinyint" | "smallint" | "int" | "bigint", _) => format!("{cast}cast_as_integer"),
        (_, Some((_, scale))) => format!("{cast}cast_as_decimal({scale}"),
        _ => name.to_owned(),
    }
}
