//! Dates and instants from the spellings that Spark's `CAST` accepts.

use crate::calendar::Date;
use crate::zone::Zone;

/// Reads an instant as microseconds since the epoch. `zone` applies when the text names none.
///
/// The text is `yyyy[-m[-d[( |T)h[:m[:s[.fraction][zone]]]]]]`, with any white space around it. Digits past the
/// microsecond are dropped. Unlike Spark, a time without a date is refused: its meaning changes every day.
#[inline]
pub fn parse_timestamp(text: &[u8], zone: &Zone) -> Option<i64> {
    match split(text)? {
        (local, []) => zone.to_utc(local),
        (local, b"Z") => Some(local),
        (local, suffix) => named_zone(suffix)?.to_utc(local),
    }
}

/// Reads a wall clock reading (`TIMESTAMP_NTZ`). As in Spark, a valid zone in the text is ignored.
#[inline]
pub fn parse_local_timestamp(text: &[u8]) -> Option<i64> {
    let (local, suffix) = split(text)?;
    (suffix.is_empty() || named_zone(suffix).is_some()).then_some(local)
}

/// Reads `yyyy[-m[-d]]` as days since 1970-01-01. Whatever follows a space or `T` after the day is ignored.
pub fn parse_date(text: &[u8]) -> Option<i32> {
    let mut cursor = Cursor(trim(text));
    let date = cursor.date(7)?;
    date.days().try_into().ok()
}

fn named_zone(suffix: &[u8]) -> Option<Zone> {
    Zone::recognize(str::from_utf8(trim(suffix)).ok()?)
}

/// The wall clock reading, and the text of the zone after it.
#[inline]
fn split(text: &[u8]) -> Option<(i64, &[u8])> {
    let Some((head, rest)) = text.split_first_chunk::<19>() else { return split_any(text) };
    match fixed_layout(head) {
        Some([century, year, month, day, hour, minute, second]) => {
            let mut cursor = Cursor(rest);
            let micros = cursor.fraction();
            let local = Date::new((century * 100 + year) as i32, month, day)?.at(hour, minute, second, micros)?;
            Some((local, trim(cursor.0)))
        }
        None => split_any(text),
    }
}

/// The digit pairs of `yyyy-MM-dd HH:mm:ss`, checked eight bytes at a time.
#[inline]
fn fixed_layout(head: &[u8; 19]) -> Option<[u32; 7]> {
    /// Each byte's distance from the template, and bits that are set unless digits and separators are as there.
    #[inline]
    fn compare(bytes: &[u8], template: &[u8; 8], separators: u64) -> ([u8; 8], u64) {
        let word = u64::from_le_bytes(bytes.try_into().unwrap_or([0; 8])) ^ u64::from_le_bytes(*template);
        let over_nine = (word | word.wrapping_add(0x0606_0606_0606_0606)) & 0xf0f0_f0f0_f0f0_f0f0;
        (word.to_le_bytes(), over_nine | (word & separators))
    }
    let (date, bad_date) = compare(&head[..8], b"0000-00-", 0xff00_00ff_0000_0000);
    let (time, bad_time) = compare(&head[11..], b"00:00:00", 0x0000_ff00_00ff_0000);
    let day = [head[8] ^ b'0', head[9] ^ b'0'];
    let valid = (bad_date | bad_time == 0) & (day[0] < 10) & (day[1] < 10) & ((head[10] == b'T') | (head[10] == b' '));
    let pair = |digits: &[u8]| u32::from(digits[0]) * 10 + u32::from(digits[1]);
    valid.then(|| {
        [pair(&date), pair(&date[2..]), pair(&date[5..]), pair(&day), pair(&time), pair(&time[3..]), pair(&time[6..])]
    })
}

fn split_any(text: &[u8]) -> Option<(i64, &[u8])> {
    let mut cursor = Cursor(trim(text));
    let date = cursor.date(6)?;
    let mut time = [0; 3];
    for (index, field) in time.iter_mut().enumerate() {
        if cursor.0.is_empty() {
            break;
        }
        let separated = if index == 0 { cursor.eat(b' ') || cursor.eat(b'T') } else { cursor.eat(b':') };
        *field = cursor.number(1, 2).filter(|_| separated)?;
    }
    let micros = cursor.fraction();
    Some((date.at(time[0], time[1], time[2], micros)?, cursor.0))
}

#[inline]
fn trim(mut text: &[u8]) -> &[u8] {
    while let [0..=b' ' | 0x7f, rest @ ..] = text {
        text = rest;
    }
    while let [rest @ .., 0..=b' ' | 0x7f] = text {
        text = rest;
    }
    text
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.0.first() == Some(&byte);
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        (least..=most).contains(&digits.len()).then(|| digits.iter().fold(0, |sum, d| sum * 10 + u32::from(d - b'0')))
    }

    /// Stops at the end of the text, or at a space or `T` after the day.
    fn date(&mut self, year_digits: usize) -> Option<Date> {
        let sign = if !self.eat(b'+') && self.eat(b'-') { -1 } else { 1 };
        let year = sign * self.number(4, year_digits)? as i32;
        let mut parts = [1, 1];
        for part in &mut parts {
            if !self.0.is_empty() {
                self.eat(b'-').then_some(())?;
                *part = self.number(1, 2)?;
            }
        }
        Date::new(year, parts[0], parts[1]).filter(|_| matches!(self.0, [] | [b' ' | b'T', ..]))
    }

    #[inline]
    fn fraction(&mut self) -> u32 {
        const PLACES: [u32; 6] = [100_000, 10_000, 1_000, 100, 10, 1];
        if !self.eat(b'.') {
            return 0;
        }
        let (digits, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_digit()).count());
        self.0 = rest;
        digits.iter().zip(PLACES).map(|(digit, place)| u32::from(digit - b'0') * place).sum()
    }
}
