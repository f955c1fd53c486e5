use rillway_time::{Pattern, Zone, parse_timestamp};

fn instant(text: &str) -> i64 {
    parse_timestamp(text.as_bytes(), &Zone::UTC).unwrap()
}

#[test]
fn formats_every_letter() {
    let zone = Zone::parse("America/New_York").unwrap();
    for (pattern, expected) in [
        ("yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "2024-03-05T00:07:09.012-05:00"),
        ("G yy M d D F", "AD 24 3 5 65 5"),
        ("EEE EEEE MMM MMMM QQQ Q", "Tue Tuesday Mar March Q1 1"),
        ("h K k H a", "12 0 24 0 AM"),
        ("VV z O Z X xx", "America/New_York EST GMT-5 -0500 -05 -0500"),
        ("h 'o''clock'[ SSSSSSSSS]", "12 o'clock 012345000"),
    ] {
        let mut text = String::new();
        Pattern::compile(pattern).unwrap().format(instant("2024-03-05 05:07:09.012345"), &zone, &mut text);
        assert_eq!(text, expected);
    }
}

#[test]
fn parses_strictly() {
    for (pattern, text, expected) in [
        ("yyyyMMddHHmmssSSS", "20240305010203456", Some("2024-03-05 01:02:03.456")),
        ("M/d/yy h:mm a", "3/5/24 12:30 am", Some("2024-03-05 00:30")),
        ("dd/MMM/yyyy:HH:mm:ss Z", "05/MAR/2024:10:00:00 +0100", Some("2024-03-05 09:00")),
        ("yyyy-MM-dd[ HH:mm[:ss]]", "2024-03-05 10:11", Some("2024-03-05 10:11")),
        ("yyyy-DDD Hmm", "2024-366 930", Some("2024-12-31 09:30")),
        ("HH:mm:ss.SSSSSS VV", "01:00:00.5 Europe/Paris", Some("1970-01-01 00:00:00.5")),
        ("EEE, d MMM yyyy z", "Tue, 5 Mar 2024 GMT", Some("2024-03-05")),
        ("EEE, d MMM yyyy", "Wed, 5 Mar 2024", None),
        ("yyyy-DDD", "2023-366", None),
        ("yyyy-MM-dd", "2024-3-5", None),
        ("yyyy-MM-dd", "2024-02-30", None),
        ("yyyy-MM-dd", "2024-03-05 10:00", None),
        ("hh:mm", "13:00", None),
        ("yyyy-MM", "2024é03", None),
    ] {
        assert_eq!(Pattern::compile(pattern).unwrap().parse(text, &Zone::UTC), expected.map(instant), "{text}");
    }
}

#[test]
fn says_why_a_pattern_is_refused() {
    for (pattern, reason) in [
        ("YYYY-MM", "week-based"),
        ("%Y-%m", "strftime"),
        ("yyyy-MM-ddTHH", "single quotes"),
        ("'open", "not closed"),
        ("ddd", "length 3"),
        ("[[[[[[[[[d", "deep"),
    ] {
        assert!(Pattern::compile(pattern).unwrap_err().to_string().contains(reason), "{pattern}");
    }
}
