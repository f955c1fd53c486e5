//! Time zones, and the conversion between instants and wall clock readings.

use std::fmt;

use chrono::{DateTime, LocalResult, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{OffsetName, Tz};

use crate::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};

/// Why a text is not a time zone.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not a time zone. Write a region like 'America/New_York', an offset like '+05:30', or 'UTC'")]
pub struct ZoneError(String);

/// A region's rules or a fixed offset. It displays as `UTC`, `+05:30` or the region's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Zone(Rules);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Rules {
    /// Seconds east of Greenwich.
    Fixed(i32),
    Region(Tz),
}

impl Zone {
    /// Coordinated Universal Time.
    pub const UTC: Self = Self(Rules::Fixed(0));

    /// Reads an IANA name, `UTC`, `GMT`, `Z`, an offset (`+1`, `-0800`, `UTC+05:30`) or a short id of Java (`PST`).
    pub fn parse(text: &str) -> Result<Self, ZoneError> {
        Self::recognize(text).ok_or_else(|| ZoneError(text.to_owned()))
    }

    pub(crate) fn recognize(text: &str) -> Option<Self> {
        if matches!(text, "Z" | "UTC" | "GMT" | "UT" | "Etc/UTC" | "Etc/GMT" | "utc") {
            return Some(Self::UTC);
        }
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
        if offset.starts_with(['+', '-']) {
            return parse_offset(offset).map(Self::fixed);
        }
        match short_id(text) {
            Some(meaning) => Self::recognize(meaning),
            None => text.parse().ok().map(|region| Self(Rules::Region(region))),
        }
    }

    pub(crate) fn fixed(seconds: i32) -> Self {
        Self(Rules::Fixed(seconds))
    }

    /// Whether wall clock readings equal instants.
    pub fn is_utc(&self) -> bool {
        *self == Self::UTC
    }

    /// Whether the offset never changes, so that every day has 24 hours.
    pub fn is_fixed(&self) -> bool {
        matches!(self.0, Rules::Fixed(_))
    }

    /// Seconds east of Greenwich at an instant.
    #[inline]
    pub(crate) fn offset_at(&self, micros: i64) -> i32 {
        match self.0 {
            Rules::Fixed(seconds) => seconds,
            Rules::Region(region) => region.offset_from_utc_datetime(&naive(micros)).fix().local_minus_utc(),
        }
    }

    /// The wall clock reading at an instant, in microseconds since 1970-01-01 00:00. Saturates at the ends of `i64`.
    #[inline]
    pub fn to_local(&self, micros: i64) -> i64 {
        micros.saturating_add(i64::from(self.offset_at(micros)) * MICROS_PER_SECOND)
    }

    /// The instant of a wall clock reading, if it fits.
    ///
    /// As in Java, a reading that occurs twice is the earlier one, and a skipped one moves later by the gap's length.
    #[inline]
    pub fn to_utc(&self, local: i64) -> Option<i64> {
        let offset = match self.0 {
            Rules::Fixed(seconds) => seconds,
            Rules::Region(region) => match region.offset_from_local_datetime(&naive(local)) {
                LocalResult::Single(offset) | LocalResult::Ambiguous(offset, _) => offset.fix().local_minus_utc(),
                // Offsets are under a day, so this instant precedes the gap.
                LocalResult::None => self.offset_at(local.saturating_sub(MICROS_PER_DAY)),
            },
        };
        local.checked_sub(i64::from(offset) * MICROS_PER_SECOND)
    }

    /// Like [`Zone::to_utc`], but a reading that occurs twice keeps the offset of the instant `near`, as Java does
    /// when it adds days to an instant or truncates it.
    #[inline]
    pub fn to_utc_near(&self, local: i64, near: i64) -> Option<i64> {
        let offset = self.offset_at(near);
        let same = local.checked_sub(i64::from(offset) * MICROS_PER_SECOND)?;
        if self.offset_at(same) == offset { Some(same) } else { self.to_utc(local) }
    }

    pub(crate) fn abbreviation(&self, micros: i64) -> String {
        let Rules::Region(region) = self.0 else { return self.to_string() };
        let offset = region.offset_from_utc_datetime(&naive(micros));
        offset.abbreviation().map_or_else(|| format!("GMT{}", offset.fix()), str::to_owned)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Rules::Fixed(0) => out.write_str("UTC"),
            Rules::Fixed(offset) => {
                let (sign, size) = (if offset < 0 { '-' } else { '+' }, offset.abs());
                write!(out, "{sign}{:02}:{:02}", size / 3600, size / 60 % 60)?;
                if size % 60 == 0 { Ok(()) } else { write!(out, ":{:02}", size % 60) }
            }
            Rules::Region(region) => out.write_str(region.name()),
        }
    }
}

/// No zone changes its offset beyond 200,000 years from now, where chrono's range ends.
fn naive(micros: i64) -> NaiveDateTime {
    const LIMIT: i64 = 200_000 * 365 * 86_400;
    let seconds = micros.div_euclid(MICROS_PER_SECOND).clamp(-LIMIT, LIMIT);
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc()
}

/// Reads `+h`, `+hh`, `+hhmm`, `+hhmmss`, `+h:m` or `+hh:mm:ss` as seconds.
pub(crate) fn parse_offset(text: &str) -> Option<i32> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or_else(|| Some((-1, text.strip_prefix('-')?)))?;
    let number = |part: &str| {
        let fits = matches!(part.len(), 1 | 2) && part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse::<i32>().ok().filter(|_| fits)
    };
    let (hours, minutes, seconds) = match digits.split_once(':') {
        Some((hours, rest)) => rest.split_once(':').map_or((hours, rest, "0"), |(m, s)| (hours, m, s)),
        None if digits.len() == 4 => (digits.get(..2)?, digits.get(2..)?, "0"),
        None if digits.len() == 6 => (digits.get(..2)?, digits.get(2..4)?, digits.get(4..)?),
        None => (digits, "0", "0"),
    };
    let (minutes, seconds) = (number(minutes)?, number(seconds)?);
    let total = number(hours)? * 3600 + minutes * 60 + seconds;
    (minutes < 60 && seconds < 60 && total <= 18 * 3600).then_some(sign * total)
}

fn short_id(id: &str) -> Option<&'static str> {
    Some(match id {
        "ACT" => "Australia/Darwin",
        "AET" => "Australia/Sydney",
        "AGT" => "America/Argentina/Buenos_Aires",
        "ART" => "Africa/Cairo",
        "AST" => "America/Anchorage",
        "BET" => "America/Sao_Paulo",
        "BST" => "Asia/Dhaka",
        "CAT" => "Africa/Harare",
        "CNT" => "America/St_Johns",
        "CST" => "America/Chicago",
        "CTT" => "Asia/Shanghai",
        "EAT" => "Africa/Addis_Ababa",
        "ECT" => "Europe/Paris",
        "EST" => "-05:00",
        "HST" => "-10:00",
        "IET" => "America/Indiana/Indianapolis",
        "IST" => "Asia/Kolkata",
        "JST" => "Asia/Tokyo",
        "MIT" => "Pacific/Apia",
        "MST" => "-07:00",
        "NET" => "Asia/Yerevan",
        "NST" => "Pacific/Auckland",
        "PLT" => "Asia/Karachi",
        "PNT" => "America/Phoenix",
        "PRT" => "America/Puerto_Rico",
        "PST" => "America/Los_Angeles",
        "SST" => "Pacific/Guadalcanal",
        "VST" => "Asia/Ho_Chi_Minh",
        _ => return None,
    })
}
