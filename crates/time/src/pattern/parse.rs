//! Reading an instant by a pattern.

use super::format::field_value;
use super::{Field, Item, OffsetStyle, Pattern};
use crate::calendar::{Clock, Date};
use crate::zone::{Zone, parse_offset};

impl Pattern {
    /// Reads the whole text as microseconds since the epoch. `zone` applies when the text names none.
    ///
    /// Fields that the pattern lacks are those of 1970-01-01 00:00:00. Letter case is ignored.
    pub fn parse(&self, text: &str, zone: &Zone) -> Option<i64> {
        let reading = self.read(text)?;
        reading.zone.as_ref().unwrap_or(zone).to_utc(reading.resolve()?)
    }

    /// Reads the wall clock reading alone, whatever zone the text names.
    pub fn parse_local(&self, text: &str) -> Option<i64> {
        self.read(text)?.resolve()
    }

    fn read<'a>(&self, text: &'a str) -> Option<Reading<'a>> {
        let mut reading = Reading { rest: text, fields: [None; Field::COUNT], micros: 0, zone: None };
        reading.items(&self.items)?;
        reading.rest.is_empty().then_some(reading)
    }
}

#[derive(Clone)]
struct Reading<'a> {
    rest: &'a str,
    fields: [Option<i32>; Field::COUNT],
    micros: u32,
    zone: Option<Zone>,
}

impl<'a> Reading<'a> {
    fn items(&mut self, items: &[Item]) -> Option<()> {
        for (index, item) in items.iter().enumerate() {
            match *item {
                Item::Literal(literal) => self.eat(literal.encode_utf8(&mut [0; 4])).then_some(())?,
                Item::Number { field, width, most } => {
                    let signed = field == Field::Year && self.rest.starts_with(['+', '-']);
                    let sign = if signed && self.take(1) == "-" { -1 } else { 1 };
                    let available = self.digits().saturating_sub(reserved(&items[index + 1..]));
                    let length = available.min(if signed { 6 } else { most });
                    let value: i32 = self.take(length).parse().ok().filter(|_| length >= width)?;
                    self.set(field, sign * value)?;
                }
                Item::Name { field, names } => {
                    let position = names.iter().position(|name| self.eat(name))?;
                    self.set(field, position as i32 + field.first_named() as i32)?;
                }
                Item::Fraction(width) => {
                    let digits = self.take(self.digits().min(width));
                    self.micros = digits.parse::<u32>().ok()? * 10u32.pow(9 - digits.len() as u32) / 1000;
                }
                Item::Offset { zero, style } => self.zone = Some(Zone::fixed(self.offset(zero, style)?)),
                Item::ZoneId | Item::ZoneName => self.zone = Some(self.zone_name()?),
                Item::Optional(ref items) => {
                    let mut attempt = self.clone();
                    if attempt.items(items).is_some() {
                        *self = attempt;
                    }
                }
            }
        }
        Some(())
    }

    fn eat(&mut self, expected: &str) -> bool {
        let found = self.rest.get(..expected.len()).is_some_and(|start| start.eq_ignore_ascii_case(expected));
        self.take(if found { expected.len() } else { 0 });
        found
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn digits(&self) -> usize {
        self.rest.bytes().take_while(u8::is_ascii_digit).count()
    }

    fn set(&mut self, field: Field, value: i32) -> Option<()> {
        (*self.fields[field as usize].get_or_insert(value) == value).then_some(())
    }

    fn offset(&mut self, zero: Option<&str>, style: OffsetStyle) -> Option<i32> {
        let gmt = matches!(style, OffsetStyle::Gmt { .. });
        let named = zero.is_some_and(|zero| self.eat(zero));
        if named && !(gmt && self.rest.starts_with(['+', '-'])) {
            return Some(0);
        }
        let body = self.rest.strip_prefix(['+', '-']).filter(|_| named == gmt)?.as_bytes();
        let shapes: &[&str] = match style {
            OffsetStyle::Hours => &["0000", "00"],
            OffsetStyle::Compact { seconds } => &["000000", "0000"][usize::from(!seconds)..],
            OffsetStyle::Colons { seconds } => &["00:00:00", "00:00"][usize::from(!seconds)..],
            OffsetStyle::Gmt { .. } => &["00:00:00", "00:00", "0:00", "00", "0"],
        };
        let fits = |shape: &&&str| {
            body.len() >= shape.len()
                && shape.bytes().zip(body).all(|(s, &b)| if s == b'0' { b.is_ascii_digit() } else { s == b })
        };
        parse_offset(self.take(1 + shapes.iter().find(fits)?.len()))
    }

    /// The longest zone that the text starts with.
    fn zone_name(&mut self) -> Option<Zone> {
        const LONGEST: usize = 40;
        let run = self.rest.bytes().take(LONGEST).take_while(|b| b.is_ascii_alphanumeric() || b"/_+-:".contains(b));
        let (length, zone) = (1..=run.count()).rev().find_map(|length| {
            let name = &self.rest[..length];
            Some((length, Zone::recognize(region_of_abbreviation(name).unwrap_or(name))?))
        })?;
        self.take(length);
        Some(zone)
    }

    /// Builds the reading from the fields that decide it, and then checks every field against it.
    fn resolve(&self) -> Option<i64> {
        use Field::*;
        let get = |field: Field| self.fields[field as usize];
        let year = get(Year).or(get(ShortYear).map(|year| 2000 + year)).unwrap_or(1970);
        let year = if get(Era) == Some(0) { 1 - year } else { year };
        let date = match get(DayOfYear) {
            Some(day) => Date::from_days(Date::new(year, 1, 1)?.days() as i32 + day - 1),
            None => {
                let month = get(Month).or(get(Quarter).map(|quarter| quarter * 3 - 2)).unwrap_or(1);
                Date::new(year, month as u32, get(Day).unwrap_or(1) as u32)?
            }
        };
        let of_half_day = get(HalfDayHour).or(get(HalfDayHourFromOne)).unwrap_or(0) % 12;
        let hour = get(Hour).or(get(HourFromOne).map(|hour| hour % 24));
        let hour = hour.unwrap_or(of_half_day + 12 * get(HalfDay).unwrap_or(0));
        let local =
            date.at(hour as u32, get(Minute).unwrap_or(0) as u32, get(Second).unwrap_or(0) as u32, self.micros)?;
        let clock = Clock::from_micros(local);
        [Quarter, Month, Day, DayOfYear, Weekday, AlignedWeekday, HalfDay, HourFromOne, HalfDayHour, HalfDayHourFromOne]
            .into_iter()
            .all(|field| get(field).is_none_or(|value| i64::from(value) == field_value(field, date, &clock)))
            .then_some(local)
    }
}

/// The digits that a number must leave to the numbers right after it, as in `Hmmss`.
fn reserved(items: &[Item]) -> usize {
    items.iter().map_while(|item| if let Item::Number { width, .. } = item { Some(width) } else { None }).sum()
}

fn region_of_abbreviation(name: &str) -> Option<&'static str> {
    Some(match name {
        "EST" | "EDT" => "America/New_York",
        "CDT" => "America/Chicago",
        "MST" | "MDT" => "America/Denver",
        "PDT" => "America/Los_Angeles",
        "BST" => "Europe/London",
        "CEST" => "Europe/Paris",
        "EEST" => "Europe/Athens",
        _ => return None,
    })
}
