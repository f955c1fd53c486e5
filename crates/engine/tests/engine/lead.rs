//! A scanner that reads ahead gives what any other does, and reads again only if it must.

use rillway::EventTime;
use rillway_connector::Split;
use rillway_stages::{Context, Scanner};

use crate::scans::{Found, ROWS, Scans, for_each_stop, scan, second};

const MIN: EventTime = EventTime::MIN;
const MAX: EventTime = EventTime::MAX;
const COUNTS: &str = "SELECT count(*) AS n FROM a GROUP BY window(ts, '1 minute')";

fn small(query: &str) -> Scans {
    Scans::new(query, "", 40, |_| false)
}

/// A scanner that has read all files ahead.
fn ahead(scans: &Scans, watermark: EventTime, horizon: EventTime) -> Scanner<'_> {
    scans.scanner().read_ahead(scans.context(watermark), &scans.splits, horizon, || true)
}

/// What `scanner` gives, which must be what a new one does, and whether it kept its lead.
fn go_on(
    scans: &Scans,
    mut scanner: Scanner<'_>,
    context: &Context,
    splits: &[Split],
    horizon: EventTime,
) -> (Found, bool) {
    let found = scan(&mut scanner, context, splits, horizon).unwrap();
    assert_eq!(found, scan(&mut scans.scanner(), context, splits, horizon).unwrap());
    (found, !scanner.has_lost_lead())
}

#[test]
fn it_reads_again_just_if_a_row_has_become_late() {
    let queries = [
        COUNTS,
        "SELECT count(*) AS n FROM a GROUP BY window(ts, '1 minute', '20 seconds')",
        "SELECT count(*) AS n FROM a GROUP BY id % 3, session_window(ts, '10 seconds')",
        "SELECT DISTINCT ON (id, ts) * FROM a",
        "SELECT l.id FROM a l JOIN a r ON l.id = r.id AND r.ts BETWEEN l.ts AND l.ts + INTERVAL 5 SECONDS",
        "SELECT sum(id) OVER (PARTITION BY id % 3 ORDER BY ts) AS total FROM a",
        "SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY w ORDER BY id) AS place
                         FROM (SELECT id, window(ts, '1 minute') AS w FROM a)) WHERE place <= 2",
    ];
    let seconds = [-1, 0, 9, 10, 19, 20, 39, 40, 59, 60, 200].map(second);
    let watermarks = Vec::from_iter([MIN].into_iter().chain(seconds).chain([MAX]));
    for query in queries {
        let (scans, mut outcomes) = (small(query), [0, 0]);
        for (place, &early) in watermarks.iter().enumerate() {
            let late = scan(&mut scans.scanner(), &scans.context(early), &scans.splits, MAX).unwrap().late;
            for &real in watermarks[place + 1..].iter().take(2) {
                let (found, is_kept) =
                    go_on(&scans, ahead(&scans, early, MAX), &scans.context(real), &scans.splits, MAX);
                assert_eq!(is_kept, found.late == late, "{query}, from {early:?} to {real:?}");
                outcomes[usize::from(is_kept)] += 1;
            }
        }
        assert!(!outcomes.contains(&0), "{query}: {outcomes:?}");
    }
}

#[test]
fn rows_after_its_stop_meet_the_real_watermark() {
    for query in [COUNTS, "SELECT count(*) AS n FROM a GROUP BY window(ts, '1 minute', '20 seconds')"] {
        let (scans, kept) = (small(query), std::cell::Cell::new(0));
        let backwards = Vec::from_iter(scans.splits.iter().rev().cloned());
        for_each_stop(|goes_on| {
            let scanner = scans.scanner().read_ahead(scans.context(MIN), &backwards, MAX, goes_on);
            let (found, is_kept) = go_on(&scans, scanner, &scans.context(second(60)), &backwards, MAX);
            assert_eq!(found.late, 60);
            kept.set(kept.get() + usize::from(is_kept));
        });
        // Until the first batch of the middle file.
        assert_eq!(kept.get(), 5, "{query}");
    }
}

#[test]
fn it_may_stop_at_any_batch() {
    let scans = Scans::new(COUNTS, ", on_error = 'skip'", ROWS, |id| id % 4_000 == 7);
    let plain = scan(&mut scans.scanner(), &scans.context(MIN), &scans.splits, MAX).unwrap();
    let stops = for_each_stop(|goes_on| {
        let mut scanner = scans.scanner().read_ahead(scans.context(MIN), &scans.splits, MAX, goes_on);
        assert_eq!(scan(&mut scanner, &scans.context(MIN), &scans.splits, MAX).unwrap(), plain);
        assert!(!scanner.has_lost_lead());
    });
    assert!(stops >= 12, "each file is opened, and has two batches and an end");
}

#[test]
fn what_it_keeps_is_not_read_again() {
    let scans = small(COUNTS);
    let mut scanner = ahead(&scans, MIN, MAX);
    (0..3).for_each(|file| scans.remove(file));
    assert_eq!(scan(&mut scanner, &scans.context(second(30)), &scans.splits, MAX).unwrap().read, 120);
}

#[test]
fn other_splits_tables_or_an_earlier_watermark_have_it_start_anew() {
    let scans = Scans::new(COUNTS, ", on_error = 'skip'", 40, |id| id % 40 == 7);
    let (all, usual) = (&scans.splits[..], scans.context(MIN));
    for (early, context, splits) in
        [(MIN, &usual, &all[1..]), (MIN, &usual, &all[..2]), (MIN, &scans.refreshed(), all), (second(60), &usual, all)]
    {
        assert!(!go_on(&scans, ahead(&scans, early, MAX), context, splits, MAX).1);
    }
}

#[test]
fn a_later_horizon_counts() {
    let scans = small(COUNTS);
    for (early, real, beyond, keeps) in
        [(200, 300, 0, true), (99, 99, 20, true), (99, 109, 10, false), (200, 99, 20, false)]
    {
        let scanner = ahead(&scans, MIN, second(early));
        let (found, is_kept) = go_on(&scans, scanner, &scans.context(MIN), &scans.splits, second(real));
        assert_eq!((found.beyond_horizon, is_kept), (beyond, keeps), "from {early} to {real}");
    }
}

#[test]
fn now_is_that_of_the_real_epoch() {
    let scans = small("SELECT count(*) AS n FROM a WHERE ts > now() GROUP BY window(ts, '1 minute')");
    let mut context = scans.context(MIN);
    context.tick.processing_time = second(70);
    assert!(!go_on(&scans, ahead(&scans, MIN, MAX), &context, &scans.splits, MAX).1);
}

#[test]
fn no_row_reaches_a_sink_early() {
    for (scans, written) in [(Scans::with_dead_letters(), 7), (small("SELECT id FROM a"), 120)] {
        let mut scanner = ahead(&scans, MIN, MAX);
        let (found, is_kept) = go_on(&scans, ahead(&scans, MIN, MAX), &scans.context(MIN), &scans.splits, MAX);
        assert_eq!((found.written, is_kept), (written, true));
        assert_eq!(scan(&mut scanner, &scans.context(MIN), &[], MAX).unwrap().written, 0);
    }
}

#[test]
fn a_fault_is_met_by_the_task_itself() {
    let scans = Scans::failing();
    let error = scan(&mut ahead(&scans, MIN, MAX), &scans.context(MIN), &scans.splits, MAX).unwrap_err().to_string();
    assert!(error.contains("0.json line 8"), "{error}");
}
