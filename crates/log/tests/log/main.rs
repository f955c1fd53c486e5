//! Tests of the log.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures::poll;
use rillway_connector::{CommitId, Epoch, EventTime, Position, Range};
use rillway_log::{Claim, Commit, CommittedEpoch, EpochPlan, Error, History, Log, Snapshot, Timeline};
use rillway_storage::{Faulty, Folder};
use serde_json::json;

fn plan(epoch: u64) -> EpochPlan {
    let ranges = BTreeMap::from([("in".to_owned(), vec![Range(json!(epoch))])]);
    EpochPlan { epoch: Epoch(epoch), processing_time: EventTime(0), ranges }
}

/// The commit of one epoch. Every tenth has a snapshot.
fn commit(epoch: u64) -> Option<Commit> {
    let positions = BTreeMap::from([("in".to_owned(), Position(json!(epoch)))]);
    Some(Commit {
        id: CommitId(epoch),
        epochs: vec![CommittedEpoch {
            plan: plan(epoch),
            staged: BTreeMap::new(),
            watermark: EventTime(0),
            digest: None,
            notes: json!(null),
        }],
        replay_from: None,
        next_epoch: Epoch(epoch + 1),
        snapshot: epoch.is_multiple_of(10).then_some(Snapshot {
            before: Epoch(epoch + 1),
            positions,
            ranges: BTreeMap::new(),
        }),
        ..Commit::default()
    })
}

async fn start(folder: &Folder) -> Log {
    Claim::new(folder.clone()).await.unwrap().start("id").await.unwrap().0
}

async fn run(log: &mut Log, epochs: std::ops::Range<u64>) {
    for epoch in epochs {
        log.append(commit(epoch), vec![plan(epoch + 1)], None).await.unwrap();
    }
}

#[tokio::test]
async fn a_restart_gets_the_last_position_and_the_ranges_after_it() {
    let folder = Folder::memory();
    run(&mut start(&folder).await, 0..13).await;
    drop(start(&folder).await);
    let history = History::read(&folder).await.unwrap();
    assert_eq!(history.position("in"), Some(&Position(json!(10))));
    assert_eq!(Vec::from_iter(history.ranges("in").map(|range| range.0.clone())), [json!(11), json!(12)]);
    assert_eq!(history.planned, [plan(13)]);
}

#[tokio::test]
async fn a_start_reads_no_entry_twice() {
    let folder = Folder::memory();
    run(&mut start(&folder).await, 0..19).await;
    let counted = Faulty::new(folder.clone());
    let timeline = start(&Folder::new(counted.clone())).await.read_timeline().await.unwrap();
    assert_eq!(timeline.commits().len(), 19);
    // The entries, and the file of the last writer.
    assert_eq!(counted.reads(), folder.child("log").list().await.unwrap().len() as u64 + 1);
}

#[tokio::test]
async fn a_start_that_wakes_after_later_ones_does_not_stop_the_newest() {
    let folder = Folder::memory();
    let slow = Faulty::new(folder.clone());
    slow.set_delay(Duration::from_millis(5));
    let mut paused = pin!(Claim::new(Folder::new(slow)).await.unwrap().start("id"));
    assert!(poll!(&mut paused).is_pending());
    drop(start(&folder).await);
    let mut newest = start(&folder).await;
    assert!(matches!(paused.await, Err(Error::Fenced(_))));
    run(&mut newest, 0..2).await;
}

#[tokio::test]
async fn only_the_newest_writer_passes_its_fence() {
    let folder = Folder::memory();
    let (earlier, later) = (start(&folder).await.fence(), start(&folder).await.fence());
    assert!(matches!(earlier.check().await, Err(Error::Fenced(_))));
    later.check().await.unwrap();
}

#[tokio::test]
async fn the_log_keeps_what_a_replay_needs_and_no_more() {
    let folder = Folder::memory();
    let mut log = start(&folder).await;
    for (epochs, from) in [(0..300, 0), (300..500, 255), (500..505, 450)] {
        for epoch in epochs.clone() {
            let commit = commit(epoch).map(|commit| Commit { replay_from: Some(Epoch(from)), ..commit });
            log.append(commit, Vec::new(), None).await.unwrap();
        }
        let history = History::read(&folder).await.unwrap();
        let held = Vec::from_iter(history.epochs_from(Epoch(0)).map(|epoch| epoch.plan.epoch.0));
        assert_eq!(held, Vec::from_iter(from..epochs.end));
        assert_eq!(history.position("in"), Some(&Position(json!((epochs.end - 1) / 10 * 10))));
    }
    log.close().await.unwrap();
    assert!(folder.list().await.unwrap().len() <= 102);
}

#[tokio::test]
async fn the_log_does_not_grow_with_history() {
    let folder = Folder::memory();
    run(&mut start(&folder).await, 0..1_000).await;
    assert!(folder.list().await.unwrap().len() <= 102);
    assert_eq!(History::read(&folder).await.unwrap().entries(), 10);
}

#[tokio::test]
async fn a_paused_writer_cannot_come_back_even_after_compaction() {
    for epochs_meanwhile in [0, 300] {
        let folder = Folder::memory();
        let mut paused = start(&folder).await;
        run(&mut paused, 0..2).await;
        run(&mut start(&folder).await, 2..2 + epochs_meanwhile).await;
        assert!(matches!(paused.append(commit(999), Vec::new(), None).await, Err(Error::Fenced(_))));
        let history = History::read(&folder).await.unwrap();
        assert_eq!(history.last_commit().unwrap().id, CommitId(1 + epochs_meanwhile));
    }
}

#[tokio::test]
async fn a_start_sees_what_was_committed_since_its_claim() {
    let folder = Folder::memory();
    let mut first = start(&folder).await;
    let claim = Claim::new(folder.clone()).await.unwrap();
    run(&mut first, 0..3).await;
    assert_eq!(claim.start("other").await.unwrap().1.last_commit().unwrap().id, CommitId(2));
}

#[tokio::test]
async fn a_second_process_is_refused_on_a_local_disk() {
    let directory = tempfile::tempdir().unwrap();
    let folder = Folder::open(directory.path().to_str().unwrap()).unwrap();
    let first = start(&folder).await;
    assert!(matches!(Claim::new(folder.clone()).await, Err(Error::InUse(_))));
    first.close().await.unwrap();
    assert!(Claim::new(folder).await.is_ok());
}

#[tokio::test]
async fn damage_to_any_needed_entry_is_named() {
    let folder = Folder::memory();
    let mut log = start(&folder).await;
    run(&mut log, 0..3).await;
    log.close().await.unwrap();
    for name in ["log/00000000000000000002.json", "log/00000000000000000003.json"] {
        let whole = String::from_utf8(folder.get(name).await.unwrap().to_vec()).unwrap();
        let damages = [
            (Some(whole.replace("\"next_epoch\":", "\"next_epoch\":1")), "checksum"),
            (Some(whole[..30].to_owned()), "not a log entry"),
            (Some(whole.replace("\"version\":1", "\"version\":2")), "format version 2"),
            (None, "missing"),
        ];
        for (damage, reason) in damages {
            match damage {
                Some(text) => folder.put(name, text.into()).await.unwrap(),
                None => folder.delete(name).await.unwrap(),
            }
            let message = History::read(&folder).await.unwrap_err().to_string();
            assert!(message.contains(name) && message.contains(reason), "{message}");
        }
        folder.put(name, whole.into()).await.unwrap();
    }
}

#[tokio::test]
async fn retained_epochs_keep_their_positions_across_restarts_and_older_entries_go() {
    let folder = Folder::memory();
    for first in (0..900).step_by(45) {
        let mut log = start(&folder).await;
        log.recall(&Timeline::read(&folder).await.unwrap());
        for epoch in first..first + 45_u64 {
            let retained_from = Some(Epoch(epoch.saturating_sub(204)));
            log.append(commit(epoch).map(|commit| Commit { retained_from, ..commit }), Vec::new(), None).await.unwrap();
        }
        log.close().await.unwrap();
    }
    let timeline = Timeline::read(&folder).await.unwrap();
    assert_eq!(timeline.retained(), Some(Epoch(695)..=Epoch(899)));
    let (snapshot, _) = timeline.positions_after(Epoch(695));
    assert_eq!(snapshot.positions["in"], Position(json!(690)));
    assert_eq!(snapshot.ranges["in"], Vec::from_iter((691..=695).map(|epoch| Range(json!(epoch)))));
    assert!(folder.list().await.unwrap().len() < 220);
}
