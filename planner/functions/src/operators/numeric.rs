//! Arithmetic on numbers that never wraps.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, PrimitiveArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_err};

use crate::cast::number::{divide_rounding, fits, power_of_ten, rescale};
use crate::cast::{OnFailure, cast, show};
use crate::function::{Args, Call, Typed, one_nan};
use crate::types::{common_type, decimal, exact_digits, type_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Quotient,
    Remainder,
    PositiveRemainder,
}

use Arithmetic::*;

impl Arithmetic {
    pub(super) fn typing(self, call: &Call<'_>) -> Option<Typed> {
        let [left, right] = call.types else { return None };
        let common = match common_type(left, right)? {
            DataType::Null => DataType::Float64,
            common if common.is_numeric() => common,
            _ => return None,
        };
        if let DataType::Decimal128(..) = common {
            let digits = |ty| exact_digits(ty).or(exact_digits(&common));
            let ((p1, s1), (p2, s2)) = (digits(left)?, digits(right)?);
            return Some((vec![decimal(p1, s1), decimal(p2, s2)], self.decimal_result(p1, s1, p2, s2)));
        }
        let ty = match self {
            Divide => DataType::Float64,
            Quotient => common.is_integer().then_some(DataType::Int64)?,
            _ => common,
        };
        Some((vec![ty.clone(), ty.clone()], ty))
    }

    fn decimal_result(self, p1: i32, s1: i32, p2: i32, s2: i32) -> DataType {
        let (whole, scale) = match self {
            Add | Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Divide => (p1 - s1 + s2, (s1 + p2 + 1).max(6)),
            Remainder | PositiveRemainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
            Quotient => return DataType::Int64,
        };
        // Past 38 digits the fraction gives way, down to six places.
        let scale = scale.min((38 - whole).max(scale.min(6)));
        decimal(whole + scale, scale)
    }

    pub(super) fn evaluate(self, args: &Args<'_>, on_failure: OnFailure) -> Result<ArrayRef> {
        let operands = Operands { args, operator: self, on_failure };
        match (args.values[0].data_type(), args.values[1].data_type()) {
            (DataType::Int8, _) => operands.integers::<Int8Type>(),
            (DataType::Int16, _) => operands.integers::<Int16Type>(),
            (DataType::Int32, _) => operands.integers::<Int32Type>(),
            (DataType::Int64, _) => operands.integers::<Int64Type>(),
            (DataType::Float32, _) => operands.floats::<Float32Type>(|x| if x.is_nan() { f32::NAN } else { x }),
            (DataType::Float64, _) => operands.floats::<Float64Type>(one_nan),
            (&DataType::Decimal128(_, s1), &DataType::Decimal128(_, s2)) => operands.decimals(s1.into(), s2.into()),
            (other, _) => internal_err!("no arithmetic on {other}"),
        }
    }

    fn cure(self) -> &'static str {
        match self {
            Add => "try_add",
            Subtract => "try_subtract",
            Multiply => "try_multiply",
            Divide | Quotient => "try_divide",
            Remainder | PositiveRemainder => "try_mod",
        }
    }
}

pub(super) struct Operands<'a> {
    pub(super) args: &'a Args<'a>,
    pub(super) operator: Arithmetic,
    pub(super) on_failure: OnFailure,
}

impl Operands<'_> {
    /// Applies `op` to every row, null or not, in a loop without exits. Only a batch with a failure is read again.
    pub(super) fn apply<A: ArrowPrimitiveType, B: ArrowPrimitiveType, R: ArrowPrimitiveType>(
        &self,
        op: impl Fn(A::Native, B::Native) -> Option<R::Native>,
    ) -> Result<ArrayRef> {
        let Args { values, rows, result, .. } = self.args;
        let (left, right) = (values[0].as_primitive::<A>(), values[1].as_primitive::<B>());
        if left.null_count() == left.len() || right.null_count() == right.len() {
            return Ok(new_null_array(result, *rows));
        }
        let mut nulls = NullBuffer::union(
            left.nulls().filter(|_| left.len() == *rows),
            right.nulls().filter(|_| right.len() == *rows),
        );
        let (left, right) = (left.values(), right.values());
        let mut failed = false;
        let mut step = |a, b| {
            let value = op(a, b);
            failed |= value.is_none();
            value.unwrap_or_default()
        };
        let results: Vec<_> = match (&left[..], &right[..]) {
            (_, &[b]) => left.iter().map(|&a| step(a, b)).collect(),
            (&[a], _) => right.iter().map(|&b| step(a, b)).collect(),
            _ => left.iter().zip(right).map(|(&a, &b)| step(a, b)).collect(),
        };
        if failed {
            let pair = |row: usize| (left[row.min(left.len() - 1)], right[row.min(right.len() - 1)]);
            let worked: NullBuffer = (0..*rows).map(pair).map(|(a, b)| op(a, b).is_some()).collect();
            let is_failure = |&row: &usize| worked.is_null(row) && nulls.as_ref().is_none_or(|n| n.is_valid(row));
            if let (OnFailure::Error, Some(row)) = (self.on_failure, (0..*rows).find(is_failure)) {
                return self.fail(row, pair(row).1.is_zero());
            }
            nulls = NullBuffer::union(nulls.as_ref(), Some(&worked));
        }
        Ok(Arc::new(PrimitiveArray::<R>::new(results.into(), nulls).with_data_type((*result).clone())))
    }

    fn fail(&self, row: usize, by_zero: bool) -> Result<ArrayRef> {
        let Args { name, values, result, session, .. } = self.args;
        let (left, right) = (show(&values[0], row, session), show(&values[1], row, session));
        let fault = if by_zero { "divides by zero".to_owned() } else { format!("overflows {}", type_name(result)) };
        let (symbol, cure) = (super::symbol(name).unwrap_or(name), self.operator.cure());
        exec_err!("{left} {symbol} {right} {fault}. Use {cure} to get NULL instead")
    }

    fn integers<T: ArrowPrimitiveType<Native: Into<i64> + TryFrom<i64>>>(&self) -> Result<ArrayRef> {
        macro_rules! widened {
            ($op:expr) => {
                self.apply::<T, T, T>(|a, b| $op(a.into(), b.into())?.try_into().ok())
            };
        }
        match self.operator {
            Add => widened!(i64::checked_add),
            Subtract => widened!(i64::checked_sub),
            Multiply => widened!(i64::checked_mul),
            Divide | Quotient => widened!(i64::checked_div),
            Remainder => self.apply::<T, T, T>(remainder),
            PositiveRemainder => self.apply::<T, T, T>(positive_remainder),
        }
    }

    fn floats<T: ArrowPrimitiveType>(&self, clean: impl Fn(T::Native) -> T::Native) -> Result<ArrayRef> {
        match self.operator {
            Add => self.apply::<T, T, T>(|a, b| Some(clean(a.add_wrapping(b)))),
            Subtract => self.apply::<T, T, T>(|a, b| Some(clean(a.sub_wrapping(b)))),
            Multiply => self.apply::<T, T, T>(|a, b| Some(clean(a.mul_wrapping(b)))),
            Divide | Quotient => self.apply::<T, T, T>(|a, b| (!b.is_zero()).then(|| clean(a.div_wrapping(b)))),
            Remainder => self.apply::<T, T, T>(|a, b| remainder(a, b).map(&clean)),
            PositiveRemainder => self.apply::<T, T, T>(|a, b| positive_remainder(a, b).map(&clean)),
        }
    }

    /// Works in 128 bits, and in 256 for a row that needs them.
    fn decimals(&self, s1: i32, s2: i32) -> Result<ArrayRef> {
        type D = Decimal128Type;
        let aligned = s1.max(s2);
        let wide_pair = |a, b| Some((widen(a, aligned - s1)?, widen(b, aligned - s2)?));
        let &DataType::Decimal128(precision, scale) = self.args.result else {
            return self.apply::<D, D, Int64Type>(|a, b| {
                let (a, b) = wide_pair(a, b)?;
                a.checked_div(b)?.to_i128()?.try_into().ok()
            });
        };
        let scale = i32::from(scale);
        let narrow = |value: i256, from: i32| divide_wide(value, widen(1, from - scale)?);
        let add = |a, b| {
            let small = || rescale(rescale(a, aligned - s1)?.checked_add(rescale(b, aligned - s2)?)?, scale - aligned);
            small().or_else(|| wide_pair(a, b).and_then(|(a, b)| narrow(a.checked_add(b)?, aligned)))
        };
        self.apply::<D, D, D>(|a, b| {
            let value = match self.operator {
                Add => add(a, b),
                Subtract => add(a, b.checked_neg()?),
                Multiply => match a.checked_mul(b) {
                    Some(product) => rescale(product, scale - s1 - s2),
                    None => narrow(i256::from_i128(a).checked_mul(i256::from_i128(b))?, s1 + s2),
                },
                Divide | Quotient => divide_decimals(a, b, scale + s2 - s1),
                Remainder => wide_pair(a, b).and_then(|(a, b)| narrow(remainder(a, b)?, aligned)),
                PositiveRemainder => wide_pair(a, b).and_then(|(a, b)| narrow(positive_remainder(a, b)?, aligned)),
            };
            fits(value?, precision)
        })
    }
}

/// `dividend * 10^places / divisor`, rounded half away from zero.
pub(crate) fn divide_decimals(dividend: i128, divisor: i128, places: i32) -> Option<i128> {
    match power_of_ten(places).and_then(|factor| dividend.checked_mul(factor)) {
        _ if divisor == 0 => None,
        Some(scaled) => Some(divide_rounding(scaled, divisor)),
        None => divide_wide(widen(dividend, places.max(0))?, widen(divisor, (-places).max(0))?),
    }
}

fn widen(value: i128, places: i32) -> Option<i256> {
    i256::from_i128(value).checked_mul(i256::from_i128(10).checked_pow(places.try_into().ok()?)?)
}

fn divide_wide(dividend: i256, divisor: i256) -> Option<i128> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend.checked_rem(divisor)?.wrapping_abs());
    let away = rest >= divisor.wrapping_abs() - rest;
    if away { quotient + dividend.signum() * divisor.signum() } else { quotient }.to_i128()
}

fn remainder<T: ArrowNativeTypeOp>(a: T, b: T) -> Option<T> {
    (!b.is_zero()).then(|| a.mod_wrapping(b))
}

fn positive_remainder<T: ArrowNativeTypeOp>(a: T, b: T) -> Option<T> {
    let rest = remainder(a, b)?;
    if rest < T::ZERO { remainder(rest.add_wrapping(b), b) } else { Some(rest) }
}

/// Negates every value, or only the negative ones.
pub(super) fn change_sign(args: &Args<'_>, always: bool) -> Result<ArrayRef> {
    fn exact<T: ArrowPrimitiveType>(args: &Args<'_>, always: bool) -> Result<ArrayRef> {
        let change = |x: T::Native| if always || x < T::Native::ZERO { x.neg_checked() } else { Ok(x) };
        let changed = args.values[0].as_primitive::<T>().try_unary::<_, T, _>(change).map_err(|_| {
            let (name, ty) = (args.name, type_name(args.result));
            exec_datafusion_err!(
                "{name} of the least {ty} overflows. Cast it to a wider type, or use try_subtract(0, x)"
            )
        })?;
        Ok(Arc::new(changed.with_data_type(args.result.clone())))
    }
    match args.result {
        DataType::Int8 => exact::<Int8Type>(args, always),
        DataType::Int16 => exact::<Int16Type>(args, always),
        DataType::Int32 => exact::<Int32Type>(args, always),
        DataType::Int64 => exact::<Int64Type>(args, always),
        DataType::Decimal128(..) => exact::<Decimal128Type>(args, always),
        DataType::Duration(_) => exact::<DurationMicrosecondType>(args, always),
        _ => {
            let doubles = cast(&args.values[0], &DataType::Float64, OnFailure::Error, args.session)?;
            let change = |x: f64| one_nan(if always { -x } else { x.abs() });
            let changed: ArrayRef = Arc::new(doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(change));
            cast(&changed, args.result, OnFailure::Error, args.session)
        }
    }
}
