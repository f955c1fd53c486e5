//! The options that say how values are spelled.

use rillway_connector::{Error, Options, Result};
use rillway_time::{MICROS_PER_DAY, Pattern, Zone};

use super::number::{self, Excess};

/// The years 1 to 9999. A count that lands outside them is in another unit than the one declared.
const PLAUSIBLE_MICROS: std::ops::Range<i128> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// Each unit with the power of ten that turns it into microseconds.
const UNITS: [(&str, i8); 8] = [
    ("seconds", 6),
    ("milliseconds", 3),
    ("microseconds", 0),
    ("nanoseconds", -3),
    ("s", 6),
    ("ms", 3),
    ("us", 0),
    ("ns", -3),
];

pub(crate) fn parse_zone(time_zone: &str) -> Result<Zone> {
    Zone::parse(time_zone).map_err(|error| Error::Invalid(error.to_string()))
}

/// How dates and instants are spelled, for reading and writing alike.
#[derive(Debug, Clone)]
pub(crate) struct TimeSpelling {
    pub(crate) zone: Zone,
    pub(crate) timestamp_format: Option<Pattern>,
    pub(crate) date_format: Option<Pattern>,
    /// The power of ten that turns `timestamp_unit` into microseconds.
    pub(crate) unit: Option<i8>,
    /// Whether a number in a date column counts days since 1970.
    pub(crate) counts_days: bool,
    /// ISO text is read beside a pattern, unless the pattern gives the same text another meaning.
    reads_iso: bool,
}

impl TimeSpelling {
    pub(crate) fn iso(zone: Zone) -> Self {
        Self { zone, timestamp_format: None, date_format: None, unit: None, counts_days: false, reads_iso: true }
    }

    pub(crate) fn from_options(options: &mut Options, time_zone: &str) -> Result<Self> {
        let mut reads_iso = true;
        let mut pattern = |key| {
            let Some(text) = options.text(key) else { return Ok(None) };
            reads_iso &= !text.starts_with("yyyy-d");
            Pattern::compile(&text).map(Some).map_err(|error| Error::Invalid(format!("the option `{key}`: {error}")))
        };
        let (timestamp_format, date_format) = (pattern("timestamp_format")?, pattern("date_format")?);
        let unit = options.choice("timestamp_unit", &UNITS)?;
        Ok(Self { zone: parse_zone(time_zone)?, timestamp_format, date_format, unit, counts_days: false, reads_iso })
    }

    /// Reads an instant or, unless `is_zoned`, a wall clock reading.
    #[inline]
    pub(crate) fn timestamp(&self, text: &[u8], is_zoned: bool) -> Option<i64> {
        if let Some(pattern) = &self.timestamp_format {
            let text = str::from_utf8(text).ok()?;
            let found = if is_zoned { pattern.parse(text, &self.zone) } else { pattern.parse_local(text) };
            if found.is_some() {
                return found;
            }
        }
        if self.reads_iso && names_a_day(text) {
            if is_zoned {
                return rillway_time::parse_timestamp(text, &self.zone);
            }
            // Dropping an offset would silently put readings of different clocks side by side.
            let local = rillway_time::parse_local_timestamp(text)?;
            return (rillway_time::parse_timestamp(text, &Zone::UTC) == Some(local)).then_some(local);
        }
        let micros = number::scaled(text, self.unit?, Excess::Floor).ok()?;
        PLAUSIBLE_MICROS.contains(&micros).then_some(micros as i64)
    }

    pub(crate) fn date(&self, text: &[u8]) -> Option<i32> {
        let by_pattern = self.date_format.as_ref().and_then(|pattern| pattern.parse_local(str::from_utf8(text).ok()?));
        if let Some(local) = by_pattern {
            return local.div_euclid(MICROS_PER_DAY).try_into().ok();
        }
        if let Some(days) = self.counts_days.then(|| number::short_integer(text)).flatten() {
            return PLAUSIBLE_MICROS.contains(&(i128::from(days) * i128::from(MICROS_PER_DAY))).then_some(days as i32);
        }
        let is_whole_day = || rillway_time::parse_local_timestamp(text).is_some_and(|at| at % MICROS_PER_DAY == 0);
        let has_time = text.len() > 10 && text.iter().any(|byte| matches!(byte, b' ' | b'T'));
        (self.reads_iso && names_a_day(text) && (!has_time || is_whole_day()))
            .then(|| rillway_time::parse_date(text))?
    }
}

/// Spark reads `2024` and `45293` as years; in a file they are something else.
#[inline]
fn names_a_day(text: &[u8]) -> bool {
    matches!(text, [_, _, _, _, b'-', _, _, b'-', ..]) || text.iter().skip(1).filter(|&&byte| byte == b'-').count() >= 2
}

/// How the values of a text format are spelled.
#[derive(Debug, Clone)]
pub(crate) struct Spelling {
    pub(crate) time: TimeSpelling,
    pub(crate) null_value: Option<String>,
    pub(crate) decimal: char,
    pub(crate) thousands: Option<char>,
}

impl Spelling {
    pub(crate) fn plain(zone: Zone) -> Self {
        Self { time: TimeSpelling::iso(zone), null_value: None, decimal: '.', thousands: None }
    }

    pub(crate) fn from_options(options: &mut Options, time_zone: &str) -> Result<Self> {
        let one_of =
            |allowed: &'static str| move |text: &str| text.parse().ok().filter(|&c: &char| allowed.contains(c));
        let decimal = options.parsed("decimal_separator", "'.' or ','", one_of(".,"))?;
        let thousands = options.parsed("thousands_separator", "',', '.', a space or an apostrophe", one_of(",. '’"))?;
        let decimal = decimal.unwrap_or(if thousands == Some('.') { ',' } else { '.' });
        if thousands == Some(decimal) {
            return Err(Error::Invalid(
                "`decimal_separator` and `thousands_separator` are the same. Change one".into(),
            ));
        }
        let time = TimeSpelling::from_options(options, time_zone)?;
        Ok(Self { time, null_value: options.text("null_value"), decimal, thousands })
    }

    #[inline]
    pub(crate) fn is_null(&self, text: &[u8]) -> bool {
        self.null_value.as_ref().is_some_and(|null| null.len() == text.len() && null.bytes().eq(text.iter().copied()))
    }

    /// Whether a text like `2024-01-31 12:30:45` can mean nothing but what ISO 8601 says.
    pub(crate) fn reads_iso_first(&self) -> bool {
        let may_be_null = self.null_value.as_ref().is_some_and(|null| names_a_day(null.as_bytes()));
        self.time.reads_iso && self.time.timestamp_format.is_none() && !may_be_null
    }

    #[inline]
    pub(crate) fn has_separators(&self) -> bool {
        self.decimal != '.' || self.thousands.is_some()
    }
}
