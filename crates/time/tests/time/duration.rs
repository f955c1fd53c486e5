use rillway_time::{format_duration, parse_duration};

#[test]
fn reads_pairs_of_number_and_unit() {
    for (text, micros) in [
        ("10 seconds", 10_000_000),
        ("INTERVAL 1 hour 30 minutes", 5_400_000_000),
        ("1.5s", 1_500_000),
        ("-2 ms", -2_000),
        (" 1 week ", 604_800_000_000),
    ] {
        assert_eq!(parse_duration(text), Ok(micros), "{text}");
    }
}

#[test]
fn says_why_a_text_is_refused() {
    for (text, reason) in [
        ("", "empty"),
        ("10", "lacks its unit"),
        ("seconds", "lacks its number"),
        ("1 month", "no fixed length"),
        ("1 fortnight", "unknown"),
        ("0.5 us", "finer"),
        ("99999999999 weeks", "too long"),
    ] {
        assert!(parse_duration(text).unwrap_err().to_string().contains(reason), "{text}");
    }
}

#[test]
fn written_durations_read_back() {
    assert_eq!(format_duration(120_000_000), "2 minutes");
    for micros in [0, 1, -1, 1_000, 61_000_000, 86_400_000_000, i64::MAX, i64::MIN] {
        assert_eq!(parse_duration(&format_duration(micros)), Ok(micros));
    }
}
