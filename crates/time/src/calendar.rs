//! The proleptic Gregorian calendar, over the whole range of 32-bit day counts.

/// Microseconds in a second.
pub const MICROS_PER_SECOND: i64 = 1_000_000;
/// Microseconds in a day of 24 hours.
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

const DAYS_PER_ERA: i64 = 146_097;
/// Days from 0000-03-01 to 1970-01-01. Counting from March puts the leap day last in its year.
const EPOCH_SHIFT: i64 = 719_468;

/// A valid day of the calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Date {
    year: i32,
    month: u32,
    day: u32,
}

impl Date {
    /// The date with these parts, if the calendar has one.
    #[inline]
    pub fn new(year: i32, month: u32, day: u32) -> Option<Self> {
        let date = Self { year, month, day };
        ((1..=12).contains(&month) && day >= 1 && day <= date.days_in_month()).then_some(date)
    }

    /// The date so many days after 1970-01-01.
    #[inline]
    pub fn from_days(days: i32) -> Self {
        let shifted = i64::from(days) + EPOCH_SHIFT;
        let (era, day_of_era) = (shifted.div_euclid(DAYS_PER_ERA), shifted.rem_euclid(DAYS_PER_ERA) as u32);
        let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
        let since_march = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
        let months = (5 * since_march + 2) / 153;
        let month = if months < 10 { months + 3 } else { months - 9 };
        let year = era as i32 * 400 + year_of_era as i32 + i32::from(month <= 2);
        Self { year, month, day: since_march - (153 * months + 2) / 5 + 1 }
    }

    /// The date of a wall clock reading, given in microseconds since 1970-01-01 00:00.
    #[inline]
    pub fn from_micros(local: i64) -> Self {
        Self::from_days(local.div_euclid(MICROS_PER_DAY) as i32)
    }

    /// Days since 1970-01-01.
    #[inline]
    pub fn days(self) -> i64 {
        let year = i64::from(self.year) - i64::from(self.month <= 2);
        let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
        let since_march = i64::from((153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1);
        era * DAYS_PER_ERA + year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + since_march - EPOCH_SHIFT
    }

    /// The year; 0 is 1 BC.
    pub fn year(self) -> i32 {
        self.year
    }

    /// The month, from 1.
    pub fn month(self) -> u32 {
        self.month
    }

    /// The day of the month, from 1.
    pub fn day(self) -> u32 {
        self.day
    }

    /// The day of the year, from 1.
    pub fn day_of_year(self) -> u32 {
        (self.days() - Self { month: 1, day: 1, ..self }.days()) as u32 + 1
    }

    /// The day of the week; Monday is 0.
    pub fn weekday(self) -> u32 {
        (self.days() + 3).rem_euclid(7) as u32
    }

    /// The length of this date's month.
    #[inline]
    pub fn days_in_month(self) -> u32 {
        match self.month {
            2 => 28 + u32::from(self.year % 4 == 0 && (self.year % 100 != 0 || self.year % 400 == 0)),
            month => 30 + ((month ^ (month >> 3)) & 1),
        }
    }

    /// The same day so many months later, or the last day of that month if it is shorter.
    pub fn add_months(self, months: i32) -> Option<Self> {
        let total = i64::from(self.year) * 12 + i64::from(self.month) - 1 + i64::from(months);
        let first = Self::new(total.div_euclid(12).try_into().ok()?, total.rem_euclid(12) as u32 + 1, 1)?;
        Some(Self { day: self.day.min(first.days_in_month()), ..first })
    }

    /// The wall clock reading at a time of this day, if the time is valid and the reading fits.
    #[inline]
    pub fn at(self, hour: u32, minute: u32, second: u32, micros: u32) -> Option<i64> {
        if hour > 23 || minute > 59 || second > 59 || micros > 999_999 {
            return None;
        }
        let seconds = self.days() * 86_400 + i64::from(hour * 3600 + minute * 60 + second);
        (i128::from(seconds) * i128::from(MICROS_PER_SECOND) + i128::from(micros)).try_into().ok()
    }
}

/// The time of day of a wall clock reading.
pub(crate) struct Clock {
    pub(crate) hour: u32,
    pub(crate) minute: u32,
    pub(crate) second: u32,
    pub(crate) micros: u32,
}

impl Clock {
    #[inline]
    pub(crate) fn from_micros(local: i64) -> Self {
        let of_day = local.rem_euclid(MICROS_PER_DAY);
        let (seconds, micros) = ((of_day / MICROS_PER_SECOND) as u32, (of_day % MICROS_PER_SECOND) as u32);
        Self { hour: seconds / 3600, minute: seconds / 60 % 60, second: seconds % 60, micros }
    }
}
