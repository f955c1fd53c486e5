use rillway_connector::{BadRecord, Findings, OnError, Report};

fn bad() -> BadRecord {
    let reason = "'x' is not a number. Correct it".into();
    BadRecord { place: "a.csv line 7".into(), column: Some("n".into()), reason, record: Some("x".into()) }
}

#[test]
fn by_default_a_bad_record_fails_with_its_place_and_cure() {
    let message = Report::default().bad_record(bad()).unwrap_err().to_string();
    assert_eq!(message, "a.csv line 7, column `n`: 'x' is not a number. Correct it, or set on_error = 'skip'");
}

#[test]
fn skipped_records_are_counted_across_clones_and_kept_only_on_request() {
    for (on_error, kept) in [(OnError::Skip, vec![]), (OnError::Keep, vec![bad()])] {
        let report = Report::new(on_error);
        report.clone().bad_record(bad()).unwrap();
        assert_eq!(report.take(), Findings { skipped: 1, kept, ..Findings::default() });
        assert_eq!(report.take(), Findings::default());
    }
}

#[test]
fn unknown_keys_past_a_hundred_are_counted_together() {
    let report = Report::default();
    (0..150).chain([0]).for_each(|key| report.unknown_key(&key.to_string(), 2));
    let keys = report.take().unknown_keys;
    assert_eq!((keys.len(), keys["0"], keys["…"]), (101, 4, 100));
}
