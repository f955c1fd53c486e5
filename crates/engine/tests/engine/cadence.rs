//! How often the log and the state are written, and what a crash in between costs.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rillway::{Epoch, Error, Executor, Folder, QueryHandle, Settings, Trigger};
use rillway_log::History;
use rillway_storage::Faulty;

use crate::counter::Counter;
use crate::rig::until;

const SUM: &str = "SELECT 0L AS key, sum(n) AS total FROM numbers GROUP BY 1";
const SELDOM: [(&str, &str); 1] = [("checkpoint.state_every", "1 hour")];

/// What [`SUM`] writes for the numbers before `end`.
fn sums(end: i64) -> Vec<(i64, i64)> {
    Vec::from_iter((0..end).map(|last| (0, last * (last + 1) / 2)))
}

async fn history(counter: &Counter) -> History {
    History::read(&counter.checkpoint.child("out")).await.unwrap()
}

async fn catch_up(
    counter: &Counter,
    query: &str,
    settings: &[(&str, &str)],
    executor: Executor,
) -> rillway::Result<()> {
    let mut options = counter.options(executor);
    options.partitions = 3;
    counter.start(query, settings, &options).await?.await_termination().await
}

/// Starts a query that follows its input, on a checkpoint that can crash.
async fn follow(
    counter: &Counter,
    query: &str,
    settings: &[(&str, &str)],
    executor: Executor,
) -> (QueryHandle, Arc<Faulty>) {
    let (mut options, faulty) = (counter.options(executor), Faulty::new(counter.checkpoint.clone()));
    (options.checkpoint, options.trigger) = (Some(Folder::new(faulty.clone())), Trigger::Eager);
    (counter.start(query, settings, &options).await.unwrap(), faulty)
}

async fn crash((handle, faulty): (QueryHandle, Arc<Faulty>)) {
    faulty.crash_at(1, false);
    handle.stop().await.unwrap_err();
}

/// Runs over the numbers before `end`, and crashes once they are all published.
async fn crash_after(counter: &Counter, end: u64, query: &str, settings: &[(&str, &str)], executor: Executor) {
    counter.extend_to(end);
    let run = follow(counter, query, settings, executor).await;
    until(|| counter.rows_read() == end && counter.output().last() == sums(end as i64).last()).await;
    crash(run).await;
}

#[tokio::test]
async fn epochs_wait_for_their_number_and_a_lull_commits_the_rest() {
    let counter = Counter::new();
    counter.extend_to(103);
    let (handle, _) = follow(&counter, SUM, &[("checkpoint.commit_every", "50 epochs")], Executor::MicroBatch).await;
    until(|| counter.output() == sums(103)).await;
    assert!(history(&counter).await.last_commit().unwrap().id.0 <= 2);
    handle.stop().await.unwrap();
}

#[tokio::test]
async fn commits_wait_for_their_time_and_a_stop_does_not() {
    let counter = Counter::new();
    let mut options = counter.options(Executor::MicroBatch);
    options.trigger = Trigger::Interval(Duration::from_millis(1));
    counter.extend_to(1);
    let handle = counter.start(SUM, &[("checkpoint.commit_every", "1 hour")], &options).await.unwrap();
    until(|| counter.output() == sums(1)).await;
    counter.extend_to(80);
    until(|| counter.rows_read() == 80).await;
    assert_eq!((counter.output(), counter.discarded()), (sums(1), 1));
    handle.stop().await.unwrap();
    assert_eq!((counter.output(), counter.discarded()), (sums(80), 80));
}

#[tokio::test]
async fn state_that_was_not_saved_is_rebuilt_by_either_executor_from_input_that_was_kept() {
    for executor in [Executor::MicroBatch, Executor::Continuous] {
        let counter = Counter::new();
        crash_after(&counter, 300, SUM, &SELDOM, Executor::MicroBatch).await;
        assert_eq!(history(&counter).await.last_commit().unwrap().replay_from, Some(Epoch(0)));
        assert_eq!(counter.discarded(), 0);
        counter.extend_to(302);
        catch_up(&counter, SUM, &[], executor).await.unwrap();
        assert_eq!((counter.output(), counter.rows_read(), counter.discarded()), (sums(302), 602, 302));
    }
}

#[tokio::test]
async fn input_is_discarded_as_state_is_saved_in_the_background() {
    let counter = Counter::new();
    counter.extend_to(100);
    let run = follow(&counter, SUM, &[("checkpoint.state_every", "10 epochs")], Executor::MicroBatch).await;
    until(|| counter.discarded() > 90).await;
    crash(run).await;
    catch_up(&counter, SUM, &[], Executor::MicroBatch).await.unwrap();
    assert_eq!(counter.output(), sums(100));
    assert!(counter.rows_read() < 120);
}

#[tokio::test]
async fn a_clean_stop_leaves_nothing_to_replay() {
    let counter = Counter::new();
    counter.extend_to(5);
    catch_up(&counter, SUM, &SELDOM, Executor::MicroBatch).await.unwrap();
    assert_eq!((history(&counter).await.last_commit().unwrap().replay_from, counter.discarded()), (None, 5));
}

#[tokio::test]
async fn a_query_that_changed_before_its_replay_is_refused_and_the_old_one_still_runs() {
    let (counter, changed) = (Counter::new(), SUM.replace("GROUP", "WHERE n <> 2 GROUP"));
    crash_after(&counter, 5, SUM, &SELDOM, Executor::MicroBatch).await;
    let error = catch_up(&counter, &changed, &SELDOM, Executor::MicroBatch).await.unwrap_err();
    assert!(matches!(&error, Error::Refused(reason) if reason.contains("only the query as it was")), "{error}");
    catch_up(&counter, SUM, &SELDOM, Executor::MicroBatch).await.unwrap();
    counter.extend_to(6);
    catch_up(&counter, &changed, &SELDOM, Executor::MicroBatch).await.unwrap();
    assert_eq!(counter.output(), sums(6));
}

#[tokio::test]
async fn state_is_saved_with_each_commit_where_a_replay_might_not_rebuild_it() {
    let cases = [
        (SUM.to_owned(), Executor::Continuous),
        (SUM.replace("GROUP", "WHERE rand() < 2 GROUP"), Executor::MicroBatch),
        (SUM.replace("sum(n)", "sum(n) + 0 * first(n)"), Executor::MicroBatch),
        (SUM.replace("sum(n)", "CAST(sum(CAST(n AS DOUBLE)) AS BIGINT)"), Executor::MicroBatch),
    ];
    for (query, executor) in cases {
        let counter = Counter::new();
        crash_after(&counter, 5, &query, &SELDOM, executor).await;
        assert_eq!(history(&counter).await.last_commit().unwrap().replay_from, None, "{query}");
    }
}

#[tokio::test]
async fn in_line_each_epoch_is_logged_before_it_runs_and_published_before_the_next() {
    let (counter, seen) = (Counter::new(), Arc::new(Mutex::new(Vec::new())));
    let (mut options, faulty) = (counter.options(Executor::MicroBatch), Faulty::new(Folder::memory()));
    faulty.set_delay(Duration::from_millis(5));
    let (source, reports) = (counter.clone(), Arc::clone(&seen));
    options.checkpoint = Some(Folder::new(faulty));
    options.listener = Some(Arc::new(move |report| {
        let times = &report.duration_ms;
        let has_waited = [times.wal_commit, times.commit_state, times.commit_offsets].iter().all(|&time| time >= 5.0);
        reports.lock().push((source.rows_read(), has_waited));
        Ok(())
    }));
    counter.extend_to(3);
    let handle = counter.start(SUM, &[("checkpoint.background", "false")], &options).await.unwrap();
    handle.await_termination().await.unwrap();
    assert_eq!(*seen.lock(), [(1, true), (2, true), (3, true)]);
}

#[tokio::test]
async fn a_source_that_starts_from_now_keeps_that_start_through_a_crash_before_any_input() {
    let mut counter = Counter::new();
    counter.starts_from_now = true;
    counter.extend_to(5);
    crash(follow(&counter, SUM, &[], Executor::Continuous).await).await;
    counter.extend_to(7);
    catch_up(&counter, SUM, &[], Executor::MicroBatch).await.unwrap();
    assert_eq!(counter.output(), [(0, 5), (0, 11)]);
}

#[tokio::test]
async fn a_drained_checkpoint_takes_no_input_that_it_would_never_process() {
    let mut counter = Counter::new();
    counter.consumes_input = true;
    let mut options = counter.options(Executor::MicroBatch);
    options.drain = true;
    counter.start(SUM, &[], &options).await.unwrap().await_termination().await.unwrap();
    let looks = counter.looks();
    counter.extend_to(1);
    counter.start(SUM, &[], &options).await.unwrap().await_termination().await.unwrap();
    assert_eq!(counter.looks(), looks);
}

#[test]
fn a_period_that_is_none_is_refused_with_examples() {
    for text in ["0 epochs", "5", "-1 second", "often", "1.5 epochs"] {
        let error = Settings::from_pairs([("checkpoint.state_every".to_owned(), text.to_owned())]).unwrap_err();
        assert!(error.to_string().contains("'10 epochs'"), "{error}");
    }
}
