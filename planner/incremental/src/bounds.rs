//! Finds how far apart in time the rows that a join matches can be.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator};

use crate::stream::index_of;

/// A limit on how far a right row's time is past a left row's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bound {
    pub(crate) micros: i64,
    pub(crate) is_inclusive: bool,
}

/// What a join's condition says of one left and one right timestamp.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Bounds {
    /// The columns, each among its own side's.
    pub(crate) columns: [usize; 2],
    /// For each side, how far the other side's time can be past its own.
    pub(crate) ahead: [Option<Bound>; 2],
}

/// The bounds in `condition`, for each pair of columns that it compares.
pub(crate) fn find(condition: &Expr, sides: [&DFSchema; 2]) -> Vec<Bounds> {
    let mut found: Vec<Bounds> = Vec::new();
    for (smaller, larger, is_inclusive) in split_conjunction(condition).into_iter().flat_map(orderings) {
        let (Some(smaller), Some(larger)) = (shifted(smaller, sides), shifted(larger, sides)) else { continue };
        let Some(micros) = larger.micros.checked_sub(smaller.micros).filter(|_| smaller.side != larger.side) else {
            continue;
        };
        let columns = if smaller.side == 0 { [smaller.column, larger.column] } else { [larger.column, smaller.column] };
        let place = found.iter().position(|bounds| bounds.columns == columns).unwrap_or_else(|| {
            found.push(Bounds { columns, ahead: [None; 2] });
            found.len() - 1
        });
        let (known, bound) = (&mut found[place].ahead[larger.side], Bound { micros, is_inclusive });
        *known = Some(known.map_or(bound, |known| known.min(bound)));
    }
    found
}

/// Each `a < b` or `a <= b` that `test` implies.
fn orderings(test: &Expr) -> Vec<(&Expr, &Expr, bool)> {
    match test {
        Expr::Between(between) if !between.negated => {
            vec![(&between.low, &between.expr, true), (&between.expr, &between.high, true)]
        }
        Expr::BinaryExpr(binary) => match binary.op {
            Operator::Lt | Operator::LtEq => vec![(&binary.left, &binary.right, binary.op == Operator::LtEq)],
            Operator::Gt | Operator::GtEq => vec![(&binary.right, &binary.left, binary.op == Operator::GtEq)],
            Operator::Eq => vec![(&binary.left, &binary.right, true), (&binary.right, &binary.left, true)],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// A timestamp column plus a fixed time.
struct Shifted {
    side: usize,
    column: usize,
    micros: i64,
}

fn shifted(expr: &Expr, sides: [&DFSchema; 2]) -> Option<Shifted> {
    let Expr::BinaryExpr(binary) = expr else {
        let (side, column) = (0..2).find_map(|side| Some((side, index_of(expr, sides[side])?)))?;
        let is_time = matches!(
            sides[side].field(column).data_type(),
            DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, _)
        );
        return is_time.then_some(Shifted { side, column, micros: 0 });
    };
    let (time, shift) = match (binary.op, binary.left.as_literal(), binary.right.as_literal()) {
        (Operator::Plus, Some(span), None) => (&binary.right, interval_micros(span)?),
        (Operator::Plus, None, Some(span)) => (&binary.left, interval_micros(span)?),
        (Operator::Minus, None, Some(span)) => (&binary.left, interval_micros(span)?.checked_neg()?),
        _ => return None,
    };
    let inner = shifted(time, sides)?;
    Some(Shifted { micros: inner.micros.checked_add(shift)?, ..inner })
}

/// The length of an interval that has a fixed one.
pub(crate) fn interval_micros(span: &ScalarValue) -> Option<i64> {
    const DAY: i64 = 86_400_000_000;
    match span {
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 && span.nanoseconds % 1_000 == 0 => {
            i64::from(span.days).checked_mul(DAY)?.checked_add(span.nanoseconds / 1_000)
        }
        ScalarValue::IntervalDayTime(Some(span)) => {
            i64::from(span.days).checked_mul(DAY)?.checked_add(i64::from(span.milliseconds) * 1_000)
        }
        ScalarValue::DurationMicrosecond(micros) => *micros,
        _ => None,
    }
}
