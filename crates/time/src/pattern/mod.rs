//! Spark's date patterns, which are most of Java's.

mod format;
mod parse;

use std::iter::Peekable;
use std::str::Chars;

const MAX_NESTING: usize = 8;
const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
const QUARTERS: [&str; 4] = ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"];

/// Why a text is not a date pattern.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("'{pattern}' is not a date pattern: {reason}")]
pub struct PatternError {
    pattern: String,
    reason: String,
}

/// A compiled pattern, such as `yyyy-MM-dd'T'HH:mm[:ss]XXX`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pattern {
    items: Vec<Item>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Item {
    Literal(char),
    /// Padded to `width` digits; parsed from `width` to `most` digits.
    Number {
        field: Field,
        width: usize,
        most: usize,
    },
    /// The field's value, less its least one, indexes `names`.
    Name {
        field: Field,
        names: &'static [&'static str],
    },
    Fraction(usize),
    /// `zero` stands for the offset of UTC, if it is not written in digits.
    Offset {
        zero: Option<&'static str>,
        style: OffsetStyle,
    },
    ZoneId,
    ZoneName,
    Optional(Vec<Item>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Field {
    Era,
    Year,
    ShortYear,
    Quarter,
    Month,
    Day,
    DayOfYear,
    Weekday,
    AlignedWeekday,
    HalfDay,
    Hour,
    HourFromOne,
    HalfDayHour,
    HalfDayHourFromOne,
    Minute,
    Second,
}

impl Field {
    const COUNT: usize = Self::Second as usize + 1;

    fn first_named(self) -> i64 {
        i64::from(matches!(self, Self::Month | Self::Quarter))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum OffsetStyle {
    /// `+01`, `+0130`
    Hours,
    /// `+0100`, and seconds if asked for and not zero
    Compact { seconds: bool },
    /// `+01:00`
    Colons { seconds: bool },
    /// `GMT+1`, or padded `GMT+01:00`
    Gmt { padded: bool },
}

impl Pattern {
    /// Compiles a pattern. Week-based letters are refused, as in Spark.
    pub fn compile(pattern: &str) -> Result<Self, PatternError> {
        let items = section(&mut pattern.chars().peekable(), 0);
        items.map(|items| Self { items }).map_err(|reason| PatternError { pattern: pattern.to_owned(), reason })
    }
}

fn section(chars: &mut Peekable<Chars<'_>>, depth: usize) -> Result<Vec<Item>, String> {
    let mut items = Vec::new();
    while let Some(next) = chars.next() {
        match next {
            '\'' if chars.next_if_eq(&'\'').is_some() => items.push(Item::Literal('\'')),
            '\'' => loop {
                match chars.next().ok_or("a quote is not closed")? {
                    '\'' if chars.next_if_eq(&'\'').is_none() => break,
                    quoted => items.push(Item::Literal(quoted)),
                }
            },
            '[' if depth == MAX_NESTING => return Err(format!("brackets nest more than {MAX_NESTING} deep")),
            '[' => items.push(Item::Optional(section(chars, depth + 1)?)),
            ']' if depth == 0 => return Err("a ']' has no '['".to_owned()),
            ']' => break,
            '{' | '}' | '#' => return Err(format!("'{next}' is reserved. Put it in single quotes")),
            '%' if chars.peek().is_some_and(char::is_ascii_alphabetic) => {
                return Err("it is in the style of strftime. Write it like 'yyyy-MM-dd HH:mm:ss'".to_owned());
            }
            letter if letter.is_ascii_alphabetic() => {
                let count = 1 + std::iter::from_fn(|| chars.next_if_eq(&letter)).count();
                items.push(item(letter, count)?);
            }
            other => items.push(Item::Literal(other)),
        }
    }
    Ok(items)
}

fn item(letter: char, count: usize) -> Result<Item, String> {
    const SHORT_MONTHS: [&str; 12] =
        ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
    let number = |field, most| Item::Number { field, width: count, most };
    let name = |field, names| Item::Name { field, names };
    let offset = |zero, style| Item::Offset { zero, style };
    Ok(match (letter, count) {
        ('G', 1..=3) => name(Field::Era, &["BC", "AD"]),
        ('G', 4) => name(Field::Era, &["Before Christ", "Anno Domini"]),
        ('y', 2) => number(Field::ShortYear, 2),
        ('y', 1..=6) => number(Field::Year, if count < 4 { 6 } else { count }),
        ('Q' | 'q', 1..=2) => number(Field::Quarter, count),
        ('Q' | 'q', 3) => name(Field::Quarter, &["Q1", "Q2", "Q3", "Q4"]),
        ('Q' | 'q', 4) => name(Field::Quarter, &QUARTERS),
        ('M' | 'L', 1..=2) => number(Field::Month, 2),
        ('M' | 'L', 3) => name(Field::Month, &SHORT_MONTHS),
        ('M' | 'L', 4) => name(Field::Month, &MONTHS),
        ('d', 1..=2) => number(Field::Day, 2),
        ('D', 1..=3) => number(Field::DayOfYear, 3),
        ('E', 1..=3) => name(Field::Weekday, &["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]),
        ('E', 4) => name(Field::Weekday, &WEEKDAYS),
        ('F', 1) => number(Field::AlignedWeekday, 1),
        ('a', 1) => name(Field::HalfDay, &["AM", "PM"]),
        ('H', 1..=2) => number(Field::Hour, 2),
        ('k', 1..=2) => number(Field::HourFromOne, 2),
        ('K', 1..=2) => number(Field::HalfDayHour, 2),
        ('h', 1..=2) => number(Field::HalfDayHourFromOne, 2),
        ('m', 1..=2) => number(Field::Minute, 2),
        ('s', 1..=2) => number(Field::Second, 2),
        ('S', 1..=9) => Item::Fraction(count),
        ('V', 2) => Item::ZoneId,
        ('z', 1..=3) => Item::ZoneName,
        ('O', 1 | 4) | ('Z', 4) => offset(Some("GMT"), OffsetStyle::Gmt { padded: count == 4 }),
        ('Z', 1..=3) => offset(None, OffsetStyle::Compact { seconds: false }),
        ('Z', 5) => offset(Some("Z"), OffsetStyle::Colons { seconds: true }),
        ('X' | 'x', 1..=5) => offset(
            (letter == 'X').then_some("Z"),
            match count {
                1 => OffsetStyle::Hours,
                2 | 4 => OffsetStyle::Compact { seconds: count == 4 },
                _ => OffsetStyle::Colons { seconds: count == 5 },
            },
        ),
        ('Y' | 'W' | 'w' | 'u' | 'e' | 'c', _) => {
            return Err(format!(
                "the week-based letter '{letter}' is not supported. The year is 'yyyy', the weekday 'E'"
            ));
        }
        _ if "GyQqMLdDEFaHkKhmsSVzOZXx".contains(letter) => {
            return Err(format!("the letter '{letter}' has no form of length {count}"));
        }
        _ => return Err(format!("the letter '{letter}' has no meaning. Put plain text in single quotes")),
    })
}
