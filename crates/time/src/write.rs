//! Dates and instants to their standard spellings.

use crate::calendar::{Clock, Date};
use crate::zone::Zone;

/// Appends `2024-01-31`. A year outside 0 to 9999 has a sign.
pub fn write_date(days: i32, out: &mut Vec<u8>) {
    date(Date::from_days(days), out);
}

/// Appends what Spark's `CAST(… AS STRING)` gives: `2024-01-31 08:00:00.25` in `zone`, without trailing zeros.
pub fn write_timestamp(micros: i64, zone: &Zone, out: &mut Vec<u8>) {
    let fraction = whole_seconds(zone.to_local(micros), b' ', out);
    if fraction != 0 {
        let digits = digits::<6>(fraction);
        let zeros = digits.iter().rev().take_while(|&&digit| digit == b'0').count();
        out.push(b'.');
        out.extend_from_slice(&digits[..6 - zeros]);
    }
}

/// Appends `2024-01-31T08:00:00.250Z`, with 0, 3 or 6 digits of fraction.
pub fn write_rfc3339(micros: i64, out: &mut Vec<u8>) {
    let fraction = whole_seconds(micros, b'T', out);
    if fraction != 0 {
        out.push(b'.');
        out.extend_from_slice(&digits::<6>(fraction)[..if fraction.is_multiple_of(1000) { 3 } else { 6 }]);
    }
    out.push(b'Z');
}

/// Returns the microseconds that remain.
fn whole_seconds(local: i64, separator: u8, out: &mut Vec<u8>) -> u32 {
    date(Date::from_micros(local), out);
    let clock = Clock::from_micros(local);
    let ([h1, h2], [m1, m2], [s1, s2]) = (digits(clock.hour), digits(clock.minute), digits(clock.second));
    out.extend_from_slice(&[separator, h1, h2, b':', m1, m2, b':', s1, s2]);
    clock.micros
}

fn date(date: Date, out: &mut Vec<u8>) {
    match date.year() {
        year @ 0..=9999 => out.extend_from_slice(&digits::<4>(year as u32)),
        year => out.extend_from_slice(format!("{year:+05}").as_bytes()),
    }
    let ([m1, m2], [d1, d2]) = (digits(date.month()), digits(date.day()));
    out.extend_from_slice(&[b'-', m1, m2, b'-', d1, d2]);
}

#[inline]
fn digits<const WIDTH: usize>(mut value: u32) -> [u8; WIDTH] {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    digits
}
