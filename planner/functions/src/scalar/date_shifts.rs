//! Moving, truncating and subtracting dates and timestamps.

use datafusion::common::{Result, exec_err};
use rillway_time::{Date, MICROS_PER_DAY, MICROS_PER_SECOND, Zone};

use super::date_fields::in_range;
use super::date_text::zone;
use crate::function::{Bool, Day, Double, Instant, Int, Library, Local, Long, Memo, Str, define};
use crate::operators::calendar::shift;

#[derive(Clone, Copy)]
enum Unit {
    Months(i32),
    Days(i64),
    Micros(i64),
}

fn unit(name: &str) -> Result<Unit> {
    Ok(match name.to_ascii_uppercase().as_str() {
        "YEAR" | "YYYY" | "YY" => Unit::Months(12),
        "QUARTER" => Unit::Months(3),
        "MONTH" | "MM" | "MON" => Unit::Months(1),
        "WEEK" => Unit::Days(7),
        "DAY" | "DD" | "DAYOFYEAR" => Unit::Days(1),
        "HOUR" => Unit::Micros(3600 * MICROS_PER_SECOND),
        "MINUTE" => Unit::Micros(60 * MICROS_PER_SECOND),
        "SECOND" => Unit::Micros(MICROS_PER_SECOND),
        "MILLISECOND" => Unit::Micros(1000),
        "MICROSECOND" => Unit::Micros(1),
        _ => {
            return exec_err!(
                "'{name}' is not a unit. Use YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND, MILLISECOND or \
                 MICROSECOND"
            );
        }
    })
}

fn weekday(name: &str) -> Result<i64> {
    const NAMES: [&str; 7] = ["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];
    let is_named = |known: &&str| [*known, &known[..3], &known[..2]].iter().any(|form| form.eq_ignore_ascii_case(name));
    match NAMES.iter().position(is_named) {
        Some(index) => Ok(index as i64),
        None => exec_err!("'{name}' is not a day of the week. Write it like 'MO', 'Mon' or 'Monday'"),
    }
}

impl Unit {
    /// The first day of the unit that holds a date. Weeks start on Monday.
    fn first_day(self, date: Date) -> Option<i64> {
        match self {
            Self::Months(months) => {
                Date::new(date.year(), date.month() - (date.month() - 1) % months as u32, 1).map(Date::days)
            }
            Self::Days(7) => Some(date.days() - i64::from(date.weekday())),
            _ => Some(date.days()),
        }
    }

    fn truncate(self, at: i64, zone: &Zone) -> Option<i64> {
        let local = zone.to_local(at);
        match self {
            Self::Micros(size) => zone.to_utc_near(local.checked_sub(local.rem_euclid(size))?, at),
            Self::Days(1) => zone.to_utc_near(local.checked_sub(local.rem_euclid(MICROS_PER_DAY))?, at),
            _ => zone.to_utc(self.first_day(Date::from_micros(local))?.checked_mul(MICROS_PER_DAY)?),
        }
    }

    fn add(self, count: i64, at: i64, zone: &Zone) -> Option<i64> {
        match self {
            Self::Months(months) => shift(at, i32::try_from(count).ok()?.checked_mul(months)?, 0, 0, zone),
            Self::Days(days) => shift(at, 0, count.checked_mul(days)?, 0, zone),
            Self::Micros(micros) => at.checked_add(count.checked_mul(micros)?),
        }
    }

    /// Whole units between two wall clock readings.
    fn between(self, start: i64, end: i64) -> Option<i64> {
        match self {
            Self::Months(size) => {
                let ((from, from_rest), (to, to_rest)) = (month_and_rest(start), month_and_rest(end));
                let partial = if to > from { -i64::from(to_rest < from_rest) } else { i64::from(to_rest > from_rest) };
                Some(if to == from { 0 } else { (to - from + partial) / i64::from(size) })
            }
            Self::Days(days) => Some(end.checked_sub(start)? / (days * MICROS_PER_DAY)),
            Self::Micros(micros) => Some(end.checked_sub(start)? / micros),
        }
    }
}

/// A reading's count of months, and the time since that month began.
fn month_and_rest(local: i64) -> (i64, i64) {
    let date = Date::from_micros(local);
    let rest = i64::from(date.day() - 1) * MICROS_PER_DAY + local.rem_euclid(MICROS_PER_DAY);
    (i64::from(date.year()) * 12 + i64::from(date.month()), rest)
}

fn months_between(end: i64, start: i64, round: bool) -> f64 {
    let ((to, to_rest), (from, from_rest)) = (month_and_rest(end), month_and_rest(start));
    let (end, start) = (Date::from_micros(end), Date::from_micros(start));
    if end.day() == start.day() || [end, start].iter().all(|date| date.day() == date.days_in_month()) {
        return (to - from) as f64;
    }
    let seconds = to_rest / MICROS_PER_SECOND - from_rest / MICROS_PER_SECOND;
    let months = (to - from) as f64 + seconds as f64 / (31.0 * 86_400.0);
    if round { (months * 1e8).round() / 1e8 } else { months }
}

pub(super) fn register(library: &mut Library) {
    dates(library);
    define!(library, "date_trunc", args, [units = Memo::new(unit)], |name: Str, at: Instant| -> Instant {
        in_range(units.get(name)?.truncate(at, &args.session.zone), args.name)?
    })
    .check_text(0, unit);
    define!(library, "timestampadd", args, [units = Memo::new(unit)], |name: Str, n: Long, at: Instant| -> Instant {
        in_range(units.get(name)?.add(n, at, &args.session.zone), args.name)?
    })
    .check_text(0, unit);
    define!(library, "timestampadd", args, [units = Memo::new(unit)], |name: Str, n: Long, at: Local| -> Local {
        in_range(units.get(name)?.add(n, at, &Zone::UTC), args.name)?
    });
    define!(library, "timestampdiff", args, [units = Memo::new(unit)], |name: Str,
                                                                        from: Instant,
                                                                        to: Instant|
     -> Long {
        let zone = &args.session.zone;
        in_range(units.get(name)?.between(zone.to_local(from), zone.to_local(to)), args.name)?
    })
    .check_text(0, unit);
    define!(library, "months_between", args, [], |end: Instant, start: Instant, round: Bool| -> Double {
        months_between(args.session.zone.to_local(end), args.session.zone.to_local(start), round)
    })
    .defaults(2, [true]);
    define!(library, "from_utc_timestamp", args, [zones = Memo::new(zone)], |at: Instant, name: Str| -> Instant {
        zones.get(name)?.to_local(at)
    })
    .check_text(1, zone);
    define!(library, "to_utc_timestamp", args, [zones = Memo::new(zone)], |at: Instant, name: Str| -> Instant {
        in_range(zones.get(name)?.to_utc(at), args.name)?
    })
    .check_text(1, zone);
    let zones = || Memo::new(zone);
    define!(library, "convert_timezone", args, [old = zones(), new = zones()], |a: Str, b: Str, at: Local| -> Local {
        new.get(b)?.to_local(in_range(old.get(a)?.to_utc(at), args.name)?)
    });
    define!(library, "convert_timezone", args, [new = zones()], |name: Str, at: Local| -> Local {
        new.get(name)?.to_local(in_range(args.session.zone.to_utc(at), args.name)?)
    });
}

fn dates(library: &mut Library) {
    let day = |days: Option<i64>, name| in_range(days.and_then(|days| i32::try_from(days).ok()), name);
    define!(library, "date_add dateadd", |start: Day, days: Int| -> Day {
        in_range(start.checked_add(days), "date_add")?
    });
    define!(library, "date_sub", |start: Day, days: Int| -> Day { in_range(start.checked_sub(days), "date_sub")? });
    define!(library, "datediff date_diff", |end: Day, start: Day| -> Int {
        in_range(end.checked_sub(start), "datediff")?
    });
    define!(library, "add_months", |start: Day, months: Int| -> Day {
        day(Date::from_days(start).add_months(months).map(Date::days), "add_months")?
    });
    define!(library, "last_day", |start: Day| -> Day {
        let date = Date::from_days(start);
        day(Some(date.days() + i64::from(date.days_in_month() - date.day())), "last_day")?
    });
    define!(library, "next_day", args, [days = Memo::new(weekday)], |start: Day, name: Str| -> Day {
        let date = Date::from_days(start);
        day(Some(date.days() + 1 + (*days.get(name)? - i64::from(date.weekday()) - 1).rem_euclid(7)), "next_day")?
    })
    .check_text(1, weekday);
    define!(library, "trunc", args, [units = Memo::new(unit)], |start: Day, name: Str| -> Day {
        match *units.get(name)? {
            Unit::Days(1) | Unit::Micros(_) => None,
            unit => Some(day(unit.first_day(Date::from_days(start)), "trunc")?),
        }
    })
    .check_text(1, unit);
}
