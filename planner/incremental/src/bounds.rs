//! Finds how far apart in time the rows that a join matches can be.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Operator};
use rillway_time::{MICROS_PER_DAY, MICROS_PER_SECOND};

use crate::shifts::has_even_days;
use crate::stream::index_of;

/// The most that daylight saving moves the clocks of any zone.
const CLOCK_CHANGE: i64 = 2 * 3600 * MICROS_PER_SECOND;

/// How far one step on the wall clock can be from elapsed time, for values of type `kind`.
pub(crate) fn clock_change(kind: &DataType) -> i64 {
    match kind {
        DataType::Timestamp(_, zone) if !has_even_days(zone.as_deref()) => CLOCK_CHANGE,
        _ => 0,
    }
}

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
        let Some((smaller, larger, bound)) = compare(smaller, larger, is_inclusive, sides) else { continue };
        let columns = if smaller.side == 0 { [smaller.column, larger.column] } else { [larger.column, smaller.column] };
        let place = found.iter().position(|bounds| bounds.columns == columns).unwrap_or_else(|| {
            found.push(Bounds { columns, ahead: [None; 2] });
            found.len() - 1
        });
        let known = &mut found[place].ahead[larger.side];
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

/// The time on each side of `smaller < larger`, and how far the first can be past the second.
fn compare(
    smaller: &Expr,
    larger: &Expr,
    is_inclusive: bool,
    sides: [&DFSchema; 2],
) -> Option<(Shifted, Shifted, Bound)> {
    let mut difference = Sum::default();
    difference.add(larger, 1, sides)?;
    difference.add(smaller, -1, sides)?;
    difference.times.sort_by_key(|(sign, ..)| *sign);
    let [(-1, smaller, unit), (1, larger, other_unit)] = difference.times[..] else { return None };
    if smaller.side == larger.side || unit != other_unit {
        return None;
    }
    let change = clock_change(sides[smaller.side].field(smaller.column).data_type());
    let (step, rounding, is_inclusive) = match unit {
        // The wall clock may be set forward or back meanwhile.
        Unit::Instant => (0, difference.wall_clock_steps * change, is_inclusive),
        // Two times whose whole units are n apart are less than n + 1 units apart.
        Unit::Whole(step) => (step, if is_inclusive { step } else { 0 }, false),
        Unit::TruncatedSeconds => (1_000_000, if is_inclusive { 2_000_000 } else { 1_000_000 }, false),
        Unit::Seconds => (1_000_000, 1, true),
    };
    let constant = difference.number.checked_mul(step)?.checked_add(difference.micros)?.checked_add(rounding)?;
    Some((
        smaller,
        larger,
        Bound { micros: constant.checked_add(larger.micros)?.checked_sub(smaller.micros)?, is_inclusive },
    ))
}

/// What a time was turned into for arithmetic.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Instant,
    /// A count of this many microseconds, rounded down.
    Whole(i64),
    /// Seconds rounded towards zero, so that second 0 is two seconds long.
    TruncatedSeconds,
    /// Seconds as a double.
    Seconds,
}

/// Times with their signs, plus whole numbers, plus intervals.
#[derive(Default)]
struct Sum {
    times: Vec<(i64, Shifted, Unit)>,
    number: i64,
    micros: i64,
    /// How often it goes by the wall clock: in an interval of a day or more, or in the difference of two times.
    wall_clock_steps: i64,
}

impl Sum {
    fn add(&mut self, expr: &Expr, sign: i64, sides: [&DFSchema; 2]) -> Option<()> {
        if let Some(time) = shifted(expr, sides) {
            self.times.push((sign, time, Unit::Instant));
            return Some(());
        }
        if let Some(constant) = expr.as_literal() {
            let (total, value) = match interval_micros(constant) {
                Some(micros) => {
                    self.wall_clock_steps += i64::from(micros / MICROS_PER_DAY != 0);
                    (&mut self.micros, micros)
                }
                None => (&mut self.number, whole_number(constant)?),
            };
            *total = total.checked_add(value.checked_mul(sign)?)?;
            return Some(());
        }
        let Expr::ScalarFunction(call) = expr else { return None };
        let unit = match (call.name(), &call.args[..]) {
            ("add", [a, b]) => return self.add(a, sign, sides).and(self.add(b, sign, sides)),
            ("subtract", [a, b]) => {
                let times = self.times.len();
                self.add(a, sign, sides).and(self.add(b, -sign, sides))?;
                self.wall_clock_steps += i64::from(self.times.len() == times + 2);
                return Some(());
            }
            ("cast_as_bigint" | "unix_seconds", [_]) => Unit::Whole(1_000_000),
            ("unix_timestamp", [_]) => Unit::TruncatedSeconds,
            ("unix_millis", [_]) => Unit::Whole(1_000),
            ("cast_as_double", [_]) => Unit::Seconds,
            _ => return None,
        };
        self.times.push((sign, shifted(&call.args[0], sides)?, unit));
        Some(())
    }
}

fn whole_number(value: &ScalarValue) -> Option<i64> {
    let whole = value.cast_to(&DataType::Int64).ok().filter(|_| value.data_type().is_numeric())?;
    (whole.cast_to(&value.data_type()).ok()? == *value).then(|| i64::try_from(whole).ok())?
}

/// A timestamp column plus a fixed time.
#[derive(Clone, Copy)]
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
    match span {
        ScalarValue::IntervalMonthDayNano(Some(span)) if span.months == 0 && span.nanoseconds % 1_000 == 0 => {
            i64::from(span.days).checked_mul(MICROS_PER_DAY)?.checked_add(span.nanoseconds / 1_000)
        }
        ScalarValue::IntervalDayTime(Some(span)) => {
            i64::from(span.days).checked_mul(MICROS_PER_DAY)?.checked_add(i64::from(span.milliseconds) * 1_000)
        }
        ScalarValue::DurationMicrosecond(micros) => *micros,
        _ => None,
    }
}
