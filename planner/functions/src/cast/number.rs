//! Numbers to and from text and decimals. A decimal is an integer, and a scale that its column knows.

use std::fmt::{Display, LowerExp};
use std::io::Write;
use std::str::FromStr;

const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub(crate) fn power_of_ten(exponent: i32) -> Option<i128> {
    POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
}

#[inline]
pub(crate) fn fits(value: i128, precision: u8) -> Option<i128> {
    (value.unsigned_abs() < power_of_ten(precision.into())?.unsigned_abs()).then_some(value)
}

/// Rounds half away from zero. The divisor is not zero.
#[inline]
pub(crate) fn divide_rounding(dividend: i128, divisor: i128) -> i128 {
    let (quotient, rest) = (dividend / divisor, (dividend % divisor).unsigned_abs());
    if rest >= divisor.unsigned_abs() - rest { quotient + dividend.signum() * divisor.signum() } else { quotient }
}

/// Adds decimal places, or removes them with rounding.
#[inline]
pub(crate) fn rescale(value: i128, places: i32) -> Option<i128> {
    match places {
        _ if value == 0 => Some(0),
        0.. => value.checked_mul(power_of_ten(places)?),
        _ => Some(power_of_ten(places.saturating_neg()).map_or(0, |divisor| divide_rounding(value, divisor))),
    }
}

/// The nearest double.
pub(crate) fn decimal_to_double(value: i128, scale: i32) -> f64 {
    match power_of_ten(scale) {
        // Both operands are exact, so the division rounds once.
        Some(divisor) if value.unsigned_abs() < 1 << 53 && scale <= 22 => value as f64 / divisor as f64,
        _ => format!("{value}e{}", -i64::from(scale)).parse().unwrap_or(f64::NAN),
    }
}

/// Rounds the shortest decimal that reads back as the double, as Java does: 1.005 becomes 1.01.
pub(crate) fn double_to_decimal(value: f64, scale: i32) -> Option<i128> {
    parse_decimal(scientific(value, &mut [0; 32]), scale)
}

pub(crate) fn scientific(value: impl LowerExp, buffer: &mut [u8; 32]) -> &str {
    let mut rest = buffer.as_mut_slice();
    let unused = write!(rest, "{value:e}").map_or(32, |()| rest.len());
    str::from_utf8(&buffer[..32 - unused]).unwrap_or_default()
}

pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ' || c == '\u{7f}')
}

/// Reads `-1.5e3` at a scale, rounding half away from zero.
pub(crate) fn parse_decimal(text: &str, scale: i32) -> Option<i128> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let count = (whole.len() + fraction.len()) as i64;
    let kept = whole.len() as i64 + i64::from(exponent.parse::<i32>().ok()?) + i64::from(scale);
    let mut value = 0i128;
    for (position, byte) in (0..).zip(whole.bytes().chain(fraction.bytes())) {
        let digit = i128::from(char::from(byte).to_digit(10)?);
        if position < kept {
            value = value.checked_mul(10)?.checked_add(digit)?;
        } else if position == kept && digit >= 5 {
            value = value.checked_add(1)?;
        }
    }
    let value = rescale(value, (kept - count).clamp(0, 99) as i32).filter(|_| count > 0)?;
    Some(if mantissa.starts_with('-') { -value } else { value })
}

/// Reads what Java does, and `inf`.
pub(crate) fn parse_float<T: FromStr>(text: &str) -> Option<T> {
    let bare = text.strip_suffix(['d', 'D', 'f', 'F']).filter(|bare| bare.ends_with(|c: char| !c.is_alphabetic()));
    if text.eq_ignore_ascii_case("-nan") { "nan" } else { bare.unwrap_or(text) }.parse().ok()
}

/// Writes what Java does: `1.0`, `0.001`, `1.0E7`, `NaN`.
pub(crate) fn write_float<T: Display + LowerExp + Into<f64> + Copy>(value: T, out: &mut Vec<u8>) {
    let wide: f64 = value.into();
    let start = out.len();
    let mut exponent = None;
    let mut buffer = [0; 32];
    if !wide.is_finite() {
        let name = if wide.is_nan() { "NaN" } else { &"-Infinity"[usize::from(wide > 0.0)..] };
        return out.extend_from_slice(name.as_bytes());
    } else if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        write_plain(value, out);
    } else if let Some((mantissa, power)) = scientific(value, &mut buffer).split_once('e') {
        out.extend_from_slice(mantissa.as_bytes());
        exponent = Some(power);
    }
    if !out[start..].contains(&b'.') {
        out.extend_from_slice(b".0");
    }
    if let Some(exponent) = exponent {
        out.push(b'E');
        out.extend_from_slice(exponent.as_bytes());
    }
}

pub(crate) fn write_decimal(value: i128, scale: i8, out: &mut Vec<u8>) {
    let (sign, scale) = (if value < 0 { "-" } else { "" }, scale.max(0) as usize);
    write_plain(format_args!("{sign}{:01$}", value.unsigned_abs(), scale + 1), out);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
}

pub(crate) fn write_plain(value: impl Display, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{value}");
}
