use chrono::{Datelike, NaiveDate};
use rillway_time::{
    Date, Zone, parse_date, parse_local_timestamp, parse_timestamp, write_date, write_rfc3339, write_timestamp,
};

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

fn read(text: &str, zone: &str) -> Option<String> {
    let micros = parse_timestamp(text.as_bytes(), &Zone::parse(zone).unwrap())?;
    Some(written(|out| write_rfc3339(micros, out)))
}

#[test]
fn reads_what_a_cast_accepts() {
    for (text, instant) in [
        ("2024-01-01T00:00:00.123", "2024-01-01T00:00:00.123Z"),
        ("2024-02-29 23:59:59.1234569Z", "2024-02-29T23:59:59.123456Z"),
        (" 2024-1-2 3:4:5 ", "2024-01-02T03:04:05Z"),
        ("2024", "2024-01-01T00:00:00Z"),
        ("2024-03", "2024-03-01T00:00:00Z"),
        ("2024-03-04 05", "2024-03-04T05:00:00Z"),
        ("2024-03-04T05:06", "2024-03-04T05:06:00Z"),
        ("2024-03-04 05:06:07.", "2024-03-04T05:06:07Z"),
        ("2024-03-04 05:06:07+5:30", "2024-03-03T23:36:07Z"),
        ("2024-03-04 05:06:07.5 -0800", "2024-03-04T13:06:07.500Z"),
        ("2024-03-04 05:06:07 UTC+1", "2024-03-04T04:06:07Z"),
        ("2024-07-04 05:06:07 America/New_York", "2024-07-04T09:06:07Z"),
        ("2024-07-04 05:06:07 PST", "2024-07-04T12:06:07Z"),
        ("-0001-01-01", "-0001-01-01T00:00:00Z"),
        ("+12345-01-01", "+12345-01-01T00:00:00Z"),
    ] {
        assert_eq!(read(text, "UTC").as_deref(), Some(instant), "{text}");
    }
}

#[test]
fn refuses_what_is_no_instant() {
    for text in [
        "",
        "24-01-01",
        "2023-02-29",
        "2024-01-01T",
        "2024-01-01 24:00:00",
        "2024-01-01 00:00:60",
        "2024-01-01 00:00:001",
        "2024-01-01 00:00:00 Mars",
        "2024-01-01 00:00:00+19:00",
        "2024-01-01 00:00Z",
        "2024/01/01 00:00:00",
        "2024-01 10:00",
        "999999-01-01",
        "10:00:00",
    ] {
        assert_eq!(read(text, "UTC"), None, "{text}");
    }
}

#[test]
fn the_fixed_layout_agrees_with_the_general_one_on_every_changed_byte() {
    let clean = *b"2024-11-12T13:14:15.678";
    for (position, byte) in (0..clean.len()).flat_map(|position| (0..=255).map(move |byte| (position, byte))) {
        let mut text = clean;
        text[position] = byte;
        let indented = [b" ", text.as_slice()].concat();
        assert_eq!(parse_timestamp(&text, &Zone::UTC), parse_timestamp(&indented, &Zone::UTC), "{text:?}");
    }
}

#[test]
fn a_skipped_reading_moves_later_and_a_repeated_one_is_the_earlier() {
    assert_eq!(read("2024-03-10 02:30:00", "America/New_York").unwrap(), "2024-03-10T07:30:00Z");
    assert_eq!(read("2024-11-03 01:30:00", "America/New_York").unwrap(), "2024-11-03T05:30:00Z");
    assert_eq!(read("2011-12-30 12:00:00", "Pacific/Apia").unwrap(), "2011-12-30T22:00:00Z");
}

#[test]
fn a_local_timestamp_ignores_its_zone() {
    assert_eq!(parse_local_timestamp(b"1970-01-01 00:00:01+05:00"), Some(1_000_000));
    assert_eq!(parse_local_timestamp(b"1970-01-01 00:00:01 Mars"), None);
}

#[test]
fn written_instants_read_back_over_the_whole_range() {
    assert_eq!(written(|out| write_timestamp(-750_000, &Zone::UTC, out)), "1969-12-31 23:59:59.25");
    for micros in (i64::MIN..i64::MAX).step_by(9_007_199_254_740_997).chain([i64::MAX]) {
        let text = written(|out| write_timestamp(micros, &Zone::UTC, out));
        assert_eq!(parse_timestamp(text.as_bytes(), &Zone::UTC), Some(micros), "{text}");
    }
    for days in [i32::MIN, -1, 0, i32::MAX] {
        assert_eq!(parse_date(written(|out| write_date(days, out)).as_bytes()), Some(days));
    }
}

#[test]
fn a_date_ignores_its_time() {
    assert_eq!(parse_date(b"1970-1-2T10:00"), Some(1));
    assert_eq!(parse_date(b"1970-01-02x"), None);
    assert_eq!(parse_date(b"1970-01 10:00"), None);
}

#[test]
fn the_calendar_agrees_with_chrono() {
    for days in (-800_000..800_000).step_by(13) {
        let (ours, theirs) = (Date::from_days(days), NaiveDate::from_epoch_days(days).unwrap());
        assert_eq!((ours.year(), ours.month(), ours.day()), (theirs.year(), theirs.month(), theirs.day()));
        assert_eq!((ours.day_of_year(), ours.weekday()), (theirs.ordinal(), theirs.weekday().num_days_from_monday()));
        assert_eq!((ours.days(), ours.days_in_month()), (days.into(), theirs.num_days_in_month().into()));
    }
}

#[test]
fn an_unknown_zone_is_refused_with_examples() {
    assert!(Zone::parse("New York").unwrap_err().to_string().contains("America/New_York"));
    assert_eq!(Zone::parse("GMT-8").unwrap().to_string(), "-08:00");
}
