//! Numbers and intervals as text.

use std::fmt::{Debug, LowerExp};

use lexical_core::{BUFFER_SIZE, ToLexical};

/// Appends an integer, or a finite float in the fewest digits that read back the same.
#[inline]
pub(super) fn number(value: impl ToLexical, out: &mut Vec<u8>) {
    out.extend_from_slice(lexical_core::write(value, &mut [0; BUFFER_SIZE]));
}

/// Appends a finite float as Java does: `100.0`, but `1.0E7` and `1.0E-4`.
pub(crate) fn java_float<T: Copy + Debug + LowerExp + Into<f64>>(value: T, out: &mut Vec<u8>) {
    let size = value.into().abs();
    let text = match format!("{value:e}").split_once('e') {
        Some((digits, exponent)) if size != 0.0 && !(1e-3..1e7).contains(&size) => {
            format!("{digits}{}E{exponent}", if digits.contains('.') { "" } else { ".0" })
        }
        _ => format!("{value:?}"),
    };
    out.extend_from_slice(text.as_bytes());
}

/// Appends `unscaled` over ten to the power of `scale`, with every digit of the scale.
pub(super) fn decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let mut buffer = [0; BUFFER_SIZE];
    let digits = &*lexical_core::write(unscaled.unsigned_abs(), &mut buffer);
    let places = usize::from(scale.unsigned_abs());
    if unscaled < 0 {
        out.push(b'-');
    }
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.resize(out.len() + if unscaled == 0 { 0 } else { places }, b'0');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

/// Appends a decimal as Java does, which gives one below a millionth an exponent: `1.200E-7`.
pub(super) fn java_decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let places = unscaled.unsigned_abs().checked_ilog10().unwrap_or(0) as i8;
    match i16::from(places) - i16::from(scale) {
        exponent @ ..-6 => {
            decimal(unscaled, places, out);
            out.push(b'E');
            number(exponent, out);
        }
        _ => decimal(unscaled, scale, out),
    }
}

/// Spark's literal for an interval of months or one of microseconds, and its older words for one that has both.
pub(super) fn interval(months: Option<i32>, micros: Option<i128>) -> String {
    let sign = |is_negative| if is_negative { "-" } else { "" };
    let seconds = |micros: i128, width: usize| {
        let size = micros.unsigned_abs();
        let fraction = format!(".{:06}", size % 1_000_000);
        format!("{:0width$}{}", size / 1_000_000, fraction.trim_end_matches('0').trim_end_matches('.'))
    };
    match (months, micros) {
        (Some(months), Some(micros)) => format!("{months} months {}{} seconds", sign(micros < 0), seconds(micros, 1)),
        (Some(months), None) => {
            let size = months.unsigned_abs();
            format!("INTERVAL '{}{}-{}' YEAR TO MONTH", sign(months < 0), size / 12, size % 12)
        }
        (None, micros) => {
            let micros = micros.unwrap_or(0);
            let (minutes, rest) = (micros.abs() / 60_000_000, seconds(micros % 60_000_000, 2));
            let (days, hours, minutes) = (minutes / 1440, minutes / 60 % 24, minutes % 60);
            format!("INTERVAL '{}{days} {hours:02}:{minutes:02}:{rest}' DAY TO SECOND", sign(micros < 0))
        }
    }
}
