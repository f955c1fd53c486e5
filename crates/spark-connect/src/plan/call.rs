//! Calls. The client sends operators, `when` and `isin` as functions too.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, UnaryOperator, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use rillway_python::Udf;
use rillway_sql::frame::Function;

use super::expression::kind_of;
use super::step::Step;
use super::syntax::{binary, case, function, is_not_null, number, text};
use super::{Error, Kind, Result, required};
use crate::proto::expression::literal::LiteralType;
use crate::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::proto::expression::{ExprType, Window};
use crate::proto::{CommonInlineUserDefinedFunction, Expression};

fn operator(name: &str) -> Option<BinaryOperator> {
    use BinaryOperator::*;
    Some(match name {
        "+" => Plus,
        "-" => Minus,
        "*" => Multiply,
        "/" => Divide,
        "%" => Modulo,
        "=" | "==" => Eq,
        "!=" | "<>" => NotEq,
        "<" => Lt,
        "<=" => LtEq,
        ">" => Gt,
        ">=" => GtEq,
        "<=>" => Spaceship,
        "&" => BitwiseAnd,
        "|" => BitwiseOr,
        "^" => BitwiseXor,
        "and" => And,
        "or" => Or,
        _ => return None,
    })
}

/// A call that SQL has a syntax for.
fn form(name: &str, args: Vec<Expr>) -> Result<Expr> {
    let mut args = args.into_iter();
    if name == "struct" {
        return Ok(Expr::Struct { values: args.collect(), fields: Vec::new() });
    } else if name == "when" {
        let otherwise = if args.len() % 2 == 1 { args.next_back() } else { None };
        return Ok(case(std::iter::from_fn(|| args.next().zip(args.next())), otherwise));
    }
    let wrong = || Error::analysis("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", format!("`{name}` has the wrong arguments"));
    let first = args.next().ok_or_else(wrong)?;
    if name == "in" {
        return Ok(Expr::InList { expr: Box::new(first), list: args.collect(), negated: false });
    }
    let (second, escape_char) = match (args.next(), args.next(), args.next()) {
        (second, None, _) => (second, None),
        (second, Some(Expr::Value(escape)), None) if name.ends_with("like") => (second, Some(escape)),
        _ => return Err(wrong()),
    };
    let (negated, any) = (false, false);
    Ok(match (name, operator(name), second) {
        (_, Some(op), Some(second)) => binary(first, op, second),
        ("not" | "!", _, None) => Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(first) },
        ("~", _, None) => Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr: Box::new(first) },
        ("isnull", _, None) => Expr::IsNull(Box::new(first)),
        ("isnotnull", _, None) => is_not_null(first),
        ("like", _, Some(it)) => Expr::Like { negated, any, expr: Box::new(first), pattern: Box::new(it), escape_char },
        ("ilike", _, Some(it)) => {
            Expr::ILike { negated, any, expr: Box::new(first), pattern: Box::new(it), escape_char }
        }
        _ => return Err(wrong()),
    })
}

impl Step<'_> {
    pub(super) fn call(&mut self, name: &str, arguments: &[Expression], is_distinct: bool) -> Result<Expr> {
        let name = name.to_lowercase();
        let is_star =
            |only| matches!(kind_of(Some(only)), Ok(ExprType::UnresolvedStar(it)) if it.unparsed_target.is_none());
        let mut args = match arguments {
            [only] if name == "count" && !is_distinct && is_star(only) => vec![number(1)],
            _ => self.expanded(arguments)?,
        };
        match name.as_str() {
            "struct" | "when" | "in" | "not" | "!" | "~" | "isnull" | "isnotnull" | "like" | "ilike" => {
                return form(&name, args);
            }
            _ if operator(&name).is_some() => return form(&name, args),
            // The client always sends a seed. As in Spark a stream takes none, or each restart would repeat its values.
            "rand" | "randn" | "uuid" if self.is_streaming => args.clear(),
            "shuffle" => args.truncate(1),
            "monotonically_increasing_id" if self.is_streaming => {
                let message = "monotonically_increasing_id() is not supported in a stream. Use uuid()".to_owned();
                return Err(Error { kind: Kind::Analysis, class: None, message });
            }
            "input_file_name" => return Err(Error::unsupported("input_file_name()")),
            "listagg" | "string_agg" if args.len() == 1 => args.push(text("")),
            _ => {}
        }
        Ok(Expr::Function(function(&name, args, is_distinct)))
    }

    pub(super) fn python_call(&mut self, call: &CommonInlineUserDefinedFunction) -> Result<Expr> {
        let mut args = Vec::new();
        for argument in &call.arguments {
            match kind_of(Some(argument))? {
                ExprType::NamedArgumentExpression(named) => args.push(self.expr(named.value.as_deref())?),
                _ => args.extend(self.expanded(std::slice::from_ref(argument))?),
            }
        }
        let attached = match self.resolver.function(call)? {
            Udf::Scalar(function) => Function::Scalar(Arc::new(function)),
            Udf::Aggregate(function) => Function::Aggregate(Arc::new(function)),
        };
        let name = self.catalog.attach(&call.function_name, attached);
        Ok(Expr::Function(function(&name, args, call.is_distinct)))
    }

    pub(super) fn over(&mut self, window: &Window) -> Result<Expr> {
        let Expr::Function(mut call) = self.expr(window.window_function.as_deref())? else {
            let message = "over() follows an aggregate or a window function itself. Compute the rest from its result";
            return Err(Error::analysis("UNSUPPORTED_EXPR_FOR_WINDOW", message));
        };
        let frame = window.frame_spec.as_deref().filter(|frame| frame.frame_type() != FrameType::Undefined);
        let window_frame = frame.map(|frame| -> Result<_> {
            Ok(WindowFrame {
                units: if frame.frame_type() == FrameType::Row {
                    WindowFrameUnits::Rows
                } else {
                    WindowFrameUnits::Range
                },
                start_bound: bound(frame.lower.as_deref(), WindowFrameBound::Preceding(None))?,
                end_bound: Some(bound(frame.upper.as_deref(), WindowFrameBound::Following(None))?),
            })
        });
        call.over = Some(WindowType::WindowSpec(WindowSpec {
            window_name: None,
            partition_by: self.expanded(&window.partition_spec)?,
            order_by: self.sort_keys(&window.order_spec)?,
            window_frame: window_frame.transpose()?,
        }));
        Ok(Expr::Function(call))
    }
}

fn bound(boundary: Option<&FrameBoundary>, unbounded: WindowFrameBound) -> Result<WindowFrameBound> {
    let distance = match required(boundary.and_then(|it| it.boundary.as_ref()), "an end of a window's frame")? {
        Boundary::CurrentRow(_) => return Ok(WindowFrameBound::CurrentRow),
        Boundary::Unbounded(_) => return Ok(unbounded),
        Boundary::Value(value) => match kind_of(Some(value))? {
            ExprType::Literal(value) => value.literal_type.as_ref(),
            _ => None,
        },
    };
    let distance = match distance {
        Some(LiteralType::Integer(distance)) => i64::from(*distance),
        Some(LiteralType::Long(distance)) => *distance,
        _ => return Err(Error::unsupported("an end of a window's frame that is not a whole number")),
    };
    let length = Some(Box::new(number(distance.unsigned_abs())));
    Ok(if distance < 0 { WindowFrameBound::Preceding(length) } else { WindowFrameBound::Following(length) })
}
