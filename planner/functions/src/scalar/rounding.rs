//! `round`, `bround`, `floor`, `ceil` and `format_number`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use crate::cast::number::{decimal_to_double, fits, parse_decimal, power_of_ten, rescale, scientific, write_decimal};
use crate::cast::{OnFailure, cast};
use crate::function::{Args, Call, Column, Double, Int, Library, Long, Str, Typed, define, each_row};
use crate::types::{decimal, exact_digits, type_name};

/// Beyond this many places either way, every double is unchanged or zero.
const MAX_PLACES: i32 = 400;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    HalfUp,
    HalfEven,
    Floor,
    Ceiling,
}

impl Mode {
    /// Drops the last `digits` decimal digits.
    fn drop_digits(self, value: i128, digits: i32) -> i128 {
        let divisor = power_of_ten(digits);
        let (kept, rest) = divisor.map_or((0, value), |divisor| (value / divisor, value % divisor));
        let to_half = divisor.map_or(std::cmp::Ordering::Less, |divisor| rest.abs().cmp(&(divisor - rest.abs())));
        let away = match self {
            Self::HalfUp => to_half.is_ge(),
            Self::HalfEven => to_half.is_gt() || (to_half.is_eq() && kept % 2 != 0),
            Self::Floor => rest < 0,
            Self::Ceiling => rest > 0,
        };
        kept + if away { rest.signum() } else { 0 }
    }

    /// Rounds the double's shortest decimal spelling, as Spark does.
    fn round_double(self, value: f64, places: i32) -> f64 {
        if let Some(factor) = power_of_ten(places).filter(|_| places <= 22).map(|factor| factor as f64) {
            // Away from a tie the product's own rounding error cannot change the result.
            let scaled = value * factor;
            if scaled.abs() < 1e12 && (scaled.abs().fract() - 0.5).abs() > 1e-3 {
                return scaled.round() / factor + 0.0;
            }
        }
        let mut buffer = [0; 32];
        let digits = scientific(value, &mut buffer)
            .split_once('e')
            .and_then(|(mantissa, exponent)| Some((parse_decimal(mantissa, 17)?, 17 - exponent.parse::<i32>().ok()?)));
        match digits {
            Some((digits, scale)) if scale > places => {
                decimal_to_double(self.drop_digits(digits, scale - places), places)
            }
            _ => value,
        }
    }
}

pub(super) fn register(library: &mut Library) {
    for (name, mode) in [("round", Mode::HalfUp), ("bround", Mode::HalfEven)] {
        library.add(name, typing, move |args| round(args, mode)).defaults(1, [0]);
    }
    for (name, mode) in [("floor", Mode::Floor), ("ceil ceiling", Mode::Ceiling)] {
        define!(library, name, |x: Double| -> Long {
            if x.abs() > i64::MAX as f64 {
                return exec_err!("rounding {x:e} overflows BIGINT. Use rint, which gives a DOUBLE");
            }
            (if mode == Mode::Floor { x.floor() } else { x.ceil() }) as i64
        });
        let whole = |call: &Call<'_>| {
            matches!(call.types, [ty] if ty.is_integer()).then(|| (vec![DataType::Int64], DataType::Int64))
        };
        library.add(name, whole, |args| args.full(0)).preferred();
        let exact = |call: &Call<'_>| match call.types {
            [ty @ DataType::Decimal128(_, 0)] => Some((vec![ty.clone()], ty.clone())),
            [DataType::Decimal128(..)] => decimal_typing(&call.types[0], 0).map(|(ty, to)| (vec![ty], to)),
            [DataType::Float32 | DataType::Float64, _] => {
                let ty = if call.types[0] == DataType::Float32 { decimal(14, 7) } else { decimal(30, 15) };
                decimal_typing(&ty, call.integer(1)?).map(|(ty, to)| (vec![ty, DataType::Int32], to))
            }
            [ty, _] => decimal_typing(ty, call.integer(1)?).map(|(ty, to)| (vec![ty, DataType::Int32], to)),
            _ => None,
        };
        library.add(name, exact, move |args| round(args, mode)).preferred();
    }
    define!(library, "format_number", |x: Double, places: Int| -> Str {
        let places = usize::try_from(places.min(MAX_PLACES)).ok();
        places.map(|places| if x.is_finite() { group_digits(&format!("{x:.places$}")) } else { x.to_string() })
    });
    let exact = |call: &Call<'_>| {
        let (precision, scale) = exact_digits(call.types.first()?)?;
        Some((vec![decimal(precision, scale), DataType::Int32], DataType::Utf8))
    };
    library.add("format_number", exact, format_decimal).preferred();
}

fn decimal_typing(ty: &DataType, places: i32) -> Option<(DataType, DataType)> {
    let ((precision, scale), places) = (exact_digits(ty)?, places.clamp(-MAX_PLACES, MAX_PLACES));
    let (whole, kept) = ((precision - scale + 1).max(1 - places), scale.min(places).max(0));
    Some((decimal(precision, scale), decimal(whole + kept, kept)))
}

fn typing(call: &Call<'_>) -> Option<Typed> {
    let (ty, result) = match call.types.first()? {
        ty @ DataType::Decimal128(..) => decimal_typing(ty, call.integer(1)?)?,
        ty if ty.is_numeric() => (ty.clone(), ty.clone()),
        _ => (DataType::Float64, DataType::Float64),
    };
    Some((vec![ty, DataType::Int32], result))
}

fn round(args: &Args<'_>, mode: Mode) -> Result<ArrayRef> {
    let convert = |array: &ArrayRef, to: &DataType| cast(array, to, OnFailure::Error, args.session);
    let value = args.full(0)?;
    let places = args.values.get(1).cloned().unwrap_or_else(|| Arc::new(arrow::array::Int32Array::from(vec![0])));
    let places = Column::<Int>::new(&places)?;
    let places = |row| places.get(row).map(|places| places.clamp(-MAX_PLACES, MAX_PLACES));
    let Some(((precision, scale), (new_precision, new_scale))) =
        exact_digits(value.data_type()).zip(exact_digits(args.result))
    else {
        let doubles = convert(&value, &DataType::Float64)?;
        let doubles = doubles.as_primitive::<Float64Type>().iter().enumerate();
        let rounded: arrow::array::Float64Array =
            doubles.map(|(row, x)| Some(mode.round_double(x?, places(row)?))).collect();
        return convert(&(Arc::new(rounded) as ArrayRef), args.result);
    };
    let overflow =
        || exec_datafusion_err!("{} overflows {}. Cast to a wider type first", args.name, type_name(args.result));
    let decimals = convert(&value, &decimal(precision, scale))?;
    let rounded = decimals.as_primitive::<Decimal128Type>().iter().enumerate().map(|(row, value)| {
        let Some((value, places)) = value.zip(places(row)) else { return Ok(None) };
        let places = places.min(scale);
        let rounded = rescale(mode.drop_digits(value, scale - places), new_scale - places);
        rounded.and_then(|rounded| fits(rounded, new_precision as u8)).map(Some).ok_or_else(overflow)
    });
    let rounded = rounded.collect::<Result<arrow::array::Decimal128Array>>()?;
    let rounded: ArrayRef = Arc::new(rounded.with_data_type(decimal(new_precision, new_scale)));
    convert(&rounded, args.result).map_err(|_| overflow())
}

fn format_decimal(args: &Args<'_>) -> Result<ArrayRef> {
    let (_, scale) = exact_digits(args.values[0].data_type()).unwrap_or_default();
    each_row!(args, |value: crate::function::Decimal, places: Int| -> Str {
        (places >= 0).then(|| {
            let (kept, mut text) = (places.min(scale), Vec::new());
            write_decimal(Mode::HalfEven.drop_digits(value, scale - kept), kept as i8, &mut text);
            let point = if kept == 0 && places > 0 { "." } else { "" };
            let zeros = "0".repeat((places.min(MAX_PLACES) - kept) as usize);
            group_digits(&format!("{}{point}{zeros}", String::from_utf8_lossy(&text)))
        })
    })
}

fn group_digits(number: &str) -> String {
    let (start, point) = (usize::from(number.starts_with('-')), number.find('.').unwrap_or(number.len()));
    let mut grouped = number.to_owned();
    (start + 1..=point).rev().step_by(3).skip(1).for_each(|at| grouped.insert(at, ','));
    grouped
}
