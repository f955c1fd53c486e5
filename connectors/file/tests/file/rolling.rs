//! Output files that roll by time or size.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rillway_connector::kit::{self, commit, context, numbered, stage};
use rillway_connector::{Commit, Connector, OpenSink, Options, OutputMode, Result, SinkDefinition};
use rillway_file::FileConnector;
use rillway_storage::{Faulty, Folder};

use crate::fixture::*;
use crate::sink::{names, sink, visible};

const HOURLY: Pairs = &[("roll_interval", "1 hour")];

async fn open(root: &Folder, options: Pairs<'_>, generation: u64) -> Result<Arc<dyn OpenSink>> {
    let sink = sink(root, OutputMode::Append, &[&[("format", "json")], options].concat()).await?;
    sink.open(context("q", generation, &root.child("scratch"))).await
}

async fn start(root: &Folder, options: Pairs<'_>, generation: u64) -> Arc<dyn OpenSink> {
    let run = open(root, options, generation).await.unwrap();
    run.abort().await.unwrap();
    run
}

async fn staged(run: &dyn OpenSink, id: u64, ids: Range<i64>) -> Result<Commit> {
    Ok(commit(id, [stage(run, id, &[numbered(ids)]).await?]))
}

async fn publish(run: &dyn OpenSink, id: u64, ids: Range<i64>) -> Commit {
    let commit = staged(run, id, ids).await.unwrap();
    run.publish(&commit).await.unwrap();
    commit
}

/// The contents of the visible files, by name.
async fn files(root: &Folder) -> Vec<String> {
    let (mut names, mut files) = (names(root).await, Vec::new());
    names.sort();
    for name in names.iter().filter(|name| !name.starts_with('.')) {
        files.push(String::from_utf8(root.get(&format!("out/{name}")).await.unwrap().into()).unwrap());
    }
    files
}

#[tokio::test]
async fn files_that_close_with_each_commit_keep_the_contract() {
    for (format, partition_by) in [("parquet", ""), ("avro", "name")] {
        let root = Folder::memory();
        let options = [("format", format), ("partition_by", partition_by), ("roll_interval", "0 seconds")];
        let make = async || sink(&root, OutputMode::Append, &options).await.unwrap();
        kit::check_exactly_once(make, OutputMode::Append, async || visible(&root, format).await).await;
        assert!(names(&root).await.iter().all(|name| !name.starts_with('.')), "something stays staged");
    }
}

#[tokio::test]
async fn an_hourly_file_survives_a_kill_with_few_records_and_no_help_from_the_log() {
    let root = Folder::memory();
    let run = start(&root, HOURLY, 1).await;
    for id in 0..2399 {
        publish(&*run, id, id as i64..id as i64 + 1).await;
    }
    let last = publish(&*run, 2399, 2399..2400).await;
    staged(&*run, 2400, 9000..12_000).await.unwrap();
    assert!(root.list().await.unwrap().len() < 64);
    drop(run);

    let run = open(&root, HOURLY, 2).await.unwrap();
    run.publish(&last).await.unwrap();
    run.abort().await.unwrap();
    publish(&*run, 2400, 2400..2500).await;
    run.tend().await.unwrap();
    assert!(files(&root).await.is_empty() && run.due_in().is_some_and(|wait| wait < Duration::from_secs(3600)));
    run.close().await.unwrap();
    assert!(files(&root).await == [json(0..2500)]);
    assert_eq!((root.list().await.unwrap().len(), run.due_in()), (2, None));
}

#[tokio::test]
async fn a_start_makes_the_last_record_durable_before_it_adds_one() {
    let root = Folder::memory();
    publish(&*start(&root, HOURLY, 1).await, 0, 0..2).await;
    let records = async || root.child("scratch").list().await.unwrap().len();
    let before = records().await;
    for (write, added) in [(1, 0), (2, 1)] {
        let faulty = Faulty::new(root.clone());
        faulty.crash_at(write, true);
        assert!(open(&Folder::new(faulty), HOURLY, 2).await.unwrap().abort().await.is_err());
        assert_eq!(records().await, before + added);
    }
}

#[tokio::test]
async fn a_file_closes_on_time_without_more_input_and_after_a_restart() {
    let root = Folder::memory();
    publish(&*start(&root, HOURLY, 1).await, 0, 0..2).await;
    let run = start(&root, &[("roll_interval", "20 milliseconds")], 2).await;
    tokio::time::sleep(run.due_in().unwrap()).await;
    run.tend().await.unwrap();
    assert_eq!((files(&root).await, run.due_in()), (vec![json(0..2)], None));
}

#[tokio::test]
async fn a_file_closes_by_size_and_a_large_epoch_keeps_its_place_in_the_order() {
    let root = Folder::memory();
    let run = start(&root, &[("roll_size", "50 KB")], 1).await;
    for id in 0..4 {
        publish(&*run, id, id as i64 * 1200..(id as i64 + 1) * 1200).await;
    }
    assert!(files(&root).await == [json(0..3600)] && run.due_in().is_none());
    let epochs = [stage(&*run, 4, &[numbered(4800..9000)]).await, stage(&*run, 5, &[numbered(9000..9001)]).await];
    run.publish(&commit(4, epochs.map(Result::unwrap))).await.unwrap();
    assert!(files(&root).await == [0..3600, 3600..4800, 4800..9000, 9000..9001].map(json));
}

#[tokio::test]
async fn a_crash_at_any_write_shows_each_row_once() {
    // Small commits that get merged, ones that are stored apart, and one that writes files of its own.
    let sizes = Vec::from_iter([1; 33].into_iter().chain([1000, 1000, 1000, 1000, 1, 5000, 1000, 1]));
    let ids = |id: usize| sizes[..id].iter().sum::<i64>()..sizes[..=id].iter().sum();
    let options = [("roll_size", "64 KB")];
    let life = async |root: &Folder, generation, log: &mut Vec<Commit>| {
        let run = open(root, &options, generation).await?;
        if let Some(last) = log.last() {
            run.publish(last).await?;
        }
        run.abort().await?;
        for id in log.len()..sizes.len() {
            log.push(staged(&*run, id as u64, ids(id)).await?);
            run.publish(&log[id]).await?;
        }
        run.close().await
    };
    let expected = json(0..sizes.iter().sum());
    for write in 1.. {
        let (root, mut log) = (Folder::memory(), Vec::new());
        let faulty = Faulty::new(root.clone());
        faulty.crash_at(write, write % 2 == 0);
        if life(&Folder::new(faulty), 1, &mut log).await.is_ok() {
            return assert!(write > 80);
        }
        let again = Faulty::new(root.clone());
        again.crash_at(1 + write % 5, write % 3 == 0);
        drop(life(&Folder::new(again), 2, &mut log).await);
        life(&root, 3, &mut log).await.unwrap();
        assert!(files(&root).await.concat() == expected, "after a crash at write {write}");
        assert!(names(&root).await.iter().all(|name| !name.starts_with('.')), "staged after write {write}");
    }
}

#[tokio::test]
async fn a_run_that_was_taken_over_closes_no_file() {
    for has_closed in [false, true] {
        let root = Folder::memory();
        let stale = start(&root, HOURLY, 1).await;
        publish(&*stale, 0, 0..2).await;
        let run = start(&root, HOURLY, 2).await;
        publish(&*run, 1, 2..3).await;
        if has_closed {
            run.close().await.unwrap();
        }
        fails(stale.close().await, &["taken over"]);
        start(&root, HOURLY, 3).await.close().await.unwrap();
        assert_eq!(files(&root).await, [json(0..3)]);
    }
}

#[tokio::test]
async fn waiting_rows_keep_their_columns_when_the_job_changes_and_stops_rolling() {
    let root = Folder::memory();
    let last = staged(&*start(&root, HOURLY, 1).await, 0, 0..2).await.unwrap();
    let ids = numbered(2..3).project(&[0]).unwrap();
    let (schema, mode) = (ids.schema(), OutputMode::Append);
    let definition = SinkDefinition { name: "out".into(), schema, mode, key: None, time_zone: "UTC".into() };
    let mut options = Options::new([("path", "out"), ("format", "json")]).unwrap();
    let sink = FileConnector::within(root.clone()).sink(&definition, &mut options).await.unwrap();
    let run = sink.open(context("q", 2, &root.child("scratch"))).await.unwrap();
    run.publish(&last).await.unwrap();
    run.publish(&commit(1, [stage(&*run, 1, &[ids]).await.unwrap()])).await.unwrap();
    assert_eq!(files(&root).await, [json(0..2), "{\"id\":2}\n".into()]);
}

#[tokio::test]
async fn an_epoch_that_repeats_after_a_rollback_overwrites_nothing() {
    let root = Folder::memory();
    publish(&*start(&root, HOURLY, 1).await, 0, 0..1).await;
    let run = start(&root, HOURLY, 2).await;
    run.close().await.unwrap();
    run.publish(&commit(1, [stage(&*run, 0, &[numbered(1..2)]).await.unwrap()])).await.unwrap();
    run.close().await.unwrap();
    assert_eq!(files(&root).await, [json(0..1), json(1..2)]);
}

#[tokio::test]
async fn waiting_rows_or_records_that_are_lost_or_damaged_are_an_error() {
    for (suffix, how) in
        [(".waiting", "missing"), (".waiting", "damaged"), ("1.json", "missing"), ("1.json", "damaged")]
    {
        let root = Folder::memory();
        let run = start(&root, HOURLY, 1).await;
        publish(&*run, 0, 0..2000).await;
        publish(&*run, 1, 2000..2001).await;
        let name = root.list().await.unwrap().into_iter().find(|file| file.name.ends_with(suffix)).unwrap().name;
        if how == "missing" { root.delete(&name).await } else { root.put(&name, "x".into()).await }.unwrap();
        fails(open(&root, HOURLY, 2).await.unwrap().close().await, &[&name, how, "Restore it"]);
    }
}

#[tokio::test]
async fn complete_mode_does_not_roll() {
    fails(sink(&Folder::memory(), OutputMode::Complete, &[("format", "json"), HOURLY[0]]).await, &["`roll_interval`"]);
}
