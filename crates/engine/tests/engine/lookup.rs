use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rillway::arrow::array::RecordBatch;
use rillway::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway::connector::{self, Lookup, LookupOptions};
use rillway::processor::{read_rows, write_rows};
use rillway::{DataFrame, Error, Folder};
use rillway_storage::Faulty;
use serde_json::json;

use crate::rig::{Rig, rows, sorted};

/// Prices each even id at the id times `factor`, and knows no odd one.
#[derive(Default)]
struct Prices {
    factor: AtomicI64,
    calls: Mutex<Vec<Vec<i32>>>,
    /// How many of the next calls fail, and how many after those never answer.
    failures: AtomicUsize,
    hangs: AtomicUsize,
    in_flight: AtomicUsize,
    most_in_flight: AtomicUsize,
}

struct Service(Arc<Prices>);

#[async_trait]
impl Lookup for Service {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("price", DataType::Int64, true), Field::new("id", DataType::Int32, true)]))
    }

    fn key(&self) -> Vec<usize> {
        vec![1]
    }

    async fn get(&self, keys: RecordBatch) -> connector::Result<RecordBatch> {
        let (prices, ids) = (&self.0, read_rows::<i32>(&keys).unwrap());
        prices.calls.lock().unwrap().push(ids.clone());
        let take = |count: &AtomicUsize| count.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        if take(&prices.failures) {
            return Err(connector::Error::Failed("the service is busy".to_owned()));
        }
        if take(&prices.hangs) {
            std::future::pending::<()>().await;
        }
        prices.most_in_flight.fetch_max(prices.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        // Earlier keys are answered later.
        for _ in ids[0]..40 {
            tokio::task::yield_now().await;
        }
        prices.in_flight.fetch_sub(1, SeqCst);
        let price = |id: &i32| json!({"id": id, "price": i64::from(*id) * prices.factor.load(SeqCst)});
        Ok(write_rows(&self.schema(), &Vec::from_iter(ids.iter().filter(|id| *id % 2 == 0).map(price))).unwrap())
    }
}

async fn rig_with(sql: &str, tune: impl FnOnce(&mut LookupOptions)) -> (Rig, Arc<Prices>, DataFrame) {
    let (mut rig, prices, mut options) = (Rig::new().await, Arc::new(Prices::default()), LookupOptions::default());
    prices.factor.store(10, SeqCst);
    options.backoff = Duration::ZERO;
    tune(&mut options);
    rig.session.register_lookup("prices", Service(Arc::clone(&prices)), options).unwrap();
    rig.session.create_view("events", rig.events.clone()).unwrap();
    let query = rig.session.sql(sql).unwrap();
    (rig, prices, query)
}

const JOIN: &str = "SELECT price FROM events JOIN prices ON value = id";

fn events(values: impl IntoIterator<Item = i64>) -> Vec<(&'static str, i64, i64)> {
    values.into_iter().map(|value| ("a", value, 0)).collect()
}

#[tokio::test]
async fn each_key_is_asked_for_once_in_bounded_calls_and_rows_keep_their_order() {
    let (mut rig, prices, query) = rig_with(JOIN, |options| (options.batch_size, options.concurrency) = (4, 3)).await;
    let values = || (0..30).chain(0..30);
    assert_eq!(
        rig.step::<i64>(&query, &events(values())).await,
        Vec::from_iter(values().filter(|id| id % 2 == 0).map(|id| id * 10))
    );
    let calls = prices.calls.lock().unwrap();
    assert!(calls.iter().all(|ids| ids.len() <= 4));
    assert_eq!(sorted(calls.concat()), Vec::from_iter(0..30));
    assert_eq!(prices.most_in_flight.load(SeqCst), 3);
}

#[tokio::test]
async fn outer_and_filtered_joins_equal_the_batch_ordered_or_not() {
    let sql =
        "SELECT value, price FROM events LEFT JOIN (SELECT * FROM prices WHERE price > 20) ON nullif(value, 6) = id";
    for ordered in [true, false] {
        let (mut rig, _, query) = rig_with(sql, |options| (options.ordered, options.batch_size) = (ordered, 2)).await;
        let streamed: Vec<(i64, Option<i64>)> = sorted(rig.step(&query, &events([2, 3, 4, 4, 6, 1 << 40])).await);
        assert_eq!(streamed, [(2, None), (3, None), (4, Some(40)), (4, Some(40)), (6, None), (1 << 40, None)]);
        assert_eq!(sorted(rows::<(i64, Option<i64>)>(&query.collect().await.unwrap())), streamed);
    }
}

#[tokio::test]
async fn failures_and_timeouts_are_retried_up_to_the_limit() {
    let (mut rig, prices, query) =
        rig_with(JOIN, |options| (options.retries, options.timeout) = (2, Duration::from_millis(500))).await;
    prices.failures.store(1, SeqCst);
    prices.hangs.store(1, SeqCst);
    assert_eq!(rig.step::<i64>(&query, &events([2])).await, [20]);
    prices.failures.store(3, SeqCst);
    rig.push(&events([4]));
    let message = rig.try_run(&query).await.unwrap_err().to_string();
    assert!(message.contains("`prices` failed 3 times: the service is busy"), "{message}");
    assert_eq!(rig.step::<i64>(&query, &[]).await, [40]);
}

#[tokio::test]
async fn the_cache_answers_until_it_is_stale() {
    let (mut rig, prices, query) = rig_with(JOIN, |options| options.cache_ttl = Duration::from_secs(60)).await;
    rig.options.trigger = rillway::Trigger::Eager;
    let mut handle = query.write_stream("out").connector("memory").start(&rig.options).await.unwrap();
    for (seconds, factor, expected) in [(0, 10, 20), (59, 100, 20), (60, 1_000, 2_000)] {
        rig.set_clock(seconds);
        prices.factor.store(factor, SeqCst);
        rig.push(&events([2, 3]));
        handle.next_progress().await.unwrap();
        assert_eq!(rig.new_rows::<i64>(), [expected]);
    }
    assert_eq!(prices.calls.lock().unwrap().len(), 2);
    handle.stop().await.unwrap();
}

#[tokio::test]
async fn state_and_sink_agree_when_answers_differ_after_a_crash() {
    // Each row carries its price and the running total of prices, which comes from state.
    let sql = "SELECT price, sum(price) OVER (ORDER BY ts) FROM events JOIN prices ON value = id";
    let mut outcomes = Vec::new();
    for (write, applied) in (1..=8).flat_map(|write| [(write, false), (write, true)]) {
        let (mut rig, prices, query) = rig_with(sql, |_| {}).await;
        let checkpoint = Folder::memory();
        let faulty = Faulty::new(checkpoint.clone());
        faulty.crash_at(write, applied);
        rig.options.checkpoint = Some(Folder::new(faulty));
        rig.push(&[("a", 2, 1)]);
        let crashed = rig.try_run(&query).await.is_err();
        prices.factor.store(1_000, SeqCst);
        rig.options.checkpoint = Some(checkpoint);
        let all: Vec<(i64, i64)> = rig.step(&query, &[("a", 4, 2)]).await;
        assert_eq!(all, [(all[0].0, all[0].0), (4_000, all[0].0 + 4_000)]);
        outcomes.push((crashed, all[0].0));
    }
    assert!(
        outcomes.contains(&(true, 20)) && outcomes.contains(&(true, 2_000)),
        "crashes fell on both sides of the commit"
    );
}

#[tokio::test]
async fn a_join_that_is_not_on_the_key_is_refused() {
    let (mut rig, _, query) = rig_with("SELECT id FROM events JOIN prices ON value = price", |_| {}).await;
    assert!(matches!(rig.try_run(&query).await, Err(Error::Refused(message)) if message.contains("equality on `id`")));
}
