//! A scanner gives the same whatever was decoded ahead for it.

use rillway::EventTime;
use rillway_connector::Split;
use rillway_stages::HeadStart;

use crate::rig::{rows, sorted};
use crate::scans::{Found, ROWS, Scans, for_each_stop, is_bad, scan};

fn ahead(scans: &Scans, splits: &[Split], goes_on: impl FnMut(usize) -> bool) -> HeadStart {
    HeadStart::read(&scans.stages, "a", splits.to_vec(), scans.runtime.handle(), goes_on)
}

fn after(scans: &Scans, head_start: HeadStart, splits: &[Split]) -> rillway_driver::Result<Found> {
    scan(&mut scans.scanner().after(head_start), &scans.context(EventTime::MIN), splits, EventTime::MAX)
}

#[test]
fn it_may_stop_at_any_batch() {
    let scans = Scans::with_dead_letters();
    let plain = after(&scans, HeadStart::default(), &scans.splits).unwrap();
    let ids: Vec<(i64,)> = sorted(rows(&Vec::from_iter(plain.rows.iter().map(|it| it.project(&[0]).unwrap()))));
    assert_eq!(ids, Vec::from_iter((0..3 * ROWS).filter(|&id| !is_bad(id)).map(|id| (id,))));
    assert_eq!((plain.read, plain.skipped, plain.written), (ids.len() as u64, 7, 7));
    let stops = for_each_stop(|goes_on| {
        let head_start = ahead(&scans, &scans.splits, |_| goes_on());
        assert_eq!(after(&scans, head_start, &scans.splits).unwrap(), plain);
    });
    assert!(stops >= 12, "each file is opened, and has two batches and an end");
}

#[test]
fn only_the_splits_that_come_true_count_and_are_not_read_again() {
    let scans = Scans::with_dead_letters();
    let plain = after(&scans, HeadStart::default(), &scans.splits[1..]).unwrap();
    let head_start = ahead(&scans, &scans.splits[..2], |_| true);
    scans.remove(1);
    assert_eq!(after(&scans, head_start, &scans.splits[1..]).unwrap(), plain);
}

#[test]
fn it_stops_at_its_bound_on_memory() {
    let scans = Scans::with_dead_letters();
    let head_start = ahead(&scans, &scans.splits, |bytes| bytes < 8 * ROWS as usize / 2);
    scans.remove(1);
    let error = after(&scans, head_start, &scans.splits).unwrap_err().to_string();
    assert!(error.contains("1.json vanished"), "{error}");
}

#[test]
fn a_fault_is_met_by_the_task_itself() {
    let scans = Scans::failing();
    let error = after(&scans, ahead(&scans, &scans.splits, |_| true), &scans.splits).unwrap_err().to_string();
    assert!(error.contains("0.json line 8"), "{error}");
}
