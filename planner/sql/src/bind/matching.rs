//! `IN` with a list, and `LIKE`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Like, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, ValueWithSpan};

use super::call::{call_of, plain_arguments};
use super::expr::text;
use super::scope::Scope;
use crate::error::{Error, Result, refuse};
use crate::plans::balanced;

impl Scope<'_> {
    pub(super) fn in_list(&mut self, expr: &ast::Expr, list: &[ast::Expr], negated: bool) -> Result<Expr> {
        if list.is_empty() {
            return self.expr(expr).map(|_| lit(negated));
        }
        let ast::Expr::Tuple(left) = expr else { return Ok(self.expr(expr)?.in_list(self.exprs(list)?, negated)) };
        let left = self.exprs(left)?;
        let mut rows = Vec::new();
        for row in list {
            let right = match row {
                ast::Expr::Tuple(values) if values.len() == left.len() => self.exprs(values)?,
                _ => refuse!("each item of this IN must be {} values in parentheses", left.len()),
            };
            // Spark compares these as structs, in which null equals null.
            let pairs = left.iter().zip(right).map(|(a, b)| self.binary(a.clone(), BinaryOperator::Spaceship, b));
            rows.extend(balanced(pairs.collect::<Result<_>>()?, Expr::and));
        }
        let any = balanced(rows, Expr::or).unwrap_or(lit(false));
        Ok(if negated { Expr::Not(Box::new(any)) } else { any })
    }

    pub(super) fn like(
        &mut self,
        negated: bool,
        expr: &ast::Expr,
        pattern: &ast::Expr,
        escape: &Option<ValueWithSpan>,
        ignore_case: bool,
    ) -> Result<Expr> {
        let (patterns, combine): (_, fn(Expr, Expr) -> Expr) = match call_of(pattern) {
            Some((name, call)) if name == "any" || name == "some" => (plain_arguments(call)?, Expr::or),
            Some((name, call)) if name == "all" => (plain_arguments(call)?, Expr::and),
            _ => (vec![pattern], Expr::and),
        };
        let escape =
            escape.as_ref().map(|escape| text(escape)?.parse().map_err(|_| Error::new("ESCAPE takes one character")));
        let (escape, value) = (escape.transpose()?, self.boxed(expr)?);
        let test = |pattern| {
            let pattern = Box::new(with_backslashes(pattern, escape)?);
            Ok(Expr::Like(Like::new(negated, value.clone(), pattern, None, ignore_case)))
        };
        let tests = self.exprs(patterns)?.into_iter().map(test).collect::<Result<_>>()?;
        balanced(tests, combine).ok_or_else(|| Error::new("LIKE needs at least one pattern"))
    }
}

/// DataFusion knows no escape character but the backslash.
fn with_backslashes(pattern: Expr, escape: Option<char>) -> Result<Expr> {
    let Some(escape) = escape.filter(|escape| *escape != '\\') else { return Ok(pattern) };
    let Expr::Literal(ScalarValue::Utf8(Some(pattern)), _) = pattern else {
        refuse!("with ESCAPE, the pattern must be a string literal. A computed one can escape with backslashes")
    };
    let (mut rewritten, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match (c == escape).then(|| chars.next()) {
            None if c == '\\' => rewritten.push_str(r"\\"),
            None => rewritten.push(c),
            Some(Some(wildcard @ ('%' | '_'))) => rewritten.extend(['\\', wildcard]),
            Some(Some(next)) if next == escape => rewritten.push(next),
            Some(_) => refuse!("in a pattern, the escape character {escape} must come before %, _ or itself"),
        }
    }
    Ok(lit(rewritten))
}
