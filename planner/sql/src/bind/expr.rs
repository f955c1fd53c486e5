//! Expressions. What an operator computes is left to the session's expression planners.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, Spans};
use datafusion::logical_expr::expr::{Between, Case, Exists, InSubquery, Sort};
use datafusion::logical_expr::planner::{PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, Operator, Subquery, binary_expr, cast, lit, try_cast};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, CastKind, Spanned, Subscript, UnaryOperator, Value, ValueWithSpan,
};
use rillway_functions::type_name;

use super::naming::{key_of, own_name};
use super::scope::Scope;
use super::{literal, parts};
use crate::error::{Error, Result, refuse};
use crate::limits::{EXPRESSION_DEPTH, check_expression};
use crate::plans::{balanced, contains};
use crate::syntax::interval_value;

impl Scope<'_> {
    pub(super) fn expr(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.depth += 1;
        let bound = match self.depth > EXPRESSION_DEPTH {
            true => Err(Error::new(format!(
                "the expression is more than {EXPRESSION_DEPTH} operations deep. Compute a part of it in a subquery"
            ))),
            false => self.unplaced(expr),
        };
        self.depth -= 1;
        let bound =
            bound.and_then(|bound| if self.depth == 0 { check_expression(&bound).map(|_| bound) } else { Ok(bound) });
        bound.map_err(|error| if error.place.is_some() { error } else { self.binder.place(error, expr.span()) })
    }

    /// An expression in a clause that sees one row at a time.
    pub(super) fn row_expr(&mut self, expr: &ast::Expr, clause: &str) -> Result<Expr> {
        let bound = self.expr(expr)?;
        let problem = if contains(&bound, |part| matches!(part, Expr::WindowFunction(_))) {
            format!("{clause} cannot hold a function with OVER. Use QUALIFY, or a subquery")
        } else if contains(&bound, |part| matches!(part, Expr::AggregateFunction(_))) {
            format!("{clause} cannot hold an aggregate. Use HAVING, or a subquery")
        } else {
            return Ok(bound);
        };
        Err(self.binder.place(Error::new(problem), expr.span()))
    }

    pub(super) fn condition(&self, bound: Expr, expr: &ast::Expr) -> Result<Expr> {
        match self.type_of(&bound).map_err(|error| self.binder.place(error, expr.span()))? {
            DataType::Boolean => Ok(bound),
            DataType::Null => Ok(cast(bound, DataType::Boolean)),
            other => {
                let problem =
                    format!("a condition must be BOOLEAN, not {}. Compare it with something", type_name(&other));
                Err(self
                    .binder
                    .place(Error::new(problem).of_class("DATATYPE_MISMATCH.FILTER_NOT_BOOLEAN"), expr.span()))
            }
        }
    }

    pub(super) fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn boxed(&mut self, expr: &ast::Expr) -> Result<Box<Expr>> {
        self.expr(expr).map(Box::new)
    }

    fn unplaced(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let negate = |negated: bool, expr: Expr| if negated { Expr::Not(Box::new(expr)) } else { expr };
        Ok(match expr {
            Sql::Identifier(name) => self.name(std::slice::from_ref(name))?,
            Sql::CompoundIdentifier(parts) => self.name(parts)?,
            Sql::CompoundFieldAccess { root, access_chain } => self.path(root, access_chain)?,
            Sql::Nested(inner) | Sql::Named { expr: inner, .. } => self.expr(inner)?,
            Sql::Value(value) => lit(literal::value(&value.value)?),
            Sql::TypedString(typed) => {
                lit(literal::typed(self.binder.data_type(&typed.data_type.to_string())?, text(&typed.value)?)?)
            }
            Sql::Interval(interval) => match interval.value.as_ref() {
                Sql::Value(value) => lit(ScalarValue::IntervalMonthDayNano(Some(interval_value(text(value)?)?))),
                _ => refuse!("INTERVAL takes a literal. Use make_interval() for a computed one"),
            },
            Sql::UnaryOp { op, expr } => self.unary(*op, expr)?,
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.chain(expr, op)?,
            Sql::BinaryOp { left, op, right } => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                self.binary(left, op.clone(), right)?
            }
            Sql::IsNull(inner) | Sql::IsUnknown(inner) => Expr::IsNull(self.boxed(inner)?),
            Sql::IsNotNull(inner) | Sql::IsNotUnknown(inner) => Expr::IsNotNull(self.boxed(inner)?),
            Sql::IsTrue(inner) => Expr::IsTrue(self.boxed(inner)?),
            Sql::IsNotTrue(inner) => Expr::IsNotTrue(self.boxed(inner)?),
            Sql::IsFalse(inner) => Expr::IsFalse(self.boxed(inner)?),
            Sql::IsNotFalse(inner) => Expr::IsNotFalse(self.boxed(inner)?),
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let (left, right) = (self.expr(left)?, self.expr(right)?);
                negate(matches!(expr, Sql::IsDistinctFrom(..)), self.binary(left, BinaryOperator::Spaceship, right)?)
            }
            Sql::Between { expr, negated, low, high } => {
                Expr::Between(Between::new(self.boxed(expr)?, *negated, self.boxed(low)?, self.boxed(high)?))
            }
            Sql::InList { expr, list, negated } => self.in_list(expr, list, *negated)?,
            Sql::Like { negated, expr, pattern, escape_char, .. } => {
                self.like(*negated, expr, pattern, escape_char, false)?
            }
            Sql::ILike { negated, expr, pattern, escape_char, .. } => {
                self.like(*negated, expr, pattern, escape_char, true)?
            }
            Sql::RLike { negated, expr, pattern, .. } => {
                let args = self.exprs([expr.as_ref(), pattern])?;
                negate(*negated, self.scalar("regexp_like", args)?)
            }
            Sql::Cast { kind, expr, data_type, .. } => {
                let convert = if *kind == CastKind::TryCast { try_cast } else { cast };
                convert(self.expr(expr)?, self.binder.data_type(&data_type.to_string())?)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_deref().map(|operand| self.boxed(operand)).transpose()?;
                let arms = conditions.iter().map(|arm| Ok((self.boxed(&arm.condition)?, self.boxed(&arm.result)?)));
                let arms = arms.collect::<Result<_>>()?;
                let otherwise = else_result.as_deref().map(|otherwise| self.boxed(otherwise)).transpose()?;
                self.typed_case(Case::new(operand, arms, otherwise))?
            }
            Sql::Tuple(values) | Sql::Struct { values, .. } => self.structure(values)?,
            Sql::Function(call) => self.call(call)?,
            Sql::Subquery(query) => Expr::ScalarSubquery(self.subquery(query, Some(1))?),
            Sql::Exists { subquery, negated } => Expr::Exists(Exists::new(self.subquery(subquery, None)?, *negated)),
            Sql::InSubquery { expr, subquery, negated } => {
                let width = if let Sql::Tuple(values) = expr.as_ref() { values.len() } else { 1 };
                Expr::InSubquery(InSubquery::new(self.boxed(expr)?, self.subquery(subquery, Some(width))?, *negated))
            }
            Sql::Lambda(_) => refuse!("a lambda can only be an argument of a function such as transform() or filter()"),
            Sql::Array(_) => refuse!("write an array as array(1, 2, 3)"),
            _ => refuse!("this kind of expression is not supported"),
        })
    }

    fn unary(&mut self, op: UnaryOperator, expr: &ast::Expr) -> Result<Expr> {
        Ok(match (op, expr) {
            (UnaryOperator::Minus, ast::Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. })) => {
                lit(literal::number(&format!("-{digits}"))?)
            }
            (UnaryOperator::Minus, _) => match self.expr(expr)? {
                Expr::Literal(interval @ ScalarValue::IntervalMonthDayNano(_), _) => lit(interval.arithmetic_negate()?),
                other => Expr::Negative(Box::new(other)),
            },
            (UnaryOperator::Plus, _) => self.expr(expr)?,
            (UnaryOperator::Not | UnaryOperator::BangNot, _) => {
                let bound = self.expr(expr)?;
                Expr::Not(Box::new(self.condition(bound, expr)?))
            }
            (UnaryOperator::BitwiseNot, _) => {
                let args = self.exprs([expr])?;
                self.scalar("bitwise_not", args)?
            }
            _ => refuse!("Spark SQL has no operator {op}"),
        })
    }

    /// Generated queries have long rows of AND or OR, which must not make deep trees.
    fn chain(&mut self, mut expr: &ast::Expr, op: &BinaryOperator) -> Result<Expr> {
        let mut operands = Vec::new();
        while let ast::Expr::BinaryOp { left, op: next, right } = expr
            && next == op
        {
            operands.push(right.as_ref());
            expr = left;
        }
        operands.push(expr);
        let bound = operands.into_iter().rev().map(|operand| {
            let bound = self.expr(operand)?;
            self.condition(bound, operand)
        });
        let combine = if *op == BinaryOperator::And { Expr::and } else { Expr::or };
        Ok(balanced(bound.collect::<Result<_>>()?, combine).unwrap_or_default())
    }

    pub(super) fn binary(&self, left: Expr, op: BinaryOperator, right: Expr) -> Result<Expr> {
        use BinaryOperator::*;
        match op {
            StringConcat => return self.scalar("concat", vec![left, right]),
            PGBitwiseShiftLeft => return self.scalar("shiftleft", vec![left, right]),
            PGBitwiseShiftRight => return self.scalar("shiftright", vec![left, right]),
            Custom(_) => return self.scalar("shiftrightunsigned", vec![left, right]),
            _ => {}
        }
        let mut raw = RawBinaryExpr { op, left, right };
        for planner in self.binder.catalog.state().expr_planners() {
            let planned = planner.plan_binary_op(raw, &self.schema).map_err(Error::from);
            match planned.map_err(|error| error.of_class("DATATYPE_MISMATCH.BINARY_OP_DIFF_TYPES"))? {
                PlannerResult::Planned(expr) => return Ok(expr),
                PlannerResult::Original(original) => raw = original,
            }
        }
        let op = match raw.op {
            Plus => Operator::Plus,
            Minus => Operator::Minus,
            Multiply => Operator::Multiply,
            Divide => Operator::Divide,
            Modulo => Operator::Modulo,
            Eq => Operator::Eq,
            NotEq => Operator::NotEq,
            Lt => Operator::Lt,
            LtEq => Operator::LtEq,
            Gt => Operator::Gt,
            GtEq => Operator::GtEq,
            Spaceship => Operator::IsNotDistinctFrom,
            BitwiseAnd => Operator::BitwiseAnd,
            BitwiseOr => Operator::BitwiseOr,
            BitwiseXor => Operator::BitwiseXor,
            other => refuse!("Spark SQL has no operator {other}"),
        };
        Ok(binary_expr(raw.left, op, raw.right))
    }

    /// DataFusion takes the type of a `CASE` from its first result until the analyzer has run, which is too late.
    fn typed_case(&self, mut case: Case) -> Result<Expr> {
        let results = case.when_then_expr.iter_mut().map(|(_, result)| result).chain(&mut case.else_expr);
        let mut results: Vec<_> = results.collect();
        let types = results.iter().map(|result| self.type_of(result)).collect::<Result<Vec<_>>>()?;
        let common = self.binder.catalog.common_type(&types)?;
        for (result, _) in results.iter_mut().zip(types).filter(|(_, own)| *own != common) {
            ***result = cast(std::mem::take(&mut ***result), common.clone());
        }
        Ok(Expr::Case(case))
    }

    pub(super) fn path(&mut self, root: &ast::Expr, mut chain: &[AccessExpr]) -> Result<Expr> {
        if self.depth + chain.len() > EXPRESSION_DEPTH {
            refuse!("a path may have at most {EXPRESSION_DEPTH} steps");
        }
        let mut expr = match root {
            ast::Expr::Identifier(first) => {
                let mut names = vec![first.clone()];
                while let [AccessExpr::Dot(ast::Expr::Identifier(name)), rest @ ..] = chain {
                    names.push(name.clone());
                    chain = rest;
                }
                self.name(&names)?
            }
            other => self.expr(other)?,
        };
        for access in chain {
            expr = match access {
                AccessExpr::Dot(ast::Expr::Identifier(name)) => self.field(expr, name)?,
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    let key = self.expr(index)?;
                    self.subscript(expr, key)?
                }
                AccessExpr::Subscript(_) => refuse!("a subscript cannot be a range. Use slice()"),
                AccessExpr::Dot(_) => refuse!("expected the name of a field after the dot"),
            };
        }
        Ok(expr)
    }

    fn structure(&mut self, values: &[ast::Expr]) -> Result<Expr> {
        let mut args = Vec::new();
        for value in values {
            let starred = match value {
                ast::Expr::Wildcard(_) => self.star(&[])?,
                ast::Expr::QualifiedWildcard(name, _) => self.star(&parts(name))?,
                ast::Expr::Named { expr, name } => {
                    args.extend([lit(name.value.as_str()), self.expr(expr)?]);
                    continue;
                }
                other => {
                    let name = match other {
                        ast::Expr::Cast { .. } => None,
                        ast::Expr::CompoundFieldAccess { root, access_chain } => match access_chain.split_last() {
                            Some((AccessExpr::Dot(name), _)) => own_name(name),
                            Some((last, before)) => key_of(last).filter(|_| !self.is_map(root, before)),
                            None => None,
                        },
                        _ => own_name(other),
                    };
                    let name = name.map_or_else(|| format!("col{}", args.len() / 2 + 1), str::to_owned);
                    args.extend([lit(name), self.expr(other)?]);
                    continue;
                }
            };
            args.extend(starred.into_iter().flat_map(|attribute| [lit(attribute.name), attribute.expr]));
        }
        self.scalar("named_struct", args)
    }

    fn subquery(&mut self, query: &ast::Query, width: Option<usize>) -> Result<Subquery> {
        if !self.lambda_parameters.is_empty() {
            refuse!("a lambda cannot hold a subquery. Compute it in an inner query");
        }
        let table = self.inner_binder().query(query)?;
        if let Some(width) = width.filter(|width| *width != table.names.len()) {
            refuse!("this subquery gives {} columns where {width} are needed", table.names.len());
        }
        let outer_ref_columns = table.plan.all_out_ref_exprs();
        Ok(Subquery { subquery: Arc::new(table.plan), outer_ref_columns, spans: Spans::new() })
    }

    pub(super) fn sort_keys(&mut self, keys: &[ast::OrderByExpr]) -> Result<Vec<Sort>> {
        keys.iter().map(|key| Ok(sort_key(self.expr(&key.expr)?, key.options))).collect()
    }
}

/// Nulls are the least value.
pub(super) fn sort_key(expr: Expr, options: ast::OrderByOptions) -> Sort {
    let ascending = options.asc.unwrap_or(true);
    Sort::new(expr, ascending, options.nulls_first.unwrap_or(ascending))
}

pub(super) fn text(value: &ValueWithSpan) -> Result<&str> {
    match &value.value {
        Value::SingleQuotedString(text) => Ok(text),
        _ => refuse!("expected a string in quotes"),
    }
}
