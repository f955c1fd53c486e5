//! Writing an instant by a pattern.

use super::{Field, Item, OffsetStyle, Pattern};
use crate::calendar::{Clock, Date, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::zone::Zone;

impl Pattern {
    /// Appends the instant as a wall clock in `zone` shows it.
    pub fn format(&self, micros: i64, zone: &Zone, out: &mut String) {
        let local = zone.to_local(micros);
        let has_era = self.items.iter().any(|item| matches!(item, Item::Name { field: Field::Era, .. }));
        Moment { date: Date::from_micros(local), clock: Clock::from_micros(local), micros, zone, has_era }
            .write(&self.items, out);
    }

    /// The span of the wall clock, in microseconds, that the text stays the same for: a day for `yyyy-MM-dd`. `None` if
    /// it shows a fraction of a second or the zone.
    pub fn resolution(&self) -> Option<i64> {
        resolution(&self.items)
    }
}

fn resolution(items: &[Item]) -> Option<i64> {
    items.iter().try_fold(MICROS_PER_DAY, |least, item| {
        Some(least.min(match item {
            Item::Literal(_) => MICROS_PER_DAY,
            Item::Number { field, .. } | Item::Name { field, .. } => match field {
                Field::Second => MICROS_PER_SECOND,
                Field::Minute => 60 * MICROS_PER_SECOND,
                Field::HalfDay | Field::Hour | Field::HourFromOne | Field::HalfDayHour | Field::HalfDayHourFromOne => {
                    3600 * MICROS_PER_SECOND
                }
                Field::Era | Field::Year | Field::ShortYear | Field::Quarter | Field::Month => MICROS_PER_DAY,
                Field::Day | Field::DayOfYear | Field::Weekday | Field::AlignedWeekday => MICROS_PER_DAY,
            },
            Item::Optional(items) => resolution(items)?,
            Item::Fraction(_) | Item::Offset { .. } | Item::ZoneId | Item::ZoneName => return None,
        }))
    })
}

struct Moment<'a> {
    date: Date,
    clock: Clock,
    micros: i64,
    zone: &'a Zone,
    has_era: bool,
}

impl Moment<'_> {
    fn write(&self, items: &[Item], out: &mut String) {
        for item in items {
            match *item {
                Item::Literal(literal) => out.push(literal),
                Item::Number { field, width, .. } => {
                    let value = match field_value(field, self.date, &self.clock) {
                        year if field == Field::Year && self.has_era && year < 1 => 1 - year,
                        value => value,
                    };
                    if value < 0 {
                        out.push('-');
                    } else if width >= 4 && value >= 10i64.pow(width as u32) {
                        out.push('+');
                    }
                    padded(value.unsigned_abs() as u32, width, out);
                }
                Item::Name { field, names } => {
                    out.push_str(names[(field_value(field, self.date, &self.clock) - field.first_named()) as usize]);
                }
                Item::Fraction(width) => padded(self.clock.micros * 1000 / 10u32.pow(9 - width as u32), width, out),
                Item::Offset { zero, style } => match (self.zone.offset_at(self.micros), zero) {
                    (0, Some(zero)) => out.push_str(zero),
                    (seconds, _) => offset(seconds, style, out),
                },
                Item::ZoneId => out.push_str(&self.zone.to_string()),
                Item::ZoneName => out.push_str(&self.zone.abbreviation(self.micros)),
                Item::Optional(ref items) => self.write(items, out),
            }
        }
    }
}

pub(super) fn field_value(field: Field, date: Date, clock: &Clock) -> i64 {
    i64::from(match field {
        Field::Year => return date.year().into(),
        Field::Era => u32::from(date.year() > 0),
        Field::ShortYear => date.year().unsigned_abs() % 100,
        Field::Quarter => date.month().div_ceil(3),
        Field::Month => date.month(),
        Field::Day => date.day(),
        Field::DayOfYear => date.day_of_year(),
        Field::Weekday => date.weekday(),
        Field::AlignedWeekday => (date.day() - 1) % 7 + 1,
        Field::HalfDay => clock.hour / 12,
        Field::Hour => clock.hour,
        Field::HourFromOne => (clock.hour + 23) % 24 + 1,
        Field::HalfDayHour => clock.hour % 12,
        Field::HalfDayHourFromOne => (clock.hour + 11) % 12 + 1,
        Field::Minute => clock.minute,
        Field::Second => clock.second,
    })
}

fn offset(offset: i32, style: OffsetStyle, out: &mut String) {
    let size = offset.unsigned_abs();
    let (minutes, seconds) = (size / 60 % 60, size % 60);
    let (prefix, hour_width, separator, show_minutes, show_seconds) = match style {
        OffsetStyle::Hours => ("", 2, "", minutes != 0, false),
        OffsetStyle::Compact { seconds } => ("", 2, "", true, seconds),
        OffsetStyle::Colons { seconds } => ("", 2, ":", true, seconds),
        OffsetStyle::Gmt { padded } => {
            ("GMT", 1 + usize::from(padded), ":", padded || !size.is_multiple_of(3600), true)
        }
    };
    out.push_str(prefix);
    out.push(if offset < 0 { '-' } else { '+' });
    padded(size / 3600, hour_width, out);
    for (value, shown) in [(minutes, show_minutes), (seconds, show_seconds && seconds != 0)] {
        if shown {
            out.push_str(separator);
            padded(value, 2, out);
        }
    }
}

fn padded(mut value: u32, width: usize, out: &mut String) {
    let (mut digits, mut start) = ([b'0'; 10], 10);
    while value > 0 {
        start -= 1;
        (digits[start], value) = (b'0' + (value % 10) as u8, value / 10);
    }
    (digits.len() - start..width.max(1)).for_each(|_| out.push('0'));
    digits[start..].iter().for_each(|&digit| out.push(digit.into()));
}
