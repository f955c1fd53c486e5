//! Planning operators and special syntax as calls, so that they have Spark's types from the start.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalMonthDayNano};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use rillway_time::MICROS_PER_DAY;

use super::analyzer::Rewriter;
use crate::function::Functions;

#[derive(Debug)]
pub(crate) struct SparkPlanner(pub(crate) Arc<Functions>);

type Planned = Result<PlannerResult<Vec<Expr>>>;

impl ExprPlanner for SparkPlanner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let op = match raw.op {
            BinaryOperator::MyIntegerDivide | BinaryOperator::DuckIntegerDivide => {
                return self.0.call("div", vec![raw.left, raw.right]).map(PlannerResult::Planned);
            }
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::StringConcat => Operator::StringConcat,
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        // An alias in HAVING has no type yet. The analyzer sees to such expressions, and to most comparisons.
        let (Ok(left), Ok(right)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        if is_comparison(op) && BinaryTypeCoercer::new(&left, &op, &right).get_result_type().is_ok() {
            return Ok(PlannerResult::Original(raw));
        }
        Rewriter { functions: &self.0, schema }.binary(raw.left, op, raw.right).map(PlannerResult::Planned)
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let key = match raw.field_access {
            GetFieldAccess::NamedStructField { name } => lit(name),
            GetFieldAccess::ListIndex { key } => *key,
            GetFieldAccess::ListRange { .. } => {
                return plan_err!("a subscript is one value. Use slice(array, start, length)");
            }
        };
        let name = key.as_literal().and_then(|name| name.try_as_str().flatten());
        Ok(PlannerResult::Planned(match (raw.expr.get_type(schema), name) {
            (Ok(DataType::Struct(fields)), Some(name)) => {
                let found = crate::scalar::field_index(&fields, name).map_or(name, |index| fields[index].name());
                get_field(raw.expr, found)
            }
            (Err(_), Some(name)) => get_field(raw.expr, name),
            _ => self.0.call("subscript", vec![raw.expr, key])?,
        }))
    }

    fn plan_struct_literal(&self, args: Vec<Expr>, is_named: bool) -> Planned {
        if is_named {
            return Ok(PlannerResult::Original(args));
        }
        let named = args.into_iter().enumerate().flat_map(|(index, value)| {
            let name = value.try_as_col().map_or_else(|| format!("col{}", index + 1), |column| column.name.clone());
            [lit(name), value]
        });
        Ok(PlannerResult::Planned(named_struct(named.collect())))
    }

    fn plan_array_literal(&self, args: Vec<Expr>, _: &DFSchema) -> Planned {
        self.0.call("array", args).map(PlannerResult::Planned)
    }

    fn plan_make_map(&self, args: Vec<Expr>) -> Planned {
        self.0.call("map", args).map(PlannerResult::Planned)
    }

    fn plan_position(&self, args: Vec<Expr>) -> Planned {
        self.0.call("instr", args).map(PlannerResult::Planned)
    }

    fn plan_extract(&self, args: Vec<Expr>) -> Planned {
        self.0.call("date_part", args).map(PlannerResult::Planned)
    }

    fn plan_substring(&self, args: Vec<Expr>) -> Planned {
        self.0.call("substring", args).map(PlannerResult::Planned)
    }

    fn plan_overlay(&self, args: Vec<Expr>) -> Planned {
        self.0.call("overlay", args).map(PlannerResult::Planned)
    }
}

pub(super) fn is_comparison(op: Operator) -> bool {
    use Operator::*;
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

impl Rewriter<'_> {
    pub(super) fn binary(&self, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
        let name = match op {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Multiply => "multiply",
            Operator::Divide => "divide",
            Operator::Modulo => "mod",
            Operator::StringConcat => return self.functions.call("concat", vec![left, right]),
            _ if is_comparison(op) => {
                let (mut left, mut right) = (left, right);
                self.unify_for_comparison(vec![&mut left, &mut right])?;
                return Ok(binary_expr(left, op, right));
            }
            _ => return Ok(binary_expr(left, op, right)),
        };
        let swap = op == Operator::Plus && interval_literal(&left).is_some();
        let (left, right) = if swap { (right, left) } else { (left, right) };
        let (left_type, right_type) = (left.get_type(self.schema)?, right.get_type(self.schema)?);
        if let (Operator::Plus | Operator::Minus, Some(interval)) = (op, interval_literal(&right)) {
            // A shift by a fixed time stays DataFusion's expression, in which planners look for time bounds.
            let sub_day = interval.days == 0 && (interval.nanoseconds / 1000).abs() < MICROS_PER_DAY;
            if let DataType::Timestamp(_, zone) = &left_type
                && interval.months == 0
                && (sub_day || zone.is_none() || self.functions.session.zone.is_fixed())
            {
                return Ok(binary_expr(left, op, right));
            }
            if left_type == DataType::Date32 && interval.nanoseconds != 0 {
                let timestamp = self.cast(left, &self.functions.session.timestamp)?;
                return self.functions.call(name, vec![timestamp, right]);
            }
        }
        let right =
            if left_type.is_temporal() && !crate::types::is_interval(&left_type) { as_span(right) } else { right };
        self.functions.call(name, vec![narrow_literal(left, &right_type), narrow_literal(right, &left_type)])
    }
}

fn interval_literal(expr: &Expr) -> Option<IntervalMonthDayNano> {
    if let Expr::Literal(ScalarValue::IntervalMonthDayNano(interval), _) = expr { *interval } else { None }
}

/// A literal with a time and no months as a length of time, in which 24 hours are a day.
fn as_span(expr: Expr) -> Expr {
    match interval_literal(&expr) {
        Some(interval) if interval.nanoseconds != 0 => span_literal(&expr).unwrap_or(expr),
        _ => expr,
    }
}

pub(super) fn span_literal(expr: &Expr) -> Option<Expr> {
    let interval = interval_literal(expr).filter(|interval| interval.months == 0)?;
    let micros = i64::from(interval.days).checked_mul(MICROS_PER_DAY)?.checked_add(interval.nanoseconds / 1000)?;
    Some(lit(ScalarValue::DurationMicrosecond(Some(micros))))
}

/// Beside a decimal, an integer literal has only the digits that it needs: `price * 3` grows by one digit, not ten.
fn narrow_literal(expr: Expr, other: &DataType) -> Expr {
    let value = match (&expr, other) {
        (Expr::Literal(ScalarValue::Int16(Some(value)), _), DataType::Decimal128(..)) => i128::from(*value),
        (Expr::Literal(ScalarValue::Int32(Some(value)), _), DataType::Decimal128(..)) => i128::from(*value),
        (Expr::Literal(ScalarValue::Int64(Some(value)), _), DataType::Decimal128(..)) => i128::from(*value),
        _ => return expr,
    };
    lit(ScalarValue::Decimal128(Some(value), value.abs().checked_ilog10().unwrap_or(0) as u8 + 1, 0))
}
