//! Numbers from text, exactly.

/// Why a text gives no number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Misfit {
    NotANumber,
    Fraction,
    Overflow,
}

/// What happens to digits beyond the wanted scale.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Excess {
    Refuse,
    Floor,
    HalfUp,
}

/// Reads up to 18 digits with an optional minus: the usual case, which cannot overflow.
#[inline]
pub(crate) fn short_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = if let [b'-', rest @ ..] = text { (-1, rest) } else { (1, text) };
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let mut value = 0;
    for digit in digits.iter().map(|byte| byte.wrapping_sub(b'0')) {
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(sign * value)
}

/// The number in `text` times ten to the power of `scale`.
pub(crate) fn scaled(text: &[u8], scale: i8, excess: Excess) -> Result<i128, Misfit> {
    let (is_negative, rest) = split_sign(text);
    let (whole, rest) = split_digits(rest);
    let (fraction, rest) = if let [b'.', rest @ ..] = rest { split_digits(rest) } else { (&[][..], rest) };
    let exponent = match rest {
        _ if whole.is_empty() && fraction.is_empty() => None,
        [] => Some(0),
        [b'e' | b'E', rest @ ..] => exponent(rest),
        _ => None,
    };
    let shift = exponent.ok_or(Misfit::NotANumber)? + i64::from(scale) - fraction.len() as i64;
    let kept = (whole.len() + fraction.len()) as i64 + shift.min(0);
    let mut digits = whole.iter().chain(fraction).map(|digit| digit - b'0');
    let mut value = 0_u128;
    for digit in digits.by_ref().take(kept.max(0) as usize) {
        if value >= 10_u128.pow(37) {
            return Err(Misfit::Overflow);
        }
        value = value * 10 + u128::from(digit);
    }
    value += match excess {
        Excess::Refuse if digits.any(|digit| digit != 0) => return Err(Misfit::Fraction),
        Excess::Refuse => 0,
        Excess::Floor => u128::from(is_negative && digits.any(|digit| digit != 0)),
        Excess::HalfUp => u128::from(kept >= 0 && digits.next() >= Some(5)),
    };
    if value != 0 && shift > 0 {
        let factor = 10_u128.checked_pow(shift.min(40) as u32);
        value = factor.and_then(|factor| value.checked_mul(factor)).ok_or(Misfit::Overflow)?;
    }
    let value = i128::try_from(value).map_err(|_| Misfit::Overflow)?;
    Ok(if is_negative { -value } else { value })
}

/// Reads a float. Only a word gives an infinity: digits too large for the type do not.
#[inline]
pub(crate) fn float<T: lexical_core::FromLexical + Into<f64>>(text: &[u8]) -> Option<T> {
    let value = lexical_core::parse::<T>(text).ok()?;
    (value.into().is_finite() || !text.iter().any(u8::is_ascii_digit)).then_some(value)
}

/// Whether the text is like `12.000`: twelve to some, twelve thousand to others.
pub(crate) fn may_be_thousands(text: &[u8]) -> bool {
    let (whole, rest) = split_digits(split_sign(text).1);
    matches!(whole, [b'1'..=b'9', ..])
        && whole.len() <= 3
        && matches!(rest, [b'.', a, b, c] if [a, b, c].iter().all(|d| d.is_ascii_digit()))
}

/// Respells a number written with these separators, or refuses it if a thousands separator is out of place.
pub(crate) fn respell(text: &[u8], decimal: char, thousands: Option<char>, out: &mut Vec<u8>) -> Option<()> {
    let text = str::from_utf8(text).ok()?;
    let (whole, fraction) = text.split_once(decimal).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let is_separator = |c| Some(c) == thousands || (thousands == Some(' ') && matches!(c, '\u{a0}' | '\u{202f}'));
    let mut groups = whole.split(is_separator).enumerate().peekable();
    out.clear();
    while let Some((index, group)) = groups.next() {
        let fits = match (index, groups.peek()) {
            (0, None) => true,
            (0, Some(_)) => matches!(split_sign(group.as_bytes()).1, [b'1'..=b'9', rest @ ..] if rest.len() < 3),
            // Indian grouping has pairs before the last three digits.
            (_, Some(_)) => matches!(group.len(), 2 | 3),
            (_, None) => group.len() == 3,
        };
        (fits && !group.contains('.')).then_some(())?;
        out.extend_from_slice(group.as_bytes());
    }
    if let Some(fraction) = fraction {
        out.push(b'.');
        out.extend_from_slice(fraction.as_bytes());
    }
    Some(())
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
        _ => (false, text),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Saturates far beyond the length of any record.
fn exponent(text: &[u8]) -> Option<i64> {
    let (is_negative, rest) = split_sign(text);
    let (digits @ [_, ..], []) = split_digits(rest) else { return None };
    let size = digits.iter().fold(0, |sum: i64, digit| (sum * 10 + i64::from(digit - b'0')).min(1 << 40));
    Some(if is_negative { -size } else { size })
}
