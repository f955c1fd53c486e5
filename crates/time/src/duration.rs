//! Lengths of time, such as `1 minute 30 seconds`.

/// Why a text is not a duration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{text}' is not a duration: {reason}. Write it like '10 seconds' or '1 hour 30 minutes'")]
pub struct DurationError {
    text: String,
    reason: &'static str,
}

/// Reads a duration as signed microseconds.
///
/// The text is one or more pairs of a number and a unit from microseconds to weeks, optionally after the word
/// `interval`. Months and years have no fixed length and are refused.
pub fn parse_duration(text: &str) -> Result<i64, DurationError> {
    let refuse = |reason| DurationError { text: text.to_owned(), reason };
    let lower = text.trim().to_ascii_lowercase();
    let mut rest = lower.strip_prefix("interval").unwrap_or(&lower).trim_start();
    if rest.is_empty() {
        return Err(refuse("it is empty"));
    }
    let mut total = 0i64;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        let micros = scale(number.trim(), unit_micros(unit).map_err(refuse)?).map_err(refuse)?;
        total = total.checked_add(micros).ok_or_else(|| refuse("it is too long"))?;
        rest = after.trim_start();
    }
    Ok(total)
}

/// Writes microseconds in the largest unit that holds them exactly, so that [`parse_duration`] reads them back.
pub fn format_duration(micros: i64) -> String {
    const UNITS: [(i64, &str); 5] = [
        (86_400_000_000, "day"),
        (3_600_000_000, "hour"),
        (60_000_000, "minute"),
        (1_000_000, "second"),
        (1_000, "millisecond"),
    ];
    if micros == 0 {
        return "0 seconds".to_owned();
    }
    let (size, unit) = UNITS.into_iter().find(|(size, _)| micros % size == 0).unwrap_or((1, "microsecond"));
    let count = micros / size;
    format!("{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" })
}

/// A duration in microseconds. One too long for that is the longest there is.
pub fn duration_micros(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

fn unit_micros(unit: &str) -> Result<i64, &'static str> {
    Ok(match unit {
        "us" | "microsecond" | "microseconds" => 1,
        "ms" | "millisecond" | "milliseconds" => 1_000,
        "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000,
        "m" | "min" | "mins" | "minute" | "minutes" => 60_000_000,
        "h" | "hour" | "hours" => 3_600_000_000,
        "d" | "day" | "days" => 86_400_000_000,
        "w" | "week" | "weeks" => 604_800_000_000,
        "month" | "months" | "year" | "years" => return Err("months and years have no fixed length"),
        "" => return Err("a number lacks its unit"),
        _ => return Err("the unit is unknown"),
    })
}

/// Multiplies a decimal number by a unit without rounding.
fn scale(number: &str, unit: i64) -> Result<i64, &'static str> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().map_err(|_| "a unit lacks its number")?;
    let divisor = u32::try_from(fraction.len()).ok().and_then(|places| 10i128.checked_pow(places));
    let (scaled, divisor) = digits.checked_mul(unit.into()).zip(divisor).ok_or("it is too long")?;
    if scaled % divisor != 0 {
        return Err("it is finer than a microsecond");
    }
    i64::try_from(scaled / divisor).map_err(|_| "it is too long")
}
