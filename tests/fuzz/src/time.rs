//! Durations, zones, instants and their patterns. An input has one of each, a line each.

use rillway_time::{
    Pattern, Zone, format_duration, parse_date, parse_duration, parse_local_timestamp, parse_timestamp, write_date,
    write_rfc3339, write_timestamp,
};

use crate::{Target, texts};

pub(crate) const TIME: Target = Target { name: "time", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "1 hour 30 minutes\nUTC\n2024-02-29T08:00:00.25+01:00\nyyyy-MM-dd'T'HH:mm:ss[.SSS]XXX",
        "interval 2.5 seconds\nAmerica/New_York\n10 Mar 2024 02:30 AM\ndd MMM yyyy hh:mm a",
        "-3 days\n+05:30\n1999-12-31 23:59:59 Europe/Paris\nyyyy-MM-dd HH:mm:ss VV",
        "250 ms\nPST\n+294247-01-10 04:00:54\nEEEE, D Q G yy Z z",
    ])
}

fn run(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let mut lines = input.split('\n');
    let [duration, zone, instant, pattern] = [(); 4].map(|()| lines.next().unwrap_or_default());
    let duration = parse_duration(duration).ok();
    if let Some(micros) = duration {
        assert_eq!(parse_duration(&format_duration(micros)).ok(), Some(micros));
    }
    let zone = Zone::parse(zone).or_else(|_| Zone::parse("UTC")).expect("UTC is a zone");
    if let Some(days) = parse_date(instant.as_bytes()) {
        let mut written = Vec::new();
        write_date(days, &mut written);
        assert_eq!(parse_date(&written), Some(days));
    }
    let pattern = Pattern::compile(pattern).ok();
    let patterned = pattern.iter().flat_map(|it| [it.parse(instant, &zone), it.parse_local(instant)]);
    let plain = [parse_timestamp(instant.as_bytes(), &zone), parse_local_timestamp(instant.as_bytes()), duration];
    for micros in patterned.chain(plain).flatten() {
        write_rfc3339(micros, &mut Vec::new());
        write_timestamp(micros, &zone, &mut Vec::new());
        pattern.iter().for_each(|pattern| pattern.format(micros, &zone, &mut String::new()));
    }
    duration.is_some()
}
