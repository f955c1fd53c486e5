//! Going back to an epoch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rillway::{Epoch, Error, Executor, Folder, ListedKind, ListedStatus, Result, Session, Settings, Trigger};
use rillway_file::FileConnector;
use rillway_log::History;
use rillway_storage::Faulty;

use crate::world::*;

const ROLLED: &str = ", roll_interval = '1 hour', partition_by = 'odd'";
const COMPLETE: &str = ", output_mode = 'complete'";
const SELDOM: &str = "SET checkpoint.state_every = '1 hour';";

async fn roll_back(world: &World, to: u64) -> Result<()> {
    world.checkpoint().await?.roll_back(Epoch(to), false).await.map(drop)
}

/// What a run that never went past `epoch` shows.
async fn output_at(sql: &str, epoch: u64) -> Vec<String> {
    let world = World::with_files(0..epoch + 1).await;
    world.run(sql).await;
    world.output().await
}

#[tokio::test]
async fn every_retained_epoch_can_be_gone_back_to_however_epochs_share_commits_and_files() {
    let cases = [
        (SHARED, "", WINDOWS, Executor::MicroBatch),
        (SHARED, COMPLETE, TOTALS, Executor::Continuous),
        (SELDOM, ROLLED, WINDOWS, Executor::MicroBatch),
        ("SET checkpoint.background = false;", ROLLED, WINDOWS, Executor::MicroBatch),
    ];
    for (settings, sink, query, executor) in cases {
        // So many that state files are merged, rolled rows too, and positions are logged anew.
        let (sql, world) =
            (job(&format!("{settings} SET checkpoint.retain = 7;"), sink, query), World::with_files(0..37).await);
        let (mut options, expected) = (world.options(), batch(&sql, 0..37).await);
        options.executor = executor;
        world.run_with(&sql, &options).await.unwrap();
        assert_eq!(world.checkpoint().await.unwrap().log().await.unwrap().retained, Some((Epoch(30), Epoch(36))));
        assert!(matches!(roll_back(&world, 29).await, Err(Error::Refused(why)) if why.contains("30 to 36")));

        let (prefix, mut outputs) = (World::with_files(0..30).await, Vec::new());
        for epoch in 30..37 {
            prefix.add("in", [epoch]).await;
            prefix.run(&sql).await;
            outputs.push((epoch, prefix.output().await));
        }
        // The world itself goes back step by step, and a copy of it at once.
        let whole = world.copy().await;
        for (epoch, output) in outputs.into_iter().rev() {
            let copy = whole.copy().await;
            for world in [&world, &copy] {
                roll_back(world, epoch).await.unwrap();
                assert_eq!(world.output().await, output, "{sql} at {epoch}");
            }
            assert_eq!(copy.drain(&sql).await, expected, "{sql} from {epoch}");
        }
        assert_eq!(world.drain(&sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn a_crash_at_any_write_of_a_rollback_is_finished_by_the_next_rollback_or_run() {
    for (sink, query) in [("", WINDOWS), (ROLLED, WINDOWS), (COMPLETE, TOTALS)] {
        let (sql, start) = (job(SHARED, sink, query), World::with_files(0..6).await);
        start.run(&sql).await;
        start.add("in", 6..8).await;
        let faulty = sql.replace("FROM events", "FROM events WHERE id % 3 > 0");
        start.run(&faulty).await;
        let (at_four, expected) = (output_at(&sql, 4).await, batch(&sql, 0..8).await);
        let mut finished_by_runs = 0;
        for (write, applied) in (1..).flat_map(|write| [(write, false), (write, true)]) {
            let world = start.copy().await;
            let (crashing, storage) = world.crashing(write, applied);
            assert_eq!(roll_back(&crashing, 4).await.is_err(), storage.has_crashed());
            let seen = world.output().await;
            assert!(seen.windows(2).all(|pair| pair[0] != pair[1]), "a row shows twice after write {write}");

            let log = world.checkpoint().await.unwrap().log().await.unwrap();
            if log.entries.last().unwrap().kind == ListedKind::Rollback {
                assert_eq!(world.copy().await.drain(&sql).await, expected, "{sql} after write {write}");
                finished_by_runs += u32::from(log.entries.last().unwrap().status == ListedStatus::Unfinished);
            }
            roll_back(&world, 4).await.unwrap();
            assert_eq!(world.output().await, at_four, "{sql} after write {write}");
            if !storage.has_crashed() {
                assert_eq!(world.drain(&sql).await, expected);
                break;
            }
        }
        assert!(finished_by_runs > 2);
    }
}

#[tokio::test]
async fn a_run_that_crashed_at_any_write_can_be_rolled_back() {
    for (settings, sink, query) in [(SHARED, ROLLED, WINDOWS), (SHARED, COMPLETE, TOTALS), (SELDOM, "", WINDOWS)] {
        let (sql, start) = (job(settings, sink, query), World::with_files(0..1).await);
        start.run(&sql).await;
        start.add("in", 1..6).await;
        let (mut outputs, expected) = (Vec::new(), batch(&sql, 0..6).await);
        for epoch in 0..4 {
            outputs.push(output_at(&sql, epoch).await);
        }
        for write in 1.. {
            let world = start.copy().await;
            let (crashing, storage) = world.crashing(write, write % 2 == 0);
            assert_eq!(crashing.run_with(&sql, &crashing.options()).await.is_err(), storage.has_crashed());
            let (_, last) = world.checkpoint().await.unwrap().log().await.unwrap().retained.unwrap();
            let to = last.0.min(3);
            roll_back(&world, to).await.unwrap();
            assert_eq!(world.output().await, outputs[to as usize], "{sql} after write {write}");
            assert_eq!(world.drain(&sql).await, expected, "{sql} after write {write}");
            if !storage.has_crashed() {
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_migration_and_a_dropped_table_are_undone_and_their_files_go() {
    let (sql, world) = (job("", COMPLETE, TOTALS), World::with_files(0..3).await);
    world.run(&sql).await;
    let (files, mut options) = (world.names("ck/result/state").await, world.options());
    options.allow_drop = true;
    for (minute, changed) in [(3, sql.replace("sum(id)", "count(*) AS n, sum(id)")), (4, sql.replace("% 5", "% 7"))] {
        world.add("in", [minute]).await;
        world.run_with(&changed, &options).await.unwrap();
    }
    assert_ne!(world.names("ck/result/state").await, files);
    roll_back(&world, 2).await.unwrap();
    assert_eq!(world.names("ck/result/state").await, files);
    assert_eq!(world.drain(&sql).await, batch(&sql, 0..5).await);
}

#[tokio::test]
async fn a_running_query_without_a_lock_is_fenced() {
    let (sql, world) = (job("", "", WINDOWS), World::with_files(0..6).await);
    world.run(&sql).await;
    let mut options = world.options();
    options.trigger = Trigger::Interval(Duration::from_secs(3_600));
    let running = world.load(&sql).await.unwrap().start(&options).await.unwrap().remove(0);
    roll_back(&world, 2).await.unwrap();
    assert!(matches!(running.stop().await, Err(Error::Failed(why)) if why.contains("taken over")));
    assert_eq!(world.output().await, output_at(&sql, 2).await);
    assert_eq!(world.drain(&sql).await, batch(&sql, 0..6).await);
}

#[tokio::test]
async fn a_function_is_named_before_anything_changes_and_then_gets_the_new_epochs() {
    let (world, seen) = (World::with_files(0..11).await, Arc::new(Mutex::new(Vec::new())));
    let registry = rillway::Registry::default().with(FileConnector::within(world.0.clone()));
    let mut session = Session::new(registry, Settings::default()).unwrap();
    session.execute(&job("", "", "SELECT id FROM events")).await.unwrap();
    let run = async |options| {
        let seen = Arc::clone(&seen);
        let note = move |epoch: Epoch, _| {
            seen.lock().push(epoch.0);
            async { Ok(()) }
        };
        let writer = session.sql("SELECT id FROM events").unwrap().write_stream("out").foreach_batch(note);
        writer.start(&options).await.unwrap().await_termination().await.unwrap();
    };
    run(world.options()).await;
    let last_id = async || History::read(&world.0.child("ck/out")).await.unwrap().last_commit().unwrap().id;
    let before = last_id().await;

    let watched = Faulty::new(world.0.clone());
    let refusal = roll_back(&World(Folder::new(watched.clone())), 5).await.unwrap_err();
    assert!(matches!(&refusal, Error::Refused(why) if why.contains("the sink `out` (a function) cannot")), "{refusal}");
    assert_eq!(watched.writes(), 0);

    let done = world.checkpoint().await.unwrap().roll_back(Epoch(5), true).await.unwrap();
    assert_eq!((done.from, done.sinks.len(), done.accepted.len()), (Epoch(10), 0, 1));
    assert!(last_id().await > before);
    run(world.options()).await;
    assert_eq!(*seen.lock(), Vec::from_iter((0..=10).chain(6..=10)));
}
