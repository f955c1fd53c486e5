//! Instants in their usual spelling, `"2024-01-31T12:30:45.123Z"`, read without a branch for each digit.

use super::literal::Literal;
use super::token::{digits_value, leading_digits};

/// A quote, a day and the mark after it.
const DAY_BYTES: usize = 12;
/// Where the seconds end.
const TIME_END: usize = 20;

/// Reads instants one after the other. Neighbours mostly share a day, so the last one is remembered.
#[derive(Default)]
pub(super) struct Instants {
    day: Option<(Literal, i64)>,
}

/// A wall clock reading in microseconds.
pub(super) struct Reading {
    pub(super) local: i64,
    pub(super) is_utc: bool,
    /// How long its text is, with the quotes.
    pub(super) len: usize,
}

impl Instants {
    /// Reads the JSON string at the start of `text`. Any other spelling, valid or not, gives `None`.
    #[inline(always)]
    pub(super) fn read(&mut self, text: &[u8; 40]) -> Option<Reading> {
        let word = |at: usize| text[at..].first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes));
        let midnight = match self.day {
            Some((day, midnight)) if day.starts(text.first_chunk()?) => midnight,
            _ => self.learn_day(text.first_chunk()?)?,
        };
        let time = word(DAY_BYTES) ^ u64::from_le_bytes(*b"00:00:00");
        // The sum carries out of a byte's low half where a digit is over 9, or the tens of 60 or more.
        let misfit = (time | time.wrapping_add(0x060a_0f06_0a0f_0606)) & 0xf0f0_f0f0_f0f0_f0f0;
        let pairs = time.wrapping_mul(10).wrapping_add(time >> 8);
        let [hour, minute, second] = [0, 24, 48].map(|bits| i64::from((pairs >> bits) as u8));
        if misfit != 0 || hour > 23 {
            return None;
        }
        let (mut micros, mut end) = (0, TIME_END);
        if text[end] == b'.' {
            let (digits, count) = leading_digits(word(end + 1));
            // Two zeros go before the first six digits, and any that are missing count as zeros.
            micros = digits_value((digits & u64::MAX.unbounded_shr(64 - 8 * count as u32)) << 16) as i64;
            end += 1 + count + if count == 8 { leading_digits(word(end + 9)).1 } else { 0 };
        }
        let is_utc = *text.get(end)? == b'Z';
        end += usize::from(is_utc);
        let local = midnight + (hour * 3600 + minute * 60 + second) * 1_000_000 + micros;
        (*text.get(end)? == b'"').then_some(Reading { local, is_utc, len: end + 1 })
    }

    #[inline(never)]
    fn learn_day(&mut self, text: &[u8; DAY_BYTES]) -> Option<i64> {
        let fits = |(byte, pattern): (&u8, &u8)| match pattern {
            b'0' => byte.is_ascii_digit(),
            b'T' => matches!(byte, b'T' | b' '),
            _ => byte == pattern,
        };
        text.iter().zip(b"\"0000-00-00T").all(fits).then_some(())?;
        let midnight = i64::from(rillway_time::parse_date(&text[1..DAY_BYTES - 1])?) * rillway_time::MICROS_PER_DAY;
        self.day = Some((Literal::new(text), midnight));
        Some(midnight)
    }
}
